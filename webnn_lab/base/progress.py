"""A progress bar that suits where it is shown, and leaves nothing behind."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


@contextlib.contextmanager
def progress_bar(total: int, title: str, unit: str, shown: bool) -> Iterator[Callable[[], object]]:
    """Gives a function to call after each of `total` steps."""
    if not (shown and in_notebook()):
        from tqdm.std import tqdm

        with tqdm(total=total, desc=title, unit=unit, disable=not shown, leave=False) as line:
            yield line.update
        return
    from IPython.display import DisplayHandle
    from tqdm.notebook import tqdm as notebook_bar

    output = DisplayHandle()  # type: ignore[no-untyped-call]
    with notebook_bar(total=total, desc=title, unit=unit, leave=False, display=False) as bar:
        bar.displayed = True
        output.display(bar.container)  # type: ignore[no-untyped-call]
        try:
            yield bar.update
        finally:  # a closed widget that stays in the output reads "model not found" when the notebook is reopened
            output.update({"text/plain": ""}, raw=True)  # type: ignore[no-untyped-call]
            bar.n = total  # tqdm would keep a bar that was interrupted


def with_progress(items: Collection[Item], title: str, unit: str, shown: bool) -> Iterator[Item]:
    with progress_bar(len(items), title, unit, shown) as advance:
        for item in items:
            yield item
            advance()

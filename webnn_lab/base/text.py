"""Plain text for people: names and summaries cut to a length, rounded figures, and the progress bar."""

from __future__ import annotations

import contextlib
import decimal
import math
import sys
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar


def clip(text: object, length: int) -> str:
    shown = str(text)
    return shown if len(shown) <= length else shown[: length - 1] + "…"


def one_line(text: str) -> str:
    """With line breaks and other control characters spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shorten(lines: list[str], limit: int = 12) -> list[str]:
    """The lines of a summary, with no more of them than `limit` and none very long."""
    shown = lines if len(lines) <= limit else [*lines[: limit - 1], f"  and {len(lines) - limit + 1} more"]
    return [clip(line, 400) for line in shown]


def ending(text: str, length: int) -> str:
    """The end of a long name, which says more than its start."""
    return text if len(text) <= length else "…" + text[1 - length :]


def figure_text(number: float) -> str:
    """Three digits, or all those before the point, and never an exponent: 0.0124, 12.4 or 1,240."""
    if abs(number) >= 100 or not math.isfinite(number):
        return f"{number:,.0f}"
    return format(decimal.Decimal(f"{number:.3g}"), "f")


def bytes_text(count: float | None) -> str:
    if count is None:
        return "?"
    for power, unit in enumerate(("B", "kB", "MB", "GB", "TB", "PB", "EB")):
        if count < 999.5 * 1000**power:
            return f"{count / 1000**power:.3g} {unit}"
    return "over 999 EB"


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

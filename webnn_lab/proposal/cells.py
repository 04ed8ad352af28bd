"""`run_js` and the `%%webnn` cell magic: the proposal's own JavaScript, run in a browser under the polyfill."""

from __future__ import annotations

import argparse
import shlex
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING

from webnn_lab.backend.browser_process import PageError, shared_browser
from webnn_lab.base import card
from webnn_lab.base.card import Tone, marked
from webnn_lab.base.errors import BackendError, LabError
from webnn_lab.base.text import clip
from webnn_lab.proposal.in_browser import call_in_worker

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_LONGEST = 6000


@dataclass(frozen=True, repr=False)
class ScriptResult:
    """What some JavaScript `logged`, and what it `returned` or has `thrown`, as a console would write it."""

    where: str
    logged: tuple[str, ...] = ()
    returned: str | None = None
    thrown: str | None = None
    line: int | None = None
    """The number of the line that threw, where the browser tells. `source` is that line."""
    source: str = ""

    def _parts(self) -> list[tuple[Tone, str, str]]:
        parts: list[tuple[Tone, str, str]] = []
        if self.logged:
            parts.append(("plain", "Logs", "\n".join(self.logged)))
        if self.returned is not None:
            parts.append(("plain", "Returns", self.returned))
        if self.thrown is not None:
            title = f"Line {self.line} throws" if self.line else "Throws"
            parts.append(("wrong", title, f"{self.thrown}\n    at {self.source}" if self.source else self.thrown))
        return parts or [("plain", "Returns", "nothing. End the code with a return statement to see a value.")]

    def __repr__(self) -> str:
        return "\n".join([*(f"{title}: {clip(text, _LONGEST)}" for _, title, text in self._parts()), f"({self.where})"])

    def _repr_html_(self) -> str:
        (tone, title, text), *others = self._parts()
        first = marked(tone, title, card.preformatted(text), f"in {self.where}")
        return card.block(first + "".join(marked(tone, title, card.preformatted(text)) for tone, title, text in others))


@dataclass(frozen=True, repr=False)
class NotRun:
    """What a cell shows in place of a result, so that the rest of its notebook still runs."""

    reason: str

    def __repr__(self) -> str:
        return f"This JavaScript was not run. {self.reason}"

    def _repr_html_(self) -> str:
        return card.block(marked("plain", "This JavaScript was not run", card.text(self.reason, 2000)))


def run_js(code: str, *, polyfill: bool = True, empty_tensors: bool = False, timeout: float = 30) -> ScriptResult:
    """Run JavaScript in a browser, under the polyfill of the dynamic shape proposal.

    Each call starts afresh. After `%load_ext webnn_lab`, a notebook cell that starts with `%%webnn` does the same.

    Parameters
    ----------
    code : str
        The body of an async function, in which `context` and `builder` are ready.
    polyfill : bool
        With False, the code shows what the browser itself does.
    empty_tensors : bool
        Whether the polyfill allows sizes of 0.
    timeout : float
        The code is stopped after this many seconds.

    Returns
    -------
    ScriptResult
        What the code `logged`, and what it `returned` or has `thrown`, as a console would write it.

    Examples
    --------
    This needs a browser with WebNN.

    >>> code = "return builder.input('x', {dataType: 'float32', shape: ['n', 3]}).shape.length"
    >>> wl.run_js(code).returned  # doctest: +SKIP
    '2'
    """
    if not isinstance(code, str):
        raise LabError(f"run_js takes JavaScript as text, not {type(code).__name__}.")
    if not isinstance(timeout, int | float) or not 0 < timeout < 1e6:
        raise LabError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    browser = f"Chromium {shared_browser().version}"
    script = resources.files(__package__).joinpath("cell.js").read_text("utf-8")
    answer = call_in_worker(
        script, "evaluate", {"code": code, "polyfill": polyfill, "emptyTensors": empty_tensors}, timeout
    )
    where = f"{browser}, under the polyfill" if answer["polyfilled"] else f"{browser}, as it is"
    line, lines = answer["line"], dict(enumerate(code.split("\n"), 1))
    source = lines.get(line, "").strip()
    return ScriptResult(where, tuple(answer["logged"]), answer["returned"], answer["thrown"], line, source)


def _webnn(line: str, cell: str) -> ScriptResult | NotRun:
    """Run the cell as JavaScript in a browser, under the polyfill of the dynamic shape proposal.

    `context` and `builder` are ready, and `await` and `return` work. Flags: --empty-tensors allows sizes of 0,
    --no-polyfill shows what the browser itself does, and --timeout SECONDS changes the limit of 30.
    """
    from IPython.core.error import UsageError

    parser = argparse.ArgumentParser("%%webnn", add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--empty-tensors", action="store_true")
    parser.add_argument("--no-polyfill", action="store_true")
    parser.add_argument("--timeout", type=float, default=30)
    try:
        flags, unknown = parser.parse_known_args(shlex.split(line))
    except (argparse.ArgumentError, ValueError) as error:
        raise UsageError(str(error)) from None
    if unknown:
        raise UsageError(f"%%webnn takes --empty-tensors, --no-polyfill and --timeout SECONDS, not {unknown[0]}.")
    code = "\n" + cell  # so that lines count as in the cell, whose first is the magic's own
    try:
        return run_js(code, polyfill=not flags.no_polyfill, empty_tensors=flags.empty_tensors, timeout=flags.timeout)
    except PageError:
        raise
    except BackendError as error:
        return NotRun(str(error))


def register_magic(shell: InteractiveShell) -> None:
    shell.register_magic_function(_webnn, "cell", "webnn")

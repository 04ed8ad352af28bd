"""The errors that the package raises on purpose, and the limits on input beyond which it raises one.

Each limit is far above what real models need, and the manual lists them all.
"""

from __future__ import annotations

import difflib
import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

MAX_TEXT_BYTES = 4 << 30
"""Bytes in a text file: a graph, a manifest, a table of results or a model in ONNX's text syntax."""
MAX_GRAPH_BYTES = (2 << 30) - 1
"""Bytes in an ONNX file besides its large initializers. This is protobuf's own limit."""
MAX_SUBGRAPH_DEPTH = 32
"""Levels of subgraphs within subgraphs. protobuf reads no deeper file."""
MAX_DEPTH = 64
"""Levels of function calls and subgraphs together."""
MAX_BODIES = 100_000
"""Function calls, branches and iterations of loops in one pass, plus ten for each node of the model."""
MAX_UNROLLED = 512
"""Iterations of a loop, or steps of a recurrent layer, that a conversion spells out."""
MAX_TAPS = 4096
"""Positions along one side of a filter that a conversion spells out."""
MAX_ONNX_RANK = 256
"""Axes of an ONNX tensor."""
MAX_FORMULA_LENGTH = 1_000_000
"""Characters in a formula. A longer name of a size stays an opaque name."""
MAX_FORMULA_DEPTH = 400
"""Levels of brackets in a formula. Those that we write stay below it, since their large parts get names."""
MAX_NUMBER_BITS = 1024
"""Bits in a number on the way to a size. A size itself must fit int64."""
MAX_FOLDED_BYTES = 16 << 20
"""Bytes in a constant that folding makes from smaller ones. A larger one is not refused, but left to the graph."""


if TYPE_CHECKING:
    import pandas as pd


class LabError(Exception):
    """The base of every error that names a cause the user can act on.

    Examples
    --------
    >>> try:
    ...     wl.infer("tiny_unet", {"hieght": 64})
    ... except wl.LabError as error:
    ...     print(error)
    Unknown size 'hieght'. Did you mean 'height'? The choices are: batch, height, width.
    """


class ShapeError(LabError):
    """Sizes, ranks or types that a model or an operator does not accept.

    Examples
    --------
    >>> try:
    ...     wl.infer("tiny_unet").evaluate({"batch": 1, "height": 30, "width": 32})
    ... except wl.ShapeError as error:
    ...     print(error)
    height = 30 is not valid for this model.
    ...
    The nearest valid size is height = 32.
    """


class OutOfRange(ShapeError):
    """A run that was refused, because the graph would have given a wrong result for its values.

    Its `kind` is "index" for an index beyond its axis, "narrowed" for an integer that the graph's narrower type cannot
    hold, and "undefined" for a value for which an operator has no defined result.
    """

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


class FormatError(LabError):
    """A file or a text that cannot be read or written."""


class BackendError(LabError):
    """A runtime that is missing, or that failed."""


class ConversionError(LabError):
    """A model that WebNN cannot express.

    `blockers` lists every blocking node, and `mismatches` the rewrites that the rest of the model needs.
    Both are DataFrames, or None if the conversion did not start.
    """

    rows: Sequence[tuple[object, ...]] = ()
    """The mismatches as named tuples, so that raising the error needs no pandas."""

    @property
    def mismatches(self) -> pd.DataFrame | None:
        import pandas as pd

        return pd.DataFrame(self.rows) if self.rows else None

    @property
    def blockers(self) -> pd.DataFrame | None:
        if (rows := self.mismatches) is None:
            return None
        blocked = rows[rows["result"] == "blocked"].rename(columns={"webnn": "reason"})
        return blocked[["kind", "node", "op", "reason"]].reset_index(drop=True)


def unknown_name(what: str, name: object, known: Iterable[str]) -> str:
    """The message for a misspelt name: the nearest real one, and the list of them."""
    names = list(known)
    lowered = {str(known_name).lower(): known_name for known_name in names}
    close = difflib.get_close_matches(str(name).lower(), lowered, n=1)
    hint = f" Did you mean {lowered[close[0]]!r}?" if close else ""
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"Unknown {what} {name!r}.{hint} " + (f"The choices are: {listed}." if names else "There are none.")


def at_least(least: int, **arguments: object) -> None:
    """Raise unless each of these arguments is a whole number of at least `least`."""
    for name, value in arguments.items():
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise LabError(f"{name} must be a whole number of at least {least}, not {value!r}.")

"""The errors that the package raises on purpose."""

from __future__ import annotations

import difflib
import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


class LabError(Exception):
    """The base of every error that names a cause the user can act on."""


class ShapeError(LabError):
    """Sizes, ranks or types that a model or an operator does not accept."""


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

    `blockers` lists every blocking node, and `mismatches` the bridges that the rest of the model needs.
    Both are DataFrames, or None if the conversion did not start.
    """

    blockers: pd.DataFrame | None = None
    mismatches: pd.DataFrame | None = None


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

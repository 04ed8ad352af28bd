"""Result tables that remember how they were measured, and their files."""

from __future__ import annotations

import datetime
import itertools
import json
import numbers
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from webnn_lab.backend.comparison import Comparison, is_comparison
from webnn_lab.backend.machine import environment
from webnn_lab.base.errors import FormatError
from webnn_lab.base.files import PathLike, as_path, read_document
from webnn_lab.base.saving import write_text
from webnn_lab.models.model import Model
from webnn_lab.symbolic.expr import Expr
from webnn_lab.symbolic.text import to_full_text

FORMAT, VERSION = "webnn-lab-results", 1


def stamp(frame: pd.DataFrame, model: Model | None, **method: object) -> None:
    """Put the hardware, the versions, the model's hash and the method in the frame's `attrs`."""
    identity = {"model": model.name, "sha256": model.sha256} if model else {}
    frame.attrs.update((environment() | identity | method).items())


def _unique(names: Iterable[object]) -> list[str]:
    """The names as text. One that is taken gets a number, as pandas gives it: a, a.1, a.2."""
    texts = [str(name) for name in names]
    taken, found = set(texts), dict[str, None]()
    for text in texts:
        if text in found:
            text = next(name for number in itertools.count(1) if (name := f"{text}.{number}") not in taken)
            taken.add(text)
        found[text] = None
    return list(found)


def _is_row_numbers(labels: pd.Index) -> bool:
    return labels.name is None and (labels.empty or (pd.api.types.is_integer_dtype(labels) and not labels.hasnans))


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The table with its index as columns, except for row numbers and for what a column already holds."""
    if not isinstance(frame, pd.DataFrame):
        raise FormatError(f"Only a DataFrame can be saved as results, not a {type(frame).__name__}.")
    table = pd.DataFrame(frame).reset_index(drop=True)
    for level in reversed(range(frame.index.nlevels)):
        labels = frame.index.get_level_values(level)
        if _is_row_numbers(labels):
            continue
        namesakes = [column for name, column in frame.items() if name == labels.name]
        if not any(labels.equals(pd.Index(column)) for column in namesakes):
            name = _unique([*table.columns, "index" if labels.name is None else labels.name])[-1]
            table.insert(0, name, labels)
    return table


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Expr):
        return to_full_text(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    raise TypeError(f"it holds a {type(value).__name__}")


def save_results(frame: pd.DataFrame, path: PathLike) -> Path:
    """Write a table as JSON, one row to a line, together with the `attrs` that say how it was measured.

    Parameters
    ----------
    frame : DataFrame
        An index of integers without a name comes back as the index. Any other index is saved as a column, which is
        called "index" if it has no name.
    path : str or path
        The file to write.

    Returns
    -------
    Path

    Examples
    --------
    >>> wl.save_results(wl.shape_chains("tiny_transformer"), "chains.json").name
    'chains.json'
    """
    table = _with_index(frame)
    columns = dict(zip(_unique(table.columns), map(str, table.dtypes)))
    head = {"format": FORMAT, "version": VERSION, "attrs": frame.attrs, "columns": columns}
    head["order"] = list(columns)  # tools that sort an object's keys must not be able to swap columns
    if (names := [str(name) for name in table.columns]) != list(columns):
        head["names"] = names  # some are repeated
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    index = [level.tolist() for level in levels if _is_row_numbers(level)]
    if index and index != [list(range(len(frame)))]:
        head["index"] = index
    rows = [
        [None if cell is pd.NA or (isinstance(cell, float) and cell != cell) else cell for cell in row]
        for row in table.itertuples(index=False, name=None)
    ]
    try:
        lines = ",\n".join(json.dumps(row, default=_plain) for row in rows)
        text = f'{json.dumps(head, indent=1, default=_plain)[:-2]},\n "rows": [\n{lines}\n]}}\n'
    except (TypeError, ValueError) as error:
        raise FormatError(f"The table cannot be written as JSON: {error}.") from None
    return write_text(as_path(path), text)


def load_results(path: PathLike) -> pd.DataFrame:
    """Read a table that `save_results` wrote.

    Parameters
    ----------
    path : str or path
        The file to read.

    Returns
    -------
    DataFrame
        Its `attrs` say where and how it was measured. Formulas come back as text.

    Examples
    --------
    >>> path = wl.save_results(wl.partitions("tiny_decoder", "proposal"), "partitions.json")
    >>> wl.load_results(path).attrs["webnn_partitions"]
    1
    """
    document = read_document(as_path(path), "a webnn-lab results file", FORMAT, VERSION)
    try:
        names = list(document.get("order") or document["columns"])
        if sorted(names) != sorted(document["columns"]) or any(len(row) != len(names) for row in document["rows"]):
            raise ValueError("the order or a row does not have one entry for each column")
        frame = pd.DataFrame(document["rows"], columns=names, dtype=object).astype(document["columns"])
        frame.columns = pd.Index(document.get("names", names))
        if levels := document.get("index"):
            frame.index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
        if is_comparison(frame):
            frame = Comparison(frame)
        frame.attrs = dict(document["attrs"])
    except (KeyError, TypeError, ValueError, OverflowError, AttributeError, SyntaxError) as error:
        raise FormatError(f"{path} is damaged: {error!r}.") from None
    return frame


def save_csv(frame: pd.DataFrame, path: PathLike) -> Path:
    """Write a table for a spreadsheet, without its `attrs`.

    Parameters
    ----------
    frame : DataFrame
        A text that a spreadsheet would take for a formula gets an apostrophe in front.
    path : str or path
        The file to write.

    Returns
    -------
    Path

    Examples
    --------
    >>> wl.save_csv(wl.shape_chains("tiny_transformer"), "chains.csv").name
    'chains.csv'
    """

    def inert(value: object) -> object:
        risky = not isinstance(value, numbers.Number) and str(value).lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    table = pd.DataFrame(_with_index(frame), dtype=object)
    text = table.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\r\n")
    return write_text(as_path(path), "\N{BYTE ORDER MARK}" + text)  # without the mark, Excel does not read UTF-8

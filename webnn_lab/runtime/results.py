"""Result tables that remember how they were measured, and their files."""

from __future__ import annotations

import json
import numbers
from pathlib import Path
from typing import Any

import pandas as pd

from webnn_lab.errors import FormatError
from webnn_lab.formats.files import PathLike, as_path, write_together
from webnn_lab.formats.sidecars import read_json
from webnn_lab.inference.model import Model
from webnn_lab.runtime.machine import environment

FORMAT, VERSION = "webnn-lab-results", 1


def stamp(frame: pd.DataFrame, model: Model | None, **method: Any) -> None:
    """Put the hardware, the versions, the model's hash and the method in the frame's `attrs`."""
    identity = {"model": model.name, "sha256": model.sha256} if model else {}
    frame.attrs.update((environment() | identity | method).items())


def save_results(frame: pd.DataFrame, path: PathLike) -> Path:
    """Write a table as JSON, one row a line, together with its `attrs`."""

    def plain(value: Any) -> Any:
        if value is pd.NA or (isinstance(value, float) and value != value):
            return None
        return value.item() if hasattr(value, "item") else value

    head = {
        "format": FORMAT,
        "version": VERSION,
        "attrs": frame.attrs,
        "columns": {str(n): str(t) for n, t in frame.dtypes.items()},
    }
    try:
        rows = ",\n".join(json.dumps(list(map(plain, row))) for row in frame.itertuples(index=False, name=None))
        text = f'{json.dumps(head, indent=1)[:-2]},\n "rows": [\n{rows}\n]}}\n'
    except (TypeError, ValueError) as error:
        raise FormatError(f"The table cannot be written as JSON: {error}.") from None
    write_together({as_path(path): text})
    return as_path(path)


def load_results(path: PathLike) -> pd.DataFrame:
    """A table that `save_results` wrote. Its `attrs` say where and how it was measured."""
    document = read_json(as_path(path))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FormatError(f"{path} is not a webnn-lab results file.")
    if document.get("version") != VERSION:
        raise FormatError(
            f"{path} has results format {document.get('version')}, and this release reads {VERSION}. Upgrade webnn-lab."
        )
    try:
        frame = pd.DataFrame(document["rows"], columns=list(document["columns"]), dtype=object).astype(
            document["columns"]
        )
        frame.attrs = dict(document["attrs"])
    except (KeyError, TypeError, ValueError) as error:
        raise FormatError(f"{path} is damaged: {error!r}.") from None
    return frame


def save_csv(frame: pd.DataFrame, path: PathLike) -> Path:
    """Write a table for a spreadsheet. A text that one would take for a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        risky = not isinstance(value, numbers.Number) and str(value).lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    table = pd.DataFrame(frame.reset_index() if any(frame.index.names) else frame, dtype=object)
    text = table.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\r\n")
    write_together({as_path(path): "\N{BYTE ORDER MARK}" + text})  # without the mark, Excel does not read UTF-8
    return as_path(path)

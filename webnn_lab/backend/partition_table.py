"""The table that `partitions` gives, and that `load_results` gives back."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pandas as pd

from webnn_lab.base.errors import LabError
from webnn_lab.symbolic.expr import Expr, Size, total
from webnn_lab.symbolic.parse import parse_size
from webnn_lab.symbolic.text import to_full_text

_TOTALS = ("webnn_partitions", "crossing_bytes")


def is_partition_table(frame: pd.DataFrame) -> bool:
    return {"partition", "side", "bytes_in"} <= set(frame.columns)


def _total(cells: Sequence[Any]) -> Size | str | None:
    """Formulas that were read from a file are text, and so is their sum."""
    if not all(isinstance(cell, int | Expr | str) for cell in cells):
        return None
    if not any(isinstance(cell, str) for cell in cells):
        return total(cells)
    try:
        return to_full_text(total(parse_size(cell) if isinstance(cell, str) else cell for cell in cells))
    except LabError:
        return None


class Partitions(pd.DataFrame):
    """The table of `partitions`. The totals in its `attrs` are of the rows that it has now, however it was filtered."""

    _attrs: dict[Hashable, Any]

    @property
    def _constructor(self) -> type[Partitions]:
        return Partitions

    @property
    def attrs(self) -> dict[Hashable, Any]:
        cells = dict(zip(self.columns, self.to_numpy().T.tolist()))  # not by self[name], which asks for attrs
        for name in _TOTALS:
            self._attrs.pop(name, None)
        if "side" in cells:
            self._attrs["webnn_partitions"] = sum(isinstance(side, str) and side == "webnn" for side in cells["side"])
        if "bytes_in" in cells:
            self._attrs["crossing_bytes"] = _total(cells["bytes_in"])
        return self._attrs

    @attrs.setter
    def attrs(self, value: Mapping[Hashable, Any]) -> None:
        self._attrs = dict(value)

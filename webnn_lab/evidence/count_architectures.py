"""Counts architectures, not files: variants of one model count once, and what is unknown is never counted as none."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

Row: TypeAlias = dict[str, Any]
Test: TypeAlias = Callable[[Row], bool | None]
"""Whether a model shows something. None is unknown."""


def rows_of(table: pd.DataFrame, prefix: str = "") -> list[Row]:
    """The rows with None for what is missing, and without a prefix on their names. Each has an architecture."""
    rows = []
    for record in table.astype(object).where(table.notna(), None).to_dict("records"):
        row = {str(name): cell for name, cell in record.items()}
        row |= {name.removeprefix(prefix): cell for name, cell in row.items() if name.startswith(prefix)}
        rows.append(row | {"architecture": row.get("architecture") or row["model"]})
    return rows


def some(*names: str, unless_unknown: tuple[str, ...] = ()) -> Test:
    """Whether one of some figures is above 0. If not, it is unknown while one is missing or one of the others is."""

    def test(row: Row) -> bool | None:
        if any(row.get(name) for name in names):
            return True
        doubtful = any(row.get(name) is None for name in names) or any(row.get(name) for name in unless_unknown)
        return None if doubtful else False

    return test


class Tally(NamedTuple):
    shown_by: list[Row]
    """For each architecture that shows it, one variant that does: a trained one if there is one. Those come first."""
    unknown: list[str]
    total: int

    @property
    def trained(self) -> int:
        return sum(row.get("weights") == "trained" for row in self.shown_by)

    def _remarks(self) -> Iterator[str]:
        if any(row.get("weights") for row in self.shown_by):
            yield f"{self.trained} with trained weights"
        if self.unknown:
            yield f"unknown for {len(self.unknown)} more" if self.shown_by else f"unknown for {len(self.unknown)}"

    def __str__(self) -> str:
        remarks = "; ".join(self._remarks())
        count = f"{len(self.shown_by)} of {self.total} architecture{'' if self.total == 1 else 's'}"
        return f"{count} ({remarks})" if remarks else count


def tally(rows: list[Row], test: Test) -> Tally:
    shown: dict[str, Row] = {}
    doubtful: dict[str, None] = {}
    for row in sorted(rows, key=lambda row: row.get("weights") != "trained"):
        verdict = test(row)
        if verdict:
            shown.setdefault(row["architecture"], row)
        elif verdict is None:
            doubtful[row["architecture"]] = None
    unknown = [name for name in doubtful if name not in shown]
    return Tally(list(shown.values()), unknown, len({row["architecture"] for row in rows}))

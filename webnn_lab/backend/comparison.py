"""`Comparison`: the table that `compare` returns."""

from __future__ import annotations

import pandas as pd

from webnn_lab.backend.difference import INCONCLUSIVE, NOT_COMPARABLE, Difference
from webnn_lab.backend.session import Placement
from webnn_lab.base.card import FEW_ROWS, Section, card
from webnn_lab.base.text import shorten

_NEEDED = {"sizes", "backend", "subject", "output", "first_divergence", *Difference._fields, *Placement._fields}
_OPTIONAL = {"model", "dtype", "reference_error"}


def is_comparison(frame: pd.DataFrame) -> bool:
    """Whether a table has the columns of a comparison and no others, and still holds what they are named for."""
    if not (frame.columns.is_unique and _NEEDED <= set(frame.columns) <= _NEEDED | _OPTIONAL):
        return False
    return frame["agrees"].dtype.kind == "b" and frame["relative_error"].dtype.kind == "f"


class Comparison(pd.DataFrame):
    """A DataFrame with a row for each model, set of sizes, back end, subject and output.

    Filtered, sorted, copied or concatenated, it is still a Comparison. With other columns it prints as a DataFrame.
    """

    @property
    def _constructor(self) -> type[Comparison]:
        return Comparison

    @property
    def ok(self) -> bool:
        """Whether every output agrees. Random ones are left out, but they must not be the only ones."""
        return bool(self["agrees"].all() and (self.empty or self["agrees"].notna().any()))

    def headline(self) -> str:
        if self.empty:
            return "No results"
        random, inconclusive = self["verdict"] == NOT_COMPARABLE, self["verdict"] == INCONCLUSIVE
        judged = self[~random & ~inconclusive]
        parts = [] if judged.empty else [judged._outcome("" if len(judged) == len(self) else " comparable")]
        for rows, what in (
            (inconclusive, "inconclusive, because the model's own rounding changes it too much"),
            (random, "not comparable, because it depends on random numbers"),
        ):
            parts += [f"The output {name} is {what}" for name in self["output"][rows].unique()]
        return ". ".join(shorten(parts, 5))

    def _outcome(self, adjective: str) -> str:
        worst = f"largest relative error {self['relative_error'].max():.1e}"
        if self.ok:
            subject = f"The{adjective} result agrees" if len(self) == 1 else f"All {len(self)}{adjective} results agree"
            if (self["relative_error"] > self["tolerance"]).any():
                worst += ", which is within onnxruntime's own error there"
            return f"{subject} with onnxruntime on the CPU ({worst})"
        differing = self[~self["agrees"]]
        first = differing["first_divergence"].iloc[0]
        where = "" if first in ("", "unknown") else f", first at {first}"
        return f"{len(differing)} of {len(self)}{adjective} results differ ({worst}){where}"

    def _identity(self) -> list[str]:
        """The columns that tell the rows apart."""
        several = "model" in self.columns and self["model"].nunique() > 1
        return [*(["model"] if several else []), "sizes", "backend", "subject", "output"]

    def __repr__(self) -> str:
        if not is_comparison(self):
            return repr(pd.DataFrame(self))
        brief = pd.DataFrame(self)[[*self._identity(), "relative_error", "verdict"]]
        return f"{self.headline()}\n{brief.to_string(index=False, max_rows=20)}"

    def sections(self) -> list[Section]:
        shown = [*self._identity(), "absolute_error", "relative_error", "cosine", "verdict"]
        ordered = self.sort_values("agrees", kind="stable")[shown].itertuples(index=False)
        rows = [
            (*identity, f"{absolute:.1e}", f"{relative:.1e}", f"{cosine:.6f}", verdict)
            for *identity, absolute, relative, cosine, verdict in ordered
        ]
        columns = [name.replace("_", " ") for name in shown]
        places = ["backend", *Placement._fields]
        return [
            Section("Results", columns, rows, len(rows) <= FEW_ROWS or not self.ok),
            Section("Where they ran", places, list(dict.fromkeys(zip(*[self[name] for name in places])))),
        ]

    def _repr_html_(self) -> str | None:
        if not is_comparison(self):
            return pd.DataFrame(self)._repr_html_()  # type: ignore[no-any-return,operator]
        return card("Comparison", self.headline(), *self.sections())

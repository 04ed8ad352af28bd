"""Reads a survey: the figures and details of one question, and counts of architectures rather than of files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from webnn_lab.analysis.chains import BASIC_OPERATORS
from webnn_lab.base.errors import LabError, unknown_name
from webnn_lab.evidence.questions import QUESTIONS
from webnn_lab.webnn.interpreter import ONNX_SHAPE_OPERATORS

SurveyRow: TypeAlias = dict[str, Any]
Test: TypeAlias = Callable[[SurveyRow], bool | None]
"""Whether a model shows something. None is unknown."""


def rows_of(table: pd.DataFrame, prefix: str = "") -> list[SurveyRow]:
    """The rows with None for what is missing, and without a prefix on their names. Each has an architecture."""
    rows = []
    for record in table.astype(object).where(table.notna(), None).to_dict("records"):
        row = {str(name): cell for name, cell in record.items()}
        row |= {name.removeprefix(prefix): cell for name, cell in row.items() if name.startswith(prefix)}
        rows.append(row | {"architecture": row.get("architecture") or row["model"]})
    return rows


def some(*names: str, unless_unknown: tuple[str, ...] = ()) -> Test:
    """Whether one of some figures is above 0. If not, it is unknown while one is missing or one of the others is."""

    def test(row: SurveyRow) -> bool | None:
        if any(row.get(name) for name in names):
            return True
        doubtful = any(row.get(name) is None for name in names) or any(row.get(name) for name in unless_unknown)
        return None if doubtful else False

    return test


class Tally(NamedTuple):
    shown_by: list[SurveyRow]
    """For each architecture that shows it, one variant that does: a trained one if there is one. Those come first."""
    unknown: list[str]
    total: int

    def __str__(self) -> str:
        weights, remarks = [row.get("weights") for row in self.shown_by], []
        if any(weights):
            remarks.append(f"{weights.count('trained')} with trained weights")
        if self.unknown:
            remarks.append(f"unknown for {len(self.unknown)}{' more' if self.shown_by else ''}")
        count = f"{len(self.shown_by)} of {self.total} architecture{'' if self.total == 1 else 's'}"
        return f"{count} ({'; '.join(remarks)})" if remarks else count


def tally(rows: list[SurveyRow], test: Test) -> Tally:
    shown: dict[str, SurveyRow] = {}
    doubtful: dict[str, None] = {}
    for row in sorted(rows, key=lambda row: row.get("weights") != "trained"):
        verdict = test(row)
        if verdict:
            shown.setdefault(row["architecture"], row)
        elif verdict is None:
            doubtful[row["architecture"]] = None
    unknown = [name for name in doubtful if name not in shown]
    return Tally(list(shown.values()), unknown, len({row["architecture"] for row in rows}))


_BASIC_BY_STYLE = {
    "exported": BASIC_OPERATORS,
    "optimized": BASIC_OPERATORS,
    "optimized_literal": ONNX_SHAPE_OPERATORS,
    "minimal": ONNX_SHAPE_OPERATORS,
}
_DETAILS = ("mismatches", "values", "cases", "limits", "starts", "runs", "blockers", "example")


def _column(survey: pd.DataFrame, name: str) -> list[tuple[str, list[object]]]:
    """The models for which a column holds a list, each with that list."""
    if not isinstance(survey, pd.DataFrame) or "model" not in survey:
        raise LabError("Give the result of survey(), or of load_results() on a saved one.")
    if name not in survey:
        raise LabError(unknown_name("column", name, [c for c in survey.columns if c.endswith(_DETAILS)]))
    return [(model, cell) for model, cell in zip(survey["model"], survey[name]) if isinstance(cell, list)]


def answer(survey: pd.DataFrame, question: int) -> pd.DataFrame:
    """Pick the figures for one question out of a survey.

    Parameters
    ----------
    survey : DataFrame
        The result of `survey`, or of `load_results` on a saved one.
    question : int
        The question's number.

    Returns
    -------
    DataFrame
        A row for each model that has any figures. The lists that `details` shows are left out. `attrs["basis"]` says of
        each figure whether it is "measured", "proved", "found by search" or "modelled".

    Examples
    --------
    >>> survey = wl.survey(["tiny_decoder", "tiny_unet"], questions=[3], cache=False, progress=False)
    >>> (wl.answer(survey, 3).at_some_sizes > 0).tolist()
    [True, False]
    """
    _column(survey, "model")
    prefix, figures = f"q{question}_", {}
    for name in survey.columns[survey.columns.str.startswith(prefix)]:
        if not (lists := _column(survey, name)):
            figures[name.removeprefix(prefix)] = survey[name]
        elif not name.endswith(_DETAILS):
            separator = "; " if any("," in str(item) for _, cell in lists for item in cell) else ", "
            figures[name.removeprefix(prefix)] = survey[name].map(separator.join, na_action="ignore").astype("string")
    if not figures:
        raise LabError(f"This survey has no figures for question {question!r}. The questions are numbered 1 to 14.")
    frame = pd.DataFrame(figures).set_index(survey["model"]).dropna(how="all")
    frame.attrs = {"basis": {name: QUESTIONS[question].basis(name) for name in figures}}
    return frame


def details(survey: pd.DataFrame, column: str) -> pd.DataFrame:
    """Turn a column of a survey that holds lists into a table of its own.

    Parameters
    ----------
    survey : DataFrame
        The result of `survey`, or of `load_results` on a saved one.
    column : str
        Such as "mismatches" or "q8_cases".

    Returns
    -------
    DataFrame
        A row for each item of each list, with the `model` that it belongs to.

    Examples
    --------
    >>> survey = wl.survey(["tiny_decoder", "tiny_unet"], questions=[3], cache=False, progress=False)
    >>> set(wl.details(survey, "q3_cases").model)
    {'tiny_decoder'}
    """
    rows = [
        {"model": model, **(item if isinstance(item, dict) else {column: item})}
        for model, cell in _column(survey, column)
        for item in cell
    ]
    return pd.DataFrame(rows, dtype=object).convert_dtypes() if rows else pd.DataFrame(columns=["model"])


def unlocked(survey: pd.DataFrame, style: str = "exported") -> pd.DataFrame:
    """Show how many models can compute their shapes as a shape interpreter gains one operator at a time.

    It starts from the 11 operators that ONNX's own shape inference evaluates: Add, Cast, Concat, Gather, Mul, Shape,
    Size, Slice, Squeeze, Sub and Unsqueeze. Each next operator is the one that is most often missing among
    the models that lack the fewest.

    Parameters
    ----------
    survey : DataFrame
        The result of `survey`, or of `load_results` on a saved one. It must include question 1.
    style : {"exported", "optimized", "optimized_literal", "minimal"}
        Whose shape chains to count: the file's, those that onnxruntime's optimiser leaves, their conversion node by
        node, or the shortest WebNN chains.

    Returns
    -------
    DataFrame
        A row for each `operator`. `unlocks` names the models that it completes, and `models` counts all that are
        complete so far. `architectures` counts those of which every variant is complete.

    Examples
    --------
    >>> survey = wl.survey(["tiny_decoder", "tiny_unet"], questions=[1], cache=False, progress=False)
    >>> wl.unlocked(survey).models.tolist()[-1]
    2
    """
    if style not in _BASIC_BY_STYLE:
        raise LabError(unknown_name("style", style, _BASIC_BY_STYLE))
    needs = [
        (model, set(map(str, ops)) - _BASIC_BY_STYLE[style]) for model, ops in _column(survey, f"q1_{style}_operators")
    ]
    needed_by = Counter(op for _, ops in needs for op in ops)
    families = {row["model"]: row["architecture"] for row in rows_of(survey.filter(["model", "architecture"]))}
    known = {families[model] for model, _ in needs}
    rows, added, served = [], "the 11 basic operators", 0
    while needs:
        done, needs = [model for model, ops in needs if not ops], [(model, ops) for model, ops in needs if ops]
        served, waiting = served + len(done), {families[model] for model, _ in needs}
        rows.append((added, needed_by.get(added), ", ".join(done), served, len(known - waiting)))
        nearest = min((len(ops) for _, ops in needs), default=0)
        wanted = Counter(op for _, ops in needs if len(ops) == nearest for op in ops)
        added = max(sorted(wanted), key=lambda op: (wanted[op], needed_by[op]), default="")
        needs = [(model, ops - {added}) for model, ops in needs]
    frame = pd.DataFrame(rows, columns=["operator", "needed_by", "unlocks", "models", "architectures"])
    return frame.astype({"needed_by": "Int64"})

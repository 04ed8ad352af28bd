"""`finding`: what a survey says about one question, as Markdown that can be pasted into a thread as it is."""

from __future__ import annotations

import shlex
from typing import Self

import pandas as pd

from webnn_lab.base.card import Section
from webnn_lab.base.errors import LabError
from webnn_lab.display import markdown
from webnn_lab.evidence.answers import SurveyRow, answer, rows_of
from webnn_lab.evidence.headlines import HEADLINES, Headline
from webnn_lab.evidence.minimise import Excerpt
from webnn_lab.evidence.questions import QUESTIONS
from webnn_lab.evidence.reproducers import reproducer

_ROWS = 8
_LONGEST_CELL = 110
"""A row with a longer cell is named below the table, so that nothing in it is cut off."""
_BASES = {
    "measured": "Measured",
    "proved": "Proved from exact formulas",
    "found by search": "Found by search, so the count is a lower bound",
    "modelled": "Modelled, not measured on an implementation",
}


class Finding(str):
    """The Markdown. `sentence` is its headline, which has a `basis`, and `architectures` are those that it lists."""

    sentence: str
    basis: str
    architectures: list[str]

    def __new__(cls, text: str, sentence: str = "", basis: str = "", architectures: tuple[str, ...] = ()) -> Self:
        self = super().__new__(cls, text)
        self.sentence, self.basis, self.architectures = sentence, basis, list(architectures)
        return self

    def __repr__(self) -> str:
        return str(self)

    def _repr_markdown_(self) -> str:
        return str(self)


def _table(headline: Headline) -> list[str]:
    rows: list[list[object]] = []
    others = []
    for row in headline.tally.shown_by:
        cells = [row["model"], row.get("weights") or "not stated", *[cell(row) for cell in headline.columns.values()]]
        if len(rows) < _ROWS and all(len(str(cell)) <= _LONGEST_CELL for cell in cells):
            rows.append(cells)
        else:
            others.append(row["model"])
    lists = {"Also in" if rows else "In": others, "Unknown for": headline.tally.unknown}
    named = [f"{title} {', '.join(map(markdown.cell, names))}." for title, names in lists.items() if names]
    return [markdown.table(Section("", ["Model", "Weights", *headline.columns], rows)), " ".join(named)]


def _example(rows: list[SurveyRow], browser: bool) -> str:
    """The shortest reproducer among these models, from a trained one if there is one."""
    examples = [(row, each) for row in rows for each in row.get("optimized_example") or row.get("example") or ()]
    if not examples:
        return ""
    row, example = min(examples, key=lambda pair: (pair[0].get("weights") != "trained", len(pair[1]["text"])))
    excerpt = Excerpt(*[example[name] for name in Excerpt._fields])
    source = f"**Reproducer**, from {markdown.code(example['tensor'])} of {markdown.cell(row['model'])}."
    return f"{source} {reproducer(excerpt, browser)}"


def _to_repeat(survey: pd.DataFrame, question: int) -> str:
    attrs = survey.attrs
    command = shlex.join(["webnn-lab", "finding", *attrs.get("sources", ["MODEL"]), "--question", str(question)])
    versions = ", ".join(f"{name} {version}" for name, version in attrs.get("versions", {}).items())
    explainer = f" The explainer is at {markdown.code(attrs['explainer'])}." if "explainer" in attrs else ""
    made = f" Surveyed on {attrs['date']} with {versions}." if "date" in attrs else ""
    return f"**To repeat this:** {markdown.code(command, len(command))}.{made}{explainer}"


def finding(survey: pd.DataFrame, question: int, *, browser: bool = False) -> Finding:
    """One question's answer as Markdown: a sentence, a small table, a reproducer, the caveat, and how to repeat it.

    It counts architectures, so the variants that share an `Entry.architecture` count once. A model that failed, or for
    which a figure is unknown, is counted as unknown.

    Parameters
    ----------
    survey : DataFrame
        The result of `survey`.
    question : int
        The question's number.
    browser : bool
        Whether to run the reproducer's script in a browser, under the polyfill.

    Returns
    -------
    Finding
        A string of Markdown. `.sentence` is its headline.

    Examples
    --------
    >>> survey = wl.survey(["tiny_unet"], questions=[1], progress=False)
    >>> print(wl.finding(survey, 1))
    ### 1. ...
    """
    answer(survey, question)  # raises if this is no survey, or one without that question
    if "architecture" not in survey:
        raise LabError("This survey is from an earlier release, whose figures `answer` shows. Survey the models again.")
    rows = rows_of(survey, f"q{question}_")
    headline = HEADLINES[question](rows)
    shown = headline.tally.shown_by
    caveat = (
        f"**Caveat.** {headline.caveat} The models are chosen, not sampled, so this shows what occurs, not how often."
    )
    if any(row.get("weights") == "random" for row in shown):
        caveat += " Those with random weights have few layers, so their counts are small."
    parts = [
        f"### {question}. {QUESTIONS[question].title}",
        f"**{headline.sentence}** {_BASES[headline.basis]}.",
        *_table(headline),
        _example(list(filter(headline.telling, shown)), browser) or _example(shown, browser),
        caveat,
        _to_repeat(survey, question),
    ]
    architectures = tuple(row["architecture"] for row in shown)
    return Finding("\n\n".join(filter(None, parts)) + "\n", headline.sentence, headline.basis, architectures)

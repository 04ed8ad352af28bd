"""`finding`: what a survey says about one question, as Markdown that can be pasted into a thread as it is."""

from __future__ import annotations

import shlex
from typing import Self

import pandas as pd

from webnn_lab.base.card import Section
from webnn_lab.display import markdown
from webnn_lab.evidence.answers import SurveyRow, Tally, answer, rows_of, tally
from webnn_lab.evidence.headlines import HEADLINES, Cell, Headline
from webnn_lab.evidence.minimise import Excerpt
from webnn_lab.evidence.model_analysis import OPTIMIZED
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


def _cell(cell: Cell, row: SurveyRow) -> object:
    try:
        return cell(row)
    except KeyError:  # a survey from an earlier release lacks some figures
        return "unknown"


def _table(headline: Headline, listed: Tally) -> list[str]:
    rows: list[list[object]] = []
    others = []
    for row in listed.shown_by:
        cells = [row["model"], row.get("weights") or "not stated", *[_cell(c, row) for c in headline.columns.values()]]
        if len(rows) < _ROWS and all(len(str(cell)) <= _LONGEST_CELL for cell in cells):
            rows.append(cells)
        else:
            others.append(row["model"])
    lists = {"Also in" if rows else "In": others, "Unknown for": listed.unknown}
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


def _what_it_lacks(survey: pd.DataFrame, number: int) -> str:
    question = QUESTIONS[number]
    lacking = [f"`{name}`" for name in question.bases if f"q{number}_{name}" not in survey]
    if question.on_optimized:
        lacking.append(f"every `{OPTIMIZED}` figure")
    return f" An earlier release made this survey, and may have counted differently. It lacks {', '.join(lacking)}."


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
    which a figure is unknown, is counted as unknown. For a survey from an earlier release, the caveat names the figures
    that it lacks.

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
    headline = HEADLINES[question]
    rows = list(filter(headline.among, rows_of(survey, f"q{question}_")))
    listed = found = tally(rows, headline.test)
    sentence = headline.sentence.format(found=found, more=headline.more(rows, found))
    if headline.otherwise and not found.shown_by:
        listed = tally(rows, headline.otherwise)
    shown = listed.shown_by
    caveat = (
        f"**Caveat.** {headline.caveat} The models are chosen, not sampled, so this shows what occurs, not how often."
    )
    if any(row.get("weights") == "random" for row in shown):
        caveat += " Those with random weights have few layers, so their counts are small."
    if "architecture" not in survey:
        caveat += _what_it_lacks(survey, question)
    parts = [
        f"### {question}. {QUESTIONS[question].title}",
        f"**{sentence}** {_BASES[headline.basis]}.",
        *_table(headline, listed),
        _example(list(filter(headline.telling, shown)), browser) or _example(shown, browser),
        caveat,
        _to_repeat(survey, question),
    ]
    architectures = tuple(row["architecture"] for row in shown)
    return Finding("\n\n".join(filter(None, parts)) + "\n", sentence, headline.basis, architectures)

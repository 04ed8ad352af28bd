"""What a survey says about each question: one sentence, the columns of a small table, and the caveat."""

from __future__ import annotations

import re
import statistics
from collections import Counter
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from webnn_lab.analysis.chains import BASIC_OPERATORS
from webnn_lab.evidence.answers import SurveyRow, Tally, Test, some, tally
from webnn_lab.evidence.model_analysis import Basis
from webnn_lab.webnn.interpreter import ONNX_SHAPE_OPERATORS

Cell: TypeAlias = Callable[[SurveyRow], object]
_AFTER = "After onnxruntime's basic optimisations"
_NEEDS = {
    "steps": "a dynamic number of recurrent steps",
    "window_padding": "window padding that varies",
    "pad_mode": "a mode for dynamic pads",
    "pad_value": "a value for dynamic pads",
    "diagonal": "a dynamic diagonal",
}


class Headline(NamedTuple):
    sentence: str
    """`{found}` stands for the architectures that pass the `test`, and `{more}` for what `more` makes of the rows."""
    basis: Basis
    test: Test
    columns: dict[str, Cell]
    caveat: str
    more: Callable[[list[SurveyRow], Tally], object] = lambda rows, found: ""
    among: Test = bool
    """Whether the question applies to a model."""
    otherwise: Test | None = None
    """The models to list if none passes the test."""
    telling: Test = bool
    """Whether a model's reproducer is one to prefer."""


def _joined(figure: str) -> Cell:
    return lambda row: ", ".join(row[figure])


def _shortest(cases: list[SurveyRow] | None, field: str, **wanted: object) -> SurveyRow:
    chosen = [case for case in cases or () if wanted.items() <= case.items()]
    return min(chosen, key=lambda case: len(case[field]), default={})


def _beyond(row: SurveyRow) -> list[str]:
    return sorted({*row["optimized_operators"]} - BASIC_OPERATORS)


def _beyond_in_webnn(row: SurveyRow) -> str:
    operators = row["optimized_literal_operators"]
    return "does not convert" if operators is None else ", ".join(sorted({*operators} - ONNX_SHAPE_OPERATORS))


def _most_often(rows: list[SurveyRow], found: Tally) -> str:
    counts = Counter(name for row in found.shown_by for name in _beyond(row))
    commonest = ", ".join(f"`{name}` ({count})" for name, count in counts.most_common(5))
    return commonest and f", most often {commonest}"


def _negative(row: SurveyRow) -> SurveyRow:
    return _shortest(row["optimized_values"], "value", verdict="negative")


def _empty(row: SurveyRow) -> SurveyRow:
    return _shortest(row["cases"], "shape", empty="at some sizes") or _shortest(row["cases"], "shape")


def _defers_fewer(row: SurveyRow) -> bool | None:
    with_names = row.get("deferred_with_names")
    return None if with_names is None else bool(row["deferred_with_expressions"] < with_names)


def _zeros(rows: list[SurveyRow], found: Tally) -> str:
    after, before = (len(tally(rows, some(figure)).shown_by) for figure in ("optimized_with_zero", "with_zero"))
    return f"A 0 occurs in {after}, against {before} in the files as exported."


def _nodes_for_each(row: SurveyRow) -> str:
    nodes = row["optimized_own_nodes"]
    return "does not convert" if nodes is None else f"{nodes / row['optimized_reshapes']:.1f}"


def _run(row: SurveyRow, strategy: str) -> SurveyRow:
    return next((run for run in row["runs"] if run["strategy"] == strategy), {})


def _same_tokens(row: SurveyRow) -> str:
    return ", ".join(run["strategy"] for run in row["runs"] if run["same_tokens"] and run["strategy"] != "original")


def _rebuilds(rows: list[SurveyRow], found: Tally) -> str:
    counts = [_run(row, "rebuild")["builds"] for row in found.shown_by]
    return f", where building for each shape takes {statistics.median_low(counts)} builds" if counts else ""


def _computed(row: SurveyRow) -> list[SurveyRow]:
    """The wrong guesses that read as arithmetic. A bare number or name makes a poor example."""
    return [case for case in row["optimized_cases"] if not re.fullmatch(r"\w+", case["size"])]


def _guess(row: SurveyRow) -> SurveyRow:
    return _shortest(_computed(row) or row["optimized_cases"], "size", reading="any_axis")


HEADLINES = {
    1: Headline(
        _AFTER + ", {found} have a shape chain with an operator beyond the 11 that ONNX's own shape inference "
        "evaluates{more}.",
        "measured",
        lambda row: None if row.get("optimized_operators") is None else bool(_beyond(row)),
        {
            "ONNX operators beyond those 11": lambda row: ", ".join(_beyond(row)),
            "WebNN operators beyond them": _beyond_in_webnn,
        },
        "The last column is modelled: it is our lowering of each node, with the explainer's general form for Reshape, "
        "which adds operators of its own. A framework with symbolic inference needs fewer.",
        more=_most_often,
    ),
    2: Headline(
        _AFTER + ", {found} compute a negative value on a shape chain at valid sizes.",
        "found by search",
        some("optimized_negative", unless_unknown=("optimized_undecided",)),
        {
            "Formula": lambda row: _negative(row)["value"],
            "At the sizes": lambda row: _negative(row)["sizes"],
            "Value there": lambda row: _negative(row)["value_there"],
        },
        "Constants such as Reshape's -1 are not counted, since the proposal already has a framework resolve them. "
        "Sizes were varied one at a time, and where we could not prove a value to be at least 0 it is unknown.",
    ),
    3: Headline(
        "{found} read or return an empty tensor at valid sizes.",
        "found by search",
        some("always", "at_some_sizes", "in_a_run", unless_unknown=("from_data", "undecided")),
        {
            "Shape": lambda row: _empty(row)["shape"],
            "Empty": lambda row: (
                "in a run" if _empty(row)["empty"] == "from data" else _empty(row)["sizes"] or "always"
            ),
            "Read by": lambda row: ", ".join(row["receivers"]) or "the caller",
        },
        "This is the file as exported. A size named like a cache may be 0, and any other is at least 1. Inputs that "
        "nothing reads are not counted. A size from data counts only if one run on onnxruntime gave 0.",
    ),
    4: Headline(
        "In {found}, the graph itself gives a dynamic size a maximum.",
        "proved",
        some("maximums"),
        {"Dynamic sizes": itemgetter("open_sizes"), "Maximum": _joined("maxima")},
        "Every other maximum would have to come from the page. A bound that joins several sizes, or that rests on "
        "the values of an input such as position ids, is not counted. Tiny models have small tables of positions.",
    ),
    5: Headline(
        "In {found}, `build()` can decide more checks if sizes are expressions than if they are only names.",
        "modelled",
        _defers_fewer,
        {
            "Nodes": itemgetter("q5_nodes"),
            "Deferred with names": itemgetter("deferred_with_names"),
            "Deferred with expressions": itemgetter("deferred_with_expressions"),
            "Generated names": itemgetter("fresh_names"),
        },
        "These are our minimal graphs under our own validator, not a browser's. Numbers and bare names pass through a "
        "chain, as in the explainer's example. With expressions, a deferred condition settles the later checks that "
        "follow from it. It is unknown for a model that does not convert.",
    ),
    6: Headline(
        "{found} take a size from tensor data, which the proposal leaves out.",
        "proved",
        some("from_data", unless_unknown=("unknown",)),
        {
            "It starts at": lambda row: ", ".join(sorted({start["op"] for start in row["starts"]})),
            "Nodes after it": lambda row: f"{row['share_after']:.0%}",
            "WebNN graphs when split": lambda row: row["graphs"] or "cannot be split",
        },
        "The last column is modelled: it is what our own splitting makes, with host steps between the graphs.",
    ),
    7: Headline(
        "In {found}, a Squeeze without axes leaves a rank unknown; {more} have such a node.",
        "proved",
        some("rank_is_open", unless_unknown=("unranked_tensors",)),
        {"Squeezes without axes": itemgetter("without_axes"), "With an unknown rank": itemgetter("rank_is_open")},
        "A Squeeze without axes is harmless where no dynamic size can be 1. Some exporters write an If instead. "
        "A small catalogue cannot show that something is never needed.",
        more=lambda rows, found: tally(rows, some("without_axes")),
        otherwise=some("without_axes"),
    ),
    8: Headline(
        _AFTER + ", {found} have an Expand whose result is larger than its target.",
        "found by search",
        some("optimized_two_way", unless_unknown=("optimized_undecided",)),
        {
            "Input": lambda row: _shortest(row["optimized_cases"], "input")["input"],
            "Target": lambda row: _shortest(row["optimized_cases"], "input")["target"],
        },
        'PyTorch writes "keep this size" as a 1 in the target. A one-way `expandDynamic` can still serve if the '
        "framework first broadcasts the two shapes on the chain, which takes `equal` and `where`.",
    ),
    9: Headline(
        _AFTER + ", {found} reshape a dynamic tensor with a 0 or a -1. {more}",
        "measured",
        some("optimized_with_either"),
        {
            "Dynamic Reshapes": itemgetter("optimized_reshapes"),
            "With a 0": itemgetter("optimized_with_zero"),
            "With a -1": itemgetter("optimized_with_minus_one"),
            "WebNN nodes for each": _nodes_for_each,
        },
        "The last column is modelled: our version of the explainer's general lowering, without the chain that leads "
        "to the target. Those nodes work on tiny vectors, so they cost building more than running.",
        more=_zeros,
    ),
    10: Headline(
        "Among the decoders that were run, in {found} one dynamic graph gives the original's 12 tokens{more}.",
        "measured",
        lambda row: bool(_run(row, "dynamic")["same_tokens"]),
        {
            "Builds, for each shape": lambda row: _run(row, "rebuild").get("builds") or "cannot",
            "With buckets": lambda row: _run(row, "buckets").get("builds") or "cannot",
            "Same tokens": _same_tokens,
        },
        "These are our conversions on onnxruntime's CPU provider, after a prompt of 8 and with buckets of 8. No "
        "time is given: a build here is largely our own Python, and the cost of each depends on the back end.",
        more=_rebuilds,
        among=lambda row: bool(row.get("runs")),
    ),
    11: Headline(
        _AFTER + ", {found} pass a value that is computed from dynamic sizes to an operator on tensor data.",
        "measured",
        some("optimized_places"),
        {"Nodes that take one": itemgetter("optimized_places"), "Their operators": _joined("optimized_receivers")},
        "A separate type for shapes would need a conversion at each of these nodes. Range is not counted, since it "
        "makes data from a size by design, and neither are the lengths that a fused attention operator takes.",
    ),
    12: Headline(
        "{found} need an option to be dynamic that the proposal keeps static; {more} need the number of recurrent "
        "steps.",
        "proved",
        some(*_NEEDS),
        {
            "Needs": lambda row: ", ".join(text for name, text in _NEEDS.items() if row[name]),
            "Nodes": lambda row: sum(row[name] for name in _NEEDS),
        },
        "All but the steps have a workaround that takes more nodes. Padding by constant amounts already works on a "
        "dynamic tensor, so it is not counted.",
        more=lambda rows, found: tally(rows, some("steps")),
    ),
    13: Headline(
        "With every input size fixed, onnxruntime's folding leaves shape nodes in {found}.",
        "measured",
        some("onnxruntime_left"),
        {
            "Shape nodes": itemgetter("shape_nodes"),
            "Left by onnxruntime": itemgetter("onnxruntime_left"),
            "Left by exact folding": itemgetter("ours_left"),
        },
        "This is onnxruntime in Python at its basic level, at one set of sizes, with decided branches inlined. What "
        "exact folding leaves depends on data; it is counted in the file, before equal nodes are shared.",
    ),
    14: Headline(
        "With names and sums of names resolved first, guessing the largest input size gives a wrong size for an "
        "output of a partition in {found}.",
        "modelled",
        some("optimized_wrong", unless_unknown=("optimized_unknown", "optimized_from_data")),
        {
            "Real size": lambda row: _guess(row)["size"],
            "At the sizes": lambda row: _guess(row)["sizes"],
            "Guessed": lambda row: "nothing" if _guess(row)["guess"] is None else _guess(row)["guess"],
            "Real value": lambda row: _guess(row)["real"],
        },
        "The names are the file's and those of ONNX's inference, so an exporter can avoid a guess by naming a size. "
        "The partitions are an ideal framework's, and the heuristic is our reading of it: a guess counts as wrong only "
        "if it is so both among the sizes on the same axis and among all.",
        telling=lambda row: bool(_computed(row)),
    ),
}

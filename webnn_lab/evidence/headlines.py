"""What a survey says about each question: one sentence, the columns of a small table, and the caveat."""

from __future__ import annotations

import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from webnn_lab.analysis.chains import BASIC_OPERATORS
from webnn_lab.evidence.answers import SurveyRow, Tally, Test, some, tally
from webnn_lab.evidence.model_analysis import Basis
from webnn_lab.webnn.interpreter import ONNX_SHAPE_OPERATORS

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
    basis: Basis
    tally: Tally
    columns: dict[str, Callable[[SurveyRow], object]]
    caveat: str
    telling: Test = bool
    """Whether a model's reproducer is one to prefer."""


def _commonest(lists: Iterable[Iterable[str]], most: int = 5) -> str:
    counts = Counter(name for names in lists for name in sorted(names))
    return ", ".join(f"`{name}` ({count})" for name, count in counts.most_common(most))


def _shortest(cases: list[SurveyRow] | None, field: str, **wanted: object) -> SurveyRow:
    chosen = [case for case in cases or () if wanted.items() <= case.items()]
    return min(chosen, key=lambda case: len(case[field]), default={})


def _operators(rows: list[SurveyRow]) -> Headline:
    def beyond(row: SurveyRow) -> list[str]:
        return sorted({*row["optimized_operators"]} - BASIC_OPERATORS)

    def lowered(row: SurveyRow) -> str:
        operators = row["optimized_literal_operators"]
        return "does not convert" if operators is None else ", ".join(sorted({*operators} - ONNX_SHAPE_OPERATORS))

    found = tally(rows, lambda row: None if row.get("optimized_operators") is None else bool(beyond(row)))
    often = f", most often {_commonest(map(beyond, found.shown_by))}" if found.shown_by else ""
    return Headline(
        f"{_AFTER}, {found} have a shape chain with an operator beyond the 11 that ONNX's own shape inference "
        f"evaluates{often}.",
        "measured",
        found,
        {
            "ONNX operators beyond those 11": lambda row: ", ".join(beyond(row)),
            "WebNN operators beyond them": lowered,
        },
        "The last column is modelled: it is our lowering of each node, with the explainer's general form for Reshape, "
        "which adds operators of its own. A framework with symbolic inference needs fewer.",
    )


def _uint32(rows: list[SurveyRow]) -> Headline:
    def case(row: SurveyRow) -> SurveyRow:
        return _shortest(row["optimized_values"], "value", verdict="negative")

    found = tally(rows, some("optimized_negative", unless_unknown=("optimized_undecided",)))
    return Headline(
        f"{_AFTER}, {found} compute a negative value on a shape chain at valid sizes.",
        "found by search",
        found,
        {
            "Value": lambda row: case(row)["value"],
            "At the sizes": lambda row: case(row)["sizes"],
            "It is": lambda row: case(row)["value_there"],
        },
        "Constants such as Reshape's -1 are not counted, since the proposal already has a framework resolve them. "
        "Sizes were varied one at a time, and where we could not prove a value to be at least 0 it is unknown.",
    )


def _empty(rows: list[SurveyRow]) -> Headline:
    def case(row: SurveyRow) -> SurveyRow:
        return _shortest(row["cases"], "shape", empty="at some sizes") or _shortest(row["cases"], "shape")

    found = tally(rows, some("always", "at_some_sizes", "in_a_run", unless_unknown=("from_data", "undecided")))
    return Headline(
        f"{found} read or return an empty tensor at valid sizes.",
        "found by search",
        found,
        {
            "Shape": lambda row: case(row)["shape"],
            "Empty": lambda row: "in a run" if case(row)["empty"] == "from data" else case(row)["sizes"] or "always",
            "Read by": lambda row: ", ".join(row["receivers"]) or "the caller",
        },
        "This is the file as exported. A size named like a cache may be 0, and any other is at least 1. Inputs that "
        "nothing reads are not counted. A size from data counts only if one run on onnxruntime gave 0.",
    )


def _bounds(rows: list[SurveyRow]) -> Headline:
    found = tally(rows, some("maximums"))
    return Headline(
        f"In {found}, the graph itself gives a dynamic size a maximum.",
        "proved",
        found,
        {"Dynamic sizes": lambda row: row["open_sizes"], "Maximum": lambda row: ", ".join(row["maxima"])},
        "Every other maximum would have to come from the page. A bound that joins several sizes, or that rests on "
        "the values of an input such as position ids, is not counted. Tiny models have small tables of positions.",
    )


def _names(rows: list[SurveyRow]) -> Headline:
    def fewer(row: SurveyRow) -> bool | None:
        if row.get("deferred_with_names") is None:
            return None
        return bool(row["deferred_with_expressions"] < row["deferred_with_names"])

    found = tally(rows, fewer)
    return Headline(
        f"In {found}, expressions settle checks at `build()` that names must defer.",
        "modelled",
        found,
        {
            "Nodes": lambda row: row["q5_nodes"],
            "Deferred with names": lambda row: row["deferred_with_names"],
            "Deferred with expressions": lambda row: row["deferred_with_expressions"],
            "Fresh names": lambda row: row["fresh_names"],
        },
        "These are our minimal graphs under our own validator, not a browser's. Numbers and bare names pass through a "
        "chain, as in the explainer's example. With expressions, a deferred condition settles the later checks that "
        "follow from it. It is unknown for a model that does not convert.",
    )


def _from_data(rows: list[SurveyRow]) -> Headline:
    found = tally(rows, some("from_data", unless_unknown=("unknown",)))
    return Headline(
        f"{found} take a size from tensor data, which the proposal leaves out.",
        "proved",
        found,
        {
            "It starts at": lambda row: ", ".join(sorted({start["op"] for start in row["starts"]})),
            "Nodes after it": lambda row: f"{row['share_after']:.0%}",
            "WebNN graphs when split": lambda row: row["graphs"] or "cannot be split",
        },
        "The last column is modelled: it is what our own splitting makes, with host steps between the graphs.",
    )


def _unranked(rows: list[SurveyRow]) -> Headline:
    found = tally(rows, some("rank_is_open", unless_unknown=("unranked_tensors",)))
    bare = tally(rows, some("without_axes"))
    return Headline(
        f"In {found}, a Squeeze without axes leaves a rank unknown; {bare} have such a node.",
        "proved",
        found if found.shown_by else bare,
        {
            "Squeezes without axes": lambda row: row["without_axes"],
            "With an unknown rank": lambda row: row["rank_is_open"],
        },
        "A Squeeze without axes is harmless where no dynamic size can be 1. Some exporters write an If instead. "
        "A small catalogue cannot show that something is never needed.",
    )


def _expand(rows: list[SurveyRow]) -> Headline:
    def case(row: SurveyRow) -> SurveyRow:
        return _shortest(row["optimized_cases"], "input")

    found = tally(rows, some("optimized_two_way", unless_unknown=("optimized_undecided",)))
    return Headline(
        f"{_AFTER}, {found} have an Expand whose result is larger than its target.",
        "found by search",
        found,
        {"Input": lambda row: case(row)["input"], "Target": lambda row: case(row)["target"]},
        'PyTorch writes "keep this size" as a 1 in the target. A one-way `expandDynamic` can still serve if the '
        "framework first broadcasts the two shapes on the chain, which takes `equal` and `where`.",
    )


def _sentinels(rows: list[SurveyRow]) -> Headline:
    def each(row: SurveyRow) -> str:
        nodes = row["optimized_own_nodes"]
        return "does not convert" if nodes is None else f"{nodes / row['optimized_reshapes']:.1f}"

    found, zero = tally(rows, some("optimized_with_either")), tally(rows, some("optimized_with_zero"))
    return Headline(
        f"{_AFTER}, {found} reshape a dynamic tensor with a 0 or a -1. A 0 occurs in {len(zero.shown_by)}, "
        f"against {len(tally(rows, some('with_zero')).shown_by)} in the files as exported.",
        "measured",
        found,
        {
            "Dynamic Reshapes": lambda row: row["optimized_reshapes"],
            "With a 0": lambda row: row["optimized_with_zero"],
            "With a -1": lambda row: row["optimized_with_minus_one"],
            "WebNN nodes for each": each,
        },
        "The last column is modelled: our version of the explainer's general lowering, without the chain that leads "
        "to the target. Those nodes work on tiny vectors, so they cost building more than running.",
    )


def _decoding(rows: list[SurveyRow]) -> Headline:
    def runs(row: SurveyRow) -> dict[str, SurveyRow]:
        return {run["strategy"]: run for run in row["runs"]}

    def builds(strategy: str) -> Callable[[SurveyRow], object]:
        return lambda row: runs(row).get(strategy, {}).get("builds") or "cannot"

    def same(row: SurveyRow) -> str:
        return ", ".join(name for name, run in runs(row).items() if run["same_tokens"] and name != "original")

    found = tally([row for row in rows if row.get("runs")], lambda row: bool(runs(row)["dynamic"]["same_tokens"]))
    counts = [runs(row)["rebuild"]["builds"] for row in found.shown_by]
    rebuilt = f", where building for each shape takes {statistics.median_low(counts)} builds" if counts else ""
    return Headline(
        f"Among the decoders that were run, in {found} one dynamic graph gives the original's 12 tokens{rebuilt}.",
        "measured",
        found,
        {"Builds, for each shape": builds("rebuild"), "With buckets": builds("buckets"), "Same tokens": same},
        "These are our conversions on onnxruntime's CPU provider, after a prompt of 8 and with buckets of 8. No "
        "time is given: a build here is largely our own Python, and the cost of each depends on the back end.",
    )


def _shape_type(rows: list[SurveyRow]) -> Headline:
    found = tally(rows, some("optimized_places"))
    return Headline(
        f"{_AFTER}, {found} pass a value that is computed from dynamic sizes to an operator on tensor data.",
        "measured",
        found,
        {
            "Nodes that take one": lambda row: row["optimized_places"],
            "Their operators": lambda row: ", ".join(row["optimized_receivers"]),
        },
        "A separate type for shapes would need a conversion at each of these nodes. Range is not counted, since it "
        "makes data from a size by design, and neither are the lengths that a fused attention operator takes.",
    )


def _unsayable(rows: list[SurveyRow]) -> Headline:
    def needs(row: SurveyRow) -> str:
        return ", ".join(text for name, text in _NEEDS.items() if row[name])

    found = tally(rows, some(*_NEEDS))
    return Headline(
        f"{found} need an option to be dynamic that the proposal keeps static; {tally(rows, some('steps'))} need "
        "the number of recurrent steps.",
        "proved",
        found,
        {"Needs": needs, "Nodes": lambda row: sum(row[name] for name in _NEEDS)},
        "All but the steps have a workaround that takes more nodes. Padding by constant amounts already works on a "
        "dynamic tensor, so it is not counted.",
    )


def _survivors(rows: list[SurveyRow]) -> Headline:
    found = tally(rows, some("onnxruntime_left"))
    return Headline(
        f"With every input size fixed, onnxruntime's folding leaves shape nodes in {found}.",
        "measured",
        found,
        {
            "Shape nodes": lambda row: row["shape_nodes"],
            "Left by onnxruntime": lambda row: row["onnxruntime_left"],
            "Left by exact folding": lambda row: row["ours_left"],
        },
        "This is onnxruntime in Python at its basic level, at one set of sizes, with decided branches inlined. What "
        "exact folding leaves depends on data; it is counted in the file, before equal nodes are shared.",
    )


def _guessing(rows: list[SurveyRow]) -> Headline:
    def computed(row: SurveyRow) -> list[SurveyRow]:
        """The cases that read as arithmetic. A bare number or name makes a poor example."""
        return [case for case in row["optimized_cases"] if not re.fullmatch(r"\w+", case["size"])]

    def case(row: SurveyRow) -> SurveyRow:
        return _shortest(computed(row) or row["optimized_cases"], "size", reading="any_axis")

    found = tally(rows, some("optimized_wrong", unless_unknown=("optimized_unknown", "optimized_from_data")))
    return Headline(
        f"With names and sums of names resolved first, guessing the largest input size gives a wrong size for an "
        f"output of a partition in {found}.",
        "modelled",
        found,
        {
            "Real size": lambda row: case(row)["size"],
            "At the sizes": lambda row: case(row)["sizes"],
            "Guessed": lambda row: "nothing" if case(row)["guess"] is None else case(row)["guess"],
            "It is": lambda row: case(row)["real"],
        },
        "The names are the file's and those of ONNX's inference, so an exporter can avoid a guess by naming a size. "
        "The partitions are an ideal framework's, and the heuristic is our reading of it: a guess counts as wrong only "
        "if it is so both among the sizes on the same axis and among all.",
        lambda row: bool(computed(row)),
    )


HEADLINES: dict[int, Callable[[list[SurveyRow]], Headline]] = {
    1: _operators, 2: _uint32, 3: _empty, 4: _bounds, 5: _names, 6: _from_data, 7: _unranked, 8: _expand,
    9: _sentinels, 10: _decoding, 11: _shape_type, 12: _unsayable, 13: _survivors, 14: _guessing,
}  # fmt: skip

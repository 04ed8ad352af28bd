"""Questions about the sizes of tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Literal, TypeAlias, get_args

import numpy as np

from webnn_lab.analysis.find_sizes import SizePoint
from webnn_lab.analysis.memory import peak_memory
from webnn_lab.backend.feeds import make_feeds
from webnn_lab.backend.native import NativeSession
from webnn_lab.base.errors import ConversionError, LabError
from webnn_lab.base.text import clip
from webnn_lab.evidence.model_analysis import Figures, Study, question
from webnn_lab.lowering.stages.split import split
from webnn_lab.models.model import Node
from webnn_lab.symbolic.expr import Size
from webnn_lab.symbolic.logic import all_of, any_of, eq
from webnn_lab.symbolic.text import shape_text, sizes_text, to_full_text
from webnn_lab.symbolic.walk import Evaluator

Emptiness: TypeAlias = Literal["always", "at some sizes", "from data", "undecided", "never"]


def _emptiness(study: Study, name: str) -> tuple[Emptiness, SizePoint | None]:
    facts, info = study.shapes.facts, study.shapes[name]
    doubtful = [size for size in info.shape or () if not facts.at_least(size, 1)]
    if info.kind == "unknown rank":
        return "undecided", None
    if not doubtful or 0 in doubtful:
        return "always" if doubtful else "never", None
    if point := study.finder.find(all_of(study.when(name), any_of(*[eq(size, 0) for size in doubtful]))):
        return "at some sizes", point
    return "from data" if info.kind == "data-dependent" else "undecided", None


def emptiness(study: Study) -> dict[str, tuple[Emptiness, SizePoint | None]]:
    """For each output, computed tensor, and input that a node reads: whether it can be empty, and where."""
    outputs = study.shapes.model.outputs
    used = {*outputs, *[name for node in study.nodes for name in node.inputs]}
    verdicts: dict[object, tuple[Emptiness, SizePoint | None]] = {}
    found = {}
    for name in [*study.tensors, *outputs]:
        if name in used or name in study.shapes.producers:
            key = study.shapes[name].shape, study.when(name)
            if key not in verdicts:
                verdicts[key] = _emptiness(study, name)
            found[name] = verdicts[key]
    return found


def _empty_in_a_run(study: Study, names: list[str]) -> list[str] | None:
    """Those of some tensors that onnxruntime gives as empty, or None if it cannot show them."""
    if not names:
        return []
    visible = [name for name in names if name not in study.shapes.when]
    try:
        feeds = make_feeds(study.shapes, study.shapes.constraints.example())
        with NativeSession(study.shapes.model, expose=visible, optimize=False) as session:
            results = session.run(feeds)
    except LabError:
        return None
    return [name for name in visible if np.size(results[name]) == 0]


def _meetings(study: Study, empty: dict[str, SizePoint | None]) -> Iterator[tuple[str, SizePoint | None]]:
    """The results that are not empty, of the nodes that read a tensor which is empty at some sizes."""
    for node in study.nodes:
        if node.outputs[0] not in empty and node.op != "Shape":
            yield from [(node.outputs[0], empty[name]) for name in node.inputs if empty.get(name)][:1]


@question(
    3,
    "Are empty tensors needed?",
    {
        "proved": "always from_data",
        "found by search": "at_some_sizes undecided receivers cases",
        "measured": "in_a_run",
    },
)
def empty(study: Study) -> Figures:
    """Outputs, computed tensors, and inputs that a node reads, which are empty `always` or `at_some_sizes`; and
    those for which data decides it or we cannot tell. `in_a_run` counts those `from_data` that were empty in one run on
    onnxruntime, with generated inputs of small sizes. `receivers` are the operators that read an empty tensor, and
    `cases` gives each shape with sizes that show it. A size named like a cache may be 0; any other is at least 1.
    """
    shapes, found = study.shapes, emptiness(study)
    counts = Counter(verdict for verdict, _ in found.values())
    seen = _empty_in_a_run(study, [name for name, (verdict, _) in found.items() if verdict == "from data"])
    certain = {name: point for name, (verdict, point) in found.items() if verdict in ("always", "at some sizes")}
    cases: dict[object, Figures] = {}
    for name, point in (certain | dict.fromkeys(seen or (), shapes.constraints.example())).items():
        shape, verdict = clip(shape_text(shapes[name].shape), 120), found[name][0]
        case = {"tensor": name, "shape": shape, "empty": verdict, "sizes": sizes_text(point or {})}
        cases.setdefault((shapes[name].shape, study.when(name)), case)
    empties = {*certain, *(seen or ())}
    return {
        **{verdict.replace(" ", "_"): counts[verdict] for verdict in get_args(Emptiness) if verdict != "never"},
        "in_a_run": None if seen is None else len(seen),
        "receivers": sorted({node.op for node in study.nodes if not empties.isdisjoint(node.inputs)}),
        "cases": list(cases.values()),
        "example": study.example(_meetings(study, certain)) or study.example(certain.items()),
    }


def _at_their_limits(study: Study) -> Iterator[tuple[str, SizePoint]]:
    """The results of the nodes that give a size its maximum, with that size at it."""
    constraints, results = study.shapes.constraints, {node.name: node.outputs[0] for node in study.nodes}
    for size in study.finder.free:
        rule, high = constraints.rule(size), constraints.range(size)[1]
        if high is not None and (point := study.finder.along(size, high)):
            yield from ((results[entry.node], point) for entry in rule.constraints if entry.node in results)


@question(
    4,
    "What would bounds give?",
    {
        "proved": "open_sizes minimums maximums maxima multiples equalities valid",
        "found by search": "typical limits",
        "modelled": "peak_bytes peak_memory",
    },
)
def bounds(study: Study) -> Figures:
    """How many of the dynamic sizes get a minimum above 1, a maximum or a multiple, and how many equal a formula in the
    others; `maxima` and `valid` say it in words. `peak_memory` is `wl.peak_memory`, and `peak_bytes` its value at the
    `typical` sizes. `limits` gives, for each size alone, the value at which a tensor passes 2^31 - 1 elements or 2^32 -
    1 bytes; it is empty if invalid sizes come first. Tensors whose size depends on data are not looked at.
    """
    constraints, typical, peak = study.shapes.constraints, study.finder.typical, peak_memory(study.shapes)
    names = [name for name in constraints.minimums if name not in constraints.equalities]
    ranges = list(map(constraints.range, names))
    limits = []
    for size in study.finder.free:
        row: Figures = {"size": size, "model_limit": constraints.range(size)[1]}
        for limit in ("elements", "bytes"):
            pair = study.crossing(size, limit)
            row |= {
                f"too_many_{limit}_at": pair and pair[1][size],
                f"{limit}_of": pair and study.oversized(pair[1], limit),
            }
        limits.append(row)
    return {
        "open_sizes": len(constraints.minimums),
        "minimums": sum(low > 1 for low, _, _ in ranges),
        "maximums": sum(high is not None for _, high, _ in ranges),
        "maxima": [f"{name} <= {high}" for name, (_, high, _) in zip(names, ranges) if high is not None],
        "multiples": sum(step > 1 for _, _, step in ranges),
        "equalities": len(constraints.equalities),
        "valid": [clip(line, 200) for line in constraints.summary],
        "typical": sizes_text(typical),
        "peak_bytes": None if peak is None else Evaluator(typical)(peak),
        "peak_memory": None if peak is None else to_full_text(peak),
        "limits": limits,
        "example": study.example(_at_their_limits(study)),
    }


def origin(study: Study, size: Size) -> Literal["constant", "from_shapes", "from_data", "unknown"]:
    if isinstance(size, int):
        return "constant"
    kinds = {study.shapes.facts.unknowns[name].kind for name in size.symbols - {*study.shapes.symbols}}
    if "unknown" in kinds:
        return "unknown"
    return "from_data" if kinds else "from_shapes"


def data_starts(study: Study) -> list[Node]:
    """The nodes that take a size from data."""
    names = {unknown.node for unknown in study.shapes.unknowns.values() if unknown.kind == "data"}
    return [node for node in study.nodes if node.name in names]


def _graphs(study: Study) -> int | None:
    if study.graph("spec"):
        return 1
    try:
        return len(split(study.whole).graphs)
    except ConversionError:
        return None


@question(
    6,
    "How common are sizes from data?",
    {"proved": "constant from_shapes from_data unknown share_after starts", "modelled": "graphs"},
)
def from_data(study: Study) -> Figures:
    """The axes of all inputs and computed tensors, by where their size comes from. `starts` lists the nodes that take
    a size from data, and `share_after` is the share of the nodes that depend on one of those. `graphs` is how many
    WebNN graphs `wl.split` makes of the model, and unknown if it cannot.
    """
    shapes = study.shapes
    counts = Counter(origin(study, size) for name in study.tensors for size in shapes[name].shape or ())
    starts = data_starts(study)
    reached: set[str] = set()
    after = 0
    for node in study.nodes:
        if node in starts or not reached.isdisjoint(node.reads()):
            reached.update(filter(None, node.outputs))
            after += 1
    return {
        **{origin: counts[origin] for origin in ("constant", "from_shapes", "from_data", "unknown")},
        "share_after": after / max(len(study.nodes), 1),
        "starts": [{"node": node.name, "op": node.op} for node in starts],
        "graphs": _graphs(study),
        "example": study.example([(node.outputs[0], None) for node in starts], from_data=True),
    }

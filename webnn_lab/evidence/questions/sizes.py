"""Questions about the sizes of tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from webnn_lab.base.text import clip
from webnn_lab.evidence.memory import peak_memory
from webnn_lab.evidence.study import Figures, Study, question
from webnn_lab.symbolic.expr import Expr, Size
from webnn_lab.symbolic.logic import all_of, any_of, eq
from webnn_lab.symbolic.text import shape_text, sizes_text, to_full_text
from webnn_lab.symbolic.walk import Evaluator


def _emptiness(study: Study, name: str) -> tuple[str, str]:
    facts, info = study.shapes.facts, study.shapes[name]
    doubtful = [size for size in info.shape or () if not facts.at_least(size, 1)]
    if info.kind == "unknown rank":
        return "undecided", ""
    if not doubtful or 0 in doubtful:
        return "always" if doubtful else "never", ""
    if point := study.witnesses.find(all_of(study.when(name), any_of(*[eq(size, 0) for size in doubtful]))):
        return "at some sizes", sizes_text(point)
    return "from data" if info.kind == "data-dependent" else "undecided", ""


@question(3, "Are empty tensors needed?")
def empty(study: Study) -> Figures:
    """Inputs and computed tensors that are empty `always` or `at_some_sizes`, and those for which data decides it or we
    cannot tell. `receivers` are the operators that read one of the first two kinds, and `cases` gives each shape with
    sizes that show it. A size named like a cache may be 0; any other input size is at least 1.
    """
    by_shape = {(study.shapes[name].shape, study.when(name)): name for name in reversed(study.tensors)}
    verdicts = {key: _emptiness(study, name) for key, name in reversed(by_shape.items())}
    found = {name: verdicts[study.shapes[name].shape, study.when(name)][0] for name in study.tensors}
    certain = {name for name, verdict in found.items() if verdict in ("always", "at some sizes")}
    counts = Counter(found.values())
    return {
        **{
            verdict.replace(" ", "_"): counts[verdict]
            for verdict in ("always", "at some sizes", "from data", "undecided")
        },
        "receivers": sorted({node.op for node in study.nodes if not certain.isdisjoint(node.inputs)}),
        "cases": [
            {"tensor": by_shape[key], "shape": clip(shape_text(key[0]), 120), "empty": verdict, "sizes": sizes}
            for key, (verdict, sizes) in verdicts.items()
            if by_shape[key] in certain
        ],
    }


@question(4, "What would bounds give?")
def bounds(study: Study) -> Figures:
    """How many of the open sizes get a minimum above 1, a maximum or a multiple, and how many equal a formula in the
    others; `valid` says it in words. `peak_memory` is `wl.peak_memory`, and `peak_bytes` its value at the `typical`
    sizes. `limits` gives, for each size alone, the value at which a tensor passes 2^31 - 1 elements or 2^32 - 1 bytes;
    it is empty if invalid sizes come first. Tensors whose size depends on data are not looked at.
    """
    constraints, typical, peak = study.shapes.constraints, study.witnesses.typical, peak_memory(study.shapes)
    ranges = [constraints.range(name) for name in constraints.minimums if name not in constraints.equalities]
    limits = []
    for size in study.witnesses.free:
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
        "multiples": sum(step > 1 for _, _, step in ranges),
        "equalities": len(constraints.equalities),
        "valid": [clip(line, 200) for line in constraints.summary],
        "typical": sizes_text(typical),
        "peak_bytes": None if peak is None else Evaluator(typical)(peak),
        "peak_memory": None if peak is None else to_full_text(peak),
        "limits": limits,
    }


def _origin(study: Study, size: Size) -> Literal["constant", "from_shapes", "from_data", "unknown"]:
    if isinstance(size, int):
        return "constant"
    kinds = {study.shapes.facts.unknowns[name].kind for name in size.symbols - {*study.shapes.symbols}}
    if "unknown" in kinds:
        return "unknown"
    return "from_data" if kinds else "from_shapes"


@question(6, "How common are sizes from data?")
def from_data(study: Study) -> Figures:
    """The axes of all inputs and computed tensors, by where their size comes from. `starts` lists the nodes that take
    a size from data, and `share_after` is the share of the nodes that depend on one of those.
    """
    shapes = study.shapes
    counts = Counter(_origin(study, size) for name in study.tensors for size in shapes[name].shape or ())
    starts = {unknown.node for unknown in shapes.unknowns.values() if unknown.kind == "data"}
    reached: set[str] = set()
    after = 0
    for node in study.nodes:
        if node.name in starts or not reached.isdisjoint(node.reads()):
            reached.update(filter(None, node.outputs))
            after += 1
    return {
        **{origin: counts[origin] for origin in ("constant", "from_shapes", "from_data", "unknown")},
        "share_after": after / max(len(study.nodes), 1),
        "starts": [{"node": node.name, "op": node.op} for node in study.nodes if node.name in starts],
    }


def _wrong_guesses(study: Study, size: Expr, axis: int) -> Iterator[Figures]:
    """For each reading of "matching", a case in which the guess is wrong; at the typical sizes if it is so there."""
    inputs = [study.shapes[name].shape or () for name in study.shapes.model.inputs]
    every = [(place, s) for shape in inputs for place, s in enumerate(shape) if isinstance(s, Expr)]
    for reading, matching in (("same_axis", [s for place, s in every if place == axis]), ("any_axis", [])):
        for point, at in study.witnesses.evaluators:
            guess, real = max(map(at, matching or [s for _, s in every])), at(size)
            if real is not None and guess != real:
                typical = study.witnesses.typical.items() <= point.items()
                yield {"reading": reading, "guess": guess, "real": real, "sizes": sizes_text(point), "typical": typical}
                break


@question(14, "Is it safe to guess an unknown output size as the largest matching input size?")
def guessing(study: Study) -> Figures:
    """Output axes that are neither a number nor the size of an input's axis are `derived`, so a framework with names
    alone does not know them. "Matching" is read in two ways: the open input sizes on the `same_axis` (all of them if
    there are none), or those on `any_axis`. A guess is wrong if it is so at one of the valid sizes tried, and
    typically wrong if at the typical ones. `from_data` counts the output axes that no input size decides.
    """
    shapes = study.shapes
    given = {size for name in shapes.model.inputs for size in shapes[name].shape or ()}
    axes = [(name, axis, size) for name in shapes.model.outputs for axis, size in enumerate(shapes[name].shape or ())]
    derived = [(name, axis, size) for name, axis, size in axes if isinstance(size, Expr) and size not in given]
    decided = [(name, axis, size) for name, axis, size in derived if _origin(study, size) == "from_shapes"]
    first = {(size, axis): name for name, axis, size in reversed(decided)}
    wrong = {key: list(_wrong_guesses(study, *key)) for key in reversed(first)}
    cases = [case for _, axis, size in decided for case in wrong[size, axis]]
    figures: Figures = {"derived": len(decided)}
    for reading in ("same_axis", "any_axis"):
        typical = [case["typical"] for case in cases if case["reading"] == reading]
        figures |= {f"wrong_{reading}": len(typical), f"typically_wrong_{reading}": sum(typical)}
    return figures | {
        "from_data": len(derived) - len(decided),
        "cases": [
            {"output": first[size, axis], "axis": axis, "size": clip(size, 120), **case}
            for (size, axis), found in wrong.items()
            for case in found
        ],
    }

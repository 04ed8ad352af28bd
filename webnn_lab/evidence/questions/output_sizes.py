"""The question of how a framework that has only names can size the outputs of a WebNN partition."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

from onnx import helper, shape_inference

from webnn_lab.analysis.find_sizes import SizePoint
from webnn_lab.base.text import clip
from webnn_lab.evidence.model_analysis import Figures, Study, question
from webnn_lab.evidence.partitions import alternating, fallback_reasons
from webnn_lab.evidence.questions.sizes import origin
from webnn_lab.models.model import DeclaredShape, Model, declared_shape
from webnn_lab.symbolic.expr import Expr, Size
from webnn_lab.symbolic.tensor import MAX_VALUES
from webnn_lab.symbolic.text import sizes_text

Way: TypeAlias = Literal["by_name", "by_sum", "guessed", "from_data", "unknown"]
_READINGS = ("same_axis", "any_axis")


class Axis(NamedTuple):
    """`label` is what a framework has for it, and `size` is our formula."""

    tensor: str
    place: int
    label: int | str | None
    size: Size


class Miss(NamedTuple):
    reading: str
    guess: int | None
    real: int
    point: SizePoint


def _misses(study: Study, output: Axis, inputs: Sequence[Axis]) -> Iterator[Miss]:
    """For each reading of "matching", sizes at which the guess is wrong; the typical ones if it is so there."""
    every = [axis.size for axis in inputs]
    same = [axis.size for axis in inputs if axis.place == output.place]
    for reading, matching in zip(_READINGS, (same or every, every)):
        for point, at in study.finder.evaluators:
            given, real = list(map(at, matching)), at(output.size)
            if real is not None and None not in given and max(given, default=None) != real:
                yield Miss(reading, max(given, default=None), real, point)
                break


def _case(study: Study, output: Axis, miss: Miss) -> Figures:
    case = {"output": output.tensor, "axis": output.place, "size": clip(output.size, 120), "reading": miss.reading}
    typical = study.finder.typical.items() <= miss.point.items()
    return case | {"guess": miss.guess, "real": miss.real, "sizes": sizes_text(miss.point), "typical": typical}


def _partition_inputs_and_outputs(study: Study) -> Iterator[tuple[list[str], list[str]]]:
    """The inputs and the outputs of each WebNN partition under the proposal, in an ideal framework."""
    model = study.shapes.model
    if study.graph("literal"):
        yield list(model.inputs), model.outputs
        return
    reasons = fallback_reasons(study.shapes, "proposal", None)
    for partition in alternating({node: not reason for node, reason in reasons.items()}, model.outputs):
        if partition.on_webnn:
            yield sorted(partition.inputs), partition.outputs


def _way(study: Study, output: Axis, names: set[object]) -> Way:
    if output.label is not None and output.label in names:
        return "by_name"
    terms = [term.strip() for term in str(output.label).split("+")]  # the heuristic itself reads the name
    if len(terms) > 1 and all(term in names or term.isdecimal() for term in terms):
        return "by_sum"
    source = origin(study, output.size)
    return source if source == "from_data" or source == "unknown" else "guessed"


def _labels(model: Model) -> dict[str, DeclaredShape | None]:
    """The names and numbers that a framework has for each tensor: the declared ones, and ONNX's own inference's."""
    graph = model.skeleton.graph
    weights = [tensor for tensor in graph.initializer if math.prod(tensor.dims) > MAX_VALUES]
    heavy = {tensor.name for tensor in weights}
    inputs = [value for value in graph.input if value.name not in heavy]
    inputs += [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in weights]
    small = [tensor for tensor in graph.initializer if tensor.name not in heavy]
    light = helper.make_graph(graph.node, "light", inputs, graph.output, small, value_info=graph.value_info)
    inferred = shape_inference.infer_shapes(helper.make_model(light, opset_imports=model.skeleton.opset_import)).graph
    found: dict[str, DeclaredShape | None] = {tensor.name: list(tensor.dims) for tensor in small}
    return found | {value.name: declared_shape(value.type) for value in [*inferred.value_info, *inputs, *graph.output]}


def _heuristic(study: Study) -> Figures:
    declared = _labels(study.shapes.model)

    def dynamic_axes(names: list[str]) -> Iterator[Axis]:
        for name in names:
            shape = study.shapes[name].shape or ()
            for place, (label, size) in enumerate(zip(declared.get(name) or [None] * len(shape), shape)):
                if not isinstance(label, int):
                    yield Axis(name, place, label, size)

    counts: Counter[str] = Counter()
    wrong: list[tuple[Axis, list[Miss]]] = []
    for input_names, output_names in _partition_inputs_and_outputs(study):
        inputs = list(dynamic_axes(input_names))
        ways: dict[tuple[Way, int, Size], Axis] = {}
        for output in dynamic_axes(output_names):
            way = _way(study, output, {axis.label for axis in inputs})
            if way == "guessed" and any(declared.get(name) is None for name in [*input_names, output.tensor]):
                way = "unknown"  # onnxruntime has rules for operators that ONNX lacks, and may know more
            ways.setdefault((way, output.place, output.size), output)
        for (way, _, _), output in ways.items():
            counts[way] += 1
            if way == "guessed" and len(misses := list(_misses(study, output, inputs))) == len(_READINGS):
                wrong.append((output, misses))
    computed = [(study.computed_sizes.get(output.size), misses[-1].point) for output, misses in wrong]
    example = study.example((tensor, point) for tensor, point in computed if tensor)
    return {way: counts[way] for way in get_args(Way)} | {
        "wrong": len(wrong),
        "cases": [_case(study, output, miss) for output, misses in wrong for miss in misses],
        "example": example or study.example((output.tensor, misses[-1].point) for output, misses in wrong),
    }


@question(
    14,
    "Is it safe to guess an unknown output size as the largest matching input size?",
    {
        "proved": "derived from_data",
        "found by search": "wrong_same_axis typically_wrong_same_axis wrong_any_axis typically_wrong_any_axis cases",
        "modelled": "by_name by_sum guessed unknown wrong",
    },
    _heuristic,
)
def guessing(study: Study) -> Figures:
    """The `optimized` figures follow the heuristic, for the outputs of each WebNN partition of an ideal framework. An
    axis for which onnxruntime has no number is resolved `by_name` if an input has that name, or `by_sum` if its name is
    a sum of those; the rest are `guessed`, `from_data` or `unknown`. Axes with the same place and formula count once.
    "Matching" can mean the dynamic input sizes on the `same_axis` (all, if there are none) or on `any_axis`, and a
    guess is `wrong` if both readings fail at some valid sizes. The other figures only describe the file: its `derived`
    output axes equal no input axis, so of course a guess from the inputs mostly misses them.
    """
    shapes = study.shapes

    def dynamic_axes(names: Sequence[str]) -> list[Axis]:
        sizes = [(name, place, size) for name in names for place, size in enumerate(shapes[name].shape or ())]
        return [Axis(name, place, None, size) for name, place, size in sizes if isinstance(size, Expr)]

    inputs = dynamic_axes(list(shapes.model.inputs))
    derived = [axis for axis in dynamic_axes(shapes.model.outputs) if axis.size not in {each.size for each in inputs}]
    decided = [axis for axis in derived if origin(study, axis.size) == "from_shapes"]
    found: dict[tuple[Size, int], list[Figures]] = {}
    for axis in decided:
        if (axis.size, axis.place) not in found:
            found[axis.size, axis.place] = [_case(study, axis, miss) for miss in _misses(study, axis, inputs)]
    cases = [case for axis in decided for case in found[axis.size, axis.place]]
    figures: Figures = {"derived": len(decided)}
    for reading in _READINGS:
        typical = [case["typical"] for case in cases if case["reading"] == reading]
        figures |= {f"wrong_{reading}": len(typical), f"typically_wrong_{reading}": sum(typical)}
    return figures | {"from_data": len(derived) - len(decided), "cases": [c for each in found.values() for c in each]}

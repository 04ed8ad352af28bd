"""Finds values that a model accepts for its integer inputs.

An input that indexes a table, or becomes a one-hot vector, must stay within a range: `index_ranges` finds it. An input
that sets a size, such as the target of a Resize or the k of a TopK, must give valid shapes: `size_values` tries
candidates, and `infer` checks each.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from webnn_lab.base.errors import ShapeError
from webnn_lab.inference import schemas
from webnn_lab.inference.resolve import infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.model import Node as OnnxNode
from webnn_lab.symbolic.expr import Shape, Size
from webnn_lab.symbolic.tensor import FEW_VALUES, MAX_VALUES, is_integer, small_count, unranked
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.webnn.arguments import MAX_SIZE
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand, reachable
from webnn_lab.weights import Array

_Role: TypeAlias = Literal["moves", "mixes", "adds", "subtracts", "multiplies", "divides", "wraps", "compares"]
_OPERATORS: dict[_Role, str] = {
    "moves": """
        Abs Cast CastLike Clip Expand Flatten Gather GatherElements GatherND Identity Pad Reshape Slice Split
        Squeeze Tile Transpose Unsqueeze
        abs cast clamp expand expandDynamic gather gatherElements gatherND identity pad reshape reshapeDynamic slice
        sliceDynamic split squeeze tile transpose unsqueeze
    """,
    "mixes": "Concat Max Min Where concat max min where",
    "adds": "Add add",
    "subtracts": "Sub sub",
    "multiplies": "Mul mul",
    "divides": "Div div",
    "wraps": "Mod",
    "compares": "Equal equal",
}
"""ONNX's and WebNN's operators that move the elements of their first input, mix those of all, and so on."""
_ROLES = {op: role for role, names in _OPERATORS.items() for op in names.split()}
_FEWEST_CLASSES = 3
"""A comparison with fewer values is a test for some token, not a one-hot."""


class _Use(NamedTuple):
    """A tensor whose elements select among `low` to `high - 1`. Outside a `strict` range, a run fails."""

    tensor: Hashable
    low: int
    high: Size
    strict: bool


class _Step(NamedTuple):
    """A node of a model or of a graph. `constants` has, for each tensor that it reads, the integers if known."""

    role: _Role | None
    reads: Sequence[Hashable]
    constants: Sequence[Sequence[int]]
    writes: Sequence[Hashable]
    uses: list[_Use]


class _Change(NamedTuple):
    """What has become of an input's element x: `(x * factor + offset) // divisor`."""

    factor: int = 1
    offset: int = 0
    divisor: int = 1

    def then(self, role: _Role | None, number: int) -> _Change | None:
        """After one more step with a constant, if that still has this form and keeps the order of elements."""
        if role in ("adds", "subtracts"):
            return self._replace(offset=self.offset + (number if role == "adds" else -number) * self.divisor)
        if role == "multiplies":
            return _Change(self.factor * number, self.offset * number) if number > 0 and self.divisor == 1 else None
        if role == "divides":
            return self._replace(divisor=self.divisor * number) if number > 0 else None
        return _Change() if role == "wraps" and self.factor != 1 else self  # a hash, which takes any element

    def sources(self, low: int, high: int) -> range:
        """The elements that come out as `low` to `high - 1`: from 0 up, and no more than a narrowed input holds."""
        start, stop = (-((self.offset - end * self.divisor) // self.factor) for end in (low, high))
        return range(max(start, 0), min(stop, MAX_SIZE))


def _indexes(indices: Hashable, table: Shape | None, axes: Sequence[int]) -> list[_Use]:
    if not table:
        return []
    return [_Use(indices, 0, table[axis], True) for axis in axes if -len(table) <= axis < len(table)]


def _tuple_axes(indices: Shape | None, first: int) -> range:
    """The axes that the tuples of a GatherND index."""
    if indices and isinstance(indices[-1], int):
        return range(first, first + indices[-1])
    return range(0)


def _model_integers(shapes: Shapes, name: str) -> Sequence[int]:
    x = shapes.tensors.get(name)
    if x is None or x.value is None or not all(isinstance(item, int) for item in x.value):
        return ()
    return x.value


def _model_uses(shapes: Shapes, node: OnnxNode) -> list[_Use]:
    def shape(position: int) -> Shape | None:
        name = node.inputs[position]
        return shapes[name].shape if name in shapes else None

    if len(node.inputs) < 2:
        return []
    match node.op:
        case "Gather" | "GatherElements" | "Scatter" | "ScatterElements":
            return _indexes(node.inputs[1], shape(0), [node.attributes.get("axis", 0)])
        case "GatherBlockQuantized":
            return _indexes(node.inputs[1], shape(0), [node.attributes.get("gather_axis", 0)])
        case "GatherND" | "ScatterND":
            return _indexes(node.inputs[1], shape(0), _tuple_axes(shape(1), node.attributes.get("batch_dims", 0)))
        case "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss":
            return _indexes(node.inputs[1], shape(0), [1])
        case "EmbedLayerNormalization":
            return _indexes(node.inputs[0], shape(2), [0]) + _indexes(node.inputs[1], shape(4), [0])
        case "OneHot":
            depth = shapes.tensors[node.inputs[1]].value if node.inputs[1] in shapes else None
            if depth and isinstance(depth[0], int | float):
                return [_Use(node.inputs[0], 0, int(depth[0]), False)]
    return []


def _inlined(shapes: Shapes, nodes: Iterable[OnnxNode], callers: tuple[object, ...] = ()) -> Iterator[OnnxNode]:
    """The nodes, with the body of one of the model's own functions in place of each call, under the caller's names."""
    for call in nodes:
        key = call.domain, call.op, call.proto.overload
        if key in callers or key not in shapes.model.functions:
            yield call
            continue
        given = [unranked(None) if name else None for name in call.inputs]
        if expansion := schemas.expand(shapes.model, call, given, {}):
            body = expansion.body
            outer = dict(zip(body.inputs, call.inputs)) | dict(zip(body.outputs, call.outputs))
            inner = list(body.walk())
            for node in inner:
                node.inputs = [outer.get(name, f"{call.outputs}/{name}") for name in node.inputs]
                node.outputs = [outer.get(name, f"{call.outputs}/{name}") for name in node.outputs]
            yield from _inlined(shapes, inner, (*callers, key))


def _model_steps(shapes: Shapes) -> Iterator[_Step]:
    for node in _inlined(shapes, shapes.model.body.walk()):
        role = _ROLES.get(node.op)
        constants = []
        if role not in (None, "moves", "mixes"):
            constants = [_model_integers(shapes, name) for name in node.inputs]
        yield _Step(role, node.inputs, constants, node.outputs, _model_uses(shapes, node))


def _graph_integers(x: Operand) -> Sequence[int]:
    if x.weight is None or not x.weight.available or np.prod(x.weight.shape) > MAX_VALUES:
        return ()
    values = x.weight.read().ravel()
    whole = is_integer(x.dtype) or (np.isfinite(values) & (values == np.trunc(values))).all()
    return [int(value) for value in values] if whole else ()


def _graph_uses(node: Node) -> list[_Use]:
    if node.op in ("gather", "gatherElements", "scatterElements"):
        return _indexes(node["indices"], node["input"].shape, [node["axis"]])
    if node.op in ("gatherND", "scatterND"):
        return _indexes(node["indices"], node["input"].shape, _tuple_axes(node["indices"].shape, 0))
    return []


def _graph_steps(graph: Graph) -> Iterator[_Step]:
    for node in graph.nodes:
        role = _ROLES.get(node.op)
        reads, constants = list(node.operands), []
        if role not in (None, "moves", "mixes"):
            reads = [node["a"], node["b"]]
            constants = [_graph_integers(x) for x in reads]
        elif role == "moves":
            reads = [node["input"]]
        yield _Step(role, reads, constants, node.outputs, _graph_uses(node))


def _passed_on(step: _Step) -> list[tuple[Hashable, int]]:
    """The tensors whose elements reach the step's results, each with the constant that it meets on the way."""
    if step.role in ("moves", "wraps"):
        return [(tensor, 0) for tensor in step.reads[:1]]
    if step.role == "mixes":
        return [(tensor, 0) for tensor in step.reads]
    if step.role in ("adds", "subtracts", "multiplies", "divides") and len(step.reads) == 2:
        left, right = (set(values) for values in step.constants)
        if len(right) == 1:
            return [(step.reads[0], right.pop())]
        if len(left) == 1 and step.role in ("adds", "multiplies"):
            return [(step.reads[1], left.pop())]
    return []


def _one_hots(step: _Step) -> list[_Use]:
    """An exporter without OneHot compares with a table of all the classes."""
    if step.role != "compares":
        return []
    found = []
    for tensor, values in zip(step.reads, reversed(step.constants)):
        if len(set(values)) >= _FEWEST_CLASSES and max(values) - min(values) < len(set(values)):
            found.append(_Use(tensor, min(values), max(values) + 1, False))
    return found


def index_ranges(subject: Shapes | Graph, at: Evaluator) -> dict[str, range]:
    """For each input that selects from tables, the values that fit them all."""
    changes: dict[Hashable, dict[str, _Change]]
    """For a tensor, the inputs that its elements come from, each with what has been done to them."""
    if isinstance(subject, Graph):
        changes, steps = {x: {name: _Change()} for name, x in subject.inputs.items()}, _graph_steps(subject)
    else:
        changes, steps = {name: {name: _Change()} for name in subject.model.inputs}, _model_steps(subject)
    tables: dict[str, list[range]] = {}
    classes: dict[str, list[range]] = {}
    for step in steps:
        for use in step.uses + _one_hots(step):
            if use.tensor in changes and (high := at(use.high)):
                for name, change in changes[use.tensor].items():
                    found = tables if use.strict else classes
                    found.setdefault(name, []).append(change.sources(use.low, high))
        reached = [
            (name, changed)
            for tensor, number in _passed_on(step)
            for name, change in changes.get(tensor, {}).items()
            if (changed := change.then(step.role, number))
        ]
        if reached:  # of x and x + n, as a wrap of negative indices mixes them, x counts; so it does beside x / n
            reached.sort(key=lambda pair: (pair[1].divisor, abs(pair[1].offset)), reverse=True)
            changes.update({tensor: dict(reached) for tensor in step.writes})
    for check in subject.checks if isinstance(subject, Graph) else ():
        if check.operand.is_input and check.kind == "index":
            tables.setdefault(check.operand.name, []).append(range(max(at(check.low), 0), at(check.high) + 1))
    ranges = {name: max(options, key=len) for name, options in classes.items()}
    for name, options in tables.items():
        ranges[name] = range(max(rows.start for rows in options), min(rows.stop for rows in options))
    return {name: rows for name, rows in ranges.items() if rows}


_FIRST_SIZE_INPUT = {
    0: "BlackmanWindow ConstantOfShape HammingWindow HannWindow Range",
    1: """
        AffineGrid CenterCropPad Col2Im DFT Expand OneHot Pad Reshape Resize Slice Split STFT Tile TopK Unsqueeze
        Upsample
    """,
    2: "MaxUnpool",
}
_FIRST = {op: position for position, names in _FIRST_SIZE_INPUT.items() for op in names.split()}
_LAST = {"OneHot": 1, "Pad": 1}
"""The later inputs of these are values to fill in."""


def _size_inputs(shapes: Shapes) -> dict[str, tuple[OnnxNode, int]]:
    """The small inputs from which an operator takes sizes, each with that node and the position among its inputs."""
    waiting = [
        (name, node, position)
        for node in shapes.model.body.walk()
        for position, name in enumerate(node.inputs)
        if node.op in _FIRST and _FIRST[node.op] <= position <= _LAST.get(node.op, position)
    ]
    reached: dict[str, tuple[OnnxNode, int]] = {}
    for name, node, position in waiting:  # which grows by the tensors that these are computed from
        x = shapes.tensors.get(name)
        if name not in reached and x and x.data and not x.known and 0 < (small_count(x.shape) or 0) <= FEW_VALUES:
            reached[name] = node, position
            if name in shapes.producers:
                waiting += [(source, node, position) for source in shapes.producers[name].inputs]
    return {name: use for name, use in reached.items() if shapes.tensors[name].dtype != "bool"}


def _candidates(node: OnnxNode, position: int, made: Array, data: tuple[int | None, ...]) -> Iterator[ArrayLike]:
    """Values that change the shape come first. `data` is the shape of the node's first input."""
    count, known = made.size, [size or 1 for size in data]
    are_scales = node.op in ("Resize", "Upsample") and position < 3
    if node.op in ("Range", "Slice"):
        yield 9 if position == _FIRST[node.op] + 1 else 1  # the end lies beyond the start
    if node.op == "Resize" and position == 1 and len(node.inputs) > 2:
        yield np.repeat([0, 1], count // 2 or 1)  # the region of interest is the whole
    if node.op == "Tile" or are_scales:
        yield [1, 1, *[2] * (count - 2)] if count > 2 else 2
    if node.op in ("Resize", "AffineGrid") and count > 2:
        yield [*known[: 2 if node.op == "Resize" else 1], *range(3, count + 3)][:count]
    if node.op == "Reshape":
        yield [*known[::-1][: count - 1], *[1] * (count - 1 - len(known)), math.prod(known[::-1][count - 1 :])]
    if node.op == "Split":
        yield from ([size - count + 1, *[1] * (count - 1)] for size in known)
    yield np.arange(3, 3 + count)
    yield [*[2] * count, *known][-count:]
    yield from (2, 8, 1, 0, -1)


def _evaluated(shapes: Shapes, sizes: Mapping[str, int], values: Mapping[str, Array]) -> dict[str, object] | None:
    try:
        pinned = infer(shapes.model, {name: sizes[name] for name in shapes.symbols}, values=values)
        return pinned.evaluate({flag: sizes[flag] for flag in pinned.constraints.flags if flag in sizes})
    except ShapeError:
        return None


def size_values(
    shapes: Shapes, sizes: Mapping[str, int], feeds: Mapping[str, Array], preferred: Collection[str]
) -> dict[str, Array]:
    """For one input after another, the first value that is valid and leaves the fewest tensors empty.

    The `preferred` inputs try their feed first. An input for which nothing is valid is left out.
    """
    values, setters = dict(shapes.pinned_values), _size_inputs(shapes)
    for name in [name for name in feeds if name in setters and name not in values]:
        if (before := _evaluated(shapes, sizes, values)) is None:
            break
        made, data, fewest = feeds[name], before.get(setters[name][0].inputs[0]), math.inf
        own = [made] if name in preferred else []
        for candidate in [*own, *_candidates(*setters[name], made, data if isinstance(data, tuple) else ())]:
            value = np.resize(candidate, made.shape).astype(made.dtype)
            if (after := _evaluated(shapes, sizes, values | {name: value})) is not None:
                if (empty := _empty_tensors(after)) < fewest:
                    values[name], fewest = value, empty
                if empty <= _empty_tensors(before):
                    break
    return {name: value for name, value in values.items() if name not in shapes.pinned_values}


def through_graphs(host: Shapes, graphs: Iterable[Graph], feeds: Mapping[str, Array]) -> dict[str, Array]:
    """Where a pipeline's graph computes a size for a host step from small inputs, those become 3, 4 and so on."""
    values, setters = {}, _size_inputs(host)
    for graph in graphs:
        for name in [name for name in graph.outputs if name in setters and name in host.model.inputs]:
            read = {x for node in reachable(graph.nodes, [graph.outputs[name]]) for x in node.operands}
            for source, x in graph.inputs.items():
                if x in read and source in feeds and feeds[source].size <= FEW_VALUES:
                    wanted = np.arange(3, 3 + feeds[source].size).reshape(feeds[source].shape)
                    values[source] = wanted.astype(feeds[source].dtype)
    return values


def _empty_tensors(evaluated: Mapping[str, object]) -> int:
    return sum(isinstance(shape, tuple) and 0 in shape for shape in evaluated.values())

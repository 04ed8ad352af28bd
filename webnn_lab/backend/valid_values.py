"""Finds values that a model accepts for its integer inputs.

An input that indexes a table, or becomes a one-hot vector, must stay within a range: `index_ranges` finds it. An input
that sets a size, such as the target of a Resize or the k of a TopK, must give valid shapes: `size_values` tries
candidates, and `infer` checks each.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from webnn_lab.analysis.view import GraphView, Vertex, view_of
from webnn_lab.base.errors import ShapeError
from webnn_lab.inference.resolve import infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.model import Node as OnnxNode
from webnn_lab.symbolic.expr import Shape, Size
from webnn_lab.symbolic.tensor import FEW_VALUES, small_count
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.webnn.arguments import MAX_SIZE
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import reachable
from webnn_lab.weights import Array

_Effect: TypeAlias = Literal["moves", "mixes", "adds", "subtracts", "multiplies", "divides", "wraps"]
_MOVING = """
    abs cast castlike clamp clip expand expanddynamic flatten gather gatherelements gathernd identity pad reshape
    reshapedynamic slice slicedynamic split squeeze tile transpose unsqueeze
"""
_EFFECTS: dict[str, _Effect] = {
    **dict.fromkeys(_MOVING.split(), "moves"),
    **dict.fromkeys(("concat", "max", "min", "where"), "mixes"),
    **{"add": "adds", "sub": "subtracts", "mul": "multiplies", "div": "divides", "mod": "wraps"},
}
"""ONNX's and WebNN's operators in lower case. They move the elements of their first input, mix those of all, etc."""
_FEWEST_CLASSES = 3
"""A comparison with fewer values is a test for some token, not a one-hot."""


class _Use(NamedTuple):
    """A tensor whose elements select among `low` to `high - 1`. Outside a `strict` range, a run fails."""

    tensor: str
    low: int
    high: Size
    strict: bool


class _Change(NamedTuple):
    """What has become of an input's element x: `(x * factor + offset) // divisor`."""

    factor: int = 1
    offset: int = 0
    divisor: int = 1

    def then(self, effect: _Effect | None, number: int) -> _Change | None:
        """After one more step with a constant, if that still has this form and keeps the order of elements."""
        if effect in ("adds", "subtracts"):
            return self._replace(offset=self.offset + (number if effect == "adds" else -number) * self.divisor)
        if effect == "multiplies":
            return _Change(self.factor * number, self.offset * number) if number > 0 and self.divisor == 1 else None
        if effect == "divides":
            return self._replace(divisor=self.divisor * number) if number > 0 else None
        return _Change() if effect == "wraps" and self.factor != 1 else self  # a hash, which takes any element

    def sources(self, low: int, high: int) -> range:
        """The elements that come out as `low` to `high - 1`: from 0 up, and no more than a narrowed input holds."""
        start, stop = (-((self.offset - end * self.divisor) // self.factor) for end in (low, high))
        return range(max(start, 0), min(stop, MAX_SIZE))


def _uses(view: GraphView, node: Vertex) -> Iterator[_Use]:
    """The inputs of a node that select from a table. ONNX and WebNN give the operands in the same order."""

    def shape(position: int) -> Shape:
        return view.shape(node.inputs[position]) or ()

    def indexes(indices: int, table: int, axes: Iterable[int]) -> list[_Use]:
        sizes = shape(table)
        return [_Use(node.inputs[indices], 0, sizes[axis], True) for axis in axes if -len(sizes) <= axis < len(sizes)]

    match node.op.lower() if len(node.inputs) > 1 else None:
        case "gather" | "gatherelements" | "scatter" | "scatterelements":
            yield from indexes(1, 0, [node.option("axis", 0)])
        case "gatherblockquantized":
            yield from indexes(1, 0, [node.option("gather_axis", 0)])
        case "gathernd" | "scatternd" if shape(1) and isinstance(count := shape(1)[-1], int):
            first = node.option("batch_dims", 0)
            yield from indexes(1, 0, range(first, first + count))
        case "negativeloglikelihoodloss" | "softmaxcrossentropyloss":
            yield from indexes(1, 0, [1])
        case "embedlayernormalization":
            has_segments = bool(node.arguments[1])
            yield from indexes(0, 2, [0]) + indexes(1, 4, [0]) if has_segments else indexes(0, 1, [0])
        case "onehot":
            yield from (_Use(node.inputs[0], 0, depth, False) for depth in view.integers(node.inputs[1])[:1])
        case "equal":  # an exporter without OneHot compares with a table of all the classes
            for tensor, other in zip(node.inputs, reversed(node.inputs)):
                classes = set(view.integers(other))
                if len(classes) >= _FEWEST_CLASSES and max(classes) - min(classes) < len(classes):
                    yield _Use(tensor, min(classes), max(classes) + 1, False)


def _passed_on(view: GraphView, node: Vertex, effect: _Effect | None) -> list[tuple[str, int]]:
    """The tensors whose elements reach the node's results, each with the constant that it meets on the way."""
    if effect in ("moves", "wraps", "mixes"):
        return [(tensor, 0) for tensor in (node.inputs if effect == "mixes" else node.inputs[:1])]
    if effect is not None and len(node.inputs) == 2:
        left, right = (set(view.integers(name)) for name in node.inputs)
        if len(right) == 1:
            return [(node.inputs[0], right.pop())]
        if len(left) == 1 and effect in ("adds", "multiplies"):
            return [(node.inputs[1], left.pop())]
    return []


def index_ranges(subject: Shapes | Graph, at: Evaluator) -> dict[str, range]:
    """For each input that selects from tables, the values that fit them all."""
    view = view_of(subject, inline_functions=True)
    changes = {name: {name: _Change()} for name in view.inputs}
    """For a tensor, the inputs that its elements come from, each with what has been done to them."""
    tables: dict[str, list[range]] = {}
    classes: dict[str, list[range]] = {}
    for node in view.nodes:
        if changes.keys().isdisjoint(node.inputs):
            continue
        for use in _uses(view, node):
            if use.tensor in changes and (high := at(use.high)):
                for name, change in changes[use.tensor].items():
                    found = tables if use.strict else classes
                    found.setdefault(name, []).append(change.sources(use.low, high))
        effect = _EFFECTS.get(node.op.lower())
        reached = [
            (name, changed)
            for tensor, number in _passed_on(view, node, effect)
            for name, change in changes.get(tensor, {}).items()
            if (changed := change.then(effect, number))
        ]
        if reached:  # of x and x + n, as a wrap of negative indices mixes them, x counts; so it does beside x / n
            reached.sort(key=lambda pair: (pair[1].divisor, abs(pair[1].offset)), reverse=True)
            changes.update({tensor: dict(reached) for tensor in node.outputs})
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
        fixed = infer(shapes.model, {name: sizes[name] for name in shapes.symbols}, values=values)
        return fixed.evaluate({flag: sizes[flag] for flag in fixed.constraints.flags if flag in sizes})
    except ShapeError:
        return None


def size_values(
    shapes: Shapes, sizes: Mapping[str, int], feeds: Mapping[str, Array], preferred: Collection[str]
) -> dict[str, Array]:
    """For one input after another, the first value that is valid and leaves the fewest tensors empty.

    The `preferred` inputs try their feed first. An input for which nothing is valid is left out.
    """
    values, setters = dict(shapes.fixed_values), _size_inputs(shapes)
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
    return {name: value for name, value in values.items() if name not in shapes.fixed_values}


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

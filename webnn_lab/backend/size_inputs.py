"""Values for the inputs that set sizes, such as the target of a Resize or the k of a TopK. `infer` judges each try."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from webnn_lab.base.errors import ShapeError
from webnn_lab.inference.resolve import infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.tensor import FEW_VALUES, small_count
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import reachable
from webnn_lab.weights import Array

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


def _size_inputs(shapes: Shapes) -> dict[str, tuple[Node, int]]:
    """The small inputs from which an operator takes sizes, each with that node and the position among its inputs."""
    waiting = [
        (name, node, position)
        for node in shapes.model.body.walk()
        for position, name in enumerate(node.inputs)
        if node.op in _FIRST and _FIRST[node.op] <= position <= _LAST.get(node.op, position)
    ]
    reached: dict[str, tuple[Node, int]] = {}
    for name, node, position in waiting:  # which grows by the tensors that these are computed from
        x = shapes.tensors.get(name)
        if name not in reached and x and x.data and not x.known and 0 < (small_count(x.shape) or 0) <= FEW_VALUES:
            reached[name] = node, position
            if name in shapes.producers:
                waiting += [(source, node, position) for source in shapes.producers[name].inputs]
    return {name: use for name, use in reached.items() if shapes.tensors[name].dtype != "bool"}


def _candidates(node: Node, position: int, made: Array, data: tuple[int | None, ...]) -> Iterator[ArrayLike]:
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

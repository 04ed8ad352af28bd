"""Refuses an integer feed that a graph would wrap or round, because its target lacks the model's wider type."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from webnn_lab.base.errors import ShapeError
from webnn_lab.runtime.native import NativeSession
from webnn_lab.runtime.session import Feeds
from webnn_lab.symbolic.tensor import integer_range, is_integer
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand, reachable
from webnn_lab.weights import Array

_EXACT_IN_FLOAT32 = 1 << 24
_MOVES = (
    "concat", "expand", "gather", "gatherElements", "gatherND", "identity", "pad", "reshape", "reshapeTo2d", "reverse",
    "scatterElements", "scatterND", "slice", "split", "squeeze", "tile", "transpose", "triangular", "unsqueeze",
    "where",
)  # fmt: skip


def _whole_numbers(dtype: str) -> tuple[int, int]:
    return integer_range(dtype) if is_integer(dtype) else (-_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT32)


def _misfit(values: Array, dtype: str) -> int | None:
    low, high = _whole_numbers(dtype)
    extremes = (int(values.min(initial=0)), int(values.max(initial=0)))
    return next((value for value in extremes if not low <= value <= high), None)


def _narrows(node: Node) -> bool:
    bridge = node.stamp.bridge
    if node.op != "cast" or bridge is None or bridge.op in ("Cast", "CastLike"):
        return False
    return bridge.kind in ("optional-type", "operator-type")


def _narrowings(graph: Graph, name: str) -> Iterator[tuple[Operand, str]]:
    """The operands that may hold elements of an input, each with a type that a bridge casts it to."""
    holders = {graph.inputs[name]}
    for node in graph.nodes:
        if holders.isdisjoint(node.operands):
            continue
        if (node.operator.twin or node.op) in _MOVES:
            holders.update(x for x in node.outputs if x.dtype == graph.inputs[name].dtype)
        elif _narrows(node):
            yield node["input"], node.outputs[0].dtype


def _computed(graph: Graph, x: Operand, feeds: Feeds) -> Array:
    """A slice may well leave the large values out, so this looks at what is really there."""
    part = dataclasses.replace(graph, nodes=reachable(graph.nodes, [x]), outputs={"webnn_lab_narrowed": x})
    sizes = graph.sizes_of({name: feed.shape for name, feed in feeds.items()})
    with NativeSession(part.specialize(sizes), optimize=False) as session:
        values: Array = session.run(feeds)["webnn_lab_narrowed"]
    return values


def _check(name: str, feed: Array, values: Array, dtype: str) -> None:
    if (value := _misfit(values, dtype)) is not None:
        low, high = _whole_numbers(dtype)
        raise ShapeError(
            f"The feed {name} holds {value}, which overflows {dtype}'s whole numbers, {low} to {high}. "
            f"The graph narrows it to that type, because its target lacks {feed.dtype} there."
        )


def check_fit(graph: Graph, feeds: Feeds) -> None:
    """Raise if an element of an integer feed reaches a type that would wrap or round it."""
    for name, feed in feeds.items():
        if name not in graph.inputs or (x := graph.inputs[name]) not in graph.consumers:
            continue
        if feed.dtype.kind not in "iu" or _misfit(feed, "float32") is None:
            continue
        _check(name, feed, feed, x.dtype)
        for holder, dtype in _narrowings(graph, name):
            if _misfit(feed, dtype) is not None:
                _check(name, feed, feed if holder is x else _computed(graph, holder, feeds), dtype)

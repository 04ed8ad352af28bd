"""Keeps Chromium from tying a scale to bytes that are also used in another way.

It stores the scale of a quantizeLinear or dequantizeLinear with the bytes themselves, and passes it on through
reshapes and transposes, so every other reader of them sees it too. Bytes that were cast to int32 have no scale.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from webnn_lab.passes.rewrite import Replacement, Rewrite
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand

_BYTES = ("int8", "uint8")


def _scaling_nodes(graph: Graph, start: Operand, without: Node | None = None) -> Iterator[Node]:
    """The nodes that quantise or dequantise these bytes, or any that operators on bytes connect them with."""
    seen, waiting = {start}, [start]
    while waiting:
        x = waiting.pop()
        for node in (x.node, *graph.consumers.get(x, ())):
            if node is None or node is without:
                continue
            if node.op == "quantizeLinear" or node.op == "dequantizeLinear":
                if x is node["input"] or x is node.outputs[0]:
                    yield node
            elif node.outputs[0].dtype == x.dtype:
                new = {y for y in (*node.operands, *node.outputs) if y.dtype == x.dtype and y.weight is None} - seen
                seen |= new
                waiting += new


def _reading(b: Rewrite, node: Node) -> tuple[Hashable, ...]:
    """What a dequantizeLinear reads, with equal numbers as the same."""
    return tuple(x if (number := b.number(x)) is None else number for x in node.operands)


def _dequantised_apart(b: Rewrite, node: Node) -> Replacement:
    x = b.original["input"]
    if x.dtype not in _BYTES or x.weight is not None:
        return None
    own = _reading(b, b.original)
    if all(_reading(b, each) == own for each in _scaling_nodes(b.graph, x) if each.op == node.op):
        return None
    b.note_fault("twice-dequantised")
    return b.dequantizeLinear(b.cast(node["input"], "int32"), node["scale"], b.cast(node["zeroPoint"], "int32"))


def _in_wider_integers(b: Rewrite, node: Node) -> Replacement:
    dtype = node.outputs[0].dtype
    scaling = (each for x in b.original.operands for each in _scaling_nodes(b.graph, x, b.original))
    if dtype not in _BYTES or next(scaling, None) is None:
        return None
    b.note_fault("joined-quantised" if node.op == "concat" else "reflected-quantised")
    return b.cast(b.emit(node.op, node.mapped(lambda x: b.cast(x, "int32")))[0], dtype)


def untie_scales(b: Rewrite, node: Node) -> Replacement:
    if node.op == "concat" or (node.op == "pad" and node["mode"] == "reflection"):
        return _in_wider_integers(b, node)
    return _dequantised_apart(b, node) if node.op == "dequantizeLinear" else None

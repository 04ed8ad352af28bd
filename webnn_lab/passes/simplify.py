"""Folding: what is known before the graph runs is computed now."""

from __future__ import annotations

from webnn_lab.passes.constants import empty_like, evaluate, is_stand_in
from webnn_lab.passes.rewrite import Replacement, Rewrite, rewrite
from webnn_lab.passes.sharing import signature
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node


def fold(graph: Graph) -> Graph:
    """Replace operators on constants with their results, and drop operands that are empty at every size."""
    return rewrite(graph, fold_node, then=[fold_node])


def fold_node(b: Rewrite, node: Node) -> Replacement:
    if all(0 in x.dims for x in node.outputs):
        if is_stand_in(node):
            return None
        b.note("empty-tensor", "a tensor without elements", "dropped", "conditional")
        return [empty_like(b, x) for x in node.outputs]
    if node.op == "concat" and any(0 in x.dims for x in node.operands):
        b.note("empty-tensor", "an empty input", "left out", "exact")
        return b.concat([x for x in node.operands if 0 not in x.dims], node["axis"])
    if any(x.weight is None for x in node.operands):
        return None
    if (key := signature(node)) not in b.evaluated:
        weight = evaluate(node)
        b.evaluated[key] = None if weight is None else b.array(weight)
    return b.evaluated[key]

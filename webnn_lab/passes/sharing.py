"""Sharing: equal constants and equal nodes become one."""

from __future__ import annotations

from collections.abc import Hashable

from webnn_lab.passes.builder_helpers import SMALL_BYTES
from webnn_lab.passes.rewrite import Replacement, Rewrite, rewrite
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand


def _first_of_each(graph: Graph) -> dict[Operand, Operand]:
    """For each small constant, the first that equals it. Those in the weights file are only equal under one name."""
    firsts: dict[Hashable, Operand] = {}
    found = {}
    for x in graph.constants:
        if x.weight is not None and x.weight.nbytes <= SMALL_BYTES and x.weight.available:
            name = None if x.key is None else (x.key, x.name)
            found[x] = firsts.setdefault((x.dtype, x.dims, x.weight.read().tobytes(), name), x)
    return found


def signature(node: Node) -> Hashable:
    """Equal for nodes that compute the same. Floats count by their text, since 0 equals -0 and NaN equals nothing."""
    return node.op, *[(name, repr(value) if isinstance(value, float) else value) for name, value in node.args.items()]


def share(graph: Graph, *, only_constants: bool = False) -> Graph:
    seen: dict[Hashable, Node] = {}

    def rule(b: Rewrite, node: Node) -> Replacement:
        if only_constants and node.op != "constant":
            return None
        first = seen.setdefault(signature(node), node)
        both_are_outputs = any(map(b.is_output, first.outputs)) and any(map(b.is_output, node.outputs))
        return None if first is node or both_are_outputs else first.outputs

    return rewrite(graph, rule, constants=_first_of_each(graph))

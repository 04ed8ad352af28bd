"""Finds the node at which a graph stops working, by trying ever closer beginnings of it."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Callable

from webnn_lab.symbolic.tensor import bits_of
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, reachable


def beginning(graph: Graph, count: int) -> Graph:
    """The first `count` nodes. Only what the others would read becomes an output, so a back end fuses as before."""
    head, tail = graph.nodes[:count], graph.nodes[count:]
    needed = {*graph.outputs.values(), *[x for node in tail for x in node.operands]}
    # WebNN lets neither a constant nor a packed type be an output.
    ends = [x for node in head if node.op != "constant" for x in node.outputs if x in needed and bits_of(x.dtype) >= 8]
    outputs = {f"webnn_lab_cut_{index}": x for index, x in enumerate(ends)}
    return dataclasses.replace(graph, nodes=reachable(head, ends), outputs=outputs)


def failing_node(graph: Graph, fails: Callable[[Graph], bool]) -> Node:
    """A node such that the graph works up to it, and fails with it. The whole graph is known to fail."""
    counts = range(1, len(graph.nodes))
    return graph.nodes[bisect.bisect_left(counts, True, key=lambda count: fails(beginning(graph, count)))]


def _named(graph: Graph, node: Node) -> str:
    if node.origin is not None:
        return f"the ONNX node {node.origin.node} ({node.origin.op}, as WebNN's {node.op})"
    return f"the WebNN node {node.label or f'number {graph.nodes.index(node)}'} ({node.op})"


def blame(graph: Graph, node: Node) -> str:
    """A sentence on a failing node. It names the nodes before it too, since a fault often needs a pair of them."""
    sources = dict.fromkeys(_named(graph, x.node) for x in node.operands if x.node and x.node.op != "constant")
    reads = f", which reads {' and '.join(list(sources)[:3])}" if sources else ""
    return f"The graph first fails at {_named(graph, node)}{reads}."

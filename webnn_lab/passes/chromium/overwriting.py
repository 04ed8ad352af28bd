"""Keeps Chromium from overwriting an integer tensor that is still needed.

Its CPU back end lets integer arithmetic write over its operand, and lets a reshape share the memory of its operand.
It checks only that the first tensor in such a row has no other reader. So one in the middle that has two is lost.
"""

from __future__ import annotations

from webnn_lab.passes.rewrite import Replacement, Rewrite, rewrite
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.limits import Limits
from webnn_lab.webnn.nodes import Node, Operand

_TYPES = ("int32", "int64", "uint32")
_RESHAPES = ("reshape", "reshapeDynamic", "squeeze", "unsqueeze", "reshapeTo2d")
_IN_PLACE = ("add", "sub", "mul", "div", "triangular", "modulusFloor", "modulusTruncate")
_END_IN_A_RESHAPE = ("argMax", "argMin")


def _may_vanish(graph: Graph, node: Node) -> bool:
    """Whether Chromium may drop the node, and join what comes before it to what comes after."""
    if node.op == "concat":
        return sum(all(graph.facts.at_least(size, 1) for size in x.dims) for x in node.operands) <= 1
    if node.op == "transpose":  # two may cancel
        neighbours = [node["input"].node, *graph.consumers.get(node.outputs[0], ())]
        return any(other is not None and other.op == "transpose" for other in neighbours)
    return node.op == "identity" or (node.op == "reverse" and node["axes"] == ())


def _reshapes_at_risk(graph: Graph) -> set[Node]:
    nodes = [node for node in graph.nodes if node.outputs[0].dtype in _TYPES]
    if graph.target == "proposal":  # the interpreter computes these
        nodes = [node for node in nodes if not node.outputs[0].tensor.known]
    outputs = set(graph.outputs.values())
    borrowing: set[Operand] = set()  # may lie in the memory of an earlier tensor
    exposed: set[Operand] = set()  # may lie in the memory of a borrowing tensor that has another reader
    written: set[Operand] = set()  # may be written over
    for node in nodes:
        (result, *_), vanishes = node.outputs, _may_vanish(graph, node)
        if vanishes:
            borrows = not borrowing.isdisjoint(node.operands)
        elif node.op in _IN_PLACE or node.op in _RESHAPES:
            borrows = any(x.node is not None and x.node.op != "constant" for x in node.operands)
        else:
            borrows = node.op in _END_IN_A_RESHAPE
        if borrows:
            borrowing.add(result)
            has_two_readers = len(graph.consumers.get(result, ())) + (result in outputs) > 1
            if has_two_readers or ((vanishes or node.op in _RESHAPES) and not exposed.isdisjoint(node.operands)):
                exposed.add(result)
    for node in reversed(nodes):
        if node.op in _IN_PLACE or (node.outputs[0] in written and _may_vanish(graph, node)):
            written.update(node.operands)
    return {node for node in nodes if node.op in _RESHAPES and node["input"] in exposed and node.outputs[0] in written}


def guard_overwriting(graph: Graph, limits: Limits) -> Graph:
    at_risk = _reshapes_at_risk(graph)

    def rule(b: Rewrite, node: Node) -> Replacement:
        if b.original not in at_risk:
            return None
        b.note_fault("integer-overwrite")
        x = node["input"]
        if limits.refusal("max", "a", x) and x.shape is not None:
            (copy,) = b.add_node(b.check("expand", {"input": x, "newShape": x.dims}))
        else:
            copy = b.max(x, x)
        return b.add_node(node.with_args(node.args | {"input": copy}))

    return rewrite(graph, rule) if at_risk else graph

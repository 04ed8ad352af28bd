"""Chromium's square roots may be a unit in the last place off. That only shows where a result is cut or compared."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.passes.rewrite import Rewrite, Rule, rewrite
from webnn_lab.symbolic.tensor import is_float
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand

_ROOTS = ("sqrt", "reduceL2")
_CUTS = ("floor", "ceil", "equal", "notEqual", "greater", "greaterOrEqual", "lesser", "lesserOrEqual")
_KEEP_VALUES = (
    "cast", "identity", "reshape", "squeeze", "unsqueeze", "reshapeTo2d", "transpose", "reverse", "slice", "split",
    "concat", "expand", "tile", "pad", "gather", "gatherND", "neg", "abs", "relu", "clamp", "reduceMax", "reduceMin",
    "reduceSum",
)  # fmt: skip
_ARITHMETIC = ("add", "sub", "mul", "div", "max", "min")


def _cuts(node: Node) -> bool:
    return node.op in _CUTS or (node.op == "cast" and not is_float(node["dataType"]))


def _passes_on(node: Node) -> bool:
    """Whether a whole number may stay one. Arithmetic on two tensors does not count: it would take in every norm."""
    if node.op in _ARITHMETIC:
        return not all(x.tensor.data for x in node.operands)
    return (node.operator.twin or node.op) in _KEEP_VALUES


def _roots_that_are_cut(graph: Graph) -> set[Node]:
    cut: set[Operand] = set()
    for node in reversed(graph.nodes):
        if _cuts(node) or (_passes_on(node) and not cut.isdisjoint(node.outputs)):
            cut.update(node.operands)
    return {node for node in graph.nodes if node.op in _ROOTS and node.outputs[0] in cut}


def _corrected(b: Rewrite, node: Node) -> Operand:
    """The root, on the right side of the nearest whole number. `where` keeps it from being corrected again."""
    b.note_fault("inexact-root")
    x = b.cast(node["input"], "float32")
    square = x if node.op == "sqrt" else b.emit("reduceSumSquare", node.args | {"input": x})[0]
    root = b.sqrt(square)
    whole = b.roundEven(root)
    product = b.mul(whole, whole)
    near = b.where(b.greater(product, square), b.min(root, b.mul(whole, 1 - 2**-24)), b.max(root, whole))
    return b.cast(b.where(b.equal(product, square), whole, near), node["input"].dtype)


def correct_roots(graph: Graph, then: Sequence[Rule]) -> Graph:
    if not any(node.op in _ROOTS for node in graph.nodes):
        return graph
    roots = {node for node in _roots_that_are_cut(graph) if not node.outputs[0].tensor.known}
    return rewrite(graph, lambda b, node: _corrected(b, node) if b.original in roots else None, then=then)

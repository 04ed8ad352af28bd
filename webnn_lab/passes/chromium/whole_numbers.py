"""Chromium's roots and means may be a unit in the last place off. That only shows where a result is cut or compared."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.passes.chromium.floats import HUGE, LARGEST, is_nan_test
from webnn_lab.passes.rewrite import Rewrite, Rule, rewrite
from webnn_lab.symbolic.tensor import is_float
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand

_ROOTS = ("sqrt", "reduceL2")
_MEANS = ("reduceMean", "averagePool2d", "l2Pool2d")
_CUTS = ("floor", "ceil", "sign", "equal", "notEqual", "greater", "greaterOrEqual", "lesser", "lesserOrEqual")
_HIDE_THE_ERROR = (
    "roundEven", "quantizeLinear", "matmul", "gemm", "conv2d", "convTranspose2d", "gru", "gruCell", "lstm", "lstmCell",
    "batchNormalization", "instanceNormalization", "layerNormalization", "softmax", "exp", "log", "sin", "cos", "tan",
    "sigmoid", "tanh", "erf", "gelu", "softplus", "reciprocal",
)  # fmt: skip
"""These round to the nearest, or hardly ever give a whole number. So an ordinary model's norms are left alone."""
_LAST_PLACES = 2**-22


def _cuts(node: Node) -> bool:
    if is_nan_test(node) or (node.op.startswith("greater") and node["b"].tensor.value in [(HUGE,), (LARGEST,)]):
        return False  # these guard against other faults
    return node.op in _CUTS or (node.op == "cast" and not is_float(node["dataType"]))


def _passed_on(node: Node) -> Sequence[Operand]:
    """The operands whose last place may decide whether the result is a whole number."""
    if node.op in _HIDE_THE_ERROR or not is_float(node.outputs[0].dtype):
        return []
    if node.op == "div" and node["a"].tensor.data:  # the divisor would take in every norm's root, and this its mean
        return [] if node["b"].made_by("sqrt") else [node["a"]]
    return node.operands


def _is_corrected(graph: Graph, x: Operand) -> bool:
    """Whether a `where` already chooses between it and the nearest whole number."""
    wholes = [node.outputs[0] for node in graph.consumers.get(x, ()) if node.op == "roundEven"]
    return any(node.op == "where" for whole in wholes for node in graph.consumers.get(whole, ()))


def _inexact_and_cut(graph: Graph) -> set[Node]:
    cut: set[Operand] = set()
    found = set()
    for node in reversed(graph.nodes):
        if _cuts(node):
            cut.update(node.operands)
        elif not cut.isdisjoint(node.outputs):
            cut.update(_passed_on(node))
            result = node.outputs[0]
            is_inexact = node.op in _ROOTS or (node.op in _MEANS and result.dtype == "float32")
            if is_inexact and not result.tensor.known and not _is_corrected(graph, result):
                found.add(node)
    return found


def _root(b: Rewrite, node: Node) -> Operand:
    """The root, on the right side of the nearest whole number."""
    b.note_fault("inexact-root")
    x = b.cast(node["input"], "float32")
    square = x if node.op == "sqrt" else b.emit("reduceSumSquare", node.args | {"input": x})[0]
    root = b.sqrt(square)
    whole = b.roundEven(root)
    product = b.mul(whole, whole)
    just_below = b.mul(whole, 1 - 2**-24)
    below = b.where(b.greater(root, just_below), just_below, root)
    near = b.where(b.greater(product, square), below, b.where(b.lesser(root, whole), whole, root))
    return b.cast(b.where(b.equal(product, square), whole, near), node["input"].dtype)


def _mean(b: Rewrite, node: Node) -> Operand:
    """The order of its sum is open, so no mean is right to the last place, and one that near is taken as whole."""
    b.note_fault("inexact-mean")
    (mean,) = b.add_as_it_is(node)
    whole = b.roundEven(mean)
    is_near = b.lesser(b.abs(b.sub(mean, whole)), b.mul(b.abs(whole), _LAST_PLACES))
    return b.where(is_near, whole, mean)


def keep_whole_numbers(graph: Graph, then: Sequence[Rule]) -> Graph:
    chosen = _inexact_and_cut(graph)

    def corrected(b: Rewrite, node: Node) -> Operand | None:
        if b.original not in chosen:
            return None
        return _root(b, node) if node.op in _ROOTS else _mean(b, node)

    return rewrite(graph, corrected, then=then) if chosen else graph

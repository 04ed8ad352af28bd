"""Working round Chromium's faults. Each replacement is right in every browser, and is not replaced again."""

from __future__ import annotations

import math

from webnn_lab.passes.folding import fold_node
from webnn_lab.passes.legalise import legal_form
from webnn_lab.passes.rewrite import Replacement, Rewrite, rewrite
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.limits import read_limits
from webnn_lab.webnn.nodes import Node, Operand


def work_round_faults(graph: Graph, *, folding: bool = True) -> Graph:
    """Without `folding`, the graph keeps its stored constants, so that its weights file still fits."""
    then = [legal_form(read_limits("chromium"))]
    return rewrite(graph, _workaround, then=[fold_node, *then] if folding else then)


def _note(b: Rewrite, webnn: str) -> None:
    b.note("browser-fault", "any input", webnn, "exact")


def _workaround(b: Rewrite, node: Node) -> Replacement:
    if node.op == "softplus":
        return _softplus(b, node["input"])
    if node.op == "reduceLogSumExp":
        return _log_sum_exp(b, node)
    if node.op == "reshape" and _is_transposed_constant(node["input"]):
        _note(b, "a copy, because Chromium forgets to transpose a constant that is then reshaped")
        (copy,) = b.add_as_it_is(b.check("concat", {"inputs": [node["input"]], "axis": 0}))
        return b.reshape(copy, node["newShape"])
    if node.op in ("reshape", "transpose") and _is_dequantised_per_axis(node["input"]):
        _note(b, "a product with 1, because Chromium cannot move what is dequantised per axis")
        return b.emit(node.op, node.args | {"input": b.mul(node["input"], 1)})
    return None


def _softplus(b: Rewrite, x: Operand) -> Operand | None:
    if (negated := x.made_by("neg")) and negated["input"].made_by("abs"):
        return None
    _note(b, "relu(x) + softplus(-|x|), because Chromium's softplus stops at 88.38")
    return b.add(b.relu(x), b.softplus(b.neg(b.abs(x))))


def _log_sum_exp(b: Rewrite, node: Node) -> Operand | None:
    if node["input"].shape is None:
        return None
    _note(b, "shifted by its maximum, because Chromium's reduceLogSumExp stops at 88.38")
    x, options = b.cast(node["input"], "float32"), {"axes": node["axes"], "keepDimensions": True}
    peak = b.reduceMax(x, **options)
    shift = b.where(b.lesser(b.abs(peak), math.inf), peak, 0)
    total = b.add(b.reduceLogSum(b.exp(b.sub(x, shift)), **options), shift)
    result = b.where(b.equal(b.abs(peak), math.inf), peak, total)
    return b.cast(b.reshape(result, node.outputs[0].dims), node["input"].dtype)


def _is_transposed_constant(x: Operand) -> bool:
    if not x.made_by("transpose") or not x.rank:
        return False
    while node := x.made_by("transpose", "reshape"):
        x = node["input"]
    return x.weight is not None or x.made_by("constant") is not None


def _is_dequantised_per_axis(x: Operand) -> bool:
    node = x.made_by("dequantizeLinear")
    return node is not None and sum(size != 1 for size in node["scale"].dims) == 1

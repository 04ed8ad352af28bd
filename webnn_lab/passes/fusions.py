"""Fusing: several nodes become fewer. A pattern is matched backward from its last node."""

from __future__ import annotations

import math
from collections.abc import Sequence

from webnn_lab.passes.builder_helpers import does_nothing, permutation_of
from webnn_lab.passes.rewrite import Rewrite, rewrite
from webnn_lab.passes.simplify import fold_node
from webnn_lab.symbolic.expr import product
from webnn_lab.symbolic.tensor import is_float
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import LosslessCast, Node, Operand


def fuse(graph: Graph) -> Graph:
    """Merge neighbouring reshapes, transposes and casts, and find layerNormalization, gelu and gemm."""
    return rewrite(graph, _fuse_node, then=[fold_node, _shortened])


def _fuse_node(b: Rewrite, node: Node) -> Operand | None:
    if not node.operands or any(x.shape is None for x in (*node.operands, *node.outputs)):
        return None
    return _shortened(b, node) or _larger_operator(b, node)


def _shortened(b: Rewrite, node: Node) -> Operand | None:
    if not node.operands:
        return None
    x = node.operands[0]
    if does_nothing(node) and not b.is_output(node.outputs[0]):
        return x
    if node.op == "reshape" and (inner := x.made_by("reshape")):
        return b.reshape(inner["input"], node["newShape"])
    if node.op == "transpose":
        order = permutation_of(node)
        if inner := x.made_by("transpose"):
            return b.transpose(inner["input"], permutation=[permutation_of(inner)[axis] for axis in order])
        moving = [axis for axis in order if x.dims[axis] != 1]
        return b.reshape(x, node.outputs[0].dims) if moving == sorted(moving) else None
    if node.op == "cast" and isinstance(x.node, LosslessCast) and is_float(node["dataType"]):
        return b.cast(x.node["input"], node["dataType"])
    if node.op == "pow" and node["b"].rank <= x.rank and b.number(node["b"]) == 2:
        return b.mul(x, x)
    return None


def _larger_operator(b: Rewrite, node: Node) -> Operand | None:
    if node.op not in ("div", "mul", "add") or not is_float(node.outputs[0].dtype):
        return None
    if node.op == "div":
        return _layer_norm(b, node["a"], node["b"])
    for x, constant in _both_orders(node):
        if constant.weight is None:
            continue
        if fused := _affine(b, node, x, constant):
            return fused
        if node.op == "add" and (fused := _gemm(b, x, constant)):
            return fused
    return _gelu(b, node) if node.op == "mul" else None


def _both_orders(node: Node) -> list[tuple[Operand, Operand]]:
    return [(node["a"], node["b"]), (node["b"], node["a"])]


def _beside_number(b: Rewrite, node: Node | None) -> tuple[Operand, float] | None:
    """The operands of a commutative node, if one of them is a single number."""
    if node is not None:
        for x, constant in _both_orders(node):
            if constant.rank <= x.rank and (number := b.number(constant)) is not None:
                return x, number
    return None


def _beside(b: Rewrite, node: Node | None, value: float) -> Operand | None:
    """The other operand of a commutative node that has this number."""
    found = _beside_number(b, node)
    return found[0] if found and _close(found[1], value, found[0]) else None


def _close(number: float | None, value: float, like: Operand) -> bool:
    """Equal up to the rounding of a constant to the operand's type."""
    return number is not None and math.isclose(number, value, rel_tol=5e-4 if like.dtype == "float16" else 2e-7)


def _reduced_axes(mean: Node) -> Sequence[int]:
    axes: Sequence[int] | None = mean["axes"]
    return tuple(range(mean["input"].rank)) if axes is None else axes


def _layer_norm(b: Rewrite, centred: Operand, deviation: Operand) -> Operand | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon)"""
    difference, root = centred.made_by("sub"), deviation.made_by("sqrt")
    if not difference or not root or not (found := _beside_number(b, root["input"].made_by("add"))):
        return None
    spread, epsilon = found
    mean, variance = difference["b"].made_by("reduceMean"), spread.made_by("reduceMean")
    if not (mean and variance and mean["keepDimensions"] and variance["keepDimensions"] and math.isfinite(epsilon)):
        return None
    square = variance["input"].made_by("mul")
    if not square or square.operands != (centred, centred) or mean["input"] is not difference["a"]:
        return None
    if _reduced_axes(mean) != _reduced_axes(variance):
        return None
    if not all(b.facts.at_least(centred.dims[axis], 1) for axis in _reduced_axes(mean)):
        return None  # onnxruntime's kernel refuses an empty axis, which the separate nodes take
    return b.layerNormalization(difference["a"], axes=_reduced_axes(mean), epsilon=epsilon)


def _affine(b: Rewrite, node: Node, x: Operand, constant: Operand) -> Operand | None:
    """A constant factor or summand that follows a layer normalisation becomes its scale or bias."""
    norm, option = x.made_by("layerNormalization"), "scale" if node.op == "mul" else "bias"
    if not norm or norm[option] or norm["bias"] or constant.rank > x.rank or b.is_shared(x):
        return None
    axes = list(range(1, x.rank) if norm["axes"] is None else norm["axes"])
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(x.dims))
    if axes != sorted(axes) or (1,) * (x.rank - constant.rank) + constant.dims != wanted:
        return None
    return b.emit("layerNormalization", norm.args | {option: b.reshape(constant, [x.dims[axis] for axis in axes])})[0]


def _gemm(b: Rewrite, x: Operand, bias: Operand) -> Operand | None:
    """A product with a constant matrix, plus a constant row. A product with another use would be computed twice."""
    matmul = x.made_by("matmul")
    if not matmul or matmul["b"].rank != 2 or matmul["b"].weight is None or bias.dims != x.dims[-1:] or b.is_shared(x):
        return None
    rows = b.reshape(matmul["a"], [product(x.dims[:-1]), matmul["b"].dims[0]])
    # Back ends keep a dense layer's weights by output row, so they are stored that way.
    return b.reshape(b.gemm(rows, b.transpose(matmul["b"], permutation=[1, 0]), c=bias, bTranspose=True), x.dims)


def _gated(b: Rewrite, gate: Operand) -> Operand | None:
    """The x of a gate that is 1 + erf(x / sqrt(2))."""
    inner = _beside(b, gate.made_by("add"), 1)
    erf = inner.made_by("erf") if inner else None
    if erf is None:
        return None
    if (division := erf["input"].made_by("div")) and _close(b.number(division["b"]), math.sqrt(2), gate):
        x: Operand = division["a"]
        return x
    return _beside(b, erf["input"].made_by("mul"), math.sqrt(0.5))


def _gelu(b: Rewrite, node: Node) -> Operand | None:
    """x * 0.5 * gate, with the three factors in any order."""
    for nested, third in _both_orders(node):
        if (inner := nested.made_by("mul")) is None:
            continue
        factors = [*inner.operands, third]
        for gate in factors:
            x = _gated(b, gate)
            rest = [factor for factor in factors if factor is not gate and factor is not x]
            if x is None or x not in factors or factors.count(x) > 1 or len(rest) != 1:
                continue
            if b.number(rest[0]) == 0.5 and x.dims == node.outputs[0].dims:
                return b.gelu(x)
    return None

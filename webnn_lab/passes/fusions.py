"""Replaces a node, given those before it, by something shorter.

A pattern is matched backward from its last node. What it leaves unused is dropped when the graph is built.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from webnn_lab.symbolic.expr import product
from webnn_lab.symbolic.tensor import is_float
from webnn_lab.webnn.nodes import Node, Operand

if TYPE_CHECKING:
    from webnn_lab.lowering.builder import Lowering


def _made_by(x: Operand | None, op: str) -> Node | None:
    return x.node if x is not None and x.node is not None and x.node.op == op else None


def _does_nothing(node: Node) -> bool:
    x, result = node.operands[0], node.outputs[0]
    if node.op in ("reshape", "expand", "slice", "pad", "tile", "concat"):
        return x.shape == result.shape and len(node.operands) == 1
    if node.op == "transpose":
        return list(node["permutation"]) == list(range(x.rank))
    return node.op == "cast" and x.dtype == result.dtype


def simplify(b: Lowering, node: Node) -> Operand | None:
    if not node.operands:
        return None
    x = node.operands[0]
    if _does_nothing(node):
        return x
    if node.op == "reshape" and (inner := _made_by(x, "reshape")) and (b.optimize or b.limits.objection(inner)):
        return b.reshape(inner["input"], node["newShape"])
    if not b.optimize:
        return None
    if node.op == "transpose":
        order = node["permutation"]
        if inner := _made_by(x, "transpose"):
            return b.transpose(inner["input"], permutation=[inner["permutation"][axis] for axis in order])
        moving = [axis for axis in order if x.dims[axis] != 1]
        return b.reshape(x, node.outputs[0].dims) if moving == sorted(moving) else None
    if (
        node.op == "cast"
        and (inner := _made_by(x, "cast"))
        and inner["input"] in b.whole
        and is_float(node["dataType"])
    ):
        return b.cast(inner["input"], node["dataType"])
    if node.op == "pow" and node["b"].rank <= x.rank and b.number(node["b"]) == 2:
        return b.mul(x, x)
    if not is_float(x.dtype):
        return None
    if node.op == "div":
        return _layer_norm(b, x, node["b"])
    if node.op in ("mul", "add"):
        for first, second in (node.operands, node.operands[::-1]):
            if fused := _affine(b, node, first, second) or (node.op == "add" and _gemm(b, first, second)):
                return fused
    return _gelu(b, node) if node.op == "mul" else None


def _beside(b: Lowering, node: Node | None, value: float | None = None) -> tuple[Operand, float] | tuple[None, None]:
    """The other operand of a commutative node that has a scalar constant, and that constant."""
    for x, constant in (node.operands, node.operands[::-1]) if node else ():
        number = b.number(constant)
        if number is not None and constant.rank <= x.rank and (value is None or _close(number, value, x)):
            return x, number
    return None, None


def _close(number: float | None, value: float, like: Operand) -> bool:
    """Equal up to the rounding of a constant to the operand's type."""
    return number is not None and math.isclose(number, value, rel_tol=5e-4 if like.dtype == "float16" else 2e-7)


def _layer_norm(b: Lowering, centred: Operand, deviation: Operand) -> Operand | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon)"""
    difference, root = _made_by(centred, "sub"), _made_by(deviation, "sqrt")
    if not difference or not root:
        return None
    spread, epsilon = _beside(b, _made_by(root["input"], "add"))
    mean, variance = _made_by(difference["b"], "reduceMean"), _made_by(spread, "reduceMean")
    square = _made_by(variance["input"], "mul") if variance else None
    if not (mean and variance and square and mean["keepDimensions"] and variance["keepDimensions"]):
        return None
    if (
        mean["input"] is not difference["a"]
        or square.operands != [centred, centred]
        or mean["axes"] != variance["axes"]
    ):
        return None
    return b.layerNormalization(difference["a"], axes=mean["axes"], epsilon=epsilon)


def _affine(b: Lowering, node: Node, x: Operand, constant: Operand) -> Operand | None:
    """A constant factor or summand that follows a layer normalisation becomes its scale or bias."""
    norm, option = _made_by(x, "layerNormalization"), "scale" if node.op == "mul" else "bias"
    if not norm or constant.weight is None or norm[option] or norm["bias"] or constant.rank > x.rank:
        return None
    axes = list(norm["axes"])
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(x.dims))
    if axes != sorted(axes) or (1,) * (x.rank - constant.rank) + constant.dims != wanted:
        return None
    return b.emit("layerNormalization", norm.args | {option: b.reshape(constant, [x.dims[axis] for axis in axes])})[0]


def _gemm(b: Lowering, x: Operand, bias: Operand) -> Operand | None:
    """A product with a constant matrix, plus a constant row."""
    matmul = _made_by(x, "matmul")
    if (
        not matmul
        or matmul["b"].rank != 2
        or matmul["b"].weight is None
        or bias.weight is None
        or bias.dims != x.dims[-1:]
    ):
        return None
    rows = b.reshape(matmul["a"], [product(x.dims[:-1]), matmul["b"].dims[0]])
    # Back ends keep a dense layer's weights by output row, so they are stored that way.
    return b.reshape(b.gemm(rows, b.transpose(matmul["b"], permutation=[1, 0]), c=bias, bTranspose=True), x.dims)


def _gelu(b: Lowering, node: Node) -> Operand | None:
    """x * 0.5 * (1 + erf(x / sqrt(2))), with the three factors in any order."""
    for nested, third in (node.operands, node.operands[::-1]):
        factors = [*inner.operands, third] if (inner := _made_by(nested, "mul")) else []
        for gate in factors:
            erf = _made_by(_beside(b, _made_by(gate, "add"), 1)[0], "erf")
            if erf is None:
                continue
            x = _beside(b, _made_by(erf["input"], "mul"), math.sqrt(0.5))[0]
            if (division := _made_by(erf["input"], "div")) and _close(b.number(division["b"]), math.sqrt(2), gate):
                x = division["a"]
            rest = [factor for factor in factors if factor is not gate and factor is not x]
            if x in factors and len(rest) == 1 and b.number(rest[0]) == 0.5 and x.dims == node.outputs[0].dims:
                return b.gelu(x)
    return None

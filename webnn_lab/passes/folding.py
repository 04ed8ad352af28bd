"""Computes operators on constants ahead of time, where NumPy gives exactly what a runtime would."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from webnn_lab.base.caps import MAX_FOLDED_BYTES
from webnn_lab.symbolic.tensor import bits_of, static
from webnn_lab.webnn.nodes import Node
from webnn_lab.weights import Array, Weight, byte_length, numpy_type

MAX_GROWTH = 1 << 20
"""Folding may make a constant at most this many bytes larger than its inputs."""


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _slice(input: Array, starts: Any, sizes: Any, strides: Any = None) -> Any:
    return input[tuple(slice(s, s + n, k) for s, n, k in zip(starts, sizes, strides or [1] * input.ndim))]


def _gather(input: Array, indices: Array, axis: int = 0) -> Any:
    return input.take(np.clip(indices.astype(np.int64), -input.shape[axis], input.shape[axis] - 1), axis)


def _formulas(dataType: str, shape: Any, values: Any = None, start: int = 0, step: int = 0) -> Any:
    return np.array(values, np.int64) if values is not None else start + step * np.arange(shape[0], dtype=np.int64)


def _reduction(function: Any) -> Callable[..., Any]:
    return lambda input, axes=None, keepDimensions=False: function(input, axes)


_BY_POSITION: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "max": np.maximum, "min": np.minimum,
    "neg": np.negative, "abs": np.abs, "sign": np.sign, "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil,
    "roundEven": np.rint, "reciprocal": np.reciprocal, "equal": np.equal, "notEqual": np.not_equal,
    "greater": np.greater, "greaterOrEqual": np.greater_equal, "lesser": np.less, "lesserOrEqual": np.less_equal,
    "logicalAnd": np.logical_and, "logicalOr": np.logical_or, "logicalXor": np.logical_xor,
    "logicalNot": np.logical_not, "where": np.where, "expand": np.broadcast_to, "tile": np.tile,
    "concat": np.concatenate, "cast": lambda x, dataType: x, "transpose": np.transpose, "reverse": np.flip,
}  # fmt: skip
_BY_NAME: dict[str, Callable[..., Any]] = {
    "slice": _slice,
    "gather": _gather,
    "constant": _formulas,
    "reduceMax": _reduction(np.max),
    "reduceMin": _reduction(np.min),
    "reduceSum": _reduction(np.sum),
    "triangular": lambda input, upper=True, diagonal=0: (np.triu if upper else np.tril)(input, diagonal),
}


def _compute(node: Node, dtype: str) -> Array:
    args = node.mapped(lambda operand: operand.weight and operand.weight.read())
    with np.errstate(all="ignore"):
        result = _BY_NAME[node.op](**args) if node.op in _BY_NAME else _BY_POSITION[node.op](*args.values())
        return np.asarray(result).astype(numpy_type(dtype), copy=False)


def fold(node: Node) -> Weight | None:
    """The node's result as a constant, if its operands are constants and the result is not much larger."""
    result = node.outputs[0]
    weights = [operand.weight for operand in node.operands if operand.weight is not None]
    shape = static(result.dims)
    if shape is None or result.shape is None or len(weights) < len(node.operands) or node.has_formulas:
        return None
    if node.op == "reshape":
        return weights[0].reshaped(shape)
    if node.op not in _BY_POSITION and node.op not in _BY_NAME:
        return None
    given, size = sum(weight.nbytes for weight in weights), byte_length(result.dtype, shape)
    quantised = node.op == "cast" and bits_of(weights[0].dtype) <= 8 and not node.operands[0].computed and given > 64
    grows = node.op != "cast" and size > max((weight.nbytes for weight in weights), default=0)
    too_large = (node.op != "constant" and size > given + MAX_GROWTH) or (grows and size > MAX_FOLDED_BYTES)
    if quantised or too_large or not all(weight.available for weight in weights):
        return None
    depth = 1 + max((weight.depth for weight in weights), default=0)
    if max(given, size) > MAX_GROWTH and depth <= 8:  # large ones are computed when written
        return Weight(result.dtype, shape, functools.partial(_compute, node, result.dtype), depth)
    return Weight.of(_compute(node, result.dtype).reshape(shape))

"""Operators that keep a shape, or broadcast several."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from webnn_lab.inference.context import Context
from webnn_lab.inference.registry import MICROSOFT, rule
from webnn_lab.models.nodes import DTYPES
from webnn_lab.symbolic import kernels
from webnn_lab.symbolic.expr import Size, ceildiv
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge, le
from webnn_lab.symbolic.tensor import Tensor, from_array, unranked

_FOLDED = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Pow": "pow", "Neg": "neg", "Abs": "abs", "Sign": "sign",
    "Relu": "relu", "Sqrt": "sqrt", "Floor": "floor", "Ceil": "ceil", "Round": "round", "Reciprocal": "reciprocal",
    "Min": "min", "Max": "max", "Sum": "add", "And": "and", "Or": "or", "Xor": "xor", "Not": "not",
}  # fmt: skip
_VARIADIC = ("Min", "Max", "Sum", "Mean")
_COMPARED = {"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"}
_SAME_SHAPE = """
    Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Cos Cosh Elu Erf Exp Expm1 Gelu HardSigmoid HardSwish LeakyRelu
    Log Log1p LRN MeanVarianceNormalization Mish Selu Shrink Sigmoid Sin Sinh Softplus Softsign Swish Tan Tanh
    ThresholdedRelu Trilu CumProd TensorScatter SwiGLU GeGLU ImageScaler
    Affine ParametricSoftplus Scale ScaledTanh
"""
_SAME_SHAPE_MICROSOFT = """
    Gelu QuickGelu BiasAdd BiasSoftmax GroupNorm QLinearSigmoid QLinearLeakyRelu QLinearSoftmax Trilu
"""


@rule(*_SAME_SHAPE.split(), partial=True)
@rule(*_SAME_SHAPE_MICROSOFT.split(), domain=MICROSOFT, partial=True)
def same_shape(c: Context, x: Tensor, *others: Tensor) -> Tensor:
    return x.like()


@rule("BiasGelu", "FastGelu", domain=MICROSOFT, partial=True)
def biased_gelu(c: Context, x: Tensor, bias: Tensor | None = None) -> Tensor:
    if bias is not None and x.ranked and bias.ranked:
        kernels.same_shape(c.facts, bias.shape, x.shape[-1:], "the bias must be as long as the last axis")
    return x.like()


@rule("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "LogCumSumExp")
def along_axis(c: Context, x: Tensor, *, axis: int | None = None) -> Tensor:
    default = 1 if c.opset < 13 and c.op != "LpNormalization" else -1
    c.axis(default if axis is None else axis, x.rank)
    return x.like()


def check_lengths(c: Context, lengths: Tensor, steps: Size) -> None:
    for length in dict.fromkeys(lengths.value or ()):
        if length is not None:
            c.facts.require(all_of(ge(length, 0), le(length, steps)), "a length must fit the time axis")


@rule("ReverseSequence", partial=True)
def reverse_sequence(c: Context, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    if x.ranked and lengths.ranked:
        batch, time = x.shape[c.axis(batch_axis, x.rank)], x.shape[c.axis(time_axis, x.rank)]
        kernels.same_shape(c.facts, lengths.shape, (batch,), "each sequence needs one length")
        check_lengths(c, lengths, time)
    return x.like()


@rule("Identity", partial=True)
def identity(c: Context, x: Tensor) -> Tensor:
    return x


@rule("Dropout", partial=True)
def dropout(c: Context, x: Tensor, *others: Tensor) -> list[Tensor]:
    return [x.like(), x.like("bool" if c.opset >= 10 else None)]


@rule("IsNaN", "IsInf", "RegexFullMatch", partial=True)
def predicate(c: Context, x: Tensor) -> Tensor:
    return x.like("bool")


@rule(*_FOLDED, "Mean", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "StringConcat")
def arithmetic(c: Context, x: Tensor, *others: Tensor, broadcast: int = 0, axis: int | None = None) -> Tensor:
    op = _FOLDED.get(c.op)
    if not others:
        return x if c.op in _VARIADIC else kernels.elementwise(c.facts, op, x.dtype, x)
    for other in others:
        if c.opset < (8 if c.op in _VARIADIC else 7):
            other = _aligned(c, x, other, broadcast, axis)
        x = kernels.elementwise(c.facts, op, x.dtype, x, other)
    return x


def _aligned(c: Context, a: Tensor, b: Tensor, broadcast: int, axis: int | None) -> Tensor:
    """Old operators broadcast only on request, and only the second operand, whose axes start at `axis` of the first."""
    if not broadcast:
        kernels.same_shape(c.facts, a.shape, b.shape, f"at opset {c.opset} the shapes must be equal")
        return b
    if axis is not None:
        b = kernels.regroup(b, b.shape + (1,) * (a.rank - c.axis(axis, a.rank) - b.rank))
    kernels.broadcast_to(c.facts, b.shape, a.shape)
    return b


@rule(*_COMPARED)
def comparison(c: Context, a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
    if c.opset < 7:
        b = _aligned(c, a, b, broadcast, axis)
    return kernels.elementwise(c.facts, _COMPARED[c.op], "bool", a, b)


@rule("Mod")
def mod(c: Context, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return kernels.elementwise(c.facts, "fmod" if fmod else "mod", a.dtype, a, b)


@rule("Where")
def where(c: Context, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return kernels.elementwise(c.facts, "where", a.dtype, condition, a, b)


@rule("PRelu")
def prelu(c: Context, x: Tensor, slope: Tensor) -> Tensor:
    if c.opset >= 7:
        return kernels.elementwise(c.facts, None, x.dtype, x, slope)
    if slope.rank == 1 and x.rank > 1:  # before that, a vector holds a slope for each channel
        kernels.broadcast_to(c.facts, slope.shape, x.shape[1:2])
    return x.like()


@rule("Clip")
def clip(c: Context, x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    for op, bound in (("max", min), ("min", max)):
        if bound is not None:
            limit = Tensor(x.dtype, (), bound.value if isinstance(bound, Tensor) else (bound,))
            x = kernels.elementwise(c.facts, op, x.dtype, x, limit)
    # A bound that is left out is the largest finite number, so an infinity may not stay one.
    return x.like() if any(value in (-np.inf, np.inf) for value in x.value or ()) else x


@rule("Cast", partial=True)
def cast(c: Context, x: Tensor, *, to: int | str) -> Tensor:
    code = onnx.TensorProto.DataType.Value(to.upper()) if isinstance(to, str) else to  # a name, before opset 6
    return _cast(c, x, DTYPES[code])


@rule("CastLike", partial=True)
def cast_like(c: Context, x: Tensor, like: Tensor) -> Tensor:
    return _cast(c, x, like.dtype)._replace(data=x.data)


def _cast(c: Context, x: Tensor, dtype: str | None) -> Tensor:
    if dtype == x.dtype:
        return x
    return kernels.elementwise(c.facts, "cast", dtype, x) if x.ranked else unranked(dtype)


@rule("BitCast", partial=True)
def bit_cast(c: Context, x: Tensor, *, to: int) -> Tensor:
    return x.like(DTYPES[to])


@rule("CumSum")
def cumulative_sum(c: Context, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    if x.rank != 1 or not x.value or not x.known or x.dtype != "int64":
        return x.like()
    sums = np.cumsum(x.array()[:: -1 if reverse else 1])[:: -1 if reverse else 1]
    return from_array(x.dtype, sums - x.array() if exclusive else sums)


def _check_scale(c: Context, x: Tensor, scale: Tensor, axis: int, block_size: int) -> None:
    if x.ranked and scale.ranked and block_size:
        axis = c.axis(axis, x.rank)
        c.facts.require_equal(ceildiv(x.shape[axis], block_size), scale.shape[axis], "each block needs one scale")
    elif x.ranked and scale.rank == 1 and scale.shape[0] != 1:
        size = x.shape[c.axis(axis, x.rank)]
        c.facts.require(
            any_of(eq(scale.shape[0], size), eq(scale.shape[0], 1)), "each position on the axis needs one scale"
        )


@rule("QuantizeLinear", partial=True)
@rule("QuantizeLinear", domain=MICROSOFT, partial=True)
def quantize(
    c: Context, x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:  # fmt: skip
    _check_scale(c, x, scale, axis, block_size)
    return x.like(zero.dtype if zero else DTYPES.get(output_dtype, "uint8"))


@rule("DequantizeLinear", partial=True)
@rule("DequantizeLinear", domain=MICROSOFT, partial=True)
def dequantize(
    c: Context, x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:  # fmt: skip
    _check_scale(c, x, scale, axis, block_size)
    return x.like(DTYPES.get(output_dtype, scale.dtype))


@rule("DynamicQuantizeLinear", partial=True)
def dynamic_quantize(c: Context, x: Tensor) -> list[Tensor]:
    return [x.like("uint8"), Tensor("float32", ()), Tensor("uint8", ())]


@rule("DequantizePacked")
def dequantize_packed(c: Context, x: Tensor, *, shape: Sequence[int], output_dtype: int = 1) -> Tensor:
    return Tensor(DTYPES[output_dtype], tuple(shape))


@rule("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def quantized_binary(c: Context, a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, *others: Tensor) -> Tensor:
    return kernels.elementwise(c.facts, None, a.dtype, a, b)


@rule("QLinearWhere", domain=MICROSOFT)
def quantized_where(c: Context, condition: Tensor, a: Tensor, *others: Tensor) -> Tensor:
    return kernels.elementwise(c.facts, None, a.dtype, condition, a, others[2])


@rule("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(c: Context, x: Tensor, bias: Tensor) -> Tensor:
    return x.with_shape((*x.shape[:-1], c.facts.require_equal(x.shape[-1], bias.shape[0], "the bias must fit") // 2))

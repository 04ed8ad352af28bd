"""Element-wise operators, casts, quantisation, reductions, normalisations and losses."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from webnn_lab.inference.context import MAY_CRASH, Context, Ints
from webnn_lab.inference.registry import MICROSOFT, ML, rule
from webnn_lab.models.model import DTYPES
from webnn_lab.symbolic import index_ranges, kernels
from webnn_lab.symbolic.expr import Size, ceildiv
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge, le
from webnn_lab.symbolic.tensor import Tensor, from_array, is_float, small_count, unranked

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
    Gelu QuickGelu BiasAdd BiasSoftmax GroupNorm MoE QMoE QLinearSigmoid QLinearLeakyRelu QLinearSoftmax Trilu
"""


@rule(*_SAME_SHAPE.split(), partial=True)
@rule(*_SAME_SHAPE_MICROSOFT.split(), domain=MICROSOFT, partial=True)
@rule("Binarizer", "Imputer", domain=ML, partial=True)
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


_REDUCED_BY = {"ReduceSum": "add", "ReduceProd": "mul", "ReduceMin": "min", "ReduceMax": "max"}


@rule(*_REDUCED_BY, "ReduceMean", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
def reduce(c: Context, data: Tensor, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
    if keepdims and None in c.values(axes):
        return data.with_shape(1 if size == 1 else c.fresh(axes, high=c.facts.max(size, 1)) for size in data.shape)
    gone = c.axes(axes, data.rank) or ([] if noop_with_empty_axes else list(range(data.rank)))
    op = _REDUCED_BY.get(c.op)
    if is_float(data.dtype) and op in ("add", "mul") and (small_count(data.shape) or 3) > 2:
        op = None  # the rounding depends on the order
    if data.dtype == "bool":
        op = {"min": "and", "max": "or"}.get(op or "")
    return kernels.reduce(c.facts, op, data, gone, bool(keepdims))


@rule("QLinearReduceMean", domain=MICROSOFT)
def quantized_mean(c: Context, data: Tensor, *others: Tensor, axes: Sequence[int], keepdims: int) -> Tensor:
    return reduce(c, data, axes, keepdims=keepdims)


@rule("ArgMax", "ArgMin")
def arg_extreme(c: Context, data: Tensor, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    axis = c.axis(axis, data.rank)
    c.facts.require(ge(data.shape[axis], 1), "an empty axis has no extreme")
    return kernels.reduce(c.facts, None, data, [axis], bool(keepdims)).like("int64")


@rule("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
@rule("SimplifiedLayerNormalization", domain=MICROSOFT)
def layer_norm(
    c: Context, x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, stash_type: int = 1
) -> list[Tensor]:
    axis = c.axis(axis, x.rank)
    c.facts.require(all_of(*[ge(size, 1) for size in x.shape[axis:]]), "onnxruntime normalises no empty axis")
    for parameter in filter(None, (scale, bias)):
        kernels.broadcast_to(c.facts, parameter.shape, x.shape)
    statistic = Tensor(DTYPES[stash_type], x.shape[:axis] + (1,) * (x.rank - axis))
    return [x.like(None if c.op == "LayerNormalization" else scale.dtype), statistic, statistic]


@rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(c: Context, x: Tensor, skip: Tensor, gamma: Tensor, *others: Tensor) -> list[Tensor]:
    kernels.broadcast_to(c.facts, skip.shape[:-2], x.shape[:-2])
    kernels.same_shape(c.facts, x.shape[-2:], skip.shape[-2:], "the skip connection must have the input's sizes")
    c.facts.require_equal(x.shape[-1], gamma.shape[0], "the scale must fit the last axis")
    statistic = Tensor("float32", (*x.shape[:-1], 1))
    return [x.like(), statistic, statistic, x.like()]


@rule("SkipGroupNorm", domain=MICROSOFT)
def skip_group_norm(c: Context, x: Tensor, *others: Tensor) -> list[Tensor]:
    return [x.like(), x.like()]


@rule("EmbedLayerNormalization", "QEmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    c: Context, ids: Tensor, segments: Tensor | None, words: Tensor, positions: Tensor, *others: Tensor | None
) -> list[Tensor]:
    quantized = c.op == "QEmbedLayerNormalization"
    for same in filter(None, (segments, *others[3:4])):
        kernels.same_shape(c.facts, ids.shape, same.shape, "the token inputs must have one shape")
    if quantized or len(others) < 5:
        c.facts.require(le(ids.shape[1], positions.shape[0]), "each token needs a position embedding")
    output = Tensor("float32" if quantized else words.dtype, (*ids.shape, words.shape[1]))
    return [output, Tensor("int32", ids.shape[:1]), output]


@rule("BatchNormalization", "InstanceNormalization")
def channel_norm(c: Context, x: Tensor, scale: Tensor, bias: Tensor, *statistics: Tensor) -> list[Tensor]:
    c.facts.require_equal(x.shape[1] if x.rank > 1 else 1, scale.shape[0], "each channel needs one scale")
    if c.op == "InstanceNormalization":
        filled = all_of(*[ge(size, 1) for size in x.shape[2:]])
        c.facts.require(any_of(eq(x.shape[0], 0), filled), f"{MAY_CRASH} on an instance without elements")
    return [x.like(), *[s.like() for s in statistics * 2]]


@rule("GroupNormalization")
def group_norm(c: Context, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int) -> Tensor:
    c.facts.require(eq(x.shape[1] % num_groups, 0), "the groups must divide the channels")
    c.facts.require(all_of(*[ge(size, 1) for size in x.shape]), "onnxruntime normalises no empty tensor by groups")
    if c.opset >= 21:
        c.facts.require_equal(x.shape[1], scale.shape[0], "each channel needs one scale")
    return x.like()


@rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(
    c: Context, scores: Tensor, labels: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> list[Tensor]:
    shape = kernels.same_shape(
        c.facts, scores.shape[:1] + scores.shape[2:], labels.shape, "each sample needs one label"
    )
    classes = labels.like()._replace(data=labels.data)  # not their values, of which one may be ignored
    index_ranges.check_indices(c.facts, classes, scores.shape[1])
    if c.op == "SoftmaxCrossEntropyLoss":  # it reshapes to three axes and back, where a 0 copies a size
        filled = all_of(*[ge(size, 1) for size in scores.shape[:2] + scores.shape[3:]])
        c.facts.require(filled, "onnxruntime cannot reshape these empty scores")
    return [scores.with_shape(shape if reduction == "none" else ()), scores.like()]

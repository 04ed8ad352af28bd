"""Reductions, normalisations and losses."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.inference.context import MAY_CRASH, Context, Ints
from webnn_lab.inference.registry import MICROSOFT, rule
from webnn_lab.models.nodes import DTYPES
from webnn_lab.symbolic import index_ranges as ramps
from webnn_lab.symbolic import kernels
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge, le
from webnn_lab.symbolic.tensor import Tensor, is_float, small_count

_FOLDED = {"ReduceSum": "add", "ReduceProd": "mul", "ReduceMin": "min", "ReduceMax": "max"}


@rule(*_FOLDED, "ReduceMean", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
def reduce(c: Context, data: Tensor, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
    if keepdims and None in c.values(axes):
        return data.with_shape(1 if size == 1 else c.fresh(axes, high=c.facts.max(size, 1)) for size in data.shape)
    gone = c.axes(axes, data.rank) or ([] if noop_with_empty_axes else list(range(data.rank)))
    op = _FOLDED.get(c.op)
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
    shape = kernels.same_shape(c.facts, scores.shape[:1] + scores.shape[2:], labels.shape, "each row needs one label")
    classes = labels.like()._replace(data=labels.data)  # not their values, of which one may be ignored
    ramps.check_indices(c.facts, classes, scores.shape[1])
    if c.op == "SoftmaxCrossEntropyLoss":  # it reshapes to three axes and back, where a 0 copies a size
        filled = all_of(*[ge(size, 1) for size in scores.shape[:2] + scores.shape[3:]])
        c.facts.require(filled, "onnxruntime cannot reshape these empty scores")
    return [scores.with_shape(shape if reduction == "none" else ()), scores.like()]

"""onnxruntime's operators on quantised tensors: the inputs are dequantised, and the result is quantised again."""

from __future__ import annotations

from typing import Any

from webnn_lab.inference.registry import MICROSOFT
from webnn_lab.inference.rules.windows import pool_windows
from webnn_lab.lowering.builder import Lowering, lowers
from webnn_lab.lowering.ops.layout import concat
from webnn_lab.lowering.ops.pooling import average_pool, max_pool
from webnn_lab.lowering.ops.quantisation import quantize
from webnn_lab.symbolic.expr import product
from webnn_lab.webnn.nodes import Operand


def _real(b: Lowering, x: Operand, scale: Operand, zero: Operand | None) -> Operand:
    b.note("integer-kernel", b.step.op, "float32 and one rounding, which may land a step away")
    scale, zero = (b.folded(b.reshape(v, (1,) * x.rank)) for v in (scale, zero or b.scalar(0, x.dtype)))
    if (b.number(scale) or 0) > 0 and zero.weight is not None:
        return b.dequantizeLinear(x, scale, zero)
    return b.mul(b.sub(b.cast(x, "float32"), b.cast(zero, "float32")), scale)


@lowers("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def binary(
    b: Lowering, x: Operand, x_scale: Operand, x_zero: Operand | None, y: Operand, y_scale: Operand,
    y_zero: Operand | None, scale: Operand, zero: Operand | None = None,
) -> Operand:  # fmt: skip
    combine = b.add if b.step.op == "QLinearAdd" else b.mul
    return quantize(b, combine(_real(b, x, x_scale, x_zero), _real(b, y, y_scale, y_zero)), scale, zero)


@lowers("QLinearWhere", domain=MICROSOFT)
def where(
    b: Lowering, condition: Operand, x: Operand, x_scale: Operand, x_zero: Operand, y: Operand, y_scale: Operand,
    y_zero: Operand, scale: Operand, zero: Operand,
) -> Operand:  # fmt: skip
    return quantize(b, b.where(condition, _real(b, x, x_scale, x_zero), _real(b, y, y_scale, y_zero)), scale, zero)


@lowers("QLinearConcat", domain=MICROSOFT)
def quantized_concat(b: Lowering, scale: Operand, zero: Operand, *triples: Operand, axis: int) -> Operand:
    parts = [_real(b, *triple) for triple in zip(triples[::3], triples[1::3], triples[2::3])]
    return quantize(b, concat(b, *parts, axis=axis), scale, zero)


@lowers("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def activation(
    b: Lowering, x: Operand, x_scale: Operand, x_zero: Operand | None, scale: Operand, zero: Operand | None = None, *,
    alpha: float = 0.01,
) -> Operand:  # fmt: skip
    x = _real(b, x, x_scale, x_zero)
    if b.step.op == "QLinearSigmoid":
        return quantize(b, b.sigmoid(x), scale, zero)
    # Around a leakyRelu, Chromium would use an integer kernel that is often a step off.
    return quantize(b, b.where(b.lesser(x, 0), b.mul(x, alpha), x), scale, zero)


@lowers("QLinearSoftmax", domain=MICROSOFT)
def quantized_softmax(
    b: Lowering, x: Operand, x_scale: Operand, x_zero: Operand | None, scale: Operand, zero: Operand, *, opset: int,
    axis: int = -1,
) -> Operand:  # fmt: skip
    axis = b.axis(axis, x)
    shape = x.dims if opset >= 13 else (*x.dims[:axis], product(x.dims[axis:]))
    shares = b.reshape(b.softmax(b.reshape(_real(b, x, x_scale, x_zero), shape), axis), x.dims)
    steps = b.floor(b.div(1, b.reshape(scale, [])))  # onnxruntime's kernel takes a whole number of steps for 1
    return quantize(b, b.mul(shares, steps), b.scalar(1, "float32"), zero)


def _channels_first(b: Lowering, x: Operand, channels: int) -> Operand:
    """The input as ONNX's own pooling has it. The step's result is turned too, since those lowerings read its sizes."""
    result = b.step.outputs[0]
    batch, *sizes = result.shape
    sizes.insert(0, sizes.pop(channels - 1))
    b.step = b.step._replace(outputs=[result.with_shape((batch, *sizes))])
    return b.moved(x, channels, 1)


@lowers("QLinearAveragePool", domain=MICROSOFT)
def quantized_average_pool(
    b: Lowering, x: Operand, x_scale: Operand, x_zero: Operand | None, scale: Operand, zero: Operand | None = None, *,
    channels_last: int = 0, **attributes: Any,
) -> Operand:  # fmt: skip
    channels = x.rank - 1 if channels_last else 1
    x = _channels_first(b, _real(b, x, x_scale, x_zero), channels)
    if attributes.get("count_include_pad"):  # unlike AveragePool, it then counts what hangs over the padding too
        axes = dict(enumerate(pool_windows(b.step.context, x.dims[2:], attributes["kernel_shape"], attributes), 2))
        spans = {i: (b.facts.max(w.output, 1) - 1) * w.stride + w.reach for i, w in axes.items()}
        x = b.padded(x, {i: (w.before, spans[i] - x.dims[i] - w.before) for i, w in axes.items()})
        attributes = {name: attributes[name] for name in ("kernel_shape", "strides") if name in attributes}
    return quantize(b, b.moved(average_pool(b, x, **attributes), 1, channels), scale, zero)


@lowers("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_average_pool(
    b: Lowering, x: Operand, x_scale: Operand, x_zero: Operand, scale: Operand, zero: Operand, *, channels_last: int = 0
) -> Operand:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return quantize(b, b.reduceMean(_real(b, x, x_scale, x_zero), axes=axes, keepDimensions=True), scale, zero)


@lowers("NhwcMaxPool", domain=MICROSOFT)
def channels_last_max_pool(b: Lowering, x: Operand, **attributes: Any) -> Operand:
    (pooled,) = max_pool(b, _channels_first(b, x, x.rank - 1), **attributes)
    return b.moved(pooled, 1, x.rank - 1)

"""Convolution, pooling and resampling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from webnn_lab.inference.context import Context
from webnn_lab.inference.registry import MICROSOFT, rule
from webnn_lab.inference.rules.generators import checked_sizes
from webnn_lab.symbolic import kernels, reals, scalars
from webnn_lab.symbolic.expr import Shape, Size, ceildiv, floordiv, product
from webnn_lab.symbolic.logic import all_of, eq, ge, lt
from webnn_lab.symbolic.tensor import Tensor


class Window(NamedTuple):
    """One spatial axis of a convolution or a pooling, with its padding made explicit."""

    kernel: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    output: Size

    @property
    def reach(self) -> Size:
        return (self.kernel - 1) * self.dilation + 1


def _plain_windows(c: Context, sizes: Shape, kernel: Sequence[Size], attributes: dict[str, Any]) -> list[Window]:
    n = len(sizes)
    c.facts.require(n == len(kernel) and n > 0, "the window needs one size for each spatial axis")
    strides, dilations = (attributes.get(name) or [1] * n for name in ("strides", "dilations"))
    pads = (attributes.get("auto_pad", "NOTSET") in ("NOTSET", "") and attributes.get("pads")) or [0] * 2 * n
    return [Window(kernel[i], strides[i], dilations[i], pads[i], pads[n + i], 0) for i in range(n)]


def _padded_evenly(w: Window, padding: Size, auto_pad: str) -> Window:
    small = floordiv(padding, 2)
    return (
        w._replace(before=small, after=padding - small)
        if auto_pad == "SAME_UPPER"
        else w._replace(before=padding - small, after=small)
    )


def windows(c: Context, sizes: Shape, kernel: Sequence[Size], attributes: dict[str, Any]) -> list[Window]:
    auto_pad, ceil = attributes.get("auto_pad", ""), bool(attributes.get("ceil_mode"))
    result = []
    for size, w in zip(sizes, _plain_windows(c, sizes, kernel, attributes)):
        if auto_pad.startswith("SAME"):
            count = ceildiv(size, w.stride)
            w = _padded_evenly(w, c.facts.max((count - 1) * w.stride + w.reach - size, 0), auto_pad)
        else:
            count = kernels.window(c.facts, size, w.reach, w.stride, w.before + w.after, ceil)
            if ceil:  # a last window that would start in the padding is dropped
                count = c.facts.min(count, c.facts.max(count - 1, ceildiv(size + w.before, w.stride)))
        result.append(w._replace(output=count))
    return result


def transposed_windows(c: Context, sizes: Shape, kernel: Sequence[Size], attributes: dict[str, Any]) -> list[Window]:
    """Here `before` and `after` crop the full result; `after` is net of output_padding, so it may be negative."""
    auto_pad, wanted = attributes.get("auto_pad", ""), attributes.get("output_shape", [])[-len(sizes) :]
    result = []
    for axis, (size, w) in enumerate(zip(sizes, _plain_windows(c, sizes, kernel, attributes))):
        extra = (attributes.get("output_padding") or [0] * len(sizes))[axis]
        full = (size - 1) * w.stride + w.reach + extra
        if wanted or auto_pad.startswith("SAME"):
            w = _padded_evenly(w, c.facts.max(full - (wanted[axis] if wanted else size * w.stride), 0), auto_pad)
        output = wanted[axis] if wanted else full - w.before - w.after
        c.facts.require(all_of(ge(output, 1), lt(output, full + w.stride)), "the output must fit the input")
        result.append(w._replace(output=output, after=full - extra - w.before - output))
    return result


@rule("Conv", "ConvInteger")
@rule("FusedConv", domain=MICROSOFT)
def conv(c: Context, x: Tensor, w: Tensor, *others: Tensor, group: int = 1, **attributes: Any) -> Tensor:
    c.facts.require_equal(x.shape[1], w.shape[1] * group, "the filter must fit the input's channels")
    sizes = [axis.output for axis in windows(c, x.shape[2:], w.shape[2:], attributes)]
    return Tensor("int32" if c.op == "ConvInteger" else x.dtype, (x.shape[0], w.shape[0], *sizes))


@rule("DeformConv")
def deform_conv(c: Context, x: Tensor, w: Tensor, offset: Tensor, *others: Tensor, **attributes: Any) -> Tensor:
    result = conv(c, x, w, **attributes)
    kernels.same_shape(c.facts, result.shape[2:], offset.shape[2:], "each output position needs its offsets")
    return result


def _channels_first(x: Tensor, last: int) -> Tensor:
    return x.with_shape((x.shape[0], x.shape[-1], *x.shape[1:-1])) if last else x


def _channels_back(x: Tensor, last: int) -> Tensor:
    return x.with_shape((x.shape[0], *x.shape[2:], x.shape[1])) if last else x


@rule("QLinearConv")
@rule("QLinearConv", domain=MICROSOFT)
def quantized_conv(c: Context, x: Tensor, *others: Tensor, channels_last: int = 0, **attributes: Any) -> Tensor:
    result = conv(c, _channels_first(x, channels_last), others[2], **attributes)
    return _channels_back(result, channels_last).like(others[6].dtype)


@rule("NhwcConv", domain=MICROSOFT)
def nhwc_conv(c: Context, x: Tensor, w: Tensor, *others: Tensor, **attributes: Any) -> Tensor:
    return _channels_back(conv(c, _channels_first(x, 1), _channels_first(w, 1), **attributes), 1)


@rule("ConvTranspose")
def conv_transpose(
    c: Context, x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, **attributes: Any
) -> Tensor:
    c.facts.require_equal(x.shape[1], w.shape[0], "the filter must fit the input's channels")
    sizes = [axis.output for axis in transposed_windows(c, x.shape[2:], w.shape[2:], attributes)]
    return x.with_shape((x.shape[0], w.shape[1] * group, *sizes))


@rule("MaxPool", "AveragePool", "LpPool")
@rule("QLinearAveragePool", domain=MICROSOFT)
def pool(
    c: Context, x: Tensor, *others: Tensor, kernel_shape: Sequence[int], channels_last: int = 0, **attributes: Any
) -> list[Tensor]:
    x = _channels_first(x, channels_last)
    axes = windows(c, x.shape[2:], kernel_shape, attributes)
    sizes = [axis.output for axis in axes]
    if attributes.get("auto_pad", "").startswith("SAME"):
        reason = "onnxruntime and the ONNX text disagree on SAME padding for a dilated pooling"
        sizes = [
            c.facts.unknown("pooled", "unknown", reason, 0, w.output) if w.reach != w.kernel else w.output for w in axes
        ]
    result = _channels_back(x.with_shape((*x.shape[:2], *sizes)), channels_last)
    return [result, result.like("int64")]


@rule("NhwcMaxPool", domain=MICROSOFT)
def nhwc_max_pool(c: Context, x: Tensor, **attributes: Any) -> Tensor:
    return pool(c, x, channels_last=1, **attributes)[0]


@rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
@rule("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_pool(c: Context, x: Tensor, *others: Tensor, channels_last: int = 0) -> Tensor:
    c.need_rank(x, 2)
    return kernels.reduce(c.facts, None, x, range(2 - channels_last, x.rank - channels_last), True)


@rule("MaxUnpool")
def max_unpool(
    c: Context,
    x: Tensor,
    indices: Tensor,
    shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    **attributes: Any,
) -> Tensor:
    kernels.same_shape(c.facts, x.shape, indices.shape, "each value needs one index")
    if shape is not None:
        return x.with_shape(checked_sizes(c, shape))
    return x.with_shape(
        (*x.shape[:2], *[w.output for w in transposed_windows(c, x.shape[2:], kernel_shape, attributes)])
    )


@rule("Col2Im")
def col2im(c: Context, x: Tensor, image: Tensor, block: Tensor, **attributes: Any) -> Tensor:
    sizes, kernel = checked_sizes(c, image), checked_sizes(c, block)
    blocks = product(w.output for w in windows(c, sizes, kernel, attributes))
    c.facts.require_equal(x.shape[2], blocks, "each block of the image needs one column")
    c.facts.require(eq(x.shape[1] % product(kernel), 0), "a column must hold whole blocks")
    return x.with_shape((x.shape[0], floordiv(x.shape[1], product(kernel)), *sizes))


@rule("MaxRoiPool")
def max_roi_pool(c: Context, x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int]) -> Tensor:
    return x.with_shape((rois.shape[0], x.shape[1], *pooled_shape))


@rule("RoiAlign")
def roi_align(
    c: Context, x: Tensor, rois: Tensor, batches: Tensor, *, output_height: int = 1, output_width: int = 1
) -> Tensor:
    count = c.facts.require_equal(rois.shape[0], batches.shape[0], "each region needs one batch index")
    return x.with_shape((count, x.shape[1], output_height, output_width))


@rule("GridSample")
@rule("GridSample", domain=MICROSOFT)
def grid_sample(c: Context, x: Tensor, grid: Tensor) -> Tensor:
    c.facts.require_equal(grid.shape[-1], x.rank - 2, "a grid point needs one coordinate for each spatial axis")
    return x.with_shape(
        (c.facts.require_equal(x.shape[0], grid.shape[0], "each image needs one grid"), x.shape[1], *grid.shape[1:-1])
    )


def resize_scales(
    c: Context, shape: Shape, scales: Tensor | Sequence[float] | None, sizes: Tensor | None, axes: Sequence[int] | None,
    policy: str,
) -> list[tuple[Any, Size]]:  # fmt: skip
    """For every axis, the float32 scale that onnxruntime uses (None if unknown) and the output size."""
    chosen = c.axes(axes or range(len(shape)), len(shape))
    result: list[tuple[Any, Size]] = [(1.0, size) for size in shape]
    given = c.values(sizes) if sizes is not None else ()
    factors = given or c.values(scales or ())
    c.facts.require(len(factors) == len(chosen), "each axis needs one scale or one size")
    if given and sizes is not None:
        wanted = checked_sizes(c, sizes)
        factors = [reals.compute("div", 32, new, shape[axis]) for new, axis in zip(wanted, chosen)]
        if policy == "stretch":
            for axis, factor, new in zip(chosen, factors, wanted):
                result[axis] = (1.0 if new == shape[axis] else factor, new)
            return result
        pick = functools.partial(reals.compute, "min" if policy == "not_larger" else "max", 32)
        factors = [functools.reduce(pick, factors)] * len(chosen)
    for axis, factor in zip(chosen, factors):
        if factor is None:
            result[axis] = (None, c.fresh(scales))
        elif factor != 1.0:
            scaled = reals.compute("mul", 32, factor, shape[axis])
            count = scalars.to_integer(c.facts, reals.compute("add", 64, scaled, 0.5) if given else scaled)
            result[axis] = (factor, c.fresh(scales) if count is None else c.facts.simplify(count))
    return result


@rule("Resize", since=11)
def resize(
    c: Context, x: Tensor, roi: Tensor | None = None, scales: Tensor | Sequence[float] | None = None,
    sizes: Tensor | None = None, *, axes: Sequence[int] | None = None, keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:  # fmt: skip
    return x.with_shape(size for _, size in resize_scales(c, x.shape, scales, sizes, axes, keep_aspect_ratio_policy))


@rule("Resize", "Upsample")
def upsample(c: Context, x: Tensor, scales: Tensor | Sequence[float]) -> Tensor:
    return resize(c, x, None, scales)

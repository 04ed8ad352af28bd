"""Convolution, pooling and resampling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from webnn_lab.inference.context import MAY_CRASH, Context
from webnn_lab.inference.registry import MICROSOFT, rule
from webnn_lab.inference.rules.generators import checked_sizes
from webnn_lab.symbolic import float_sizes, index_ranges, kernels, scalars
from webnn_lab.symbolic.expr import Expr, Shape, Size, ceildiv, floordiv, product
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge, gt, le, lt, ne
from webnn_lab.symbolic.tensor import Tensor
from webnn_lab.symbolic.text import shape_text

_SAME = ("SAME_UPPER", "SAME_LOWER")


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
    if auto_pad == "SAME_UPPER":
        return w._replace(before=small, after=padding - small)
    return w._replace(before=padding - small, after=small)


def _unused(size: Size, w: Window) -> Size:
    """How many elements the windows of SAME padding leave over. Unless the stride exceeds the window, none."""
    return size - (ceildiv(size, w.stride) - 1) * w.stride - w.reach


def _same_window(c: Context, size: Size, w: Window, auto_pad: str, lenience: int) -> Window:
    """The ONNX text has no negative padding. onnxruntime does, and skips about half of what is unused at the start.

    How it rounds that half differs between operators, by `lenience` elements.
    """
    c.facts.require(w.stride > 0, "strides must be positive")
    unused = _unused(size, w)
    w = _padded_evenly(w, c.facts.max(-unused, 0), auto_pad)._replace(output=ceildiv(size, w.stride))
    spared = lenience + (auto_pad == "SAME_LOWER")
    if c.facts.at_least(w.reach + spared + 1, w.stride):  # it can skip nothing
        return w
    return w._replace(before=w.before - c.facts.simplify(c.facts.max(unused - spared, 0) // 2))


def windows(c: Context, sizes: Shape, kernel: Sequence[Size], attributes: dict[str, Any]) -> list[Window]:
    """The windows of a convolution. A negative `before` crops."""
    result = []
    for size, w in zip(sizes, _plain_windows(c, sizes, kernel, attributes)):
        if attributes.get("auto_pad") in _SAME:
            c.facts.require(ge(size, 1), "the window must fit in the padded input")
            result.append(_same_window(c, size, w, attributes["auto_pad"], lenience=1))
        else:
            result.append(w._replace(output=kernels.window(c.facts, size, w.reach, w.stride, w.before + w.after)))
    return result


def pool_windows(c: Context, sizes: Shape, kernel: Sequence[Size], attributes: dict[str, Any]) -> list[Window]:
    """The windows of a pooling. A negative `before` crops, and the only window may be longer than the padded input."""
    result = []
    for size, w in zip(sizes, _plain_windows(c, sizes, kernel, attributes)):
        if attributes.get("auto_pad") in _SAME:
            result.append(_same_window(c, size, w, attributes["auto_pad"], lenience=0))
        else:
            result.append(w._replace(output=_pooled_size(c, size, w, bool(attributes.get("ceil_mode")))))
    return result


def slack(size: Size, w: Window) -> Size:
    """By how much the padded input is longer than a window."""
    return size + w.before + w.after - w.reach


def _pooled_size(c: Context, size: Size, w: Window, ceil: bool) -> Size:
    """onnxruntime divides the slack by the stride toward zero, so a window that is a little too long still counts."""
    facts = c.facts
    facts.require(w.stride > 0, "strides must be positive")
    facts.require(gt(slack(size, w), -2 * w.stride), "the window is far longer than the padded input")
    if ceil:  # a last window that would start in the padding is dropped
        count = facts.simplify(ceildiv(slack(size, w), w.stride) + 1)
        return facts.min(count, facts.max(count - 1, ceildiv(size + w.before, w.stride)))
    size = facts.simplify(size)
    if w.stride == 1 or facts.at_least(slack(size, w), 0):
        fitting: Size = facts.simplify(slack(size, w) // w.stride + 1)
        return fitting
    # The count grows with the size, so it may be taken inside a maximum. That keeps a chain of poolings short.
    atom = size.atom if isinstance(size, Expr) else None
    arms = atom.args if atom is not None and atom.op == "max" else (size,)
    count = facts.max(1, *[slack(arm, w) // w.stride + 1 for arm in arms])
    return facts.min(count, ceildiv(slack(size, w), w.stride) + 1)


def transposed_windows(c: Context, sizes: Shape, kernel: Sequence[Size], attributes: dict[str, Any]) -> list[Window]:
    """Here `before` and `after` crop the full result; `after` is net of output_padding, so it may be negative."""
    auto_pad, wanted = attributes.get("auto_pad", ""), attributes.get("output_shape", [])[-len(sizes) :]
    result = []
    for axis, (size, w) in enumerate(zip(sizes, _plain_windows(c, sizes, kernel, attributes))):
        extra = (attributes.get("output_padding") or [0] * len(sizes))[axis]
        full = (size - 1) * w.stride + w.reach + extra
        if wanted or auto_pad in _SAME:
            w = _padded_evenly(w, c.facts.max(full - (wanted[axis] if wanted else size * w.stride), 0), auto_pad)
        output = wanted[axis] if wanted else full - w.before - w.after
        c.facts.require(extra < w.stride, "onnxruntime needs an output_padding below the stride")
        c.facts.require(all_of(ge(output, 1), lt(output, full - extra + w.stride)), "the output must fit the input")
        if extra or wanted or len(sizes) > 2:
            reason = f"{MAY_CRASH} on an empty input with an output_padding, an output_shape or three spatial axes"
            c.facts.require(ge(size, 1), reason)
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


def _require_elements(c: Context, x: Tensor) -> None:
    filled = [ge(size, 1) for size in x.shape[1:] if not c.facts.at_least(size, 1)]
    if filled:
        c.facts.require(any_of(eq(x.shape[0], 0), all_of(*filled)), "onnxruntime pools no empty axis but the batch")


def _note_long_window(c: Context, size: Size, w: Window) -> None:
    too_long = c.facts.simplify(lt(slack(size, w), 0))
    if too_long is not False:
        where = "" if too_long is True else f" where {too_long}"
        message = (
            f"The window of {c.origin().node} is longer than its padded input{where}. We follow onnxruntime, which "
            "pools what there is. The ONNX text differs: it gives no output there, and other runtimes may refuse."
        )
        c.note("runtimes-differ", message, too_long)


def _refuses_unused(c: Context, x: Tensor, attributes: dict[str, Any]) -> bool:
    """Whether onnxruntime takes its fast kernel, which refuses the negative padding that SAME can come to."""
    if x.dtype not in ("float32", "float16"):
        return False
    if c.op == "AveragePool":
        return c.opset < 19 and not (attributes.get("ceil_mode") and attributes.get("count_include_pad"))
    dilated = any(dilation != 1 for dilation in attributes.get("dilations", ()))
    return c.op == "MaxPool" and c.output_count == 1 and not attributes.get("storage_order") and not dilated


@rule("MaxPool", "AveragePool", "LpPool")
@rule("QLinearAveragePool", domain=MICROSOFT)
def pool(
    c: Context, x: Tensor, *others: Tensor, kernel_shape: Sequence[int], channels_last: int = 0, **attributes: Any
) -> list[Tensor]:
    x = _channels_first(x, channels_last)
    _require_elements(c, x)
    axes = pool_windows(c, x.shape[2:], kernel_shape, attributes)
    sizes = [axis.output for axis in axes]
    for axis, (size, w) in enumerate(zip(x.shape[2:], axes)):
        if attributes.get("auto_pad") not in _SAME:
            if w.stride > 1 and not attributes.get("ceil_mode"):
                _note_long_window(c, size, w)
        elif w.reach != w.kernel:
            reason = "onnxruntime and the ONNX text disagree on SAME padding for a dilated pooling"
            sizes[axis] = c.facts.unknown("pooled", "unknown", reason, 0, w.output)
        elif _refuses_unused(c, x, attributes):
            c.facts.require(le(_unused(size, w), 0), "onnxruntime needs SAME padding to reach the end of the axis")
    result = _channels_back(x.with_shape((*x.shape[:2], *sizes)), channels_last)
    return [result, result.like("int64")]


@rule("NhwcMaxPool", domain=MICROSOFT)
def nhwc_max_pool(c: Context, x: Tensor, **attributes: Any) -> Tensor:
    return pool(c, x, channels_last=1, **attributes)[0]


@rule("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
@rule("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_pool(c: Context, x: Tensor, *others: Tensor, channels_last: int = 0) -> Tensor:
    _require_elements(c, x)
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
    covered = (*x.shape[:2], *[w.output for w in transposed_windows(c, x.shape[2:], kernel_shape, attributes)])
    given = covered if shape is None else checked_sizes(c, shape)
    c.facts.require(ge(product(given), product(covered)), "output_shape must have room for all the windows")
    index_ranges.check_indices(c.facts, indices, product(given))
    return x.with_shape(given)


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
    c.need_rank(grid, x.rank, x.rank)
    c.facts.require_equal(grid.shape[-1], x.rank - 2, "a grid point needs one coordinate for each spatial axis")
    c.facts.require(all_of(*[ge(size, 1) for size in x.shape[2:]]), "an empty image cannot be sampled")
    batch = c.facts.require_equal(x.shape[0], grid.shape[0], "each image needs one grid")
    return x.with_shape((batch, x.shape[1], *grid.shape[1:-1]))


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
        for new, axis in zip(wanted, chosen):
            if not (c.facts.at_least(new, 1) and c.facts.at_least(shape[axis], 1)):
                both = any_of(all_of(ge(new, 1), ge(shape[axis], 1)), all_of(eq(new, 0), eq(shape[axis], 0)))
                c.facts.require(both, "an axis cannot be resized from nothing, or to nothing")
        factors = [float_sizes.compute("div", 32, new, shape[axis]) for new, axis in zip(wanted, chosen)]
        if policy == "stretch":
            for axis, factor, new in zip(chosen, factors, wanted):
                result[axis] = (1.0 if new == shape[axis] else factor, new)
            return result
        pick = functools.partial(float_sizes.compute, "min" if policy == "not_larger" else "max", 32)
        factors = [functools.reduce(pick, factors)] * len(chosen)
    for axis, factor in zip(chosen, factors):
        if factor is None:
            result[axis] = (None, c.fresh(scales))
        elif factor != 1.0:
            scaled = float_sizes.compute("mul", 32, factor, shape[axis])
            count = scalars.to_integer(c.facts, float_sizes.compute("add", 64, scaled, 0.5) if given else scaled)
            result[axis] = (factor, c.fresh(scales) if count is None else c.facts.simplify(count))
    return result


@rule("Resize", since=11)
def resize(
    c: Context, x: Tensor, roi: Tensor | None = None, scales: Tensor | Sequence[float] | None = None,
    sizes: Tensor | None = None, *, axes: Sequence[int] | None = None, keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:  # fmt: skip
    shape = tuple(size for _, size in resize_scales(c, x.shape, scales, sizes, axes, keep_aspect_ratio_policy))
    fixed = {old: new for old, new in zip(x.shape, shape) if isinstance(old, Expr) and isinstance(new, int)}
    if fixed and sizes is not None:
        message = (
            f"{c.origin().node} resizes {shape_text(x.shape)} to {shape_text(shape)}, whatever the input's size. "
            "If that was not meant, the exporter baked in the size of its example: export with the size computed "
            "from the input's shape, not as a Python number."
        )
        c.note("baked-size", message, any_of(*[ne(old, new) for old, new in fixed.items()]))
    return x.with_shape(shape)


@rule("Resize", "Upsample")
def upsample(
    c: Context, x: Tensor, scales: Tensor | Sequence[float] = (), *, height_scale: float = 1.0, width_scale: float = 1.0
) -> Tensor:
    return resize(c, x, None, scales or (1.0, 1.0, height_scale, width_scale))  # those two were all, before opset 7

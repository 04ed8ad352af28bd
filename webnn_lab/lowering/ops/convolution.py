"""Convolutions, over any number of spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from webnn_lab.inference.rules.windows import Window, transposed_windows, windows
from webnn_lab.lowering.builder import Lowering, lowers
from webnn_lab.symbolic.expr import Size, product
from webnn_lab.symbolic.tensor import Tensor
from webnn_lab.webnn.nodes import Operand


def note_geometry(b: Lowering, axes: Sequence[Window], attributes: dict[str, Any]) -> None:
    pads = [amount for w in axes for amount in (w.before, w.after)]
    if attributes.get("auto_pad", "").startswith("SAME"):
        b.note("auto-pad", attributes["auto_pad"], f"padding {pads}")
    elif any(attributes.get("pads", ())):
        b.note("pads-order", f"pads {attributes['pads']}", f"padding {pads}")
    if len(axes) != 2:  # last, since the nodes that follow are its cost
        how = "reshaped to two" if len(axes) == 1 else "a slice at a time"
        b.note("spatial-rank", f"{len(axes)} spatial axes", how, "exact")


def as_image(b: Lowering, x: Operand) -> Operand:
    """A tensor with one spatial axis gets a height of 1."""
    return b.reshape(x, (*x.dims[:2], *(1,) * (4 - x.rank), *x.dims[2:]))


def window_options(axes: Sequence[Window]) -> dict[str, Any]:
    full = [Window(1, 1, 1, 0, 0, 1)] * (2 - len(axes)) + list(axes)
    options: dict[str, tuple[Sequence[Size], int]] = {
        "padding": ([amount for w in full for amount in (w.before, w.after)], 0),
        "strides": ([w.stride for w in full], 1),
        "dilations": ([w.dilation for w in full], 1),
    }
    return {name: values for name, (values, default) in options.items() if any(value != default for value in values)}


def convolve(b: Lowering, x: Operand, w: Operand, bias: Operand | None, axes: Sequence[Window], groups: int) -> Operand:
    result = (x.dims[0], w.dims[0], *[axis.output for axis in axes])
    if len(axes) > 2 or not all(isinstance(n, int) and n >= 0 for axis in axes for n in (axis.before, axis.after)):
        x = b.padded(x, {2 + i: (axis.before, axis.after) for i, axis in enumerate(axes)})
        axes = [axis._replace(before=0, after=0) for axis in axes]
    if len(axes) <= 2:
        options = window_options(axes) | {"bias": bias, "groups": groups if groups > 1 else None}
        return b.reshape(b.conv2d(as_image(b, x), as_image(b, w), **options), result)
    depth, total, dtype = axes[0], None, x.dtype
    x, w, bias = b.with_headroom(x), b.with_headroom(w), bias and b.with_headroom(bias)
    for tap in b.taps(b.numbers([depth.kernel])[0]):
        planes = b.moved(b.cut(x, 2, tap * depth.dilation, depth.output, depth.stride), 2, 1)
        planes = b.reshape(planes, (x.dims[0] * depth.output, *planes.dims[2:]))
        layer = b.reshape(b.cut(w, 2, tap, 1), w.dims[:2] + w.dims[3:])
        part = convolve(b, planes, layer, None if tap else bias, axes[1:], groups)
        total = part if total is None else b.add(total, part)
    return b.cast(b.moved(b.reshape(total, (result[0], depth.output, result[1], *result[3:])), 1, 2), dtype)


@lowers("Conv")
def conv(
    b: Lowering, x: Operand, w: Operand, bias: Operand | None = None, *, group: int = 1, **attributes: Any
) -> Operand:
    axes = windows(b.step.context, x.dims[2:], w.dims[2:], attributes)
    note_geometry(b, axes, attributes)
    return convolve(b, x, w, bias, axes, group)


@lowers("ConvTranspose")
def conv_transpose(
    b: Lowering, x: Operand, w: Operand, bias: Operand | None = None, *, group: int = 1, **attributes: Any
) -> Operand:
    axes = transposed_windows(b.step.context, x.dims[2:], w.dims[2:], attributes)
    if "output_shape" in attributes:
        b.note("transpose-output-shape", f"output_shape {attributes['output_shape']}", "the padding that gives it")
    note_geometry(b, axes, attributes)
    if len(axes) <= 2 and group == 1 and all(axis.dilation == 1 for axis in axes):
        options = window_options([axis._replace(before=0, after=0) for axis in axes])
        # Chromium refuses an output that is shorter than a stride.
        extra = [max(axis.stride - kernel, 0) for axis, kernel in zip(axes, b.numbers(w.dims[2:]))]
        options["outputPadding"] = [0] * (2 - len(axes)) + extra if any(extra) else None
        full = b.convTranspose2d(as_image(b, x), as_image(b, w), **options)
        full = b.reshape(full, full.dims[:2] + full.dims[4 - len(axes) :])
        result = b.padded(full, {2 + i: (-axis.before, -axis.after - extra[i]) for i, axis in enumerate(axes)})
        return result if bias is None else b.add(result, b.on_axis(bias, 1, x.rank))
    if len(axes) <= 2:
        b.note("browser-fault", "groups or dilations", "zeros inserted, then conv2d, because Chromium refuses them")
    for i, axis in enumerate(axes, 2):
        dims = x.dims
        spaced = b.padded(b.reshape(x, (product(dims[: i + 1]), 1, product(dims[i + 1 :]))), {1: (0, axis.stride - 1)})
        x = b.reshape(spaced, (*dims[:i], dims[i] * axis.stride, *dims[i + 1 :]))
    inputs, outputs, kernel = w.dims[0] // group, w.dims[1], w.dims[2:]
    flipped = b.reverse(b.reshape(w, (group, inputs, outputs, product(kernel))), axes=[3])
    flipped = b.reshape(b.moved(flipped, 2, 1), (group * outputs, inputs, *kernel))
    plain = [a._replace(stride=1, before=a.reach - 1 - a.before, after=a.reach - a.stride - a.after) for a in axes]
    return convolve(b, x, flipped, bias, plain, group)


@lowers("Col2Im")
def columns_to_image(b: Lowering, x: Operand, image: Tensor, block: Tensor, **attributes: Any) -> Operand:
    b.note("composite", b.step.op, "a transposed convolution whose filters each set one position")
    (batch, channels, *sizes), kernel = b.step.shape, b.numbers(block)
    axes, taps = windows(b.step.context, tuple(sizes), tuple(kernel), attributes), b.taps(product(kernel))
    blocks = b.reshape(b.cast(x, "float32"), (batch * channels, len(taps), *[axis.output for axis in axes]))
    filters = b.reshape(
        b.cast(b.equal(b.iota(len(taps)), b.iota(len(taps), after=1)), "float32"), (len(taps), 1, *kernel)
    )
    spread = conv_transpose(b, blocks, filters, strides=[a.stride for a in axes], dilations=[a.dilation for a in axes])
    cropped = {i: (-a.before, size + a.before - spread.dims[i]) for i, (a, size) in enumerate(zip(axes, sizes), 2)}
    return b.reshape(b.padded(spread, cropped), b.step.shape)

"""Operators that read an image at positions that are computed from data: gathers of the neighbours, with weights."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from webnn_lab.inference.registry import MICROSOFT
from webnn_lab.inference.rules.windows import windows
from webnn_lab.lowering.builder import Lowering, lowers
from webnn_lab.lowering.ops.resize import filter_weight
from webnn_lab.symbolic.expr import Size, product, symbols_of
from webnn_lab.symbolic.tensor import Tensor
from webnn_lab.webnn.arguments import MAX_SIZE
from webnn_lab.webnn.mismatches import Blocked
from webnn_lab.webnn.nodes import Operand

_MODES = {"bilinear": "linear", "bicubic": "cubic", "linear": "linear", "cubic": "cubic", "nearest": "nearest"}


def _neighbours(b: Lowering, at: Operand, mode: str) -> list[tuple[Operand, Operand | None]]:
    """The whole positions that a point draws on along one axis, each with its weight."""
    if mode == "nearest":
        return [(b.roundEven(at), None)]
    base = b.floor(at)
    part = b.sub(at, base)
    if mode == "linear":
        return [(base, b.sub(1, part)), (b.add(base, 1), part)]
    return [(b.add(base, tap), filter_weight(b, b.abs(b.sub(part, tap)), -0.75)) for tap in (-1, 0, 1, 2)]


def _reflected(b: Lowering, place: Operand, size: Size, corners: bool) -> Operand:
    """The mirrors stand on the outermost pixels if `corners`, and else just beyond them."""
    period = b.facts.max(2 * size - 2, 1) if corners else 2 * size
    place = b.sub(place, b.mul(b.floor(b.div(b.add(place, 0.5), period)), period))
    return b.min(place, b.sub(period if corners else period - 1, place))


def _sampled(
    b: Lowering, x: Operand, points: Sequence[Operand], mode: str, padding: str = "zeros", corners: bool = False
) -> Operand:
    """`x` [N, C, ...] at points in pixels, given as [N, Q] for each spatial axis. The result is [N, Q, C]."""
    margin = int(padding == "zeros")  # a frame of zeros, to which every position outside is clamped
    x = b.padded(b.moved(x, 1, x.rank - 1), dict.fromkeys(range(1, x.rank - 1), (margin, margin)))
    batch, *sizes, channels = x.dims
    taps: list[list[tuple[Operand, Operand | None]]] = [[] for _ in sizes]
    for axis, (at, size) in enumerate(zip(points, sizes)):
        b.require_range(at, -MAX_SIZE, MAX_SIZE, "undefined", "it is a position in pixels at which an image is sampled")
        if at.tensor.known and symbols_of(size):  # else a constant grid's every position would become a long formula
            at = b.linear(at)
        for place, weight in _neighbours(b, at, mode):
            if padding == "reflection":
                place = _reflected(b, place, size, corners)
            index = b.cast(b.min(b.max(b.add(place, 1) if margin else place, 0), size - 1), "int32")
            offset = b.mul(index, product(sizes[axis + 1 :])) if sizes[axis + 1 :] else index
            if axis == 0 and batch != 1:
                offset = b.add(offset, b.iota(batch, 0, product(sizes), after=1))
            taps[axis].append((offset, weight and b.reshape(weight, (*weight.dims, 1))))
    pixels, terms = b.reshape(x, (batch * product(sizes), channels)), []
    for corner in itertools.product(*taps):
        value = b.gather(pixels, functools.reduce(b.add, [offset for offset, _ in corner]))
        weights = [weight for _, weight in corner if weight is not None]
        terms.append(b.mul(value, functools.reduce(b.mul, weights)) if weights else value)
    return functools.reduce(b.add, terms)


@lowers("GridSample")
@lowers("GridSample", domain=MICROSOFT)
def grid_sample(
    b: Lowering, x: Operand, grid: Operand, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Operand:
    if mode not in _MODES or padding_mode not in ("zeros", "border", "reflection"):
        raise Blocked("no-primitive", f"ONNX defines no mode {mode} with the padding {padding_mode}")
    if x.rank > 6:
        raise Blocked("no-primitive", "its neighbours are spelled out, which takes at most four spatial axes")
    b.note(
        "no-primitive", f"GridSample, {mode}", "weighted gathers, with a check that the grid is finite", "conditional"
    )
    flat = b.reshape(b.cast(grid, "float32"), (grid.dims[0], product(grid.dims[1:-1]), x.rank - 2))
    points = []
    for part, size in zip(reversed(b.parts(flat, 2, x.rank - 2)), x.dims[2:]):  # a grid has the last axis first
        span = b.add(b.reshape(part, flat.dims[:2]), 1)
        points.append(b.mul(b.mul(span, 0.5), size - 1) if align_corners else b.mul(b.sub(b.mul(span, size), 1), 0.5))
    x = x if _MODES[mode] == "nearest" else b.cast(x, "float32")
    result = _sampled(b, x, points, _MODES[mode], padding_mode, bool(align_corners))
    return b.reshape(b.moved(result, 2, 1), b.step.shape)


@lowers("AffineGrid")
def affine_grid(b: Lowering, theta: Operand, size: Tensor, *, align_corners: int = 0) -> Operand:
    """ONNX defines it as a function too, but that body fails for a batch of one."""
    b.note("composite", "AffineGrid", "a ramp for each axis, times its column of theta")
    batch, *sizes = b.step.shape[:-1]
    count = len(sizes)
    *columns, grid = (
        b.reshape(column, (batch, *[1] * count, count)) for column in b.parts(b.cast(theta, "float32"), 2, count + 1)
    )
    for after, (column, length) in enumerate(zip(columns, reversed(sizes)), 1):  # a grid has the last axis first
        if align_corners:  # from the far corner, where onnxruntime puts the only point of an axis
            ramp = b.add(b.div(b.iota(length, 2 - 2 * length, 2, "float32", after), b.facts.max(length - 1, 1)), 1)
        else:
            ramp = b.sub(b.div(b.iota(length, 1, 2, "float32", after), length), 1)
        grid = b.add(grid, b.mul(column, ramp))
    return grid


@lowers("DeformConv")
def deform_conv(
    b: Lowering, x: Operand, w: Operand, offsets: Operand, bias: Operand | None = None, mask: Operand | None = None, *,
    group: int = 1, offset_group: int = 1, **attributes: Any,
) -> Operand:  # fmt: skip
    b.note("no-primitive", "DeformConv", "weighted gathers, with a check that offsets are finite", "conditional")
    axes = windows(b.step.context, x.dims[2:], w.dims[2:], attributes)
    batch, taps, spots = x.dims[0], product(w.dims[2:]), product(axis.output for axis in axes)
    images = batch * offset_group
    shifts = b.parts(b.reshape(b.cast(offsets, "float32"), (images, taps, len(axes), spots)), 2, len(axes))
    points = []
    for i, (axis, shift) in enumerate(zip(axes, shifts)):
        within = b.iota(axis.kernel, 0, axis.dilation, "float32", after=len(axes) - i - 1)
        starts = b.iota(axis.output, -axis.before, axis.stride, "float32", after=len(axes) - i - 1)
        within = b.reshape(b.expand(within, w.dims[2:]), (taps, 1, 1))
        starts = b.reshape(b.expand(starts, b.step.shape[2:]), [spots])
        points.append(b.reshape(b.add(shift, b.add(within, starts)), (images, taps * spots)))
    grouped = b.reshape(b.cast(x, "float32"), (images, x.dims[1] // offset_group, *x.dims[2:]))
    seen = _sampled(b, grouped, points, "linear")
    if mask is not None:
        seen = b.mul(seen, b.reshape(b.cast(mask, "float32"), (images, taps * spots, 1)))
    columns = b.reshape(b.moved(seen, 2, 1), (batch, group, w.dims[1] * taps, spots))
    filters = b.reshape(b.cast(w, "float32"), (group, w.dims[0] // group, w.dims[1] * taps))
    result = b.reshape(b.matmul(filters, columns), b.step.shape)
    return result if bias is None else b.add(result, b.on_axis(b.cast(bias, "float32"), 1, x.rank))

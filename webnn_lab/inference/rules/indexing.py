"""Slices, gathers, scatters, and selections whose size depends on data."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from webnn_lab.inference.context import Context, Ints, Unresolved
from webnn_lab.inference.registry import MICROSOFT, rule
from webnn_lab.symbolic import index_ranges as ramps
from webnn_lab.symbolic import kernels, scalars
from webnn_lab.symbolic.expr import Shape, Size, ceildiv, product, total
from webnn_lab.symbolic.logic import all_of, eq, ge, gt, le, lt, ne
from webnn_lab.symbolic.tensor import Ramp, Tensor, from_array, static

_OPEN_ENDS = (2**31 - 1, 2**63 - 1)
_BEYOND = 2**62  # no tensor has an axis this long


class Cut(NamedTuple):
    """`length` elements of one axis, from `start` on, `step` apart."""

    start: Size
    length: Size
    step: Size


def _position(c: Context, index: Size, size: Size, low: int, high: Size) -> Size:
    """An index that may count from the end, clamped."""
    if isinstance(index, int) and abs(index) >= _OPEN_ENDS[0]:
        if abs(index) >= _BEYOND or c.facts.assume(
            lt(size, abs(index)), "the axis must be shorter than the slice's open end"
        ):
            return high if index > 0 else c.facts.min(low, high)
    if c.facts.at_least(index, 0):
        return 0 if index == 0 and c.facts.at_least(high, 0) else c.facts.min(index, high)
    return c.facts.select(ge(index, 0), c.facts.min(index, high), c.facts.min(c.facts.max(index + size, low), high))


def _forward(c: Context, size: Size, start: Size, end: Size, step: Size) -> Cut:
    first, last = _position(c, start, size, 0, size), _position(c, end, size, 0, size)
    return Cut(first, c.facts.simplify(ceildiv(c.facts.max(last - first, 0), step)), step)


def _backward(c: Context, size: Size, start: Size, end: Size, step: Size) -> Cut:
    first = _position(c, start, size, 0, size - 1)
    # Against the ONNX text, onnxruntime reads a largest integer as "to the far end" in either direction.
    last = -1 if end in _OPEN_ENDS else _position(c, end, size, -1, size - 1)
    return Cut(first, c.facts.simplify(ceildiv(c.facts.max(first - last, 0), -step)), step)


def _cut(c: Context, size: Size, start: Size, end: Size, step: Size) -> Cut:
    c.facts.require(ne(step, 0), "a step cannot be zero")
    if c.facts.at_least(step, 1):
        return _forward(c, size, start, end, step)
    if c.facts.at_least(-step, 1):
        return _backward(c, size, start, end, step)
    up = _forward(c, size, start, end, c.facts.max(step, 1))
    down = _backward(c, size, start, end, c.facts.min(step, -1))
    return Cut(
        c.facts.select(gt(step, 0), up.start, down.start), c.facts.select(gt(step, 0), up.length, down.length), step
    )


def slice_cuts(
    c: Context, shape: Shape, starts: Ints, ends: Ints, axes: Ints | None, steps: Ints | None
) -> list[Cut | None]:
    """ONNX's sparse, unclamped bounds as a cut for every axis; None where a bound is not known."""
    firsts, lasts = c.values(starts), c.values(ends)
    chosen = c.axes(range(len(firsts)) if axes is None else axes, len(shape))
    strides = [1] * len(firsts) if steps is None else c.values(steps)
    c.facts.require(
        len(firsts) == len(lasts) == len(set(chosen)) == len(strides), "each axis needs one start, end and step"
    )
    cuts: list[Cut | None] = [Cut(0, size, 1) for size in shape]
    for axis, *bounds in zip(chosen, firsts, lasts, strides):
        cuts[axis] = None if None in bounds else _cut(c, shape[axis], *bounds)
    return cuts


@rule("Slice", "DynamicSlice")
def slice_(
    c: Context, data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    if axes is not None and None in c.values(axes):
        return data.with_shape(c.fresh(axes, high=size) for size in data.shape)
    cuts = slice_cuts(c, data.shape, starts, ends, axes, steps)
    if None in cuts:
        return data.with_shape(
            k.length if k else c.fresh(starts, ends, steps, high=n) for k, n in zip(cuts, data.shape)
        )
    firsts, counts, strides = zip(*filter(None, cuts))
    result = kernels.take_slice(data, firsts, counts, strides)
    return result if data.data or c.has_data_size(firsts + counts + strides) else result._replace(data=False)


@rule("Gather")
def gather(c: Context, data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return kernels.gather(c.facts, data, indices, c.axis(axis, data.rank))


@rule("GatherBlockQuantized", domain=MICROSOFT)
def gather_quantized(
    c: Context, data: Tensor, indices: Tensor, scales: Tensor, zero: Tensor | None = None, *, gather_axis: int = 0,
    bits: int = 4,
) -> Tensor:  # fmt: skip
    unpacked = (*data.shape[:-1], data.shape[-1] * (8 // bits if data.dtype == "uint8" else 1))
    return gather(c, scales.with_shape(unpacked), indices, axis=gather_axis)


def _check_elements(c: Context, data: Tensor, indices: Tensor, axis: int) -> None:
    c.facts.require(data.rank == indices.rank, "the indices must have the rank of the data")
    for i, (size, count) in enumerate(zip(data.shape, indices.shape)):
        if i != axis:
            c.facts.require(le(count, size), "the indices cannot be larger than the data on the other axes")
    ramps.check_indices(c.facts, indices, data.shape[axis])


@rule("GatherElements")
def gather_elements(c: Context, data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    _check_elements(c, data, indices, c.axis(axis, data.rank))
    return kernels.gather(c.facts, data, indices, 0) if data.rank == 1 else data.with_shape(indices.shape)


@rule("GatherND")
def gather_nd(c: Context, data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    c.need_rank(indices, batch_dims + 1)
    kernels.same_shape(c.facts, data.shape[:batch_dims], indices.shape[:batch_dims], "the batch sizes must be equal")
    if data.rank == 1 and indices.shape[-1] == 1:
        column = kernels.regroup(indices, indices.shape[:-1])._replace(data=indices.data)
        return kernels.gather(c.facts, data, column, 0)
    if (result := kernels.gather_nd(c.facts, data, indices, batch_dims)) is None:
        raise Unresolved("the length of an index tuple is not a number")
    return result


def _scattered(data: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Exporters write `shape[i] = n` as a scatter into a vector."""
    places = static(indices.value) if indices.value is not None else None
    if data.rank != 1 or data.value is None or places is None or updates.value is None or reduction != "none":
        return data.like()
    values = list(data.value)
    for place, value in zip(places, updates.value):
        values[place] = value
    return Tensor(data.dtype, data.shape, tuple(values))


@rule("ScatterElements", "Scatter")
def scatter_elements(
    c: Context, data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    kernels.same_shape(c.facts, indices.shape, updates.shape, "each index needs one update")
    _check_elements(c, data, indices, c.axis(axis, data.rank))
    return _scattered(data, indices, updates, reduction)


@rule("ScatterND", partial=True)
def scatter_nd(c: Context, data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if data.ranked and indices.ranked and updates.ranked and (picked := kernels.gather_nd(c.facts, data, indices)):
        kernels.same_shape(c.facts, picked.shape, updates.shape, "each index needs one update")
        return _scattered(data, indices, updates, reduction)
    return data.like()


def _count_nonzero(c: Context, x: Tensor) -> Size:
    if x.known and x.value is not None:
        flags = [scalars.cast(c.facts, "bool", value) for value in x.value]
        if None not in flags:
            return total(flags)
    if x.ramp is not None and x.ramp.is_level:
        return c.facts.select(eq(x.ramp.base, 0), 0, product(x.shape))
    return c.fresh(x, high=product(x.shape))


@rule("NonZero")
def nonzero(c: Context, x: Tensor) -> Tensor:
    if x.rank and x.value is not None and static(x.value) is not None:
        return from_array("int64", np.array(np.nonzero(x.array())))
    count = _count_nonzero(c, x)
    if x.rank == 1 and count == x.shape[0]:  # how old exporters wrote arange
        return ramps.filled("int64", (1, count), Ramp(0, (0, 1)))
    return Tensor("int64", (max(x.rank, 1), count))


@rule("Compress")
def compress(c: Context, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    shape, axis = ((product(x.shape),), 0) if axis is None else (x.shape, c.axis(axis, x.rank))
    used = kernels.take_slice(condition, [0], [c.facts.min(shape[axis], condition.shape[0])], [1])
    count = _count_nonzero(c, used._replace(data=condition.data))
    return x.with_shape((*shape[:axis], count, *shape[axis + 1 :]))


@rule("Unique")
def unique(c: Context, x: Tensor, *, axis: int | None = None) -> list[Tensor]:
    shape, axis = ((product(x.shape),), 0) if axis is None else (x.shape, c.axis(axis, x.rank))
    count = c.fresh(x, low=c.facts.min(shape[axis], 1), high=shape[axis])
    each = Tensor("int64", (count,))
    return [x.with_shape((*shape[:axis], count, *shape[axis + 1 :])), each, Tensor("int64", (shape[axis],)), each]


@rule("NonMaxSuppression")
def non_max_suppression(c: Context, boxes: Tensor, scores: Tensor, *limits: Tensor | None) -> Tensor:
    kernels.same_shape(c.facts, boxes.shape, (scores.shape[0], scores.shape[2], 4), "each box needs its scores")
    batches, classes, each = scores.shape
    if limits and limits[0] is not None and limits[0].known and isinstance(most := (limits[0].value or [0])[0], int):
        each = c.facts.min(each, max(most, 0)) if most < 2**31 else each
    return Tensor("int64", (c.fresh(boxes, scores, high=batches * classes * each), 3))


@rule("TopK")
def top_k(c: Context, x: Tensor, k: Tensor | int, *, axis: int = -1) -> list[Tensor]:
    axis = c.axis(axis, x.rank)
    count = k if isinstance(k, int) else c.sizes(k)[0]
    c.facts.require(all_of(ge(count, 0), le(count, x.shape[axis])), "k cannot exceed the axis")
    top = x.with_shape((*x.shape[:axis], count, *x.shape[axis + 1 :]))
    return [top, top.like("int64")]

"""Slices, gathers and scatters."""

from __future__ import annotations

from webnn_lab.inference.context import Ints
from webnn_lab.inference.rules.indexing import slice_cuts
from webnn_lab.lowering.builder import Lowering, lowers
from webnn_lab.symbolic.expr import Shape, Size, product
from webnn_lab.symbolic.tensor import Tensor, is_float
from webnn_lab.symbolic.text import shape_text
from webnn_lab.webnn.mismatches import Blocked
from webnn_lab.webnn.nodes import Operand

MAX_PAIRS = 1 << 26
"""The most elements that an emulation by comparing all pairs may take, where the sizes are known."""


@lowers("Slice")
def slice_(
    b: Lowering, x: Operand, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Operand:
    if axes is not None:
        for axis in b.numbers(axes):
            b.axis(axis, x)
    firsts, spans, strides, backward = [], [], [], []
    for axis, (size, cut) in enumerate(zip(x.dims, slice_cuts(b.step.context, x.dims, starts, ends, axes, steps))):
        if cut is None or not isinstance(cut.step, int):
            raise Blocked("operand-to-option", "its bounds or steps are only known at run time")
        if cut.step < 0:
            backward.append(axis)
        step = min(abs(cut.step), 2**31 - 1)
        firsts.append(size - 1 - cut.start if cut.step < 0 else cut.start)
        spans.append(b.step.shape[axis] if step == 1 else b.facts.max((cut.length - 1) * step + 1, 0))
        strides.append(step)
    b.check_open(firsts + spans)
    sparse = f"starts {shape_text(b.step.values(starts))}, ends {shape_text(b.step.values(ends))}"
    b.note(
        "slice-bounds",
        sparse + ("" if axes is None else f", axes {b.numbers(axes)}"),
        f"starts {firsts}, sizes {spans}",
    )
    if strided := any(step > 1 for step in strides):
        b.note("slice-stride", f"steps {strides}", f"sizes {spans}, the span before striding")
    if backward:
        b.note("slice-backward")
        x = b.reverse(x, axes=backward)
    return b.slice(x, firsts, spans, strides=strides if strided else None)


def _note_range(b: Lowering, indices: Operand) -> None:
    if indices.tensor.data:
        b.note("index-range")


@lowers("Gather")
def gather(b: Lowering, x: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    _note_range(b, indices)
    if not b.step.shape:
        b.note("scalar-or-vector", "a scalar result", "a vector of one, reshaped")
        indices = b.reshape(indices, [1])
    return b.reshape(b.gather(x, indices, axis=b.axis(axis, x)), b.step.shape)


def _from_start(b: Lowering, indices: Operand, size: Size | Operand) -> Operand:
    indices = b.cast(indices, "int32")
    return b.where(b.lesser(indices, 0), b.add(indices, size), indices)


def flat_places(b: Lowering, shape: Shape, indices: Operand, axis: int) -> Operand:
    """For element-wise indices along one axis, the positions in the flattened data."""
    places = b.mul(_from_start(b, indices, shape[axis]), product(shape[axis + 1 :]))
    for i, count in enumerate(indices.dims):
        if i != axis and count != 1:
            places = b.add(places, b.iota(count, 0, product(shape[i + 1 :]), after=indices.rank - i - 1))
    return b.reshape(places, [product(indices.dims)])


def _note_elements(b: Lowering, x: Operand, indices: Operand, axis: int) -> None:
    _note_range(b, indices)
    if any(a != n for i, (a, n) in enumerate(zip(x.dims, indices.dims)) if i != axis):
        b.note("element-index-shape", f"indices {shape_text(indices.dims)}", "positions in the flattened data")
    else:
        b.note(
            "browser-fault",
            "indices per element",
            "positions in the flattened data, because Chromium needs constant ones",
        )


@lowers("GatherElements")
def gather_elements(b: Lowering, x: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    axis = b.axis(axis, x)
    _note_elements(b, x, indices, axis)
    return b.reshape(b.gather(b.reshape(x, [product(x.dims)]), flat_places(b, x.dims, indices, axis)), indices.dims)


def _flat_rows(b: Lowering, shape: Shape, indices: Operand) -> Operand:
    """For tuples of indices into axes of these sizes, the positions in those axes flattened."""
    sizes, strides = (
        b.sizes(v, [len(shape)], "int32") for v in (shape, [product(shape[i + 1 :]) for i in range(len(shape))])
    )
    return b.reduceSum(b.mul(_from_start(b, indices, sizes), strides), axes=[indices.rank - 1])


@lowers("GatherND")
def gather_nd(b: Lowering, x: Operand, indices: Operand, *, batch_dims: int = 0) -> Operand:
    _note_range(b, indices)
    if not batch_dims:
        return b.gatherND(x, indices)
    b.note("gather-batch")
    end = batch_dims + b.numbers([indices.dims[-1]])[0]
    batches, rows = product(x.dims[:batch_dims]), product(x.dims[batch_dims:end])
    places = b.reshape(_flat_rows(b, x.dims[batch_dims:end], indices), [batches, product(indices.dims[batch_dims:-1])])
    places = b.add(places, b.iota(batches, 0, rows, after=1))
    return b.reshape(b.gather(b.reshape(x, [batches * rows, product(x.dims[end:])]), places), b.step.shape)


def _scattered(b: Lowering, rows: Operand, places: Operand, updates: Operand, reduction: str) -> Operand:
    """`rows[places] = updates` for matrices, or a reduction of all that lands on each row."""
    (count,), width = places.dims, rows.dims[1]
    if reduction != "none":
        if isinstance(pairs := count * count * width, int) and pairs > MAX_PAIRS:
            raise Blocked("scatter-reduction", f"the emulation would compare {pairs} pairs")
        bridge = "colliding updates combined first, by comparing all pairs"
        if reduction == "mul" and is_float(rows.dtype):
            bridge += "; their product must stay within float32's range"
            b.note("scatter-reduction", "reduction mul", bridge, "conditional")
        else:
            b.note("scatter-reduction", f"reduction {reduction}", bridge, "exact")
        if reduction in ("add", "mul"):
            rows, updates = b.with_headroom(rows), b.with_headroom(updates)
        if reduction == "add" and b.step.input_type == "bool":  # a sum of flags is their "or"
            reduction = "max"
        reduce, combine, neutral = {
            "add": (b.reduceSum, b.add, 0),
            "mul": (b.reduceProduct, b.mul, 1),
            "max": (b.reduceMax, b.max, b.lowest(rows.dtype)),
            "min": (b.reduceMin, b.min, b.highest(rows.dtype)),
        }[reduction]
        collide = b.equal(b.reshape(places, [count, 1, 1]), b.reshape(places, [1, count, 1]))
        updates = combine(b.gather(rows, places), reduce(b.where(collide, updates, neutral), axes=[1]))
        # Chromium sums what lands on one row, so all but the first of a kind go to a spare row.
        earlier = b.logicalAnd(b.reshape(collide, [count, count]), b.lesser(b.iota(count), b.iota(count, after=1)))
        places = b.where(b.reduceMax(earlier, axes=[1]), b.scalar(rows.dims[0], places.dtype), places)
        spared = b.scatterND(b.padded(rows, {0: (0, 1)}), b.reshape(places, [count, 1]), updates)
        return b.cut(spared, 0, 0, rows.dims[0])
    return b.scatterND(rows, b.reshape(places, [count, 1]), updates)


@lowers("ScatterElements", "Scatter")
def scatter_elements(
    b: Lowering, x: Operand, indices: Operand, updates: Operand, *, axis: int = 0, reduction: str = "none"
) -> Operand:
    axis = b.axis(axis, x)
    _note_elements(b, x, indices, axis)
    rows, new = (b.reshape(v, [product(v.dims), 1]) for v in (x, updates))
    return b.reshape(_scattered(b, rows, flat_places(b, x.dims, indices, axis), new, reduction), x.dims)


@lowers("ScatterND")
def scatter_nd(b: Lowering, x: Operand, indices: Operand, updates: Operand, *, reduction: str = "none") -> Operand:
    _note_range(b, indices)
    (depth,) = b.numbers([indices.dims[-1]])
    if reduction == "none" and max(x.rank, indices.rank) <= 5:
        return b.scatterND(x, indices, updates)
    count, width = product(indices.dims[:-1]), product(x.dims[depth:])
    places = b.reshape(_flat_rows(b, x.dims[:depth], indices), [count])
    rows = b.reshape(x, [product(x.dims[:depth]), width])
    return b.reshape(_scattered(b, rows, places, b.reshape(updates, [count, width]), reduction), x.dims)


@lowers("TensorScatter")
def tensor_scatter(
    b: Lowering, cache: Operand, update: Operand, starts: Operand | None = None, *, axis: int = -2, mode: str = "linear"
) -> Operand:
    b.note("composite")
    axis = b.axis(axis, cache)
    size = cache.dims[axis]
    at = b.on_axis(b.iota(update.dims[axis]), axis, cache.rank)
    at = at if starts is None else b.add(at, b.on_axis(b.cast(starts, "int32"), 0, cache.rank))
    at = b.sub(at, b.mul(b.div(at, size), size)) if mode == "circular" else at
    places = flat_places(
        b, cache.dims[: axis + 1], b.expand(b.reshape(at, at.dims[: axis + 1]), update.dims[: axis + 1]), axis
    )
    rows, new = (b.reshape(v, [product(v.dims[: axis + 1]), product(v.dims[axis + 1 :])]) for v in (cache, update))
    return b.reshape(_scattered(b, rows, places, new, "none"), cache.dims)


@lowers("Compress")
def compress(b: Lowering, x: Operand, condition: Tensor, *, axis: int | None = None) -> Operand:
    b.note("composite", b.step.op, "a gather, since its condition is constant")
    chosen = b.array([place for place, flag in enumerate(b.numbers(condition)) if flag], "int32")
    if axis is None:
        return b.gather(b.reshape(x, [product(x.dims)]), chosen)
    return b.gather(x, chosen, axis=b.axis(axis, x))


@lowers("OneHot")
def one_hot(b: Lowering, indices: Operand, depth: Tensor, values: Operand, *, axis: int = -1) -> Operand:
    b.note("composite")
    axis = b.axis(axis, indices.rank + 1)
    count, at = (
        b.step.shape[axis],
        b.reshape(b.cast(indices, "int32"), (*indices.dims[:axis], 1, *indices.dims[axis:])),
    )
    hot = b.equal(
        _from_start(b, at, count) if b.step.context.opset >= 11 else at, b.iota(count, after=indices.rank - axis)
    )
    off, on = (b.reshape(part, []) for part in b.parts(values, 0, 2))
    return b.where(hot, on, off)


@lowers("ReverseSequence")
def reverse_sequence(b: Lowering, x: Operand, lengths: Operand, *, batch_axis: int = 1, time_axis: int = 0) -> Operand:
    b.note("composite")
    steps, ends = b.on_axis(b.iota(x.dims[time_axis]), time_axis, 2), b.on_axis(b.cast(lengths, "int32"), batch_axis, 2)
    sources = b.where(b.lesser(steps, ends), b.sub(b.sub(ends, 1), steps), steps)
    rows = b.reshape(x, [product(x.dims[:2]), product(x.dims[2:])])
    return b.reshape(b.gather(rows, flat_places(b, x.dims[:2], sources, time_axis)), x.dims)

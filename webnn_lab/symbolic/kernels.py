"""Shape arithmetic, written once for ONNX and WebNN, for formulas and for numbers.

Axes are already non-negative and sentinels resolved. Values along shape chains are folded here too.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from webnn_lab.symbolic import float_sizes, index_ranges, scalars
from webnn_lab.symbolic.expr import Shape, Size, bounded, ceildiv, floordiv, product, total
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.logic import any_of, eq, ge, gt, ne
from webnn_lab.symbolic.tensor import IndexRange, Tensor, from_array, is_float, is_integer, small_count, static


def broadcast_size(facts: Facts, a: Size, b: Size) -> Size:
    """The size of two axes broadcast together. They need not be equal: either may turn out to be 1."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    pair: list[Size] = [facts.simplify(a), facts.simplify(b)]
    a, b = sorted(pair, key=facts.cost)
    parts_a, parts_b = (facts.broadcasts.get(size, frozenset([size])) for size in (a, b))
    if parts_b <= parts_a or parts_a <= parts_b:
        return a if parts_b <= parts_a else b
    facts.require(any_of(eq(a, b), eq(a, 1), eq(b, 1)), "the shapes must broadcast")
    a, b = pair = [facts.simplify(a), facts.simplify(b)]
    for kept, other in (pair, pair[::-1]):
        if facts.same(kept, other) or facts.proves(any_of(ne(kept, 1), eq(other, 1))):
            return kept
    result = facts.max(a, b) if facts.at_least(a, 1) and facts.at_least(b, 1) else facts.select(eq(a, 1), b, a)
    facts.broadcasts[result] = parts_a | parts_b
    return result


def broadcast(facts: Facts, *shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape and shape != result:
            gap = len(result) - len(shape)
            a, b = (1,) * -gap + result, (1,) * gap + shape
            result = tuple([broadcast_size(facts, x, y) for x, y in zip(a, b)])
    return result


def broadcast_to(facts: Facts, shape: Shape, target: Shape) -> None:
    """Require a shape to broadcast to another that stays as it is."""
    facts.require(len(shape) <= len(target), "an operand cannot broadcast to a lower rank")
    for size, full in zip(reversed(shape), reversed(target)):
        if size not in (1, full) and size not in facts.broadcasts.get(full, ()):
            facts.require(any_of(eq(size, full), eq(size, 1)), "the operand must broadcast to the target shape")


def same_shape(facts: Facts, a: Shape, b: Shape, reason: str) -> Shape:
    facts.require(len(a) == len(b), reason)
    return tuple(facts.require_equal(x, y, reason) for x, y in zip(a, b))


def _spread(x: Tensor, shape: Shape, count: int) -> Sequence[object]:
    if x.value is None or len(x.value) == 1:
        return (x.value or (None,)) * count
    return x.value if len(x.value) == count else np.broadcast_to(x.array(), static(shape) or ()).ravel().tolist()


def elementwise(facts: Facts, op: str | None, dtype: str | None, *inputs: Tensor) -> Tensor:
    """Broadcast the inputs. `op` names the arithmetic in `scalars`, or is None if values are not followed."""
    shape = broadcast(facts, *[x.shape for x in inputs])
    if op is None or dtype is None:
        return Tensor(dtype, shape)
    valued = inputs[0].value is not None if op == "where" else all([x.value is not None for x in inputs])
    if valued and (count := small_count(shape)) is not None:
        columns = [_spread(x, shape, count) for x in inputs]
        return Tensor(dtype, shape, tuple([scalars.apply(facts, op, dtype, *row) for row in zip(*columns)]))
    if dtype not in ("int64", "int32") or op not in index_ranges.EXTREMES_FOLLOW:
        return Tensor(dtype, shape)
    if op in ("add", "sub", "mul", "neg", "cast") and (linear := index_ranges.combined(facts, op, inputs, shape)):
        return Tensor(dtype, shape, None, linear)
    ends = index_ranges.combined_extremes(facts, op, inputs)
    return Tensor(dtype, shape, extremes=ends and (bounded(ends[0]), bounded(ends[1])))


def expand(facts: Facts, x: Tensor, shape: Shape) -> Tensor:
    """x at a shape that it is known to broadcast to."""
    if x.value is not None and (count := small_count(shape)) is not None:
        return Tensor(x.dtype, shape, tuple(_spread(x, shape, count)))
    if x.extremes:
        return Tensor(x.dtype, shape, extremes=x.extremes)
    return index_ranges.filled(x.dtype, shape, index_ranges.stretched(facts, x, shape))


def matmul(facts: Facts, a: Shape, b: Shape) -> Shape:
    """As NumPy's, vectors included."""
    facts.require(bool(a and b), "a scalar cannot be a matrix operand")
    facts.require_equal(a[-1], b[-2 if len(b) > 1 else 0], "the inner sizes must be equal")
    return broadcast(facts, a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def window(facts: Facts, size: Size, reach: Size, stride: int, padding: Size) -> Size:
    """How many windows of extent `reach`, dilation included, fit along a padded axis."""
    facts.require(stride > 0, "strides must be positive")
    slack = size + padding - reach
    facts.require(ge(slack, 0), "the window must fit in the padded input")
    count: Size = facts.simplify(floordiv(slack, stride) + 1)
    return count


def cancel(a: Iterable[Size], b: Iterable[Size]) -> tuple[list[Size], list[Size], list[Size]]:
    """The factors that only a has, those that only b has, and those that they share."""
    left, right, shared = list(a), [], []
    for size in b:
        if size in left:
            left.remove(size)
            shared.append(size)
        else:
            right.append(size)
    return left, right, shared


def regroup(x: Tensor, shape: Iterable[Size]) -> Tensor:
    """The same elements under a shape that is known to hold them."""
    sizes = tuple(shape)
    if x.value is not None:
        return Tensor(x.dtype, sizes, x.value if static(sizes) is not None else None)
    return Tensor(x.dtype, sizes, None, index_ranges.reshaped(x, sizes), extremes=x.extremes)


def reshape(facts: Facts, x: Tensor, shape: Shape) -> Tensor:
    old, new, shared = cancel(x.shape, shape)
    before, after = product(old), product(new)
    if before != after:
        empty = [facts.simplify(eq(size, 0)) for size in shared]
        facts.require(any_of(facts.simplify(eq(before, after)), *empty), "a reshape must keep the number of elements")
    return regroup(x, shape)


def squeeze(facts: Facts, x: Tensor, axes: Sequence[int] | None) -> Tensor | None:
    """Without axes every size of 1 goes. None if that makes the rank depend on a size."""
    if axes is None:
        verdicts = [facts.decide(eq(size, 1)) for size in x.shape]
        if None in verdicts:
            return None
        axes = [axis for axis, verdict in enumerate(verdicts) if verdict]
    for axis in axes:
        facts.require_equal(x.shape[axis], 1, "a squeezed axis must have size 1")
    return regroup(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def unsqueeze(x: Tensor, axes: Iterable[int]) -> Tensor:
    sizes = list(x.shape)
    for axis in sorted(axes):
        sizes.insert(axis, 1)
    return regroup(x, sizes)


def transpose(facts: Facts, x: Tensor, order: Sequence[int]) -> Tensor:
    facts.require(sorted(order) == list(range(x.rank)), "the permutation must name each axis once")
    if x.value is not None:
        return from_array(x.dtype, x.array().transpose(order))
    linear = x.index_range and IndexRange(x.index_range.base, tuple(x.index_range.steps[axis] for axis in order))
    return Tensor(x.dtype, tuple([x.shape[axis] for axis in order]), None, linear, extremes=x.extremes)


def concat(facts: Facts, inputs: Sequence[Tensor], axis: int) -> Tensor:
    first = inputs[0]
    sizes = list(first.shape)
    for x in inputs[1:]:
        facts.require(x.rank == len(sizes), "the ranks must be equal")
        for i, size in enumerate(x.shape):
            if i != axis and size != sizes[i]:
                sizes[i] = facts.require_equal(sizes[i], size, "the sizes on the other axes must be equal")
    sizes[axis] = total([x.shape[axis] for x in inputs])
    shape = tuple(sizes)
    if any([x.value is not None for x in inputs]) and small_count(shape) is not None:
        counts = [small_count(x.shape) for x in inputs]
        if None not in counts:
            values = [x.value or (None,) * (count or 0) for x, count in zip(inputs, counts)]
            if axis == 0:
                return Tensor(first.dtype, shape, sum(values, ()))
            arrays = [x._replace(value=value).array() for x, value in zip(inputs, values)]
            return from_array(first.dtype, np.concatenate(arrays, axis))
    if axis == len(shape) - 1 and is_integer(first.dtype) and all(x.shape[axis] == 1 for x in inputs):
        ranges = map(index_ranges.range_of, inputs)
        columns = tuple(linear and IndexRange(linear.base, linear.steps[:-1]) for linear in ranges)
        return Tensor(first.dtype, shape, columns=columns)
    return Tensor(first.dtype, shape)


def take_slice(x: Tensor, starts: Sequence[Size], counts: Sequence[Size], steps: Sequence[Size]) -> Tensor:
    """`counts` elements along each axis. The positions are known to be inside the tensor."""
    shape = tuple(counts)
    numbers = static((*starts, *counts, *steps)) if x.value is not None else None
    if numbers is not None and x.value is not None:
        picks = [range(s, s + n * k, k) for s, n, k in (numbers[axis :: x.rank] for axis in range(x.rank))]
        if x.rank == 1:
            return Tensor(x.dtype, shape, tuple([x.value[i] for i in picks[0]]))
        return from_array(x.dtype, x.array()[np.ix_(*picks)])
    linear = index_ranges.range_of(x)
    if linear is not None:
        base = linear.base + total(step * start for step, start in zip(linear.steps, starts))
        linear = IndexRange(base, tuple(a * b for a, b in zip(linear.steps, steps)))
    return index_ranges.filled(x.dtype, shape, linear)


def split(x: Tensor, axis: int, sizes: Sequence[Size]) -> list[Tensor]:
    parts = []
    starts: list[Size] = [0] * x.rank
    for size in sizes:
        parts.append(take_slice(x, starts, (*x.shape[:axis], size, *x.shape[axis + 1 :]), [1] * x.rank))
        starts[axis] += size
    return parts


def gather(facts: Facts, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    size = x.shape[axis]
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    picks = static(indices.value) if indices.value is not None else None
    if picks is not None and isinstance(size, int):
        facts.require(all([-size <= i < size for i in picks]), "the indices must fall inside the axis")
        if x.value is not None and x.rank == 1:
            return Tensor(x.dtype, shape, tuple([x.value[i] for i in picks]))
        if x.value is not None and small_count(shape) is not None:
            return regroup(from_array(x.dtype, x.array().take(np.array(picks, dtype=np.int64), axis)), shape)
    index_ranges.check_indices(facts, indices, size)
    if x.rank == 1 and indices.known and indices.value is not None and (linear := index_ranges.range_of(x)):
        places = [facts.select(ge(i, 0), i, i + size) for i in indices.value]
        return Tensor(x.dtype, shape, tuple(linear.base + linear.steps[0] * place for place in places))
    return Tensor(x.dtype, shape)


def gather_nd(facts: Facts, x: Tensor, indices: Tensor, batch: int = 0) -> Tensor | None:
    """None if the length of an index tuple, and so the rank, is not a number."""
    depth = facts.simplify(indices.shape[-1])
    if not isinstance(depth, int):
        return None
    facts.require(batch + depth <= x.rank, "an index tuple cannot be longer than the rank")
    index_ranges.check_coordinates(facts, indices, x.shape[batch : batch + depth])
    return x.with_shape(indices.shape[:-1] + x.shape[batch + depth :])


def reduce(facts: Facts, op: str | None, x: Tensor, axes: Iterable[int], keep: bool) -> Tensor:
    """`op` names the pairwise arithmetic in `scalars`, or is None if values are not followed."""
    gone = sorted(set(axes))
    shape = tuple([1 if i in gone else size for i, size in enumerate(x.shape) if keep or i not in gone])
    if op is None or x.dtype is None:
        return Tensor(x.dtype, shape)
    if x.value:
        pair = functools.partial(scalars.apply, facts, op, x.dtype)
        rows = np.moveaxis(x.array(), gone, range(len(gone))).reshape(-1, small_count(shape) or 1).T
        return Tensor(x.dtype, shape, tuple(functools.reduce(pair, row) for row in rows.tolist()))
    if x.index_range is not None and len(gone) == x.rank and all(facts.at_least(size, 1) for size in x.shape):
        low, high = index_ranges.span(facts, x.index_range, x.shape)
        if op in ("min", "max"):
            return Tensor(x.dtype, shape, (low if op == "min" else high,))
        if op == "add":
            return Tensor(x.dtype, shape, (floordiv((low + high) * product(x.shape), 2),))
    return Tensor(x.dtype, shape)


def arange(facts: Facts, dtype: str | None, start: Any, limit: Any, step: Any) -> Tensor:
    if is_float(dtype):
        facts.require(step != 0, "the step cannot be zero")
        distance = float_sizes.compute("sub", 64, limit, start)  # in double, as in onnxruntime
        steps = float_sizes.compute("div", 64, distance, step)
        length = scalars.to_integer(facts, float_sizes.compute("ceil", 64, steps))
        facts.require(length is not None, "the length must be finite")
        return Tensor(dtype, (facts.max(length or 0, 0),))
    facts.require(ne(step, 0), "the step cannot be zero")
    if facts.at_least(step, 1):
        count = ceildiv(limit - start, step)
    else:
        down = ceildiv(start - limit, facts.max(-step, 1))
        count = facts.select(gt(step, 0), ceildiv(limit - start, facts.max(step, 1)), down)
    return index_ranges.filled(dtype, (facts.max(count, 0),), IndexRange(start, (step,)))

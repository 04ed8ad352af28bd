"""Follows index tensors of dynamic length, so that a lookup such as `table[arange(n)]` can bound n.

After Div, Mod or Clip the indices are no longer an index range, and only their minimum and maximum are tracked.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from webnn_lab.symbolic import scalars
from webnn_lab.symbolic.expr import Expr, Shape, Size, floordiv, total
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge, gt, lt
from webnn_lab.symbolic.tensor import IndexRange, Tensor, is_integer, small_count, static


def range_of(x: Tensor) -> IndexRange | None:
    if x.index_range is not None or not x.value or not is_integer(x.dtype) or None in x.value:
        return x.index_range
    if len(x.value) == 1:
        return IndexRange(x.value[0], (0,) * x.rank)
    step = x.value[1] - x.value[0]
    if any(b - a != step for a, b in zip(x.value[1:], x.value[2:])) or (step != 0 and len(x.value) not in x.shape):
        return None
    return IndexRange(x.value[0], tuple(0 if size == 1 else step for size in x.shape))


def filled(dtype: str | None, shape: Shape, linear: IndexRange | None) -> Tensor:
    """A tensor with this index range, and with its values too if they are few."""
    count = None if linear is None else small_count(shape)
    if linear is None or count is None:
        return Tensor(dtype, shape, None, linear)
    if linear.is_level:
        return Tensor(dtype, shape, (linear.base,) * count, linear)
    indices = np.indices(static(shape) or ()).reshape(len(shape), count).T.tolist()
    values = tuple(linear.base + sum(s * i for s, i in zip(linear.steps, at)) for at in indices)
    return Tensor(dtype, shape, values, linear)


def stretched(facts: Facts, x: Tensor, shape: Shape) -> IndexRange | None:
    """The index range of x once it is broadcast to `shape`."""
    linear = range_of(x)
    if linear is None:
        return None
    steps: list[Size] = [0] * (len(shape) - x.rank)
    for step, size, full in zip(linear.steps, x.shape, shape[len(shape) - x.rank :]):
        if size == 1 or step == 0:
            steps.append(0)
        else:
            steps.append(step if facts.same(size, full) else facts.select(eq(size, 1), 0, step))
    return IndexRange(linear.base, tuple(steps))


def combined(facts: Facts, op: str, inputs: Sequence[Tensor], shape: Shape) -> IndexRange | None:
    ranges = [linear for x in inputs if (linear := stretched(facts, x, shape)) is not None]
    if len(ranges) < len(inputs):
        return None
    a, b = ranges[0], ranges[-1]
    if op == "cast":
        return a
    if op in ("add", "sub"):
        sign = 1 if op == "add" else -1
        return IndexRange(a.base + b.base * sign, tuple(x + y * sign for x, y in zip(a.steps, b.steps)))
    if op == "neg":
        b = IndexRange(-1, ())
    elif not b.is_level:
        a, b = b, a
    return IndexRange(a.base * b.base, tuple(s * b.base for s in a.steps)) if b.is_level else None


def reshaped(x: Tensor, shape: Shape) -> IndexRange | None:
    """An index range survives the adding and dropping of axes of size 1."""
    if x.index_range is None:
        return None
    if x.index_range.is_level:
        return IndexRange(x.index_range.base, (0,) * len(shape))
    axes = [(size, step) for size, step in zip(x.shape, x.index_range.steps) if size != 1]
    if [size for size, _ in axes] != [size for size in shape if size != 1]:
        return None
    steps = (step for _, step in axes)
    return IndexRange(x.index_range.base, tuple(0 if size == 1 else next(steps) for size in shape))


def span(facts: Facts, linear: IndexRange, shape: Shape) -> tuple[Size, Size]:
    """The minimum and maximum, if there are any."""
    reaches = [step * (size - 1) for step, size in zip(linear.steps, shape)]
    rising = [facts.at_least(step, 0) for step in linear.steps]
    low = total(0 if up else facts.min(reach, 0) for reach, up in zip(reaches, rising))
    high = total(reach if up else facts.max(reach, 0) for reach, up in zip(reaches, rising))
    return linear.base + low, linear.base + high


def extremes_of(facts: Facts, x: Tensor) -> tuple[Size, Size] | None:
    return span(facts, x.index_range, x.shape) if x.index_range else x.extremes


def check_indices(facts: Facts, indices: Tensor, size: Size) -> None:
    """Require the indices, as far as they are known, to fall on an axis of this size. They may count from its end."""
    values: list[Size]
    if indices.value is not None:
        numbers = [v for v in indices.value if isinstance(v, int)]
        values = [v for v in indices.value if isinstance(v, Expr)] + ([min(numbers), max(numbers)] if numbers else [])
    else:
        values = list(extremes_of(facts, indices) or ())
    if not indices.data and not (indices.known if indices.value is not None else values):
        facts.unchecked.append(facts.origin().node)
    if values:
        inside = [facts.simplify(cond) for v in dict.fromkeys(values) for cond in (lt(v, size), ge(v, -size))]
        empty = [facts.simplify(eq(n, 0)) for n in indices.shape]
        facts.require(any_of(all_of(*inside), *empty), "the indices must fall inside the axis")
    elif isinstance(size, Expr) or size == 0:
        facts.require(any_of(ge(size, 1), *[eq(n, 0) for n in indices.shape]), "an empty axis cannot be indexed")


def check_coordinates(facts: Facts, indices: Tensor, sizes: Shape) -> None:
    """The same for tuples of indices along the last axis."""
    for column, size in enumerate(sizes):
        check_indices(facts, _column(indices, column, len(sizes)), size)


def _column(indices: Tensor, column: int, count: int) -> Tensor:
    plain = Tensor(indices.dtype, indices.shape[:-1], data=indices.data)
    if indices.value is not None:
        return plain._replace(value=indices.value[column::count])
    if indices.columns is not None:
        return plain._replace(index_range=indices.columns[column])
    if linear := indices.index_range:
        return plain._replace(index_range=IndexRange(linear.base + linear.steps[-1] * column, linear.steps[:-1]))
    return plain._replace(extremes=indices.extremes) if count == 1 else plain


_LONGEST_PERIOD = 64
"""Of remainders that are listed one by one."""
EXTREMES_FOLLOW = frozenset({"cast", "add", "sub", "neg", "mul", "div", "min", "max", "relu", "mod", "fmod"})


def combined_extremes(facts: Facts, op: str, inputs: Sequence[Tensor]) -> tuple[Size, Size] | None:
    """The extremes of an element-wise result, where any other operand holds one number throughout."""
    x, other = inputs[0], inputs[-1]
    swapped = _only_value(other) is None
    if swapped:
        x, other = other, x
    number = 0 if len(inputs) == 1 else _only_value(other)
    if number is None or x.dtype not in ("int64", "int32"):
        return None
    if op in ("div", "mod", "fmod") and (swapped or not facts.at_least(number, 1)):
        return None
    if (ends := extremes_of(facts, x)) is None:
        return None
    low, high = ends
    match op:
        case "cast":
            return low, high
        case "add":
            return low + number, high + number
        case "sub" | "neg":
            return (number - high, number - low) if swapped or op == "neg" else (low - number, high - number)
        case "mul":
            return facts.min(low * number, high * number), facts.max(low * number, high * number)
        case "div":
            return scalars.divide(facts, low, number), scalars.divide(facts, high, number)
        case "min":
            return facts.min(low, number), facts.min(high, number)
        case "max" | "relu":
            return facts.max(low, number), facts.max(high, number)
        case "mod" | "fmod" if op == "mod" or facts.at_least(low, 0):
            return _of_remainders(facts, x, number)
    return None


def _only_value(x: Tensor) -> Size | None:
    linear = range_of(x)
    return linear.base if linear is not None and linear.is_level else None


def _of_remainders(facts: Facts, x: Tensor, divisor: Size) -> tuple[Size, Size] | None:
    axes = [(step, size) for step, size in zip(x.index_range.steps, x.shape) if step != 0] if x.index_range else []
    if x.index_range is None or len(axes) > 1:
        return None
    step, count = axes[0] if axes else (1, 1)
    first = x.index_range.base - divisor * floordiv(x.index_range.base, divisor)
    if step in (1, -1):
        last = first + step * (count - 1)
        wraps = any_of(lt(last, 0), ge(last, divisor))
        low, high = (first, last) if step == 1 else (last, first)
        return facts.select(wraps, 0, low), facts.select(wraps, divisor - 1, high)
    if isinstance(first, int) and isinstance(step, int) and isinstance(divisor, int) and divisor <= _LONGEST_PERIOD:
        values = [(first + step * place) % divisor for place in range(divisor)]
        return -_greatest(facts, [-value for value in values], count), _greatest(facts, values, count)
    return None


def _greatest(facts: Facts, values: list[int], count: Size) -> Size:
    """Of the first `count` values."""
    rises = [(place, values[place] - max(values[:place])) for place in range(1, len(values))]
    return values[0] + total(facts.select(gt(count, place), rise, 0) for place, rise in rises if rise > 0)

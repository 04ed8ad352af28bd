"""Follows index tensors of open length, so that a lookup such as `table[arange(n)]` can bound n."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from webnn_lab.symbolic.expr import Expr, Shape, Size, total
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge, lt
from webnn_lab.symbolic.tensor import Ramp, Tensor, is_integer, small_count, static


def ramp_of(x: Tensor) -> Ramp | None:
    if x.ramp is not None or not x.value or not is_integer(x.dtype) or None in x.value:
        return x.ramp
    if len(x.value) == 1:
        return Ramp(x.value[0], (0,) * x.rank)
    step = x.value[1] - x.value[0]
    if any(b - a != step for a, b in zip(x.value[1:], x.value[2:])) or (step != 0 and len(x.value) not in x.shape):
        return None
    return Ramp(x.value[0], tuple(0 if size == 1 else step for size in x.shape))


def filled(dtype: str | None, shape: Shape, ramp: Ramp | None) -> Tensor:
    """A tensor with this ramp, and with its values too if they are few."""
    count = None if ramp is None else small_count(shape)
    if ramp is None or count is None:
        return Tensor(dtype, shape, None, ramp)
    if ramp.is_level:
        return Tensor(dtype, shape, (ramp.base,) * count, ramp)
    indices = np.indices(static(shape) or ()).reshape(len(shape), count).T.tolist()
    return Tensor(dtype, shape, tuple(ramp.base + sum(s * i for s, i in zip(ramp.steps, at)) for at in indices), ramp)


def stretched(facts: Facts, x: Tensor, shape: Shape) -> Ramp | None:
    """The ramp of x once it is broadcast to `shape`."""
    ramp = ramp_of(x)
    if ramp is None:
        return None
    steps: list[Size] = [0] * (len(shape) - x.rank)
    for step, size, full in zip(ramp.steps, x.shape, shape[len(shape) - x.rank :]):
        if size == 1 or step == 0:
            steps.append(0)
        else:
            steps.append(step if facts.same(size, full) else facts.select(eq(size, 1), 0, step))
    return Ramp(ramp.base, tuple(steps))


def combined(facts: Facts, op: str, inputs: Sequence[Tensor], shape: Shape) -> Ramp | None:
    ramps = [ramp for x in inputs if (ramp := stretched(facts, x, shape)) is not None]
    if len(ramps) < len(inputs):
        return None
    a, b = ramps[0], ramps[-1]
    if op == "cast":
        return a
    if op in ("add", "sub"):
        sign = 1 if op == "add" else -1
        return Ramp(a.base + b.base * sign, tuple(x + y * sign for x, y in zip(a.steps, b.steps)))
    if op == "neg":
        b = Ramp(-1, ())
    elif not b.is_level:
        a, b = b, a
    return Ramp(a.base * b.base, tuple(s * b.base for s in a.steps)) if b.is_level else None


def reshaped(x: Tensor, shape: Shape) -> Ramp | None:
    """A ramp survives the adding and dropping of axes of size 1."""
    if x.ramp is None:
        return None
    if x.ramp.is_level:
        return Ramp(x.ramp.base, (0,) * len(shape))
    axes = [(size, step) for size, step in zip(x.shape, x.ramp.steps) if size != 1]
    if [size for size, _ in axes] != [size for size in shape if size != 1]:
        return None
    steps = (step for _, step in axes)
    return Ramp(x.ramp.base, tuple(0 if size == 1 else next(steps) for size in shape))


def span(facts: Facts, ramp: Ramp, shape: Shape) -> tuple[Size, Size]:
    """The least and the greatest element, if there are any."""
    reaches = [step * (size - 1) for step, size in zip(ramp.steps, shape)]
    rising = [facts.at_least(step, 0) for step in ramp.steps]
    low = total(0 if up else facts.min(reach, 0) for reach, up in zip(reaches, rising))
    high = total(reach if up else facts.max(reach, 0) for reach, up in zip(reaches, rising))
    return ramp.base + low, ramp.base + high


def extremes_of(facts: Facts, x: Tensor) -> tuple[Size, Size] | None:
    return span(facts, x.ramp, x.shape) if x.ramp else x.extremes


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
        return plain._replace(ramp=indices.columns[column])
    if ramp := indices.ramp:
        return plain._replace(ramp=Ramp(ramp.base + ramp.steps[-1] * column, ramp.steps[:-1]))
    return plain._replace(extremes=indices.extremes) if count == 1 else plain

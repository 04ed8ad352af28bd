"""The least and the greatest of indices that were a ramp until they were divided, wrapped or clamped."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.symbolic import index_ranges as ramps
from webnn_lab.symbolic import scalars
from webnn_lab.symbolic.expr import Size, floordiv, total
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.logic import any_of, ge, gt, lt
from webnn_lab.symbolic.tensor import Tensor

_LONGEST_PERIOD = 64
"""Of remainders that are listed one by one."""
OPERATIONS = frozenset({"cast", "add", "sub", "neg", "mul", "div", "min", "max", "relu", "mod", "fmod"})


def combined(facts: Facts, op: str, inputs: Sequence[Tensor]) -> tuple[Size, Size] | None:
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
    if (ends := ramps.extremes_of(facts, x)) is None:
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
    ramp = ramps.ramp_of(x)
    return ramp.base if ramp is not None and ramp.is_level else None


def _of_remainders(facts: Facts, x: Tensor, divisor: Size) -> tuple[Size, Size] | None:
    axes = [(step, size) for step, size in zip(x.ramp.steps, x.shape) if step != 0] if x.ramp else []
    if x.ramp is None or len(axes) > 1:
        return None
    step, count = axes[0] if axes else (1, 1)
    first = x.ramp.base - divisor * floordiv(x.ramp.base, divisor)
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

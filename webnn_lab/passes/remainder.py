"""Remainders, from operators that today's WebNN has."""

from __future__ import annotations

import math

from webnn_lab.symbolic.tensor import integer_range, is_float
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.nodes import Operand


def remainder(b: Builder, x: Operand, y: Operand, floor: bool) -> Operand:
    """With `floor` it has the divisor's sign, otherwise the dividend's."""
    dtype = x.dtype
    if dtype == "float16":
        return b.cast(remainder(b, b.cast(x, "float32"), b.cast(y, "float32"), floor), dtype)
    rest = _of_floats(b, x, y) if is_float(dtype) else b.sub(x, b.mul(b.div(x, y), y))
    if not floor or (not is_float(dtype) and integer_range(dtype)[0] == 0):
        return rest
    zero = b.constant(0, dtype)
    opposite = b.logicalAnd(b.notEqual(rest, zero), b.logicalXor(b.lesser(rest, zero), b.lesser(y, zero)))
    return b.where(opposite, b.add(rest, y), rest)


def _halves(b: Builder, x: Operand) -> tuple[Operand, Operand]:
    """Two floats of 12 bits each that add up to x (Veltkamp's split), so that their products are exact."""
    spread = b.mul(x, b.constant(2**12 + 1, "float32"))
    high = b.sub(spread, b.sub(spread, x))
    return high, b.sub(x, high)


def _of_floats(b: Builder, x: Operand, y: Operand) -> Operand:
    """Exact while the quotient is below 2^24. `x - y * trunc(x / y)` is not: it gives 0 for 1 and 0.1."""
    zero = b.constant(0, "float32")
    top, divisor = b.abs(x), b.abs(y)
    times = b.floor(b.div(top, divisor))
    taken = b.mul(times, divisor)
    (a, c), (d, e) = _halves(b, times), _halves(b, divisor)
    lost = b.add(b.add(b.add(b.sub(b.mul(a, d), taken), b.mul(a, e)), b.mul(c, d)), b.mul(c, e))  # Dekker's product
    lost = b.where(b.lesser(b.abs(lost), b.constant(math.inf, "float32")), lost, zero)  # the split may overflow
    rest = b.sub(b.sub(top, taken), lost)
    rest = b.where(b.lesser(rest, zero), b.add(rest, divisor), rest)  # the quotient was rounded up to a whole number
    return b.where(b.lesser(top, divisor), x, b.where(b.lesser(x, zero), b.neg(rest), rest))

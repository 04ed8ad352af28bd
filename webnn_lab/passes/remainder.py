"""Remainders, from operators that today's WebNN has."""

from __future__ import annotations

from webnn_lab.symbolic.tensor import integer_range, is_float
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.nodes import Operand

_DIGIT_BITS = 11
"""A digit of the quotient times half of a float32 has fewer than 24 bits, even if the digit is one too large."""
_QUOTIENT_BITS = {"float16": 40, "float32": 128}


def remainder(b: Builder, x: Operand, y: Operand, floor: bool) -> Operand:
    """With `floor` it has the divisor's sign, otherwise the dividend's."""
    dtype = x.dtype
    if not is_float(dtype):
        rest = b.sub(x, b.mul(b.div(x, y), y))
        return _with_sign_of(b, rest, y) if floor and integer_range(dtype)[0] < 0 else rest
    x, y = b.cast(x, "float32"), b.cast(y, "float32")
    rest = _of_floats(b, x, y, _QUOTIENT_BITS[dtype])
    return b.cast(_with_sign_of(b, rest, y) if floor else rest, dtype)


def _with_sign_of(b: Builder, rest: Operand, y: Operand) -> Operand:
    zero = b.constant(0, y.dtype)
    opposite = b.logicalAnd(b.notEqual(rest, zero), b.logicalXor(b.lesser(rest, zero), b.lesser(y, zero)))
    return b.where(opposite, b.add(rest, y), rest)


def _halves(b: Builder, x: Operand) -> tuple[Operand, Operand]:
    """Two floats of 12 bits each that add up to x (Veltkamp's split), so that their products are exact."""
    spread = b.mul(x, b.constant(2**12 + 1, "float32"))
    high = b.sub(spread, b.sub(spread, x))
    return high, b.sub(x, high)


def _of_floats(b: Builder, x: Operand, y: Operand, quotient_bits: int) -> Operand:
    """A long division, in which no product or difference rounds. It gives NaN if the quotient overflows float32.

    `x - y * trunc(x / y)` does round: it gives 0 for 1 and 0.1, and nonsense once the quotient passes 2^24.
    """

    def number(value: float) -> Operand:
        return b.constant(value, "float32")

    # A power of two changes no digit, and keeps the divisor's halves clear of overflow and of subnormal numbers.
    scale = b.where(b.lesser(b.abs(y), number(2.0**-64)), number(2.0**48), number(2.0**-14))
    rest, divisor = b.mul(b.abs(x), scale), b.mul(b.abs(y), scale)
    high, low = _halves(b, divisor)
    for shift in reversed(range(0, quotient_bits, _DIGIT_BITS)):
        digit = b.floor(b.div(rest, b.mul(divisor, number(2.0**shift))))
        times = b.mul(digit, number(2.0**shift))
        rest = b.sub(b.sub(rest, b.mul(times, high)), b.mul(times, low))
    # The last digit is one off if its division rounded across a whole number.
    rest = b.where(b.lesser(rest, number(0)), b.add(rest, divisor), rest)
    rest = b.div(b.where(b.lesser(rest, divisor), rest, b.sub(rest, divisor)), scale)
    return b.where(b.lesser(b.abs(x), b.abs(y)), x, b.where(b.lesser(x, number(0)), b.neg(rest), rest))

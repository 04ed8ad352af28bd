"""Operators on the bits of integers, by arithmetic that never overflows."""

from __future__ import annotations

import numpy as np

from webnn_lab.lowering.builder import Lowering, lowers
from webnn_lab.symbolic.tensor import bits_of, integer_range
from webnn_lab.webnn.mismatches import Blocked
from webnn_lab.webnn.nodes import Operand


def _check_type(x: Operand) -> None:
    if x.dtype not in ("int8", "uint8", "int32"):
        raise Blocked("no-primitive", f"WebNN has no bit operations, and they are not emulated for {x.dtype}")


@lowers("BitwiseNot")
def bitwise_not(b: Lowering, x: Operand) -> Operand:
    b.note("no-primitive", b.step.op, "a subtraction", "exact")
    return b.sub(integer_range(x.dtype)[1] if x.dtype[0] == "u" else -1, x)


@lowers("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(b: Lowering, x: Operand, y: Operand) -> Operand:
    _check_type(x)
    b.note("no-primitive", b.step.op, "each bit taken by division", "exact")
    width, signed = bits_of(x.dtype), x.dtype[0] == "i"
    places = b.array(2 ** np.arange(width - signed), "int32")

    def bits(v: Operand) -> Operand:
        v = b.reshape(b.cast(v, "int32"), (*v.dims, 1))
        negative = b.cast(b.lesser(v, 0), "int32")
        shifted = b.div(b.sub(v, b.mul(negative, -(2 ** (width - 1)))), places)
        low = b.sub(shifted, b.mul(b.div(shifted, 2), 2))
        return b.concat([low, negative], v.rank - 1) if signed else low

    ones = b.add(bits(x), bits(y))
    least, most = {"BitwiseAnd": (2, 2), "BitwiseOr": (1, 2), "BitwiseXor": (1, 1)}[b.step.op]
    chosen = b.equal(ones, least) if least == most else b.greaterOrEqual(ones, least)
    worth = b.array([2**i for i in range(width - 1)] + [2 ** (width - 1) * (-1 if signed else 1)], "int32")
    return b.reduceSum(b.mul(b.cast(chosen, "int32"), worth), axes=[ones.rank - 1])


def _two_to_the(b: Lowering, power: Operand) -> Operand:
    return b.gather(b.array(2 ** np.arange(31), "int32"), b.min(b.max(power, 0), 30))


def _shifted_right(b: Lowering, x: Operand, count: Operand) -> Operand:
    """It rounds down, where div rounds towards zero. A count beyond the width, or below 0, leaves only the sign."""
    negative = b.lesser(x, 0)
    quotient = b.div(b.where(negative, b.sub(-1, x), x), _two_to_the(b, count))
    quotient = b.where(b.logicalOr(b.lesser(count, 0), b.greater(count, 30)), 0, quotient)
    return b.where(negative, b.sub(-1, quotient), quotient)


@lowers("BitShift")
def bit_shift(b: Lowering, x: Operand, y: Operand, *, direction: str) -> Operand:
    _check_type(x)
    b.note("no-primitive", b.step.op, "a product or quotient with a power of two", "exact")
    top = bits_of(x.dtype) - 1
    top_bit = 2**top if x.dtype == "uint8" else -(2**top)
    x, y = b.cast(x, "int32"), b.cast(y, "int32")
    if direction != "LEFT":
        return _shifted_right(b, x, y)
    staying = b.sub(top, b.min(b.max(y, 1), top))  # how many bits end up below the top one
    high = _shifted_right(b, x, staying)
    low = b.sub(x, b.mul(high, _two_to_the(b, staying)))
    is_odd = b.notEqual(high, b.mul(b.div(high, 2), 2))
    shifted = b.add(b.mul(low, _two_to_the(b, y)), b.mul(b.cast(is_odd, "int32"), top_bit))
    return b.where(b.equal(y, 0), x, b.where(b.logicalOr(b.lesser(y, 0), b.greater(y, top)), 0, shifted))

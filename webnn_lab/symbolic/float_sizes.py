"""Floating-point arithmetic on sizes, rounded as a runtime rounds it.

`floor(float(n) / 4)` is `n//4` while n fits the mantissa, and the caller is told that assumption. `int(n * 0.6)` is
no integer formula at all, so it stays a `Real` that is evaluated step by step in its own precision.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from webnn_lab.symbolic.expr import Atom, Expr, Size, ceildiv, extreme, floordiv, from_terms, of

OPERATIONS: dict[str, Callable[..., Any]] = {
    "cast": np.positive,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.float_power,  # np.power takes a root for 0.5, which differs at -inf and -0
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "min": np.minimum,
    "max": np.maximum,
}
TYPES: dict[int, Any] = {16: np.float16, 32: np.float32, 64: np.float64}
_MANTISSA = {16: 2**11, 32: 2**24, 64: 2**53}
_SIMPLE = 1024  # a constant with a longer numerator would use up the mantissa at ordinary sizes


class Real(Atom):
    """One of `OPERATIONS`, rounded to a float of `bits`, on sizes, floats and other such results."""

    operation: str
    bits: int

    def __new__(cls, operation: str, bits: int, *args: object) -> Self:
        self = cls._make("real", f"{operation}{bits}", args)
        self.operation, self.bits = operation, bits
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return Real, (self.operation, self.bits, *self.args)


Number: TypeAlias = int | float | Expr | Real


class Ratio(NamedTuple):
    """A float's true value, provided that each of `limits`, a size and its greatest magnitude, holds."""

    top: Size
    bottom: Size
    limits: tuple[tuple[Size, int], ...] = ()
    rounded: bool = False
    """The float is only the nearest to top/bottom, which has the same floor and ceiling."""


def compute(operation: str, bits: int, *args: Number) -> float | Real:
    if any(isinstance(arg, Expr | Real) for arg in args):
        return Real(operation, bits, *args)
    kind = TYPES[bits]
    with np.errstate(all="ignore"):
        return float(kind(OPERATIONS[operation](*map(kind, args))))


def truncate(number: Number) -> Size | None:
    """The integer part, without simplification. None for an infinity or NaN."""
    if isinstance(number, Real):
        return of(Atom("trunc", number))
    if isinstance(number, float):
        return int(number) if math.isfinite(number) else None
    return number


def ratio(number: Number) -> Ratio | None:
    """The number as a quotient of sizes, if no rounding gets in the way."""
    if isinstance(number, float):
        if not math.isfinite(number):
            return None
        top, bottom = number.as_integer_ratio()
        return Ratio(top, bottom) if bottom == 1 or max(abs(top), bottom) <= _SIMPLE else None
    if not isinstance(number, Real):
        return Ratio(number, 1)
    parts = [part for arg in number.args if (part := ratio(arg)) is not None]
    if len(parts) < len(number.args) or (result := _apply(number.operation, *parts)) is None:
        return None
    limit = _MANTISSA[number.bits] - 1
    sizes = [size for part in (*parts, result) for size in (part.top, part.bottom)]
    if any(isinstance(size, int) and abs(size) > limit for size in sizes):
        return None
    limits = [pair for part in parts for pair in part.limits] + [(s, limit) for s in sizes if isinstance(s, Expr)]
    return result._replace(limits=tuple(dict.fromkeys(limits)))


def _apply(operation: str, a: Ratio, b: Ratio | None = None) -> Ratio | None:
    if operation in ("floor", "ceil"):
        return Ratio((floordiv if operation == "floor" else ceildiv)(a.top, a.bottom), 1)
    if a.rounded or (b is not None and b.rounded):
        return None
    if operation == "sqrt" or (operation == "pow" and b is not None and b[:2] == (1, 2)):
        root = _square_root(a.top) if a.bottom == 1 else None
        return None if root is None else Ratio(extreme("max", (root, -root)), 1)
    if b is None:
        return a if operation == "cast" else None
    left, right, bottom = a.top * b.bottom, b.top * a.bottom, a.bottom * b.bottom
    if operation in ("add", "sub"):
        return Ratio(left + right if operation == "add" else left - right, bottom)
    if operation in ("min", "max"):
        return Ratio(extreme("min" if operation == "min" else "max", (left, right)), bottom)
    if operation == "mul":
        return Ratio(a.top * b.top, bottom)
    if operation == "div" and right != 0:
        return Ratio(left, right, rounded=not (isinstance(right, int) and right > 0 and right.bit_count() == 1))
    return Ratio(a.top * a.top, a.bottom * a.bottom) if operation == "pow" and b[:2] == (2, 1) else None


def _square_root(size: Size) -> Size | None:
    if isinstance(size, int) or len(size.terms) > 1 or size.terms[0][1] < 0:
        return None
    monomial, c = size.terms[0]
    root = from_terms([(monomial[::2], math.isqrt(c))])
    return root if root * root == size else None

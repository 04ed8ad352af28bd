"""Sizes as sympy expressions, for LaTeX, for users' own algebra and for `lambdify`.

sympy rewrites its own floor, Mod and Min in ways that are wrong for some integers, so these functions are opaque
until all their arguments are numbers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from webnn_lab.symbolic import float_sizes
from webnn_lab.symbolic.expr import Atom, Expr
from webnn_lab.symbolic.text import find_remainder
from webnn_lab.symbolic.walk import Walker

_INTEGER: dict[str, tuple[str, Callable[..., Any], str]] = {
    "floordiv": ("FloorDiv", lambda a, b: a // (b + (b == 0)), r"\left\lfloor\frac{{{0}}}{{{1}}}\right\rfloor"),
    "mod": ("Remainder", lambda a, b: a % (b + (b == 0)), r"\left(\left({0}\right) \bmod {{{1}}}\right)"),
    "min": ("Smaller", lambda a, b: a + (b - a) * (b < a), r"\min\left({0}, {1}\right)"),
    "max": ("Larger", lambda a, b: a + (b - a) * (b > a), r"\max\left({0}, {1}\right)"),
    "ge": ("AtLeastZero", lambda a: (a >= 0) * 1, r"\left[{0} \geq 0\right]"),
    "eq": ("IsZero", lambda a: (a == 0) * 1, r"\left[{0} = 0\right]"),
    "ne": ("NotZero", lambda a: (a != 0) * 1, r"\left[{0} \neq 0\right]"),
    "select": (
        "Choose",
        lambda c, a, b: b + (a - b) * c,
        r"\begin{{cases}}{1} & {0}\\{2} & \text{{else}}\end{{cases}}",
    ),
    "trunc": ("Trunc", lambda a: np.trunc(a).astype(np.int64), r"\operatorname{{trunc}}\left({0}\right)"),
}


@functools.cache
def _function(op: str, bits: int | None = None) -> Any:
    """The function for an operation on integers, or with `bits` for a rounded one."""
    if bits is None:
        name, compute, latex = _INTEGER[op]
    else:
        kind, operation = float_sizes.TYPES[bits], float_sizes.OPERATIONS[op]
        name, latex = f"{op}{bits}", ""

        def compute(*args: Any) -> Any:
            return kind(operation(*map(kind, args)))

    def on_numbers(cls: Any, *args: Any) -> Any:
        if not all(arg.is_Number for arg in args):
            return None
        result = compute(*[int(arg) if arg.is_Integer else float(arg) for arg in args])
        return sympy.Integer(int(result)) if bits is None else sympy.Float(float(result), 17)

    members = {"eval": classmethod(on_numbers), "_imp_": staticmethod(compute)}
    if latex:

        def show(self: Any, printer: Any, exp: str | None = None) -> str:
            text = latex.format(*map(printer._print, self.args))
            return rf"{{{text}}}^{{{exp}}}" if exp else text

        members["_latex"] = show
    return type(name, (sympy.Function,), members)


class _ToSympy(Walker):
    def symbol(self, name: str) -> Any:
        return sympy.Symbol(name)

    def constant(self, number: Any) -> Any:
        return sympy.Float(number, 17) if isinstance(number, float) else sympy.Integer(number)

    def polynomial(self, size: Expr) -> Any:
        if found := find_remainder(size):
            return self(found.factor) * _function("mod")(self(found.top), self(found.divisor)) + self(found.rest)
        return super().polynomial(size)

    def apply(self, atom: Atom, args: list[Any]) -> Any:
        if isinstance(atom, float_sizes.Real):
            return _function(atom.operation, atom.bits)(*args)
        if atom.op == "named":
            return args[0]
        if atom.op in ("min", "max", "and", "or"):
            return functools.reduce(_function("min" if atom.op in ("min", "and") else "max"), args)
        return _function(atom.op)(*args)


def to_sympy(size: Expr) -> Any:
    return _ToSympy()(size)


def to_latex(size: Expr) -> str:
    """LaTeX in which names are upright text, with nothing in them that LaTeX would act on."""

    def upright(name: str) -> str:
        safe = "".join(c if c.isalnum() or c in "./+-*(),:" else {"_": r"\_"}.get(c, r"\ ") for c in name)
        return rf"\mathrm{{{safe}}}"

    expression = to_sympy(size)
    return str(
        sympy.latex(expression, mul_symbol="dot", symbol_names={s: upright(s.name) for s in expression.free_symbols})
    )

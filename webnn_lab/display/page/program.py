"""Formulas as a list of steps, which formulas.js runs.

The modules of `to_js` compute with doubles, at sizes that a graph accepts. Here any number may be typed and some
symbols have no value, so the page works with exact integers and with "unknown", just as `Evaluator` does.
"""

from __future__ import annotations

import json
from collections.abc import Hashable

from webnn_lab.symbolic.expr import Atom, Expr
from webnn_lab.symbolic.float_sizes import Real
from webnn_lab.symbolic.walk import Walker


class Program(Walker):
    """Call it with a size or a condition to get the position of its step. Steps refer to earlier ones by position."""

    def __init__(self) -> None:
        super().__init__()
        self._positions: dict[tuple[Hashable, ...], int] = {}

    @property
    def steps(self) -> list[tuple[Hashable, ...]]:
        return list(self._positions)

    def _step(self, *step: Hashable) -> int:
        return self._positions.setdefault(step, len(self._positions))

    def constant(self, number: float) -> int:
        if isinstance(number, bool):
            return self._step("truth", number)
        return self._step("integer" if isinstance(number, int) else "float", json.dumps(number))

    def symbol(self, name: str) -> int:
        return self._step("size", name)

    def polynomial(self, size: Expr) -> int:
        terms = [(self.constant(c), *[self.done[atom] for atom in monomial]) for monomial, c in size.terms]
        return self._step("sum", *terms)

    def apply(self, atom: Atom, args: list[int]) -> int:
        if isinstance(atom, Real):
            return self._step("real", atom.bits, atom.operation, *args)
        return self._step(atom.op, *args)

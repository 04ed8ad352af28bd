"""What follows for divisions when symbols are known to be multiples of something."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping

from webnn_lab.symbolic.expr import Atom, Expr, Monomial, Size, floordiv, is_constant_division, of, product, total
from webnn_lab.symbolic.intervals import ANY, Domain
from webnn_lab.symbolic.logic import Truth, eq


class Residues:
    def __init__(self, domains: Mapping[str, Domain], known: Container[Truth]) -> None:
        self._domains, self._known = domains, known

    def of(self, size: Size, divisor: int) -> int | None:
        """`size % divisor`, if the symbols' steps or a known fact fix it."""
        if isinstance(size, int):
            return size % divisor
        residue = 0
        for monomial, c in size.terms:
            domains = [self._domains.get(a.args[0], ANY) if a.op == "symbol" else ANY for a in monomial]
            if c * math.prod(d.step for d in domains if d.step > 1 and d.low % d.step == 0) % divisor == 0:
                continue
            if any(c * d.step % divisor for d in domains):
                return 0 if self._known and eq(size % divisor, 0) in self._known else None
            residue += c * math.prod(int(d.low) for d in domains)
        return residue % divisor

    def cancelled(self, size: Expr) -> Size:
        """With coefficients cancelled against exact divisions: `2*(n//8)` is `n//4` when 8 divides n."""
        if not any(abs(c) > 1 and self._exact_divisions(monomial) for monomial, c in size.terms):
            return size
        return total([self._cancelled_term(monomial, c) for monomial, c in size.terms])

    def _exact_divisions(self, monomial: Monomial) -> list[Atom]:
        return [atom for atom in monomial if is_constant_division(atom) and self.of(*atom.args) == 0]

    def _cancelled_term(self, monomial: Monomial, c: int) -> Size:
        exact, factors = self._exact_divisions(monomial), []
        for atom in monomial:
            shared = math.gcd(c, atom.args[1]) if atom in exact else 1
            factors.append(floordiv(atom.args[0], atom.args[1] // shared) if shared > 1 else of(atom))
            c //= shared
        return product([c, *factors])

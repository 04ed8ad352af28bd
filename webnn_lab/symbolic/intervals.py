"""What follows for a size from the domains of its symbols: sound bounds, and remainders.

The prover's budget is here too. Running out of it never makes an answer wrong, only "undecided".
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from typing import NamedTuple, TypeAlias

from webnn_lab.symbolic import float_sizes
from webnn_lab.symbolic.expr import (
    Atom,
    Expr,
    Monomial,
    Size,
    atoms_of,
    exact_quotient,
    floordiv,
    is_constant_division,
    is_deep,
    of,
    product,
    split,
    total,
)
from webnn_lab.symbolic.logic import Cond, Truth, eq
from webnn_lab.symbolic.walk import atoms_in_order

_RESERVE = 6000
_PER_QUESTION = 2000
_INCOME = 20


class Effort:
    """Counts the steps of a whole pass. `with effort:` opens a question, and those that it leads to are part of it.

    The pass starts with a reserve, each question adds a little to it, and no question may take more than a share.
    So the steps of a pass are at most `_RESERVE + _INCOME * questions`, give or take the last step of each, however
    hard the questions are. Most questions take none, so the reserve fills up again after a hard stretch of the graph.
    """

    def __init__(self) -> None:
        self._reserve = _RESERVE
        self._left = 0
        """What the open question may still take."""
        self._depth = 0

    def __enter__(self) -> None:
        if not self._depth:
            reserve = min(self._reserve + _INCOME, _RESERVE)
            self._left = min(reserve, _PER_QUESTION)
            self._reserve = reserve - self._left
        self._depth += 1

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._reserve += self._left

    def spend(self, steps: int) -> bool:
        """Whether there is room for this many steps, which are then taken. Outside a question there always is."""
        if not self._depth:
            return True
        if steps > self._left:
            return False
        self._left -= steps
        return True


INF = math.inf
Interval: TypeAlias = tuple[float, float]
"""Each end is an int, or infinite."""
_DEPTH = 4
_HUGE = 2**300


class Domain(NamedTuple):
    """The values of one symbol: `low`, `low + step` and so on up to `high`, where each of `extra` holds."""

    low: float = -INF
    high: float = INF
    step: int = 1
    extra: tuple[Cond, ...] = ()

    def within(self, low: float, high: float) -> Domain:
        """The values from `low` to `high`. If there are none, the result's `low` exceeds its `high`."""
        low, high = max(low, self.low), min(high, self.high)
        if self.step > 1:
            low += (self.low - low) % self.step
            if high != INF:
                high -= (high - self.low) % self.step
        return Domain(low, high, self.step, self.extra)


ANY = Domain()


def _times(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return _widened(min(corners), max(corners))


def _widened(low: float, high: float) -> Interval:
    """Looser ends in place of huge ones, which could not be added to an infinity."""
    if -_HUGE <= low <= _HUGE and (high == INF or -_HUGE <= high <= _HUGE):
        return low, high
    return -INF if low < -_HUGE else min(low, _HUGE), INF if high > _HUGE else max(high, -_HUGE)


def _floor_div(a: float, d: float) -> float:
    """`a // d` for d >= 1, where either may be infinite."""
    if math.isinf(a):
        return a
    if math.isinf(d):
        return 0 if a >= 0 else -1
    return a // d


class Intervals:
    """Valid while `domains` stays as it is. `lasting` outlives it: see `_of_named`."""

    def __init__(self, domains: Mapping[str, Domain], effort: Effort, lasting: dict[Atom, Interval]) -> None:
        self._domains, self._effort, self._lasting = domains, effort, lasting
        self._atoms: dict[Atom, Interval] = {}

    def quick(self, size: Size) -> Interval:
        """Term by term, as if the atoms were independent."""
        if isinstance(size, int):
            return size, size
        low: float = 0
        high: float = 0
        for monomial, c in size.terms:
            term = _widened(c, c)
            for atom in monomial:
                if atom not in self._atoms:
                    for part in atoms_in_order(atom, self._atoms, self._lasting.__contains__):
                        self._atoms[part] = self._of_atom(part)
                term = _times(term, self._atoms[atom])
            low, high = low + term[0], high + term[1]
        return low, high

    def tight(self, size: Size) -> Interval:
        return self.lower(size), -self.lower(-size)

    def _of_atom(self, atom: Atom) -> Interval:
        match atom.op:
            case "symbol":
                return self._domains.get(atom.args[0], ANY)[:2]
            case "named":
                return self._of_named(atom)
            case "trunc":
                low, high = self._atoms[atom.args[0]]
                return (low if math.isinf(low) else int(low)), (high if math.isinf(high) else int(high))
            case "min" | "max":
                pick = min if atom.op == "min" else max
                lows, highs = zip(*map(self.tight, atom.args))
                return pick(lows), pick(highs)
            case "select":
                lows, highs = zip(*map(self.tight, atom.args[1:]))
                return min(lows), max(highs)
            case "floordiv":
                (low, high), (least, most) = map(self.tight, atom.args)
                if least >= 1:
                    return _floor_div(low, most if low >= 0 else least), _floor_div(high, least if high >= 0 else most)
                reach = max(abs(low), abs(high))
                return (0 if least >= 0 and low >= 0 else -reach), reach
        return self._of_real(atom) if isinstance(atom, float_sizes.Real) else (0, 1)

    def _of_named(self, atom: Atom) -> Interval:
        """Domains only ever narrow, so a bound stays true. That of a deep part is kept, not derived again."""
        bounds = self._lasting.get(atom) or self.quick(atom.args[0])
        if is_deep(atom):
            self._lasting[atom] = bounds
        return bounds

    def _of_argument(self, arg: float_sizes.Number) -> Interval:
        if isinstance(arg, Atom):
            return self._atoms[arg]
        return (arg, arg) if isinstance(arg, float) else self.tight(arg)

    def _of_real(self, real: float_sizes.Real) -> Interval:
        """Rounding is monotonic, so the extremes of these operations lie at the corners."""
        boxes = [self._of_argument(arg) for arg in real.args]
        if real.operation in ("div", "pow", "sqrt") and (boxes[0][0] < 0 or boxes[-1][0] < 0):
            return -INF, INF
        corners = [(x, y) for x in boxes[0] for y in boxes[1]] if len(boxes) == 2 else [(x,) for x in boxes[0]]
        values = [float_sizes.compute(real.operation, real.bits, *corner) for corner in corners]
        numbers = [value for value in values if isinstance(value, float) and not math.isnan(value)]
        if len(numbers) < len(values) or min(numbers) == INF or max(numbers) == -INF:
            return -INF, INF
        return min(numbers), max(numbers)

    def lower(self, size: Size, goal: float = INF, depth: int = _DEPTH) -> float:
        """A lower bound that sees through related atoms. It stops improving at `goal`."""
        best = self.quick(size)[0]
        if isinstance(size, int) or best >= goal or depth == 0 or size.weight == 1:
            return best
        if all(len(m) < 2 and (not m or m[0].op == "symbol") for m, _ in size.terms):
            return best
        if sum(1 for monomial, _ in size.terms if monomial) == 1 or not self._effort.spend(1 + size.weight // 8):
            return best
        atom = max(atoms_of(size), key=lambda atom: atom.weight)
        k, rest = split(size, atom)
        sign = self._sign(k, depth - 1)
        best = max(best, self._unfold(atom, k, rest, sign, goal, depth - 1))
        end = self._atoms[atom][0 if sign > 0 else 1]
        if best < goal and sign and not math.isinf(end):
            best = max(best, self.lower(k * int(end) + rest, goal, depth - 1))
        return best

    def _sign(self, size: Size, depth: int) -> int:
        """1 if the size is never negative, -1 if it is never positive, and 0 if neither is known."""
        if self.lower(size, 0, depth) >= 0:
            return 1
        return -1 if self.lower(-size, 0, depth) >= 0 else 0

    def _unfold(self, atom: Atom, k: Size, rest: Size, sign: int, goal: float, depth: int) -> float:
        """A lower bound of `k*atom + rest` from what the atom is made of."""
        if atom.op in ("min", "max", "select"):
            arms = atom.args[1:] if atom.op == "select" else atom.args
            if len(arms) > 3 and not self._effort.spend(4 * len(arms)):
                return -INF
            each = [self.lower(k * arm + rest, goal, depth) for arm in arms]
            return max(each) if (atom.op, sign) in (("max", 1), ("min", -1)) else min(each)
        if atom.op != "floordiv" or not sign:
            return -INF
        x, d = atom.args
        scaled = x - d + 1 if sign > 0 else x  # d*(x//d) lies between these
        if isinstance(d, Expr):
            factor = exact_quotient(k, d)
            if factor is None or self.lower(d, 1, depth) < 1:
                return -INF
            return self.lower(factor * scaled + rest, goal, depth)
        return -_floor_div(-self.lower(k * scaled + rest * d, (goal - 1) * d + 1, depth), d)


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

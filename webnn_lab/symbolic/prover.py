"""Decides conditions and simplifies sizes, given what is known. Every answer is true, false or undecided."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Iterable
from typing import Any, Self

from webnn_lab.symbolic import logic, periodic
from webnn_lab.symbolic.expr import (
    Atom,
    Expr,
    Size,
    atoms_of,
    common_factor,
    constant_of,
    exact_quotient,
    extreme,
    floordiv,
    is_constant_division,
    of,
    product,
    split,
    symbol,
    symbols_of,
    total,
    weight_of,
)
from webnn_lab.symbolic.intervals import ANY, INF, Domain, Effort, Intervals
from webnn_lab.symbolic.logic import Cond, Truth, all_of, any_of, eq, ge, le, ne, negate
from webnn_lab.symbolic.walk import Substitution, atoms_in_order, rebuild

_MAX_CASES = 3  # how deep suppositions may nest
_MAX_FACTS = 12  # how many known inequalities one proof tries


class Contradiction(Exception):
    """What is known cannot all be true."""


def linear(size: Expr) -> tuple[str, int, int] | None:
    """`(name, k, c)` if the size is `k*name + c`."""
    monomial, k = size.terms[-1]
    if size.weight == 1 and monomial[0].op == "symbol":
        return monomial[0].args[0], k, constant_of(size)
    return None


class Prover:
    def __init__(self, effort: Effort | None = None) -> None:
        self.domains: dict[str, Domain] = {}
        """In order of declaration: an equation is solved for its latest symbol."""
        self.solved: dict[str, Size] = {}
        self.known: dict[Cond, None] = {}
        """True conditions that the domains do not capture."""
        self._cases = 0
        self._effort = effort or Effort()
        self._forget()

    def _forget(self) -> None:
        self.intervals = Intervals(self.domains, self._effort)
        self._simplifier = _Simplifier(self)
        self._verdicts: dict[Cond, bool | None] = {}
        self._simple: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, object]:
        """Without what `_forget` makes anew."""
        caches = ("intervals", "_simplifier", "_verdicts", "_simple")
        return {name: value for name, value in vars(self).items() if name not in caches}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._forget()

    def fork(self) -> Self:
        """A prover for a supposition. It knows the same, and what it learns stays with it."""
        twin = copy.copy(self)
        twin.domains, twin.solved, twin.known = dict(self.domains), dict(self.solved), dict(self.known)
        twin._forget()
        return twin

    def simplify(self, item: Any) -> Any:
        """An equal size or condition, shorter where possible."""
        if not isinstance(item, Expr | Atom):
            return item
        if item not in self._simple:
            plain = isinstance(item, Expr) and all(atom.op == "symbol" for m, _ in item.terms for atom in m)
            with self._effort:
                self._simple[item] = item if plain and item.symbols.isdisjoint(self.solved) else self._simplifier(item)
        return self._simple[item]

    def decide(self, cond: Truth) -> bool | None:
        cond = self.simplify(cond)
        return cond if isinstance(cond, bool) else None

    def proves(self, cond: Truth) -> bool:
        return self.simplify(cond) is True

    def at_least(self, size: Size, bound: int) -> bool:
        """Whether `size >= bound` is certain."""
        if isinstance(size, int):
            return size >= bound
        return self.intervals.quick(size)[0] >= bound or self.proves(ge(size, bound))

    def same(self, a: Size, b: Size) -> bool:
        return a == b or self.proves(eq(a, b))

    def min(self, *sizes: Size) -> Size:
        return self._extreme("min", map(self.simplify, sizes))

    def max(self, *sizes: Size) -> Size:
        return self._extreme("max", map(self.simplify, sizes))

    def select(self, cond: Truth, a: Size, b: Size) -> Size:
        return self._select(self.simplify(cond), self.simplify(a), self.simplify(b))

    def _extreme(self, op: str, sizes: Iterable[Size]) -> Size:
        result = extreme(op, sizes)
        atom = result.atom if isinstance(result, Expr) else None
        if atom is None or atom.op != op:
            return result
        kept = list(atom.args)
        for arg in sorted(atom.args, key=weight_of, reverse=True):
            beats = le if op == "min" else ge
            if any(other is not arg and self._verdict(beats(other, arg)) for other in kept):
                kept.remove(arg)
        return extreme(op, kept)

    def _select(self, cond: Truth, a: Size, b: Size) -> Size:
        if isinstance(cond, Cond) and a != b and (isinstance(a, Expr) or isinstance(b, Expr)):
            if self._implies(cond, eq(a, b)):
                return b
            if self._implies(negate(cond), eq(a, b)):
                return a
        return logic.select(cond, a, b)

    def _implies(self, premise: Truth, conclusion: Truth) -> bool:
        if self._cases >= _MAX_CASES or symbols_of(premise).isdisjoint(symbols_of(conclusion)):
            return conclusion is True
        if len(symbols_of(premise, conclusion)) == 1:
            return self._verdict(any_of(negate(premise), conclusion)) is True
        if sum(map(self.is_internal, symbols_of(premise, conclusion))) > 1:
            return False  # relations between sizes from data are costly to explore, and decide no formula
        with self._effort:
            if not self._effort.spend(10 + sum(fact.weight for fact in self.known) // 4):
                return False
            case = self.fork()
            case._cases += 1
            try:
                case.learn(premise)
            except Contradiction:
                return True
            return case.proves(conclusion)

    def _verdict(self, cond: Truth) -> bool | None:
        """The answer for a condition as it stands, without simplifying it."""
        if isinstance(cond, bool):
            return cond
        if cond not in self._verdicts:
            self._verdicts[cond] = None  # a proof may not rest on itself
            with self._effort:
                self._verdicts[cond] = self._search(cond)
        return self._verdicts[cond]

    def _search(self, cond: Cond) -> bool | None:
        if self.known and (cond in self.known or negate(cond) in self.known):
            return cond in self.known
        if cond.op in ("ge", "eq", "ne"):
            size = cond.args[0]
            verdict = self._sign(size) if cond.op == "ge" else self._is_zero(size)
            if verdict is not None:
                return verdict != (cond.op == "ne")
            if (form := linear(size)) and self.domains.get(form[0], ANY)[2:] == (1, ()):
                return None
        else:
            verdicts = list(map(self._verdict, cond.args))
            if (decisive := cond.op == "or") in verdicts or None not in verdicts:
                return decisive == (decisive in verdicts)
        if (solutions := self._solve(cond)) is not None:
            return solutions.verdict()
        if cond.op in ("and", "or"):
            first, *rest = cond.args if cond.op == "or" else map(negate, cond.args)
            return cond.op == "or" if self._implies(negate(first), any_of(*rest)) else None
        return None

    def _solve(self, cond: Cond) -> periodic.Solutions | None:
        return periodic.solve(cond, self.domains.get(min(cond.symbols), ANY)) if len(cond.symbols) == 1 else None

    def _sign(self, size: Size) -> bool | None:
        return True if self._never_negative(size) else False if self._never_negative(-1 - size) else None

    def _never_negative(self, size: Size) -> bool:
        if self.intervals.lower(size, 0) >= 0:
            return True
        if not self.known or isinstance(size, int) or not self._effort.spend(min(len(self.known), _MAX_FACTS)):
            return False
        facts = [f for f in self.known if f.op in ("ge", "eq") and not f.symbols.isdisjoint(size.symbols)]
        slack = [f.args[0] for f in facts[-_MAX_FACTS:]] + [-f.args[0] for f in facts[-_MAX_FACTS:] if f.op == "eq"]
        pairs = [a + b for a, b in itertools.combinations(slack, 2)] if len(slack) <= 4 else []
        return any(self.intervals.lower(size - part, 0, 2) >= 0 for part in slack + pairs)

    def _is_zero(self, size: Expr) -> bool | None:
        if any(fact.op == "eq" and exact_quotient(size, fact.args[0]) is not None for fact in self.known):
            return True
        if self._never_negative(size - 1) or self._never_negative(-1 - size):
            return False
        return True if self._never_negative(size) and self._never_negative(-size) else None

    def _reduce(self, cond: Truth) -> Truth:
        """A condition on simplified sizes, decided or in the shortest form that we can find."""
        if isinstance(cond, bool):
            return cond
        if cond.op in ("eq", "ne"):
            size = cond.args[0]
            factors = [of(atom) for atom in common_factor(size) if self._verdict(ne(of(atom), 0))]
            if factors and (rest := exact_quotient(size, product(factors))) is not None:
                return self._reduce(logic.COMPARISONS[cond.op](rest, 0))
        if (verdict := self._verdict(cond)) is not None:
            return verdict
        if cond.op in ("and", "or"):
            return self._prune(cond)
        cases = self._by_cases(cond)
        return cases if weight_of(cases) <= cond.weight else cond

    def _prune(self, cond: Cond) -> Truth:
        parts = list(cond.args)
        for part in sorted(parts, key=weight_of, reverse=True) if len(parts) <= 6 else ():
            others = [other for other in parts if other is not part]
            rest = logic.join(cond.op, others)
            if others and (self._implies(part, rest) if cond.op == "or" else self._implies(rest, part)):
                parts = others
        return logic.join(cond.op, parts)

    def _by_cases(self, cond: Cond) -> Truth:
        """A comparison with its one min, max or conditional spelled out."""
        choices = [atom for atom in atoms_of(cond.args[0]) if atom.op in ("min", "max", "select")]
        if len(choices) != 1 or len(choices[0].args) > 2 + (choices[0].op == "select") or cond.weight > 24:
            return cond
        atom, compare = choices[0], logic.COMPARISONS[cond.op]
        k, rest = split(cond.args[0], atom)
        if not isinstance(k, int):
            return cond
        a, b = atom.args[-2:]
        if atom.op == "select":
            tests = atom.args[0], negate(atom.args[0])
        else:
            tests = (le(a, b), le(b, a)) if atom.op == "min" else (ge(a, b), ge(b, a))
        arms = [all_of(self._reduce(t), self._reduce(compare(k * arm + rest, 0))) for t, arm in zip(tests, (a, b))]
        either = any_of(*[self._reduce(arm) for arm in arms])
        return self._reduce(either) if isinstance(either, Cond) and either.op == "or" else either

    def restate(self, cond: Cond) -> Truth:
        """The plainest wording of an undecided condition."""
        solutions = self._solve(cond) if cond.weight > 2 else None
        if solutions is not None:
            short = solutions.as_condition()
            return cond if short is None else short
        if any(map(self.is_internal, cond.symbols)) or len(cond.symbols) > 3 or cond.weight > 64:
            return cond
        cases = self._without_choices(cond, 5)
        if cases != cond and isinstance(cases, Cond) and cases.op == "or":
            parts = {part for arm in cases.args if arm.op == "and" for part in arm.args}
            enough = any_of(
                *[part for part in sorted(parts) if self._implies(part, cases) or self._implies(part, cond)]
            )
            cases = self.simplify(any_of(enough, *[arm for arm in cases.args if not self._implies(arm, enough)]))
        return cases if weight_of(cases) <= cond.weight else cond

    def _without_choices(self, cond: Truth, depth: int) -> Truth:
        """The condition case by case, so that no min, max or conditional is left in it."""
        choices = [a for a in atoms_in_order(cond) if a.op == "select" or (a.op in ("min", "max") and len(a.args) == 2)]
        if not choices or not depth or len(choices) > 6:
            return cond
        test = choices[0].args[0] if choices[0].op == "select" else le(*choices[0].args)
        arms = []
        for premise in (test, negate(test)):
            case = self.fork()
            with contextlib.suppress(Contradiction):
                case.learn(premise)
                result = case._without_choices(case.simplify(cond), depth - 1)
                parts = result.args if isinstance(result, Cond) and result.op == "or" else (result,)
                arms += [self.simplify(all_of(premise, part)) for part in parts]
        simple: Truth = self.simplify(any_of(*arms))
        return simple

    def learn(self, cond: Truth) -> None:
        """Take a condition as true from now on."""
        cond = self.simplify(cond)
        if isinstance(cond, bool):
            if not cond:
                raise Contradiction
        elif cond.op == "and":
            for part in cond.args:
                self.learn(part)
        elif len(cond.symbols) == 1 and self._narrow(cond):
            self._revise(cond.symbols)
        elif not (cond.op == "eq" and self._eliminate(cond.args[0])):
            self.known[cond] = None
            self._forget()
            if cond.op in ("ge", "eq"):
                self._propagate(cond.args[0])
            if cond.op == "eq":
                self._propagate(-cond.args[0])

    def _narrow(self, cond: Cond) -> bool:
        (name,) = cond.symbols
        old = self.domains.get(name, ANY)
        form = linear(cond.args[0]) if cond.op in ("ge", "eq") and not old.extra else None
        if form is not None:
            _, k, c = form
            low, high = (-c, -c) if cond.op == "eq" else (-c, old.high) if k > 0 else (old.low, c)
            if old.step > 1:
                if cond.op == "eq" and (low - old.low) % old.step:
                    raise Contradiction
                low, high = low + (old.low - low) % old.step, high - (0 if high == INF else (high - old.low) % old.step)
            new = Domain(low, high, old.step)
        elif (solutions := self._solve(cond)) is not None:
            new, exact = solutions.domain()
            new = new if exact else new._replace(extra=(*old.extra, cond))
        else:
            return False
        if new.low > new.high:
            raise Contradiction
        self.domains[name] = new
        if new.low == new.high:
            self._assign(name, int(new.low))
        return True

    def _eliminate(self, size: Expr) -> bool:
        """Solve `size == 0` for a symbol, if one stands alone in it."""
        order = list(self.domains)
        alone = [
            (m[0], c)
            for m, c in size.terms
            if len(m) == 1 and abs(c) == 1 and m[0].op == "symbol" and m[0].args[0] in self.domains
            if m[0].args[0] not in symbols_of(size - c * of(m[0]))
        ]
        if not alone:
            return False

        def preference(pair: tuple[Atom, int]) -> tuple[bool, bool, int]:
            atom, c = pair  # total = past + seq reads better than seq = total - past
            return (
                self.is_internal(atom.args[0]),
                all(k * c < 0 for m, k in size.terms if m and m != (atom,)),
                (order.index(atom.args[0])),
            )

        atom, c = max(alone, key=preference)
        name, value = atom.args[0], of(atom) - c * size
        if not self.is_internal(name) and any(map(self.is_internal, symbols_of(value))):
            return False
        low, high, step, extra = self.domains[name]
        n = symbol(name)
        limits = [low == -INF or ge(n, int(low)), high == INF or le(n, int(high)), *extra]
        if step > 1:
            limits.append(eq(n % step, int(low) % step))
        self._assign(name, value)
        self._revise(frozenset([name]))
        for limit in limits:
            self.learn(limit)
        return True

    def is_internal(self, name: str) -> bool:
        """Whether a symbol is one that no formula should mention if it can be avoided."""
        return False

    def _assign(self, name: str, value: Size) -> None:
        replace = Substitution({name: value})
        self.solved = {other: replace(size) for other, size in self.solved.items()} | {name: value}

    def _revise(self, names: frozenset[str]) -> None:
        """Facts about solved symbols are learnt again in the remaining ones."""
        stale = [fact for fact in self.known if not fact.symbols.isdisjoint(names & self.solved.keys())]
        for fact in stale:
            del self.known[fact]
        self._forget()
        for fact in stale:
            self.learn(fact)

    def _propagate(self, size: Expr) -> None:
        """Bound each symbol of `size >= 0` by the extremes of the other terms."""
        for monomial, c in size.terms:
            if len(monomial) == 1:
                term = c * of(monomial[0])
                most = self.intervals.quick(size - term)[1]
                bound = ge(term, -int(most)) if most != INF else True
                if len(symbols_of(bound)) == 1 and bound not in self.known:
                    self.learn(bound)

    def _residue(self, size: Size, divisor: int) -> int | None:
        """`size % divisor`, if the symbols' steps fix it."""
        if isinstance(size, int):
            return size % divisor
        residue = 0
        for monomial, c in size.terms:
            domains = [self.domains.get(a.args[0], ANY) if a.op == "symbol" else ANY for a in monomial]
            if c * math.prod(d.step for d in domains if d.step > 1 and d.low % d.step == 0) % divisor == 0:
                continue
            if any(c * d.step % divisor for d in domains):
                return 0 if self.known and eq(size % divisor, 0) in self.known else None
            residue += c * math.prod(int(d.low) for d in domains)
        return residue % divisor


class _Simplifier(Substitution):
    def __init__(self, prover: Prover) -> None:
        super().__init__({})
        self.prover = prover

    def symbol(self, name: str) -> Any:
        solved = self.prover.solved
        return self.prover.simplify(solved[name]) if name in solved else symbol(name)

    def polynomial(self, size: Expr) -> Any:
        result = super().polynomial(size)
        if isinstance(result, Expr) and any(abs(c) > 1 and m and self._exact(m) for m, c in result.terms):
            result = total([self._cancel(monomial, c) for monomial, c in result.terms])
        if isinstance(result, Expr) and len(result.symbols) == 1 and result.weight > 3:
            short = periodic.closed_form(result, self.prover.domains.get(min(result.symbols), ANY))
            return short if short is not None and weight_of(short) < result.weight else result
        return result

    def _exact(self, monomial: tuple[Atom, ...]) -> list[Atom]:
        return [atom for atom in monomial if is_constant_division(atom) and self.prover._residue(*atom.args) == 0]

    def _cancel(self, monomial: tuple[Atom, ...], c: int) -> Size:
        """`2*(n//8)` is `n//4` when 8 divides n."""
        exact, factors = self._exact(monomial), []
        for atom in monomial:
            shared = math.gcd(c, atom.args[1]) if atom in exact else 1
            factors.append(floordiv(atom.args[0], atom.args[1] // shared) if shared > 1 else of(atom))
            c //= shared
        return product([c, *factors])

    def apply(self, atom: Atom, args: list[Any]) -> Any:
        prover = self.prover
        if isinstance(atom, Cond):
            return prover._reduce(rebuild(atom, args))
        if atom.op in ("min", "max"):
            return prover._extreme(atom.op, args)
        if atom.op == "select":
            return prover._select(*args)
        if atom.op == "floordiv" and isinstance(args[1], int) and args[1] > 0:
            residue = prover._residue(args[0], args[1])
            args = [args[0] - (residue or 0), args[1]]
        result = rebuild(atom, args)
        if atom.op in ("floordiv", "trunc"):
            low, high = prover.intervals.quick(result)
            return int(low) if low == high else result
        return result

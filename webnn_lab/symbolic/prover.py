"""Decides conditions and simplifies sizes, given what is known. Every answer is true, false or undecided.

Invariants:
- What is known is the conjunction of `domains`, `solved` and `known`. `learn` only adds to it, so an answer that was
  true or false stays so. `learn` may move a fact from one of the three to another, but never drops it.
- No value in `solved` and no condition in `known` mentions a solved symbol.
- `simplify` keeps the value at all sizes that satisfy what is known, and claims nothing about other sizes.
- A question costs a bounded time, however long the graph before it. It looks only at recent facts, stays out of deep
  named parts, and pays for each open-ended step from the `Effort`. Any of these can only leave it undecided.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable
from typing import Any, Self

from webnn_lab.symbolic import logic, periodic
from webnn_lab.symbolic.expr import (
    Atom,
    Expr,
    Extreme,
    Junction,
    Size,
    atoms_of,
    common_factor,
    constant_of,
    exact_quotient,
    extreme,
    is_deep,
    of,
    product,
    split,
    symbol,
    symbols_of,
    weight_of,
)
from webnn_lab.symbolic.intervals import ANY, INF, Domain, Effort, Interval, Intervals, Residues
from webnn_lab.symbolic.logic import Cond, Truth, all_of, any_of, eq, ge, le, ne, negate
from webnn_lab.symbolic.walk import Substitution, Walker, rebuild

_MAX_CASES = 3  # how deep assumptions may nest
_MAX_FACTS = 12  # how many known inequalities one proof tries
_RECENT = 64  # how many of the latest facts those are chosen from
_MAX_PARTS = 6  # of a min, max, "and" or "or" whose parts are compared with each other
_MAX_SPLIT_WEIGHT = 24  # of a comparison that is split into cases
_MAX_EXTRA = 16  # conditions in the domain of one symbol


class Contradiction(Exception):
    """What is known cannot all be true."""


def linear(size: Expr) -> tuple[str, int, int] | None:
    """`(name, k, c)` if the size is `k*name + c`."""
    monomial, k = size.terms[-1]
    if size.weight == 1 and monomial[0].op == "symbol":
        return monomial[0].args[0], k, constant_of(size)
    return None


def _cases_of(choice: Atom) -> list[tuple[Truth, Size]] | None:
    """When a conditional, or the min or max of two sizes, takes each of its arms."""
    if choice.op == "select":
        test, a, b = choice.args
        return [(test, a), (negate(test), b)]
    if len(choice.args) > 2:
        return None
    a, b = choice.args
    beats = le if choice.op == "min" else ge
    return [(beats(a, b), a), (beats(b, a), b)]


class Prover:
    def __init__(self, effort: Effort | None = None) -> None:
        self.domains: dict[str, Domain] = {}
        """In order of declaration: an equation is solved for its latest symbol."""
        self.solved: dict[str, Size] = {}
        self.known: dict[Cond, None] = {}
        """True conditions that the domains do not capture."""
        self._cases = 0
        """How many assumptions of one proof this prover is inside."""
        self._effort = effort or Effort()
        self._trends = periodic.Trends()
        self._deep_bounds: dict[Atom, Interval] = {}
        self._replace_solved = Substitution(self.solved)
        """Made anew only when `solved` changes, since it walks through deep parts."""
        self._forget()

    def _forget(self) -> None:
        """Drop the answers so far. They are still right, but what was undecided may not be any more."""
        self.intervals = Intervals(self.domains, self._effort, self._deep_bounds)
        self._simplifier = _Simplifier(self)
        self._verdicts: dict[Cond, bool | None] = {}
        self._simple: dict[Expr | Atom, object] = {}

    def __getstate__(self) -> dict[str, object]:
        """Without the caches."""
        caches = ("_trends", "_deep_bounds", "_replace_solved", "intervals", "_simplifier", "_verdicts", "_simple")
        return {name: value for name, value in vars(self).items() if name not in caches}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._trends, self._deep_bounds, self._replace_solved = periodic.Trends(), {}, Substitution(self.solved)
        self._forget()

    def fork(self) -> Self:
        """A prover that knows the same and shares the budget. What it learns stays with it."""
        twin = copy.copy(self)
        twin.domains, twin.solved, twin.known = dict(self.domains), dict(self.solved), dict(self.known)
        twin._trends, twin._replace_solved = self._trends, self._replace_solved
        twin._deep_bounds = dict(self._deep_bounds)
        twin._forget()
        return twin

    def assuming(self, cond: Truth) -> Self | None:
        """A fork that takes the condition as true, or None if it cannot be."""
        case = self.fork()
        try:
            case.learn(cond)
        except Contradiction:
            return None
        return case

    def can_afford_a_case(self) -> bool:
        """Pays for an assumption, which may have to learn every known fact again."""
        with self._effort:
            if not self._effort.spend(10 + (len(self.known) + len(self.domains) + len(self._deep_bounds)) // 16):
                return False
            return not any(map(is_deep, self.known)) and self._effort.spend(sum(map(weight_of, self.known)) // 4)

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

    def _extreme(self, op: Extreme, sizes: Iterable[Size]) -> Size:
        """Without the arguments that another one always beats."""
        result = extreme(op, sizes)
        atom = result.atom if isinstance(result, Expr) else None
        if atom is None or atom.op != op:
            return result
        beats = le if op == "min" else ge
        kept = list(atom.args)
        rivals = atom.args if len(kept) <= _MAX_PARTS else [arg for arg in kept if isinstance(arg, int)]
        for arg in sorted(atom.args, key=weight_of, reverse=True):
            if any(other is not arg and other in kept and self._verdict(beats(other, arg)) for other in rivals):
                kept.remove(arg)
        return result if len(kept) == len(atom.args) else extreme(op, kept)

    def _select(self, cond: Truth, a: Size, b: Size) -> Size:
        """One arm alone, if it equals the other wherever that is taken."""
        if isinstance(cond, Cond) and a != b and (isinstance(a, Expr) or isinstance(b, Expr)):
            if self.implies(cond, eq(a, b)):
                return b
            if self.implies(negate(cond), eq(a, b)):
                return a
        return logic.select(cond, a, b)

    def implies(self, premise: Truth, conclusion: Truth) -> bool:
        """True only if the conclusion is proved under the premise. False says nothing."""
        if self._cases >= _MAX_CASES or symbols_of(premise).isdisjoint(symbols_of(conclusion)):
            return conclusion is True
        if is_deep(premise) or is_deep(conclusion):
            return premise == conclusion
        names = symbols_of(premise, conclusion)
        if len(names) == 1:
            return self._verdict(any_of(negate(premise), conclusion)) is True
        if sum(map(self.is_internal, names)) > 1:
            return False  # relations between sizes from data are costly to explore, and decide no formula
        with self._effort:
            if not self._effort.spend(weight_of(conclusion) // 4) or not self.can_afford_a_case():
                return False
            self._cases += 1  # the fork inherits this
            try:
                case = self.assuming(premise)
            finally:
                self._cases -= 1
            return case is None or case.proves(conclusion)

    def _verdict(self, cond: Truth) -> bool | None:
        """The answer for a condition as it stands, without simplifying it."""
        if isinstance(cond, bool):
            return cond
        if cond not in self._verdicts:
            self._verdicts[cond] = None  # a proof may not rest on itself
            with self._effort:
                self._verdicts[cond] = self._find_verdict(cond)
        return self._verdicts[cond]

    def _find_verdict(self, cond: Cond) -> bool | None:
        if self.known and (cond in self.known or negate(cond) in self.known):
            return cond in self.known
        if cond.op in ("and", "or"):
            return self._junction_verdict(cond.op, cond)
        size = cond.args[0]
        verdict = self._is_not_negative(size) if cond.op == "ge" else self._is_zero(size)
        if verdict is not None:
            return not verdict if cond.op == "ne" else verdict
        if form := linear(size):
            domain = self.domains.get(form[0], ANY)
            if domain.step == 1 and not domain.extra:
                return None  # for a plain range the bounds were exact
        solutions = self.solutions(cond)
        return None if solutions is None else solutions.verdict()

    def _junction_verdict(self, op: Junction, cond: Cond) -> bool | None:
        verdict = logic.combine(op, [self._verdict(part) for part in cond.args])
        if verdict is not None:
            return verdict
        if (solutions := self.solutions(cond)) is not None:
            return solutions.verdict()
        # An "or" is true if the rest holds wherever its first part fails. An "and" is false if its negation is true.
        first, *rest = cond.args if op == "or" else map(negate, cond.args)
        return op == "or" if self.implies(negate(first), any_of(*rest)) else None

    def solutions(self, cond: Cond) -> periodic.Solutions | None:
        """Exactly where a condition in one symbol holds, if that can be found."""
        if len(cond.symbols) > 1 or is_deep(cond):
            return None
        with self._effort:
            return periodic.solve(cond, self.domains.get(min(cond.symbols), ANY), self._effort, self._trends)

    def _is_not_negative(self, size: Size) -> bool | None:
        if self._never_negative(size):
            return True
        return False if self._never_negative(-1 - size) else None

    def _recent_facts(self, size: Expr) -> list[Cond]:
        """The latest inequalities and equations that share a symbol with the size, oldest first."""
        recent = itertools.islice(reversed(self.known), _RECENT)
        related = [fact for fact in recent if fact.op in ("ge", "eq") and not fact.symbols.isdisjoint(size.symbols)]
        return related[:_MAX_FACTS][::-1]

    def _never_negative(self, size: Size) -> bool:
        """By its bounds; or because it is at least one known quantity that is never negative, or a sum of two."""
        if self.intervals.lower(size, 0) >= 0:
            return True
        if not self.known or isinstance(size, int):
            return False
        facts = self._recent_facts(size)
        if not self._effort.spend(len(facts)):
            return False
        slack = [fact.args[0] for fact in facts] + [-fact.args[0] for fact in facts if fact.op == "eq"]
        pairs = [a + b for a, b in itertools.combinations(slack, 2)] if len(slack) <= 4 else []
        return any(self.intervals.lower(size - part, 0, 2) >= 0 for part in slack + pairs)

    def _is_zero(self, size: Expr) -> bool | None:
        recent = itertools.islice(reversed(self.known), _RECENT)
        if any(fact.op == "eq" and exact_quotient(size, fact.args[0]) is not None for fact in recent):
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
            return self._prune(cond.op, cond)
        cases = self._by_cases(cond)
        return cases if weight_of(cases) <= cond.weight else cond

    def _prune(self, op: Junction, cond: Cond) -> Truth:
        """Without the parts that the remaining ones make redundant, heaviest first."""
        parts = list(cond.args)
        if len(parts) > _MAX_PARTS:
            return cond
        for part in sorted(parts, key=weight_of, reverse=True):
            others = [other for other in parts if other is not part]
            rest = logic.join(op, others)
            premise, conclusion = (part, rest) if op == "or" else (rest, part)
            if others and self.implies(premise, conclusion):
                parts = others
        return logic.join(op, parts)

    def _by_cases(self, cond: Cond) -> Truth:
        """A comparison with its one min, max or conditional spelled out.

        It is `k*choice + rest` against 0. The two cases together cover all sizes, and in each the choice is its arm.
        Those of a min or a max overlap where the arms are equal, which does no harm and keeps them simple.
        """
        choices = [atom for atom in atoms_of(cond.args[0]) if atom.op in ("min", "max", "select")]
        if len(choices) != 1 or cond.weight > _MAX_SPLIT_WEIGHT:
            return cond
        cases = _cases_of(choices[0])
        k, rest = split(cond.args[0], choices[0])
        if cases is None or not isinstance(k, int) or not self._effort.spend(4):
            return cond
        compare = logic.COMPARISONS[cond.op]
        arms = [all_of(self._reduce(test), self._reduce(compare(k * arm + rest, 0))) for test, arm in cases]
        either = any_of(*[self._reduce(arm) for arm in arms])
        return self._reduce(either) if isinstance(either, Cond) and either.op == "or" else either

    def learn(self, cond: Truth) -> None:
        """Take a condition as true from now on: as a narrower domain, as a solved symbol, or else as it stands."""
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
        """Put an undecided condition in one symbol into its domain, if the domain can say all of it."""
        (name,) = cond.symbols
        old = self.domains.get(name, ANY)
        form = linear(cond.args[0]) if cond.op in ("ge", "eq") and not old.extra else None
        if form is not None:
            _, k, c = form  # a comparison in normal form has k = 1, or k = -1 for an upper bound
            if cond.op == "eq":
                new = old.within(-c, -c)
            elif k > 0:
                new = old.within(-c, INF)
            else:
                new = old.within(-INF, c)
        elif (solutions := self.solutions(cond)) is not None:
            if solutions.verdict() is False:
                raise Contradiction
            new, exact = solutions.domain()
            if not exact and len(old.extra) >= _MAX_EXTRA:
                return False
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
                order.index(atom.args[0]),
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
        stale = {other: size for other, size in self.solved.items() if isinstance(size, Expr) and name in size.symbols}
        self.solved = self.solved | {other: replace(size) for other, size in stale.items()} | {name: value}
        self._replace_solved = Substitution(self.solved)

    def _revise(self, names: frozenset[str]) -> None:
        """Facts about solved symbols are learnt again in the remaining ones."""
        solved = {name for name in names if name in self.solved}
        stale = [fact for fact in self.known if not fact.symbols.isdisjoint(solved)] if solved else []
        for fact in stale:
            del self.known[fact]
        self._forget()
        for fact in stale:
            self.learn(fact)

    def _propagate(self, size: Expr) -> None:
        """Bound each symbol of `size >= 0` by the extremes of the other terms."""
        for monomial, c in size.terms:
            if len(monomial) == 1 and len(monomial[0].symbols) == 1:
                term = c * of(monomial[0])
                most = self.intervals.quick(size - term)[1]
                bound = ge(term, -int(most)) if most != INF else True
                if len(symbols_of(bound)) == 1 and bound not in self.known:
                    self.learn(bound)


class _Simplifier(Substitution):
    def __init__(self, prover: Prover) -> None:
        super().__init__({})
        self.prover = prover
        self.residues = Residues(prover.domains, prover.known)

    def symbol(self, name: str) -> Any:
        solved = self.prover.solved
        return self.prover.simplify(solved[name]) if name in solved else symbol(name)

    def is_closed(self, named: Atom) -> bool:
        return is_deep(named)

    def visit(self, atom: Atom) -> Any:
        if atom.op == "named" and is_deep(atom):
            return self.prover._replace_solved(of(atom))
        return Walker.visit(self, atom)

    def polynomial(self, size: Expr) -> Any:
        result = super().polynomial(size)
        if isinstance(result, Expr):
            result = self.residues.cancelled(result)
        if isinstance(result, Expr) and len(result.symbols) == 1 and result.weight > 3 and not is_deep(result):
            domain = self.prover.domains.get(min(result.symbols), ANY)
            short = periodic.closed_form(result, domain, self.prover._trends)
            return short if short is not None and weight_of(short) < result.weight else result
        return result

    def apply(self, atom: Atom, args: list[Any]) -> Any:
        prover = self.prover
        if isinstance(atom, Cond):
            return prover._reduce(rebuild(atom, args))
        if atom.op in ("min", "max"):
            return prover._extreme(atom.op, args)
        if atom.op == "select":
            return prover._select(*args)
        if atom.op == "floordiv" and isinstance(args[1], int) and args[1] > 0:
            residue = self.residues.of(args[0], args[1])
            args = [args[0] - (residue or 0), args[1]]
        result = rebuild(atom, args)
        if atom.op in ("floordiv", "trunc"):
            low, high = prover.intervals.quick(result)
            return int(low) if low == high else result
        return result

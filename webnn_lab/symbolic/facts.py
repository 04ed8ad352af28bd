"""What one pass over a graph knows about its sizes, and which node each requirement came from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from webnn_lab.base.errors import ShapeError
from webnn_lab.symbolic.expr import Expr, Size, symbol
from webnn_lab.symbolic.intervals import INF, Domain
from webnn_lab.symbolic.logic import Cond, Truth, all_of, any_of, eq, ge, le, negate
from webnn_lab.symbolic.prover import Contradiction, Prover


@dataclass(frozen=True)
class Origin:
    """The node that is being looked at, and a clause that shows its input shapes."""

    node: str = ""
    context: str = ""


@dataclass(frozen=True)
class Constraint:
    """Something that the sizes must satisfy. `node` is empty for a bound that the user gave."""

    condition: Truth
    node: str
    reason: str
    context: str = ""

    def __str__(self) -> str:
        return f"{self.condition}  ({self.node + ': ' if self.node else ''}{self.reason})"

    def explain(self) -> str:
        if not self.node:
            return f"It needs {self.condition}: {self.reason}."
        return f"{self.node} {self.context},\n  which needs {self.condition}: {self.reason}."


@dataclass(frozen=True)
class Unknown:
    """A size that has no formula.

    Its `kind` is "data" if it depends on the values in a tensor, "flag" if it is the value of a boolean input, and
    "unknown" if it follows from shapes or from an operator in a way that we could not follow.
    """

    name: str
    kind: str
    node: str
    reason: str
    min: Size = 0
    max: Size | None = None


class Facts(Prover):
    def __init__(self) -> None:
        super().__init__()
        self.constraints: list[Constraint] = []
        self.assumptions: list[Constraint] = []
        """Where these fail the graph may still run, but the formulas do not apply."""
        self.unknowns: dict[str, Unknown] = {}
        self.declared: dict[str, Domain] = {}
        """Each symbol's domain before any constraint."""
        self.usual: dict[str, Size] = {}
        """Relations that callers keep although the graph does not enforce them; for choosing example sizes."""
        self.broadcasts: dict[Size, frozenset[Size]] = {}
        self.when: Truth = True
        """The condition under which the present branch runs."""

    def origin(self) -> Origin:
        """Where a requirement that is made now comes from."""
        return Origin()

    def is_internal(self, name: str) -> bool:
        return name in self.unknowns

    def declare(self, name: str, low: float, high: float = INF) -> Expr:
        self.domains[name] = self.declared[name] = Domain(low, high)
        return symbol(name)

    def unknown(self, name: str, kind: str, reason: str, low: Size = 0, high: Size | None = None) -> Size:
        """A fresh symbol for a size without a formula."""
        if high is not None and self.same(low, high):
            return low
        stem, count = name, 1
        while name in self.declared:
            count += 1
            name = f"{stem}_{count}"
        self.unknowns[name] = Unknown(name, kind, self.origin().node, reason, low, high)
        size = self.declare(name, max(0, self.intervals.quick(low)[0]), INF)
        self.learn(all_of(ge(size, low), high is None or le(size, high)))
        return size

    def require(self, cond: Truth, reason: str) -> None:
        """Record what the present node needs. Raises ShapeError if no sizes provide it."""
        simple = self.simplify(cond)
        if simple is True:
            return
        stated = self.restate(simple) if isinstance(simple, Cond) else simple
        try:
            self.learn(stated)
        except Contradiction:
            raise self.failure(reason, cond) from None
        self._record(self.constraints, stated, reason)

    def require_equal(self, a: Size, b: Size, reason: str) -> Size:
        """Require two sizes to be equal, and return the simpler."""
        if a == b:
            return a
        self.require(eq(a, b), reason)
        simpler: Size = min(self.simplify(a), self.simplify(b), key=self._cost)
        return simpler

    def _cost(self, size: Size) -> tuple[bool, int]:
        return (False, 0) if isinstance(size, int) else (any(map(self.is_internal, size.symbols)), size.weight)

    def assume(self, cond: Truth, reason: str) -> bool:
        """Record a limit of the formulas. False if the condition never holds."""
        cond = self.simplify(cond)
        for part in () if isinstance(cond, bool) else cond.args if cond.op == "and" else (cond,):
            if self.when is True and part.op == "ge":  # of limits on one quantity, the tightest is enough
                gaps = [
                    (a, part.args[0] - a.condition.args[0])
                    for a in self.assumptions
                    if isinstance(a.condition, Cond) and a.condition.op == "ge"
                ]
                if any(isinstance(gap, int) and gap >= 0 for _, gap in gaps):
                    continue
                self.assumptions[:] = [
                    a for a in self.assumptions if not any(a is b and isinstance(gap, int) for b, gap in gaps)
                ]
            self._record(self.assumptions, part, reason)
        return cond is not False

    def _record(self, ledger: list[Constraint], cond: Truth, reason: str) -> None:
        cond = any_of(negate(self.when), cond)
        if all(entry.condition != cond for entry in ledger):
            origin = self.origin()
            ledger.append(Constraint(cond, origin.node, reason, origin.context))

    def failure(self, reason: str, cond: Truth = False) -> ShapeError:
        origin = self.origin()
        subject = f"{origin.node} {origin.context}, but {reason}" if origin.node else reason[0].upper() + reason[1:]
        if isinstance(cond, bool):
            return ShapeError(f"{subject}.")
        earlier = [c for c in self.constraints if isinstance(c.condition, Cond) and c.condition.symbols & cond.symbols]
        given = "".join(f"\n  given {constraint}" for constraint in earlier[-4:])
        return ShapeError(f"{subject}: no sizes give {cond}.{given}")

    def fork(self) -> Self:
        twin = super().fork()
        twin.broadcasts = dict(self.broadcasts)
        return twin

    def branch(self, cond: Truth) -> Self | None:
        """The facts inside a branch, or None if it never runs. What it requires is recorded here, as conditional."""
        inner = self.fork()
        inner.when = all_of(self.when, cond)
        try:
            inner.learn(cond)
        except Contradiction:
            return None
        return inner

    def leave(self, inner: Facts) -> None:
        """Take over the symbols that a branch introduced."""
        for name in inner.domains.keys() - self.domains.keys():
            self.domains[name] = Domain(0)

    def detached(self) -> Self:
        """A copy whose further requirements do not reach this one."""
        twin = self.fork()
        twin.constraints, twin.assumptions = list(self.constraints), list(self.assumptions)
        twin.unknowns, twin.declared, twin.usual = dict(self.unknowns), dict(self.declared), dict(self.usual)
        return twin

    def adopt(self, other: Facts) -> None:
        """Start from all that another pass found."""
        twin = other.detached()
        vars(self).update({name: getattr(twin, name) for name in vars(Facts())})
        self._forget()

"""The plainest wording of a condition that the prover cannot decide, for the constraints that people read.

Every function here returns a condition that is equivalent to the given one, under what the prover knows.
"""

from __future__ import annotations

from webnn_lab.symbolic.expr import Atom, is_deep, weight_of
from webnn_lab.symbolic.logic import Cond, Truth, all_of, any_of, le, negate, parts_of
from webnn_lab.symbolic.prover import Prover
from webnn_lab.symbolic.walk import atoms_in_order

_MAX_SYMBOLS = 3
_MAX_WEIGHT = 64
_MAX_CHOICES = 6
_MAX_SPLITS = 5


def restate(prover: Prover, cond: Cond) -> Truth:
    if is_deep(cond):
        return cond
    solutions = prover.solutions(cond) if cond.weight > 2 else None
    if solutions is not None:
        short = solutions.as_condition()
        return cond if short is None else short
    if any(map(prover.is_internal, cond.symbols)) or len(cond.symbols) > _MAX_SYMBOLS or cond.weight > _MAX_WEIGHT:
        return cond
    cases = _without_choices(prover, cond, _MAX_SPLITS)
    if cases != cond and isinstance(cases, Cond) and cases.op == "or":
        cases = _merged(prover, cases, cond)
    return cases if weight_of(cases) <= cond.weight else cond


def _merged(prover: Prover, cases: Cond, cond: Cond) -> Truth:
    """`cases` is an "or" that equals `cond`. A part of a case that is enough alone replaces the cases that have it."""
    parts = sorted({part for case in cases.args if case.op == "and" for part in case.args})
    enough = any_of(*[part for part in parts if prover.implies(part, cases) or prover.implies(part, cond)])
    others = [case for case in cases.args if not prover.implies(case, enough)]
    merged: Truth = prover.simplify(any_of(enough, *others))
    return merged


def _is_choice(atom: Atom) -> bool:
    return atom.op == "select" or (atom.op in ("min", "max") and len(atom.args) == 2)


def _without_choices(prover: Prover, cond: Truth, splits: int) -> Truth:
    """The condition case by case, so that no min, max or conditional is left in it.

    For the test t of the innermost choice, `cond` is `(t and cond under t) or (not t and cond under not t)`.
    """
    choices = list(filter(_is_choice, atoms_in_order(cond)))
    if not choices or not splits or len(choices) > _MAX_CHOICES or not prover.can_afford_a_case():
        return cond
    test = choices[0].args[0] if choices[0].op == "select" else le(*choices[0].args)
    cases = []
    for premise in (test, negate(test)):
        if (supposing := prover.supposing(premise)) is not None:
            within = _without_choices(supposing, supposing.simplify(cond), splits - 1)
            cases += [prover.simplify(all_of(premise, part)) for part in parts_of(within, "or")]
    either: Truth = prover.simplify(any_of(*cases))
    return either

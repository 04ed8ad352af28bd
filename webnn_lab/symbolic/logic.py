"""Conditions on sizes. One that holds or fails for all integers is a plain `bool`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from webnn_lab.symbolic.expr import (
    Atom,
    Expr,
    Junction,
    Size,
    bounded,
    constant_of,
    content,
    is_constant_division,
    of,
    shrink,
)


class Cond(Atom):
    """`x >= 0`, `x == 0` or `x != 0` (ops "ge", "eq", "ne"), or an "and" or "or" of those."""

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is undecided: ask Facts.decide")


Truth: TypeAlias = bool | Cond


def _lone_atom(size: Expr) -> tuple[Atom, int, int] | None:
    """`(atom, k, c)` if the size is `k*atom + c`."""
    monomial, k = size.terms[-1]
    c = constant_of(size)
    return (monomial[0], k, c) if len(monomial) == 1 and len(size.terms) == 1 + (c != 0) else None


def _compare(op: Literal["ge", "eq", "ne"], size: Size) -> Truth:
    if isinstance(size, int):
        return size >= 0 if op == "ge" else (size == 0) == (op == "eq")
    scale = content(size)
    if op != "ge" and constant_of(size) % scale:
        return op == "ne"
    size = shrink(size, scale)
    assert isinstance(size, Expr)
    if op != "ge" and size.terms[-1][1] < 0:
        return _compare(op, -size)
    if lone := _lone_atom(size):
        atom, k, c = lone
        if op == "ge" and is_constant_division(atom):
            x, d = atom.args
            return ge(x, -c * d) if k > 0 else lt(x, (c + 1) * d)
        if atom.op == "select" and isinstance(atom.args[1], int) and isinstance(atom.args[2], int):
            test, a, b = atom.args
            then, otherwise = _compare(op, k * a + c), _compare(op, k * b + c)
            if then == otherwise:
                return then
            return test if then else negate(test)
    return Cond(op, bounded(size))


def ge(a: Size, b: Size) -> Truth:
    return _compare("ge", a - b)


def le(a: Size, b: Size) -> Truth:
    return _compare("ge", b - a)


def gt(a: Size, b: Size) -> Truth:
    return _compare("ge", a - b - 1)


def lt(a: Size, b: Size) -> Truth:
    return _compare("ge", b - a - 1)


def eq(a: Size, b: Size) -> Truth:
    return a == b or _compare("eq", a - b)


def ne(a: Size, b: Size) -> Truth:
    return a != b and _compare("ne", a - b)


COMPARISONS = {"ge": ge, "le": le, "gt": gt, "lt": lt, "eq": eq, "ne": ne}


@functools.lru_cache(4096)  # the long conditions of a chain of nodes share most of their parts
def negate(cond: Truth) -> Truth:
    if isinstance(cond, bool):
        return not cond
    if cond.op in ("and", "or"):
        return join("or" if cond.op == "and" else "and", map(negate, cond.args))
    if cond.op == "ge":
        return lt(cond.args[0], 0)
    return Cond("ne" if cond.op == "eq" else "eq", *cond.args)


def join(op: Junction, conds: Iterable[Truth]) -> Truth:
    """The "and" or "or" of some conditions."""
    decisive = op == "or"
    parts: set[Cond] = set()
    for cond in conds:
        if cond is decisive:
            return decisive
        if isinstance(cond, Cond):
            parts.update(cond.args if cond.op == op else (cond,))
    if len(parts) < 2:
        return parts.pop() if parts else not decisive
    return Cond(op, *sorted(parts))


def parts_of(cond: Truth, op: Junction) -> tuple[Truth, ...]:
    """The conditions whose "and" or "or" this is."""
    return cond.args if isinstance(cond, Cond) and cond.op == op else (cond,)


def combine(op: Junction, verdicts: Sequence[bool | None]) -> bool | None:
    """The "and" or "or" of verdicts, where None is undecided."""
    decisive = op == "or"
    if decisive in verdicts:
        return decisive
    return None if None in verdicts else not decisive


def all_of(*conds: Truth) -> Truth:
    return join("and", conds)


def any_of(*conds: Truth) -> Truth:
    return join("or", conds)


def select(cond: Truth, a: Size, b: Size) -> Size:
    """`a if cond else b`."""
    if isinstance(cond, bool):
        return a if cond else b
    if cond.op == "ne":
        return select(negate(cond), b, a)
    a, b = _branch(a, cond, 1), _branch(b, cond, 2)
    if a == b or (cond.op == "eq" and cond.args[0] in (a - b, b - a)):
        return b
    return of(Atom("select", cond, bounded(a), bounded(b)))


def _branch(size: Size, cond: Cond, index: int) -> Size:
    """Inside one arm of a conditional, another on the same condition is decided."""
    atom = size.atom if isinstance(size, Expr) else None
    return atom.args[index] if atom is not None and atom.op == "select" and atom.args[0] == cond else size

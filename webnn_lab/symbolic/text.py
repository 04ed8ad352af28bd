"""Sizes and conditions as text that reads like Python, and that `parse` reads back."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from webnn_lab.symbolic.expr import (
    Atom,
    Expr,
    Size,
    atoms_of,
    constant_of,
    exact_quotient,
    from_terms,
    is_constant_division,
    split,
    terms_of,
    weight_of,
)
from webnn_lab.symbolic.float_sizes import Real
from webnn_lab.symbolic.walk import Walker, atoms_in_order

CHOICE, OR, AND, COMPARISON, SUM, DIVISION, PRODUCT, TIGHT = range(8)
KEYWORDS = frozenset({"if", "else", "and", "or", "where", "True", "False"})
_PLAIN_NAME = re.compile(r"[^\W\d]\w*")


class Piece(NamedTuple):
    text: str
    binding: int = TIGHT


class Remainder(NamedTuple):
    """A size written as `factor * (top % divisor) + rest`."""

    factor: Size
    top: Size
    divisor: Size
    rest: Size


def find_remainder(size: Expr) -> Remainder | None:
    """Recover a `%`, if the size is shorter with one."""
    for atom in atoms_of(size):
        if atom.op == "floordiv":
            top, divisor = atom.args
            k, others = split(size, atom)
            factor = exact_quotient(-k, divisor)
            if factor is None or weight_of(rest := others - factor * top) >= weight_of(others):
                continue
            if isinstance(divisor, int) and isinstance(factor, int) and factor < 0:
                flipped = rest + factor * (divisor - 1)  # -(x % d) is (d - 1 - x) % d - (d - 1)
                if constant_of(flipped) == 0:
                    return Remainder(-factor, divisor - 1 - top, divisor, flipped)
            return Remainder(factor, top, divisor, rest)
    return None


def _factors(size: Expr) -> tuple[Size, Size] | None:
    """`(h + 1)*(w + 1)` from its expansion: two sums in different symbols."""
    if len(size.terms) < 4 or not 2 <= len(size.symbols) <= 8:
        return None
    for name in sorted(size.symbols):
        parts = [
            (tuple(a for a in m if name in a.symbols), tuple(a for a in m if name not in a.symbols), c)
            for m, c in size.terms
        ]
        first = [(own, c) for own, others, c in parts if others == parts[-1][1]]
        scale = math.gcd(*[c for _, c in first]) * (1 if first[-1][1] > 0 else -1)
        factor = from_terms([(own, c // scale) for own, c in first])
        if 1 < len(first) < len(parts) and (rest := exact_quotient(size, factor)) is not None:
            return factor, rest
    return None


def short_name(atom: Atom) -> str:
    return str.__str__(atom)[:10]


class Printer(Walker):
    """Python's notation. Other languages override the pieces that differ."""

    times = "*"
    operators = {"and": "and", "or": "or", "eq": "==", "ne": "!="}  # noqa: RUF012

    def mark(self, sign: str) -> str:
        """An operator, a keyword or punctuation, with the spaces around it."""
        return sign

    def word(self, name: str) -> str:
        """The name of a function, or of a large sub-expression."""
        return name

    def operand(self, piece: Piece, binding: int) -> str:
        """A piece in brackets, unless it binds at least this tightly."""
        return piece.text if piece.binding >= binding else self.mark("(") + piece.text + self.mark(")")

    def constant(self, number: float) -> Piece:
        return Piece(repr(number), TIGHT if number >= 0 else SUM)

    def symbol(self, name: str) -> Piece:
        plain = _PLAIN_NAME.fullmatch(name) and name not in KEYWORDS
        return Piece(name if plain else "`" + name.replace("`", "``") + "`")

    def call(self, name: str, args: list[Piece]) -> Piece:
        return Piece(self.word(name) + self.mark("(") + self.mark(", ").join(arg.text for arg in args) + self.mark(")"))

    def rounded(self, operation: str, bits: int, args: list[Piece]) -> Piece:
        return self.call(f"{operation}{bits}", args)

    def quotient(self, a: Piece, b: Piece) -> Piece:
        return Piece(f"{self.operand(a, PRODUCT)}//{self.operand(b, TIGHT)}", DIVISION)

    def remainder(self, a: Piece, b: Piece) -> Piece:
        return Piece(self.operand(a, PRODUCT) + self.mark(" % ") + self.operand(b, TIGHT), DIVISION)

    def choice(self, cond: Piece, a: Piece, b: Piece) -> Piece:
        then, test, otherwise = (self.operand(piece, OR) for piece in (a, cond, b))
        return Piece(then + self.mark(" if ") + test + self.mark(" else ") + otherwise, CHOICE)

    def named(self, atom: Atom, value: Piece) -> Piece:
        return Piece(self.word(short_name(atom)))

    def polynomial(self, size: Expr) -> Piece:
        return self._sum(self._summands(size))

    def _summands(self, size: Size) -> list[tuple[int, list[Piece]]]:
        if isinstance(size, Expr):
            if found := find_remainder(size):
                piece = self.remainder(self(found.top), self(found.divisor))
                first = (found.factor, [piece]) if isinstance(found.factor, int) else (1, [self(found.factor), piece])
                return [first, *self._summands(found.rest)]
            if factors := _factors(size):
                return [(1, [self(factor) for factor in factors])]
            shift = constant_of(size)
            core = size - shift
            if shift and isinstance(core, Expr) and core.atom is not None and is_constant_division(core.atom):
                top, divisor = core.atom.args
                if constant_of(top):  # (n + 1)//2 - 1 reads better as (n - 1)//2
                    return [(1, [self.quotient(self(top + shift * divisor), self.constant(divisor))])]
        ordered = sorted(terms_of(size), key=lambda term: -len(term[0]))
        return [(c, [self.done[atom] for atom in monomial]) for monomial, c in ordered]

    def _sum(self, summands: list[tuple[int, list[Piece]]]) -> Piece:
        if not summands:
            return self.constant(0)
        if summands[0][0] < 0:
            summands = sorted(summands, key=lambda summand: summand[0] < 0)
        text = ""
        for c, factors in summands:
            factors = factors if abs(c) == 1 and factors else [self.constant(abs(c)), *factors]
            term = factors[0]
            if len(factors) > 1:
                term = Piece(self.mark(self.times).join(self.operand(factor, PRODUCT) for factor in factors), PRODUCT)
            if len(summands) == 1 and c > 0:
                return term
            if text:
                text += self.mark(" - " if c < 0 else " + ") + self.operand(term, DIVISION)
            else:
                text = self.mark("-") + self.operand(term, PRODUCT) if c < 0 else self.operand(term, DIVISION)
        return Piece(text, SUM)

    def visit(self, atom: Atom) -> Piece:
        if atom.op in ("ge", "eq", "ne"):
            return self._comparison(atom.op, atom.args[0])
        args = [self.value(arg) for arg in atom.args]
        if atom.op in ("and", "or"):
            text = self.mark(f" {self.operators[atom.op]} ").join(self.operand(arg, COMPARISON) for arg in args)
            return Piece(text, AND if atom.op == "and" else OR)
        if atom.op == "named":
            return self.named(atom, args[0])
        if atom.op == "select":
            return self.choice(*args)
        if isinstance(atom, Real):
            return self.rounded(atom.operation, atom.bits, args)
        return self.quotient(*args) if atom.op == "floordiv" else self.call(atom.op, args)

    def _comparison(self, op: str, size: Expr) -> Piece:
        found = find_remainder(size)
        if found and isinstance(found.factor, int) and isinstance(found.rest, int):
            flip = found.factor < 0
            left = self._sum([(abs(found.factor), [self.remainder(self(found.top), self(found.divisor))])])
            right = self.constant(found.rest if flip else -found.rest)
        else:
            flip = not any(monomial and c > 0 for monomial, c in size.terms)
            terms = terms_of(-size if flip else size)
            left = self(from_terms([(m, c) for m, c in terms if m and c > 0]))
            right = self(from_terms([(m, -c) for m, c in terms if not m or c < 0]))
        sign = self.operators.get(op) or ("<=" if flip else ">=")
        return Piece(self.operand(left, SUM) + self.mark(f" {sign} ") + self.operand(right, SUM), COMPARISON)


class _Brief(Printer):
    """A name stands for its part, so what lies under it need not be visited."""

    def is_closed(self, named: Atom) -> bool:
        return True

    def visit(self, atom: Atom) -> Piece:
        return Piece(short_name(atom)) if atom.op == "named" else super().visit(atom)


def to_text(item: object) -> str:
    text: str = _Brief()(item).text
    return text


def definitions(items: Iterable[object]) -> dict[str, Expr]:
    """The large sub-expressions that the items refer to by name, each after those that it uses."""
    seen: dict[Atom, None] = {}
    for item in items:
        seen.update(dict.fromkeys(atoms_in_order(item, seen)))
    return {short_name(atom): atom.args[0] for atom in seen if atom.op == "named"}


def to_full_text(item: object) -> str:
    """The text with the definitions of its names, so that it stands alone."""
    printer = Printer()
    clauses = "; ".join(f"{name} = {printer(size).text}" for name, size in definitions([item]).items())
    text: str = printer(item).text
    return f"{text} where {clauses}" if clauses else text


def shape_text(shape: Iterable[object] | None) -> str:
    if shape is None:
        return "unknown rank"
    return "[" + ", ".join("?" if s is None else str(s) for s in shape) + "]"


def sizes_text(sizes: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())

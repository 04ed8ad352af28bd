"""Formulas as MathML, which browsers set without a script.

They stay on one line, without fractions, so that they still read right where a viewer strips the tags.
"""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from webnn_lab.base import card
from webnn_lab.symbolic.expr import Atom, Expr, Shape, symbols_of
from webnn_lab.symbolic.text import DIVISION, PRODUCT, SUM, TIGHT, Piece, Printer, shape_text, short_name

_SIGNS = {">=": "≥", "<=": "≤", "==": "=", "!=": "≠", "*": "⋅", "-": "\N{MINUS SIGN}"}
_WORDS = ("if", "else", "and", "or", "mod")
_LINE = 60
"""A formula with more characters may wrap."""
_START_LATEX = frozenset("$\\")


class _Mathematics(Printer):
    """Its pieces are MathML elements."""

    def __init__(self, wraps: bool = False) -> None:
        super().__init__()
        self.wraps = wraps

    def mark(self, sign: str) -> str:
        sign = sign.strip()
        if sign in _WORDS:
            return f"<mtext>\xa0{sign}\xa0</mtext>"
        element = f"<mo>{escape(_SIGNS.get(sign, sign))}</mo>"
        return element + "</math> <math>" if self.wraps and sign in ("+", ",") else element

    def word(self, name: str) -> str:
        return f"<mi>{escape(name)}</mi>"

    def constant(self, number: float) -> Piece:
        digits = f"<mn>{abs(number)!r}</mn>"
        return Piece(digits) if number >= 0 else Piece(self.mark("-") + digits, SUM)

    def symbol(self, name: str) -> Piece:
        return Piece(self.word(name))

    def named(self, atom: Atom, value: Piece) -> Piece:
        return Piece(self.word(short_name(atom)))

    def quotient(self, a: Piece, b: Piece) -> Piece:
        return Piece(
            self.mark("⌊") + self.operand(a, PRODUCT) + self.mark("/") + self.operand(b, TIGHT) + self.mark("⌋")
        )

    def remainder(self, a: Piece, b: Piece) -> Piece:
        return Piece(self.operand(a, PRODUCT) + self.mark("mod") + self.operand(b, TIGHT), DIVISION)


def _is_safe(item: object) -> bool:
    """A dollar sign or a backslash in a name could start LaTeX, which only `card.text` prevents."""
    return all(_START_LATEX.isdisjoint(name) for name in symbols_of(item))


@dataclass(frozen=True)
class Formula(card.Markup):
    """A cell that is shown as mathematics: a shape, a size or a condition."""

    value: Shape | Expr | Atom | int | None
    longest: int = 200
    """A formula with more characters than this is shown as text."""

    def __str__(self) -> str:
        return shape_text(self.value) if isinstance(self.value, tuple | None) else str(self.value)

    def html(self) -> str:
        shown = str(self)
        if len(shown) <= self.longest and isinstance(self.value, tuple):
            return f"[{', '.join(Formula(size).html() for size in self.value)}]"
        if len(shown) <= self.longest and isinstance(self.value, Expr | Atom) and _is_safe(self.value):
            return f"<math>{_Mathematics(len(shown) > _LINE)(self.value).text}</math>"
        return card.text(shown, 2 * self.longest)


class Sign(NamedTuple):
    """A relation such as "<=", between two parts of a `Sentence`."""

    text: str


@dataclass(frozen=True)
class Sentence(card.Markup):
    """A cell of words, signs, sizes and conditions, such as `height >= 8, a multiple of 8`."""

    parts: tuple[str | Sign | Expr | Atom | int, ...]

    def __str__(self) -> str:
        return "".join(f" {part.text} " if isinstance(part, Sign) else str(part) for part in self.parts)

    def html(self) -> str:
        return "".join(map(self._html_of, self.parts))

    @staticmethod
    def _html_of(part: str | Sign | Expr | Atom | int) -> str:
        if isinstance(part, Sign):
            return f" {escape(_SIGNS.get(part.text, part.text))} "
        return Formula(part).html() if isinstance(part, Expr | Atom) else card.text(part)

"""Formulas as MathML, which browsers set without a script.

They stay on one line, without fractions, so that they still read right where a viewer strips the tags.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from html import escape
from typing import Any

from webnn_lab.base import card
from webnn_lab.symbolic.expr import Atom, Expr, Shape
from webnn_lab.symbolic.text import DIVISION, PRODUCT, TIGHT, Piece, Printer, shape_text

_TOKEN = re.compile(r"(?P<quoted>`(?:[^`]|``)*`)|(?P<mn>\d[\d.]*)|(?P<mi>\w+)|(?P<mo>[<>=!]=|//|\S)")
_SIGNS = {">=": "≥", "<=": "≤", "==": "=", "!=": "≠", "*": "⋅", "-": "\N{MINUS SIGN}"}
_WORDS = {"if", "else", "and", "or", "mod", "a", "multiple", "of", "plus", "is", "one", "with"}
_LINE = 60


class _Mathematics(Printer):
    def quotient(self, a: Piece, b: Piece) -> Piece:
        return Piece(f"⌊{a.at(PRODUCT)}/{b.at(TIGHT)}⌋")

    def remainder(self, a: Piece, b: Piece) -> Piece:
        return Piece(f"{a.at(PRODUCT)} mod {b.at(TIGHT)}", DIVISION)


def mathml(formula: Any) -> str:
    """A size or a condition, or a line of `Constraints.summary`. A long one comes in parts, so that it can wrap."""
    text = formula if type(formula) is str else _Mathematics()(formula).text
    parts, start = [""], 0
    for match in _TOKEN.finditer(text):
        tag, token = match.lastgroup, match[0]
        if tag == "quoted":
            tag, token = "mi", token[1:-1].replace("``", "`")
        elif token in _WORDS and text[match.start() - 1 : match.start()] == text[match.end() : match.end() + 1] == " ":
            tag, token = "mtext", "\xa0" * (not parts[-1].endswith("</mtext>")) + token + "\xa0"
        elif tag == "mo":
            token = _SIGNS.get(token, token)
        parts[-1] += f"<{tag}>{escape(token)}</{tag}>"
        if token in ("+", ",") and match.end() - start > _LINE:
            parts, start = [*parts, ""], match.end()
    return " ".join(f"<math>{part}</math>" for part in parts)


@dataclass(frozen=True)
class Formula(card.Markup):
    """A cell that is shown as mathematics: a shape, a size, a condition, or a line of `Constraints.summary`."""

    value: Shape | Expr | Atom | str | int | None
    longest: int = 200
    """A formula with more characters than this is shown as text."""

    def __str__(self) -> str:
        return shape_text(self.value) if isinstance(self.value, tuple | None) else str(self.value)

    def html(self) -> str:
        shown = str(self)
        if isinstance(self.value, int | None) or len(shown) > self.longest or re.search(r"[$\\]", shown):
            return card.text(shown, 2 * self.longest)
        if isinstance(self.value, tuple):
            return f"[{', '.join(Formula(size).html() for size in self.value)}]"
        return mathml(self.value)

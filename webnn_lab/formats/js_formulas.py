"""Strings, numbers and size formulas in JavaScript."""

from __future__ import annotations

import json
import math
import re

from webnn_lab.symbolic.expr import Atom
from webnn_lab.symbolic.text import CHOICE, OR, Piece, Printer, short_name


def quote(text: str) -> str:
    """A string literal that is also safe inside a script element."""
    return re.sub("<(?=[/!a-zA-Z])", r"\\u003c", json.dumps(text))


class Formulas(Printer):
    times = " * "
    operators = {"and": "&&", "or": "||", "eq": "===", "ne": "!=="}  # noqa: RUF012

    def __init__(self, variables: dict[str, str]) -> None:
        super().__init__()
        self.variables = variables
        self.definitions: dict[str, str] = {}

    def constant(self, number: float) -> Piece:
        if isinstance(number, bool) or not math.isfinite(number):
            return Piece(literal(number))
        return super().constant(number)

    def symbol(self, name: str) -> Piece:
        return Piece(self.variables.get(name) or f"named(dims, {quote(name)})")

    def rounded(self, operation: str, bits: int, args: list[Piece]) -> Piece:
        return super().call("real", [Piece(str(bits)), Piece(quote(operation)), *args])

    def call(self, name: str, args: list[Piece]) -> Piece:
        return super().call(f"Math.{name}", args)

    def quotient(self, a: Piece, b: Piece) -> Piece:
        return super().call("floorDiv", [a, b])

    def remainder(self, a: Piece, b: Piece) -> Piece:
        return super().call("floorMod", [a, b])

    def choice(self, cond: Piece, a: Piece, b: Piece) -> Piece:
        return Piece(f"{self.operand(cond, OR)} ? {self.operand(a, OR)} : {self.operand(b, OR)}", CHOICE)

    def named(self, atom: Atom, value: Piece) -> Piece:
        self.definitions[f"${short_name(atom)}"] = value.text
        return Piece(f"${short_name(atom)}")


def literal(value: float) -> str:
    if isinstance(value, int) and abs(value) > 2**53:
        return f"{value}n"
    return json.dumps(value)  # NaN and Infinity are spelled alike

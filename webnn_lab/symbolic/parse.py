"""Reads what users and exporters write about sizes: formulas, and the points to run at. Nothing is executed."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from webnn_lab.base.errors import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH, FormatError, LabError, ShapeError
from webnn_lab.symbolic import float_sizes, logic
from webnn_lab.symbolic.expr import (
    Expr,
    Junction,
    Size,
    bounded,
    ceildiv,
    extreme,
    floordiv,
    named,
    product,
    symbol,
    terms_of,
)
from webnn_lab.symbolic.logic import Cond, Truth
from webnn_lab.symbolic.text import KEYWORDS
from webnn_lab.symbolic.walk import Evaluator, whole_number

T = TypeVar("T")
_TOKEN = re.compile(r"\s*(`(?:[^`]|``)*`|\d{1,40}(?:\.\d+)?(?:e[-+]?\d+)?|[^\W\d]\w*|//|\*\*|[<>=!]=|[-+*/%(),<>=;])")
_COMPARISONS = {">=": "ge", "<=": "le", ">": "gt", "<": "lt", "==": "eq", "!=": "ne"}
_REAL = re.compile(f"({'|'.join(float_sizes.OPERATIONS)})(16|32|64)")
_UNARY = ("cast", "sqrt", "floor", "ceil", "round")


class _Fraction:
    """The result of `/`, kept exact until `ceiling` or the end of the formula rounds it."""

    def __init__(self, top: Size, bottom: Size) -> None:
        self.top, self.bottom = top, bottom


class _Group:
    """What stood in brackets, already read."""

    def __init__(self, values: list[object]) -> None:
        self.values = values

    def __repr__(self) -> str:
        return "'('"


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0
        self.names: dict[str, Size] = {}
        if len(text) > MAX_FORMULA_LENGTH:
            raise self.error(f"it is longer than {MAX_FORMULA_LENGTH} characters")
        self.tokens: list[Any] = []
        position, end = 0, len(text.rstrip())
        while position < end:
            match = _TOKEN.match(text, position)
            if not match:
                raise self.error(f"{text[position:].lstrip()[0]!r} is not allowed")
            self.tokens.append(match[1])
            position = match.end()

    def error(self, why: str) -> FormatError:
        return FormatError(f"Cannot read the formula {self.text[:200]!r}: {why}.")

    def take(self, *choices: str) -> Any:
        if self.at < len(self.tokens) and (not choices or self.tokens[self.at] in choices):
            self.at += 1
            return self.tokens[self.at - 1]
        return None

    def whole(self) -> object:
        tokens = self.tokens
        start = tokens.index("where") if "where" in tokens else len(tokens)
        for is_separator, group in itertools.groupby(tokens[start + 1 :], lambda token: token == ";"):
            clause = list(group)
            if not is_separator:
                if clause[1:2] != ["="]:
                    raise self.error("'=' is missing")
                value = self.size(self.bracketed(clause[2:]))
                self.names[clause[0]] = named(value) if isinstance(value, Expr) else value
        return self.bracketed(tokens[:start])

    def bracketed(self, tokens: list[str]) -> object:
        """Each pair of brackets is read as it closes, so that their depth costs no recursion."""
        levels: list[list[Any]] = [[]]
        for token in tokens:
            if token == "(":
                levels.append([])
                if len(levels) > MAX_FORMULA_DEPTH + 1:
                    raise self.error(f"it nests more than {MAX_FORMULA_DEPTH} deep")
            elif token == ")" and len(levels) > 1:
                group = _Group(self.listed(levels.pop()))
                levels[-1].append(group)
            else:
                levels[-1].append(token)
        if len(levels) > 1:
            raise self.error("')' is missing")
        return self.single(self.listed(levels[0]))

    def listed(self, tokens: list[Any]) -> list[object]:
        self.tokens, self.at = tokens, 0
        values = [self.choice()]
        while self.take(","):
            values.append(self.choice())
        if extra := self.take():
            raise self.error(f"{extra!r} is not expected")
        return values

    def single(self, values: list[object]) -> object:
        if len(values) > 1:
            raise self.error("',' is not expected")
        return values[0]

    def size(self, value: object) -> Size:
        if isinstance(value, _Fraction):
            return floordiv(value.top, value.bottom)
        if isinstance(value, bool) or not isinstance(value, int | Expr):
            raise self.error("a whole number is expected")
        if any(abs(c) >= 2**256 for _, c in terms_of(value)):
            raise self.error("a number in it is too large")
        return value

    def truth(self, value: object) -> Truth:
        if not isinstance(value, bool | Cond):
            raise self.error("a comparison is expected")
        return value

    def fraction(self, value: object) -> _Fraction:
        if isinstance(value, _Fraction):
            return _Fraction(self.size(value.top), self.size(value.bottom))
        return _Fraction(self.size(value), 1)

    def choice(self) -> object:
        arms, value = [], self.joined("or")
        while self.take("if"):
            arms.append((self.truth(self.joined("or")), self.size(value)))
            if not self.take("else"):
                raise self.error("'else' is missing")
            value = self.joined("or")
        for cond, then in reversed(arms):
            value = logic.select(cond, then, self.size(value))
        return value

    def joined(self, op: Junction) -> object:
        parts: list[object] = []
        while not parts or self.take(op):
            parts.append(self.joined("and") if op == "or" else self.comparison())
        return parts[0] if len(parts) == 1 else logic.join(op, map(self.truth, parts))

    def comparison(self) -> object:
        value = self.sum()
        if op := self.take(*_COMPARISONS):
            return logic.COMPARISONS[_COMPARISONS[op]](self.size(value), self.size(self.sum()))
        return value

    def sum(self) -> object:
        value = self.term()
        while op := self.take("+", "-"):
            a, b = self.fraction(value), self.fraction(self.term())
            value = _Fraction(a.top * b.bottom + b.top * a.bottom * (1 if op == "+" else -1), a.bottom * b.bottom)
        return value

    def term(self) -> object:
        value = self.factor()
        while op := self.take("*", "/", "//", "%"):
            if op in ("//", "%"):
                x, y = self.size(value), self.size(self.factor())
                value = floordiv(x, y) if op == "//" else x - y * floordiv(x, y)
            else:
                a, b = self.fraction(value), self.fraction(self.factor())
                top, bottom = (b.top, b.bottom) if op == "*" else (b.bottom, b.top)
                value = _Fraction(a.top * top, a.bottom * bottom)
        return value

    def factor(self) -> object:
        negative = False
        while self.take("-"):
            negative = not negative
        value = self.primary()
        if self.take("**"):
            power = self.primary()
            if not isinstance(power, int) or not 0 <= power <= 8:
                raise self.error("a power must be a number from 0 to 8")
            value = bounded(product([self.size(value)] * power))
        if not negative:
            return value
        if isinstance(value, _Fraction):
            return _Fraction(-value.top, value.bottom)
        return -value if isinstance(value, float) else -self.size(value)

    def primary(self) -> object:
        token = self.take()
        if token is None:
            raise self.error("it ends too early")
        if isinstance(token, _Group):
            return self.single(token.values)
        if token in ("True", "False"):
            return token == "True"
        if token[0].isdecimal():
            return int(token) if token.isdecimal() else float(token)
        if token[0] == "`":
            return symbol(token[1:-1].replace("``", "`"))
        if token in KEYWORDS or not (token[0].isalnum() or token[0] == "_"):
            raise self.error(f"{token!r} is not expected")
        if self.at < len(self.tokens) and isinstance(self.tokens[self.at], _Group):
            return self.call(token.lower(), self.take().values)
        return self.names[token] if token in self.names else symbol(token)

    def call(self, name: str, args: list[object]) -> object:
        if (real := _REAL.fullmatch(name)) and len(args) == (1 if real[1] in _UNARY else 2):
            numbers = [arg if isinstance(arg, float | float_sizes.Real) else self.size(arg) for arg in args]
            return float_sizes.compute(real[1], int(real[2]), *numbers)
        match name, args:
            case "min" | "max", _:
                return extreme(name, map(self.size, args))
            case "trunc", [float_sizes.Real() | float() as number]:
                return float_sizes.truncate(number)
            case "floor", [value]:
                return self.size(value)
            case "ceil" | "ceiling", [value]:
                return ceildiv(self.fraction(value).top, self.fraction(value).bottom)
            case "mod" | "pythonmod", [a, b]:
                return self.size(a) % self.size(b)
            case "floordiv", [a, b]:
                return floordiv(self.size(a), self.size(b))
            case "ceildiv", [a, b]:
                return ceildiv(self.size(a), self.size(b))
        raise self.error(f"there is no function {name} of {len(args)} arguments")


def _parse(text: str, finish: Callable[[_Parser, object], T]) -> T:
    parser = _Parser(text)
    try:
        return finish(parser, parser.whole())
    except (ShapeError, ZeroDivisionError):
        raise parser.error("it divides by zero") from None


def parse_size(text: str) -> Size:
    """A formula such as `past + seq`. A result that `/` leaves fractional is rounded down."""
    return _parse(text, _Parser.size)


def parse_condition(text: str) -> Truth:
    return _parse(text, _Parser.truth)


def plain_sizes(sizes: Any) -> Any:
    """A pandas Series as a dict, and a DataFrame as a list of dicts. Anything else stays as it is."""
    if (pandas := sys.modules.get("pandas")) is not None:
        if isinstance(sizes, pandas.Series):
            return sizes.to_dict()
        if isinstance(sizes, pandas.DataFrame):
            return sizes.to_dict("records")
    return sizes


def size_grid(given: Mapping[str, Any] | Sequence[Mapping[str, int]] | None) -> list[dict[str, Any]]:
    """A list of dicts of sizes, from such a list or from one dict whose values may be lists."""
    sizes = plain_sizes(given)
    if sizes is None or isinstance(sizes, Mapping):
        for name, v in (sizes or {}).items():
            if isinstance(v, range) and v:  # before it is listed
                whole_number(name, max(v.start, v.stop))
        axes = {
            name: list(v) if isinstance(v, Iterable) and not isinstance(v, str) else [v]
            for name, v in (sizes or {}).items()
        }
        return [dict(zip(axes, point)) for point in itertools.product(*axes.values())]
    points = [plain_sizes(point) for point in sizes] if isinstance(sizes, Iterable) else [sizes]
    if not all(isinstance(point, Mapping) for point in points):
        raise LabError(
            f"Give sizes as a dict such as {{'batch': 1, 'length': [8, 64]}}, or a list of dicts; not {sizes!r}."
        )
    return [dict(point) for point in points]


def evaluate_strictly(size: Expr, sizes: Mapping[str, int]) -> int:
    values = {name: whole_number(name, value) for name, value in sizes.items()}
    for name in size.symbols - values.keys():
        try:  # a name such as "length / 2" follows from its parts
            value = Evaluator(values)(parse_size(name))
        except FormatError:
            continue
        if value is not None:
            values[name] = value
    result: int | None = Evaluator(values)(size)
    if result is None:
        missing = ", ".join(sorted(size.symbols - values.keys()))
        raise ShapeError(f"{size} needs a value for {missing}." if missing else f"{size} is undefined at {values}.")
    return result

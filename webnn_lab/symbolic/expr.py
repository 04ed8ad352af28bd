"""Exact integer expressions: polynomials in one normal form.

A size is an `int` or an `Expr`. An `Expr` is a sum of products of atoms, and an atom is a symbol, a floor division,
a minimum, a maximum, a conditional, a rounded float or a name for something large. A remainder is stored as
`x - d*(x//d)`, so that padding to a block cancels to a multiple of the block; printing finds the `%` again.

Everything here holds for all integers (where no divisor is zero). What depends on bounds is in `facts`.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, SupportsIndex, TypeAlias

from webnn_lab.base.card import block
from webnn_lab.base.errors import ShapeError

MAX_WEIGHT = 96
"""An expression with more parts than this gets a name when it becomes part of another."""
MAX_TERMS = 64
_MAX_NESTING = 1

Extreme: TypeAlias = Literal["min", "max"]
Junction: TypeAlias = Literal["and", "or"]
Op: TypeAlias = Literal["symbol", "named", "floordiv", "select", "trunc", "real", "ge", "eq", "ne"] | Extreme | Junction


class Atom(str):
    """An indivisible factor. Its string value spells its structure, so hashing and ordering run at C speed."""

    op: Op
    args: tuple[Any, ...]
    """A name for a symbol; else sizes, conditions or floats, as `op` takes them."""
    symbols: frozenset[str]
    weight: int
    nesting: int
    """How many levels of named parts it has."""

    def __new__(cls, op: Op, *args: object) -> Self:
        return cls._make(op, op, args)

    @classmethod
    def _make(cls, op: Op, spelling: str, args: tuple[Any, ...]) -> Self:
        if op == "symbol":
            key, symbols, weight, nesting = ascii(args[0]), frozenset(args), 1, 0
        else:
            parts = [arg for arg in args if isinstance(arg, Expr | Atom)]
            key = "".join((spelling, "(", ",".join([_key(arg) for arg in args]), ")"))
            symbols = frozenset().union(*[part.symbols for part in parts])
            weight = 1 + sum([part.weight for part in parts])
            nesting = max([part.nesting for part in parts], default=0)
            if op == "named":
                key, weight, nesting = "e_" + hashlib.blake2b(key.encode(), digest_size=16).hexdigest(), 1, nesting + 1
        self = str.__new__(cls, key)
        self.op, self.args, self.symbols, self.weight, self.nesting = op, args, symbols, weight, nesting
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.op, *self.args)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __str__(self) -> str:
        from webnn_lab.symbolic.text import to_text

        return to_text(self)

    __repr__ = __str__

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


def _key(value: object) -> str:
    if isinstance(value, Expr):
        return "+".join(["*".join((str(c), *monomial)) for monomial, c in value.terms])
    return value if isinstance(value, Atom) else repr(value)


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Expr:
    """A formula for a size that is not a constant. It is immutable, and takes `+`, `-`, `*`, `//` and `%`.

    `==` compares the form and proves nothing about values. A bare symbol also equals its name.

    Examples
    --------
    >>> length = wl.infer("tiny_decoder")["present.0.key"].shape[2]
    >>> 2 * length, sorted(length.symbols)
    (2*past_sequence_length + 2*sequence_length, ['past_sequence_length', 'sequence_length'])
    """

    __slots__ = ("_hash", "nesting", "symbols", "terms", "weight")
    __array_priority__ = 100  # so that a NumPy integer on the left defers to us

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        symbols: frozenset[str] = frozenset()
        weight = nesting = 0
        for monomial, _ in terms:
            for atom in monomial:
                symbols = symbols | atom.symbols if symbols else atom.symbols
                weight += atom.weight
                if atom.nesting > nesting:
                    nesting = atom.nesting
        self.symbols, self.weight, self.nesting = symbols, weight, nesting
        self._hash = hash((weight == 1 and self.name) or terms)

    @property
    def atom(self) -> Atom | None:
        """The atom, if this is nothing more than one."""
        monomial, coefficient = self.terms[0]
        return monomial[0] if coefficient == 1 and len(self.terms) == 1 and len(monomial) == 1 else None

    @property
    def name(self) -> str | None:
        """The name, if this is a bare symbol."""
        atom = self.atom
        return atom.args[0] if atom is not None and atom.op == "symbol" else None

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        """The value of the formula at the given sizes.

        Parameters
        ----------
        sizes : dict
            A number for each of its `symbols`.

        Returns
        -------
        int

        Examples
        --------
        >>> length = wl.infer("tiny_decoder")["present.0.key"].shape[2]
        >>> length.evaluate({"past_sequence_length": 5, "sequence_length": 2})
        7
        """
        from webnn_lab.symbolic.parse import evaluate_strictly

        return evaluate_strictly(self, sizes)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self.terms == other.terms
        return type(other) is str and self.name == other

    def __reduce__(self) -> tuple[object, ...]:
        return Expr, (self.terms,)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else _combine(self, other, 1)

    def __sub__(self, other: Size) -> Size:
        return self if other == 0 else _combine(self, other, -1)

    def __rsub__(self, other: Size) -> Size:
        return _combine(other, self, -1)

    def __neg__(self) -> Size:
        return self * -1

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, Expr):
            factor = _integer(other)
            if factor in (0, 1):
                return self if factor else 0
            return Expr(tuple([(monomial, c * factor) for monomial, c in self.terms]))
        a, b = self, other
        if len(a.terms) * len(b.terms) > MAX_TERMS or a.weight + b.weight > 2 * MAX_WEIGHT:
            a, b = named(a), named(b)
        sums: dict[Monomial, int] = {}
        for left, c in a.terms:
            for right, k in b.terms:
                monomial = tuple(sorted(left + right))
                sums[monomial] = sums.get(monomial, 0) + c * k
        return from_terms(sums.items())

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: Size) -> Size:
        return floordiv(self, other if isinstance(other, Expr) else _integer(other))

    def __rfloordiv__(self, other: Size) -> Size:
        return floordiv(_integer(other), self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)

    def __repr__(self) -> str:
        from webnn_lab.symbolic.text import to_text

        return to_text(self)

    def _sympy_(self) -> object:
        from webnn_lab.symbolic.to_sympy import to_sympy

        return to_sympy(self)

    def _repr_html_(self) -> str:
        from webnn_lab.symbolic.describe import Formula

        return block(Formula(self, longest=2000).html())

    def _repr_latex_(self) -> str:
        from webnn_lab.symbolic.to_sympy import to_latex

        return f"${to_latex(self)}$"


Size: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Size, ...]


def _integer(value: object) -> int:
    if type(value) is int:
        return value
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"A size formula takes integers, not {value!r}")
    return int(value)


def terms_of(size: Size) -> Terms:
    if isinstance(size, Expr):
        return size.terms
    return (((), _integer(size)),) if size else ()


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Size:
    """The size with these terms, whose monomials must be distinct."""
    kept = sorted([term for term in terms if term[1]])
    if not kept:
        return 0
    return kept[0][1] if len(kept) == 1 and not kept[0][0] else Expr(tuple(kept))


def _combine(a: Size, b: Size, sign: int) -> Size:
    sums = dict(terms_of(a))
    for monomial, c in terms_of(b):
        sums[monomial] = sums.get(monomial, 0) + sign * c
    return from_terms(sums.items())


def of(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def symbol(name: str) -> Expr:
    return of(Atom("symbol", name))


def named(size: Expr) -> Expr:
    """The same value as one short atom."""
    return size if size.atom is not None and size.weight == 1 else of(Atom("named", size))


def bounded(size: Size) -> Size:
    return named(size) if isinstance(size, Expr) and size.weight > MAX_WEIGHT else size


def symbols_of(*items: object) -> frozenset[str]:
    return frozenset().union(*[item.symbols for item in items if isinstance(item, Expr | Atom)])


def weight_of(item: object) -> int:
    return item.weight if isinstance(item, Expr | Atom) else 0


def is_deep(item: object) -> bool:
    """Whether it has names within names. What lies under those may be as long as the graph, so proofs stay out."""
    return isinstance(item, Expr | Atom) and item.nesting > _MAX_NESTING


def constant_of(size: Size) -> int:
    if isinstance(size, int):
        return size
    monomial, c = size.terms[0]
    return 0 if monomial else c


def content(size: Expr) -> int:
    """The greatest common divisor of the coefficients, the constant aside."""
    return math.gcd(*[c for monomial, c in size.terms if monomial])


def shrink(size: Size, divisor: int) -> Size:
    """Divide every coefficient, rounding down."""
    return size if divisor == 1 else from_terms([(monomial, c // divisor) for monomial, c in terms_of(size)])


def atoms_of(size: Expr) -> list[Atom]:
    return list(dict.fromkeys([atom for monomial, _ in size.terms for atom in monomial]))


def split(size: Expr, atom: Atom) -> tuple[Size, Size]:
    """`(k, rest)` with `size == k*atom + rest`."""
    factor = [(_without(monomial, (atom,)), c) for monomial, c in size.terms if atom in monomial]
    rest = [term for term in size.terms if atom not in term[0]]
    return from_terms([(m, c) for m, c in factor if m is not None]), from_terms(rest)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def common_factor(*sizes: Expr) -> Monomial:
    """The atoms that divide every term."""
    monomials = [monomial for size in sizes for monomial, _ in size.terms]
    common: Monomial = ()
    for atom in monomials[0]:
        if all(_without(monomial, (*common, atom)) is not None for monomial in monomials):
            common += (atom,)
    return common


def exact_quotient(a: Size, b: Size) -> Size | None:
    """The polynomial q with `a == q*b`, if there is one."""

    def leading(terms: Iterable[tuple[Monomial, int]]) -> tuple[Monomial, int]:
        return max(terms, key=lambda term: (len(term[0]), term[0][::-1]))

    if b == 0:
        return None
    head, scale = leading(terms_of(b))
    rest, quotient = dict(terms_of(a)), []
    while rest:
        monomial, c = leading(rest.items())
        factor = _without(monomial, head)
        if factor is None or c % scale:
            return None
        quotient.append((factor, c // scale))
        for other, k in terms_of(b):
            product = tuple(sorted(other + factor))
            rest[product] = rest.get(product, 0) - k * (c // scale)
            if not rest[product]:
                del rest[product]
    return from_terms(quotient)


def floordiv(a: Size, b: Size) -> Size:
    """Division that rounds down, as Python's."""
    if isinstance(b, int):
        if b == 0:
            raise ShapeError(f"The size {a} is divided by zero.")
        return a // b if isinstance(a, int) else _divide_by_constant(a, b)
    quotient = exact_quotient(a, b)
    if quotient is not None:
        return quotient
    if isinstance(a, Expr):
        scale = math.gcd(*[c for _, c in a.terms + b.terms])
        shared = from_terms([(common_factor(a, b), scale)])
        if shared != 1:
            return floordiv(exact_quotient(a, shared) or 0, exact_quotient(b, shared) or 0)
        common = shrink(b, math.gcd(*[c for _, c in b.terms]))
        top, bottom = exact_quotient(a, common), exact_quotient(b, common)
        if top is not None and bottom is not None:
            return floordiv(top, bottom)
    return of(Atom("floordiv", bounded(a), bounded(b)))


def _divide_by_constant(a: Expr, d: int) -> Size:
    if d < 0:
        return floordiv(-a, -d)
    whole = from_terms([(m, c // d) for m, c in a.terms if not m or c % d == 0])
    rest = from_terms([(m, c if m else c % d) for m, c in a.terms if c % d])
    if isinstance(rest, int):
        return whole
    shared = math.gcd(content(rest), d)
    if shared > 1:
        return whole + floordiv(shrink(rest, shared), d // shared)
    for monomial, c in rest.terms:
        if c in (1, -1) and len(monomial) == 1 and is_constant_division(monomial[0]):
            inner, e = monomial[0].args
            lifted = inner if c == 1 else e - 1 - inner
            return whole + floordiv(lifted + (rest - c * of(monomial[0])) * e, d * e)
    if rest.terms[-1][1] < 0:
        return whole - floordiv(d - 1 - rest, d)
    return whole + of(Atom("floordiv", bounded(rest), d))


def is_constant_division(atom: Atom) -> bool:
    return atom.op == "floordiv" and isinstance(atom.args[1], int)


def ceildiv(a: Size, b: Size) -> Size:
    return -floordiv(-a, b)


def extreme(op: Extreme, sizes: Iterable[Size]) -> Size:
    """The "min" or "max" of some sizes."""
    pick = min if op == "min" else max
    offsets: dict[Size, int] = {}
    for size in sizes:
        shift = constant_of(size)
        core = size - shift
        atom = core.atom if isinstance(core, Expr) else None
        parts = atom.args if atom is not None and atom.op == op else (core,)
        for part in parts:
            offset = constant_of(part)
            offsets[part - offset] = pick(offsets.get(part - offset, offset + shift), offset + shift)
    args = [core + offset for core, offset in offsets.items()]
    if len(args) == 1:
        return args[0]
    return of(Atom(op, *sorted(map(bounded, args), key=lambda arg: (isinstance(arg, int), _key(arg)))))


def product(sizes: Iterable[Size]) -> Size:
    scale = 1
    result: Size | None = None
    for size in sizes:
        if isinstance(size, Expr):
            result = size if result is None else size * result
        else:
            scale *= size
    return scale if result is None else result * scale


def total(sizes: Iterable[Size]) -> Size:
    sums: dict[Monomial, int] = {}
    for size in sizes:
        for monomial, c in terms_of(size):
            sums[monomial] = sums.get(monomial, 0) + c
    return from_terms(sums.items())

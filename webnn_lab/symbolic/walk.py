"""One walk over expressions, with a back end for each purpose: numbers, substitution, text, operators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

from webnn_lab.base.errors import MAX_NUMBER_BITS, ShapeError
from webnn_lab.symbolic import float_sizes, logic
from webnn_lab.symbolic.expr import Atom, Expr, Size, bounded, extreme, floordiv, of, product, symbol, total


def children(item: object) -> list[Atom]:
    if isinstance(item, Expr):
        return [atom for monomial, _ in item.terms for atom in monomial]
    return [item] if isinstance(item, Atom) else []


def atoms_in_order(
    item: object, done: Container[Atom] = (), closed: Callable[[Atom], bool] | None = None
) -> Iterator[Atom]:
    """Every atom under an item once, parts before wholes. It does not recurse.

    Those in `done` are skipped, and so are the parts of a named one that is `closed`.
    """
    seen: set[Atom] = set()
    stack = [(atom, False) for atom in reversed(children(item))]
    while stack:
        atom, expanded = stack.pop()
        if expanded:
            yield atom
        elif atom not in seen and atom not in done:
            seen.add(atom)
            stack.append((atom, True))
            if not (atom.op == "named" and closed is not None and closed(atom)):
                stack += [(child, False) for arg in atom.args for child in children(arg)]


class Walker:
    """Maps sizes and conditions to something else, computing each atom once."""

    def __init__(self) -> None:
        self.done: dict[Atom, Any] = {}

    def __call__(self, item: object) -> Any:
        for atom in atoms_in_order(item, self.done, self.is_closed):
            self.done[atom] = self.symbol(atom.args[0]) if atom.op == "symbol" else self.visit(atom)
        return self.value(item)

    def is_closed(self, named: Atom) -> bool:
        """Whether `visit` deals with this named atom without the results for its parts."""
        return False

    def value(self, item: object) -> Any:
        """The result for an item whose atoms are all done."""
        if isinstance(item, Expr):
            return self.polynomial(item)
        return self.done[item] if isinstance(item, Atom) else self.constant(item)

    def visit(self, atom: Atom) -> Any:
        return self.apply(atom, [self.value(arg) for arg in atom.args])

    def constant(self, number: Any) -> Any:
        return number

    def polynomial(self, size: Expr) -> Any:
        result = 0
        for monomial, c in size.terms:
            for atom in monomial:
                c = c * self.done[atom]
            result = result + c
        return result

    def symbol(self, name: str) -> Any:
        raise NotImplementedError

    def apply(self, atom: Atom, args: list[Any]) -> Any:
        raise NotImplementedError


def _manageable(value: object) -> Any:
    """Named parts can square a number again and again, which would take all memory."""
    if isinstance(value, int) and value.bit_length() > MAX_NUMBER_BITS:
        raise ShapeError(f"At these sizes a formula has a value of more than {MAX_NUMBER_BITS} bits. Use smaller ones.")
    return value


_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "floordiv": lambda a, b: a // b if b else None,
    "min": min,
    "max": max,
    "named": _manageable,
    "trunc": float_sizes.truncate,
    "ge": lambda a: a >= 0,
    "eq": lambda a: a == 0,
    "ne": lambda a: a != 0,
}


class Evaluator(Walker):
    """Numbers. The result is None where a symbol has no value or a divisor is zero."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.sizes = sizes

    def symbol(self, name: str) -> int | None:
        return self.sizes.get(name)

    def polynomial(self, size: Expr) -> Any:
        try:
            return super().polynomial(size)
        except TypeError:  # a factor is None
            return None

    def apply(self, atom: Atom, args: list[Any]) -> Any:
        if atom.op == "select":
            test, then, otherwise = args
            if test is None:
                return then if then == otherwise else None
            return then if test else otherwise
        if atom.op in ("and", "or"):
            return logic.combine(atom.op, args)
        if None in args:
            return None
        if isinstance(atom, float_sizes.Real):
            return float_sizes.compute(atom.operation, atom.bits, *args)
        return _ON_NUMBERS[atom.op](*args)


def whole_number(name: str, value: object) -> int:
    """A size as an int. It must fit int64, as in ONNX."""
    try:
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise ShapeError(f"The size {name} must be a whole number, not {value!r}.") from None
    if number.bit_length() > 63:
        shown = number if number.bit_length() <= 128 else f"a number of {number.bit_length()} bits"
        raise ShapeError(f"The size {name} does not fit int64: it is {shown}, and the most is 2^63 - 1.")
    return number


class Substitution(Walker):
    """Sizes again, with some symbols replaced, back in normal form."""

    def __init__(self, values: Mapping[str, Size]) -> None:
        super().__init__()
        self.values = values

    def symbol(self, name: str) -> Any:
        return self.values[name] if name in self.values else symbol(name)

    def is_closed(self, named: Atom) -> bool:
        return not any(name in self.values for name in named.symbols)

    def visit(self, atom: Atom) -> Any:
        return of(atom) if atom.op == "named" and self.is_closed(atom) else super().visit(atom)

    def polynomial(self, size: Expr) -> Any:
        parts = [[self.done[atom] for atom in monomial] for monomial, _ in size.terms]
        if all(
            isinstance(part, Expr) and part.atom == atom
            for factors, (monomial, _) in zip(parts, size.terms)
            for part, atom in zip(factors, monomial)
        ):
            return size
        return total([product([c, *factors]) for factors, (_, c) in zip(parts, size.terms)])

    def apply(self, atom: Atom, args: list[Any]) -> Any:
        return rebuild(atom, args)


def rebuild(atom: Atom, args: list[Any]) -> Any:
    """The same operation on other arguments."""
    if isinstance(atom, float_sizes.Real):
        return float_sizes.compute(atom.operation, atom.bits, *args)
    match atom.op:
        case "floordiv":
            # A zero divisor can only sit in a branch that is not taken, or at sizes that a constraint rejects.
            return 0 if args[1] == 0 else floordiv(*args)
        case "min" | "max":
            return extreme(atom.op, args)
        case "select":
            return logic.select(*args)
        case "named":
            return of(atom) if args[0] == atom.args[0] else bounded(_manageable(args[0]))
        case "trunc":
            return float_sizes.truncate(args[0]) or 0
        case "and" | "or":
            return logic.join(atom.op, args)
    return logic.COMPARISONS[atom.op](args[0], 0)

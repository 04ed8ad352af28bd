"""Size formulas as shape chains of the proposal's operators."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from webnn_lab.base.errors import ConversionError
from webnn_lab.symbolic import float_sizes as reals
from webnn_lab.symbolic.expr import Atom, Expr, Size, symbol, symbols_of
from webnn_lab.symbolic.text import find_remainder
from webnn_lab.symbolic.walk import Walker
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.nodes import Operand

_SAME_NAME = {
    "eq": "equal",
    "ne": "notEqual",
    "ge": "greaterOrEqual",
    "and": "logicalAnd",
    "or": "logicalOr",
    "round": "roundEven",
}


class Chains(Walker):
    """Computes formulas as one-element int64 operands. Nothing is computed twice."""

    def __init__(self, b: Builder) -> None:
        super().__init__()
        self.b = b
        self.sources: dict[Size, tuple[Operand, int]] = {}
        """Where a size can simply be read: an input's axis."""
        for operand in b.inputs.values():
            for axis, size in enumerate(operand.dims):
                self.sources.setdefault(size, (operand, axis))
        self.op = functools.cache(self._op)
        self.numbers = functools.cache(lambda values, dtype: b.constant(np.array(values, dtype), name="sizes"))

    def _op(self, op: str, *args: object) -> Operand:
        result: Operand = getattr(self.b, op)(*args, label="shape chain")
        return result

    def read(self, size: Size) -> Operand:
        if size not in self.sources:
            raise ConversionError(f"No input has the size {size} on an axis of its own, so no shape() can read it.")
        operand, axis = self.sources[size]
        shape = self.op("shape", operand)
        return shape if operand.rank == 1 else self.op("slice", shape, (axis,), (1,))

    def symbol(self, name: str) -> Operand:
        return self.op("cast", self.read(symbol(name)), "int64")

    def constant(self, number: float) -> Operand:
        result: Operand = self.numbers((number,), "float32" if isinstance(number, float) else "int64")
        return result

    def polynomial(self, size: Expr) -> Operand:
        if (found := find_remainder(size)) and found.factor == 1:
            rest = self.op("modulusFloor", self(found.top), self(found.divisor))
            return rest if found.rest == 0 else self.op("add", rest, self(found.rest))
        result = None
        for monomial, c in sorted(size.terms, key=lambda term: (term[1] < 0, not term[0])):
            scale = c if result is None else abs(c)
            factors = [self.done[atom] for atom in monomial]
            if scale != 1 or not factors:
                factors.append(self.constant(scale))
            term = functools.reduce(functools.partial(self.op, "mul"), factors)
            operator = "add" if c > 0 else "sub"
            result = term if result is None else self.op(operator, result, term)
        assert isinstance(result, Operand)
        return result

    def apply(self, atom: Atom, args: list[Operand]) -> Operand:
        if isinstance(atom, reals.Real):
            # WebNN has no float64. Where one is asked for, float32 could round the other way.
            if atom.bits == 64:
                raise ConversionError(
                    f"The size {atom} is computed in float64, which the proposal lacks. Pin the sizes."
                )
            dtype = f"float{atom.bits}"
            args = [arg if arg.dtype == dtype else self.op("cast", arg, dtype) for arg in args]
            return (
                args[0] if atom.operation == "cast" else self.op(_SAME_NAME.get(atom.operation, atom.operation), *args)
            )
        match atom.op:
            case "named":
                return args[0]
            case "trunc":
                return self.op("cast", args[0], "int64")
            case "select":
                return self.op("where", *args)
            case "floordiv":
                x, d = atom.args
                top, bottom = args
                if isinstance(d, Expr) and not self.b.facts.at_least(d, 1):  # both arms of a where are computed
                    bottom = self.op("where", self.op("equal", bottom, self.constant(0)), self.constant(1), bottom)
                if not (self.b.facts.at_least(x, 0) and self.b.facts.at_least(d, 0)):  # div rounds toward zero
                    top = self.op("sub", top, self.op("modulusFloor", top, bottom))
                return self.op("div", top, bottom)
            case "eq" | "ne" | "ge":
                args = [args[0], self.constant(0)]
        return functools.reduce(functools.partial(self.op, _SAME_NAME.get(atom.op, atom.op)), args)

    def vector(self, sizes: Sequence[Size], dtype: str = "uint32") -> Operand:
        """Sizes as one operand. One that is only passed on never leaves uint32."""
        sizes = tuple(sizes)
        whole = next((x for x in self.b.inputs.values() if x.dims == sizes), None)
        if whole is not None and symbols_of(*sizes):
            return self.as_type(self.op("shape", whole), dtype)
        parts: list[Operand | tuple[int, ...]] = []
        for size in sizes:
            if isinstance(size, Expr):
                parts.append(self.as_type(self.read(size) if size in self.sources else self(size), dtype))
            elif parts and isinstance(parts[-1], tuple):
                parts[-1] += (size,)
            else:
                parts.append((size,))
        operands = tuple(self.numbers(part, dtype) if isinstance(part, tuple) else part for part in parts)
        return operands[0] if len(operands) == 1 else self.op("concat", operands, 0)

    def as_type(self, operand: Operand, dtype: str) -> Operand:
        return operand if operand.dtype == dtype else self.op("cast", operand, dtype)

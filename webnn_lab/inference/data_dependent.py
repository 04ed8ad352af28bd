"""Traced sizes: those that depend on data. A user may bound one or give it a value, as a supposition about the data."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping

from webnn_lab.base.errors import ShapeError, unknown_name
from webnn_lab.inference.inputs import Dim, Dims, formula_in, parts_of, read_size, require_bounds, size_names
from webnn_lab.models.model import Model
from webnn_lab.symbolic.constraints import Bounds
from webnn_lab.symbolic.expr import Expr, Size, symbol
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.logic import eq, le
from webnn_lab.symbolic.prover import Contradiction
from webnn_lab.symbolic.walk import Substitution


def dims_of_inputs(model: Model, dims: Dims) -> dict[str, Dim]:
    """The dims that name an input's size, or a part of one that is a formula. The others can only be traced sizes."""
    names = size_names(model)
    parts = {part for name in names if (formula := formula_in(name)) is not None for part in formula.symbols}
    return {name: dim for name, dim in dims.items() if name in names or name in parts}


def suppose(facts: Facts, model: Model, dims: Dims, aliases: Mapping[str, Size]) -> None:
    """After a pass, add what `dims` says of the traced sizes that it found."""
    traced = [name for name, unknown in facts.unknowns.items() if unknown.kind == "data"]
    names, resolve = [*size_names(model), *traced], Substitution(aliases)
    for name, dim in dims.items():
        if name not in traced:
            raise ShapeError(unknown_name("size", name, names))
        for part in parts_of(dim):
            if isinstance(part, Bounds):
                low, high, step = (v if v is None else resolve(read_size(name, v, names)) for v in vars(part).values())
                require_bounds(facts, name, symbol(name), low, high, step)
            else:
                facts.require(eq(symbol(name), resolve(read_size(name, part, names))), f"you set {name} in dims")


def upper_formula(facts: Facts, size: Size) -> Size | None:
    """A formula that a size never exceeds, with each traced size that has a bound at that bound; or None."""
    bounds = {name: unknown.max for name, unknown in facts.unknowns.items() if unknown.kind == "data"}
    most = Substitution({name: bound for name, bound in bounds.items() if bound is not None})(size)
    is_one_of_them = isinstance(size, Expr) and size.name in bounds
    return most if is_one_of_them or facts.proves(le(size, most)) else None


def upper_bounds(facts: Facts, values: Mapping[str, int]) -> Callable[[Size], int | None]:
    """The most that a formula can be at these sizes, whatever the data; None if no bound is known."""
    known, substitute = Facts(facts), Substitution(values)
    try:
        for name, value in values.items():
            if name in facts.declared:
                known.learn(eq(symbol(name), value))
    except Contradiction:  # sizes outside the formulas' assumptions
        return lambda size: None

    @functools.cache
    def most(size: Size) -> int | None:
        forms = [size, upper_formula(facts, size)]
        high = min(known.intervals.tight(known.simplify(substitute(x)))[1] for x in forms if x is not None)
        return int(high) if math.isfinite(high) else None

    return most

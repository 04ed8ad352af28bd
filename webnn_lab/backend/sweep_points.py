"""Reads the `dims` and `sizes` of `compare` and `sweep`: what constrains the model, and the points to run at."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from webnn_lab.base.errors import LabError, ShapeError
from webnn_lab.inference.inputs import AllOf, Dim, dims_dict
from webnn_lab.inference.resolve import Entry, ModelLike
from webnn_lab.symbolic.constraints import Bounds, Constraints
from webnn_lab.symbolic.expr import Expr
from webnn_lab.symbolic.parse import plain_sizes, size_grid

Point: TypeAlias = dict[str, int]
Sizes: TypeAlias = Mapping[str, int | Iterable[int]] | Sequence[Mapping[str, int]]
"""A list of points, or one dict whose values may be lists, which stands for all their combinations."""
DimsOrSizes: TypeAlias = Mapping[str, Dim | Iterable[int]] | Sequence[Mapping[str, int]]


class Plan(NamedTuple):
    dims: dict[str, Dim]
    points: list[Point]
    pins: Point
    """The single numbers of a `dims` that gave the points too."""
    from_dims: bool = False
    """Whether `dims` gave the points."""

    def applied_to(self, model: ModelLike) -> ModelLike:
        """As for `infer`, what `dims` says of a size replaces what an entry says."""
        if not (isinstance(model, Entry) and self.from_dims):
            return model
        named = {name for point in self.points for name in point}
        return replace(model, dims={name: dim for name, dim in dims_dict(model.dims).items() if name not in named})


def read_plan(dims: DimsOrSizes | None, sizes: Sizes | None) -> Plan:
    """Without `sizes`, the numbers and lists in `dims` are the points, and only its bounds and formulas constrain."""
    dims = plain_sizes({} if dims is None else dims)
    if not isinstance(dims, Mapping):
        if sizes is not None:
            raise LabError("Beside sizes, dims is one dict that constrains them. Put all the points in sizes.")
        return Plan({}, size_grid(dims), {}, from_dims=True)
    constraints: dict[str, Dim] = {
        name: dim for name, dim in dims.items() if isinstance(dim, str | Bounds | Expr | AllOf)
    }
    pins = {name: int(dim) for name, dim in dims.items() if isinstance(dim, int | np.integer)}
    others = {name: dim for name, dim in dims.items() if name not in constraints}
    if sizes is None:
        return Plan(constraints, size_grid(others), pins, from_dims=True)
    for name in others.keys() - pins.keys():
        raise LabError(
            f"Beside sizes, dims gives {name} a whole number, a formula or Bounds, not {dims[name]!r}. "
            "Put the points to run at in sizes."
        )
    return Plan(constraints | pins, size_grid(sizes), {})


def _known_to(constraints: Constraints, sizes: Point) -> Point:
    names = {*constraints.minimums, *constraints.flags, *constraints.aliases}
    return {name: size for name, size in sizes.items() if name in names}


def valid_for_both(point: Point, model: Constraints, graph: Constraints) -> Point:
    """The point with small values for the sizes that it leaves out. A graph may be narrower than its model."""
    sizes = model.example(point)
    try:
        graph.example(_known_to(graph, sizes))
    except ShapeError:
        chosen = graph.read(graph.example(_known_to(graph, model.read(point))))
        return model.example(point | _known_to(model, chosen))
    return sizes

"""Infers a model, or narrows an earlier result by further `dims` and `values`."""

from __future__ import annotations

import math

import numpy as np

from webnn_lab.base.errors import ShapeError
from webnn_lab.base.text import clip
from webnn_lab.inference.inputs import AllOf, Dim, Dims, Values, dims_dict, parts_of, read_values
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import paused_collector
from webnn_lab.symbolic.constraints import Bounds
from webnn_lab.symbolic.walk import whole_number
from webnn_lab.weights import Array

_AFRESH = "To start afresh, pass shapes.model in place of the Shapes."


def shapes_under(subject: Model | Shapes, dims: Dims | None, values: Values | None, strict: bool) -> Shapes:
    """The work of `infer`. A pass is made unless `subject` is a Shapes that already says all this."""
    given = dims_dict(dims)
    if isinstance(subject, Model):
        with paused_collector():
            return Shapes(subject, given, values or {}, strict)
    all_dims = dict(subject.dims)
    for name, dim in given.items():
        all_dims[name] = _both(name, all_dims[name], dim) if name in all_dims else dim
    all_values = _all_values(subject, read_values(subject.model, values or {}))
    must_raise = strict and not subject.strict and any(found.kind == "error" for found in subject.diagnostics)
    if all_dims == subject.dims and len(all_values) == len(subject.pinned_values) and not must_raise:
        return subject
    return shapes_under(subject.model, all_dims, all_values, strict)


def _all_values(shapes: Shapes, given: dict[str, Array]) -> dict[str, Array]:
    for name in given.keys() & shapes.pinned_values.keys():
        earlier, later = shapes.pinned_values[name], given[name]
        if not np.array_equal(earlier, later, equal_nan=earlier.dtype.kind == "f"):
            shown = [clip(array.tolist(), 60) for array in (earlier, later)]
            raise ShapeError(f"These shapes were inferred with {name} = {shown[0]}, not {shown[1]}. {_AFRESH}")
    return given | shapes.pinned_values


def _both(name: str, earlier: Dim, later: Dim) -> Dim:
    """What says both of a size. Numbers are settled here; with a formula among them, the pass settles it."""
    parts = parts_of(earlier)
    if any(part == later for part in parts):
        return earlier
    first, second = _in_numbers(name, earlier), _in_numbers(name, later)
    if first is None or second is None:
        return AllOf((*parts, later))
    low = max((end for end in (first.min, second.min) if isinstance(end, int)), default=None)
    high = min((end for end in (first.max, second.max) if isinstance(end, int)), default=None)
    steps = [step for step in (first.multiple_of, second.multiple_of) if isinstance(step, int)]
    step = math.lcm(*steps)
    if step and high is not None and high // step * step < (low or 0):
        raise ShapeError(f"These shapes were inferred with {name} = {earlier}, which rules out {later}. {_AFRESH}")
    if not isinstance(earlier, Bounds):
        return earlier
    if not isinstance(later, Bounds):
        return later
    return Bounds(low, high, step if steps else None)


def _in_numbers(name: str, dim: Dim) -> Bounds | None:
    """The same as bounds that are numbers, or None if it takes a formula."""
    fields = [dim.min, dim.max, dim.multiple_of] if isinstance(dim, Bounds) else [dim, dim, None]
    if not all(field is None or isinstance(field, int | np.integer) for field in fields):
        return None
    return Bounds(*[None if field is None else whole_number(name, field) for field in fields])

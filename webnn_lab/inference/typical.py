"""Valid sizes like those that a model is really run at. They choose what to show first, never a formula."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from webnn_lab.base.errors import ShapeError, unknown_name
from webnn_lab.symbolic.constraints import Constraints, is_batch
from webnn_lab.symbolic.expr import Expr, Shape
from webnn_lab.symbolic.tensor import Tensor, is_float
from webnn_lab.symbolic.walk import Evaluator

_PIXELS, _LATENTS, _VOXELS = 224, 64, 32
_SAMPLES, _FRAME = 16000, 512
_TOKENS, _CACHED = 128, 64
_MOST_ELEMENTS = 2**25
"""A series stops below a tensor with more elements than this, so that it can be run anywhere."""


class SizeSeries(NamedTuple):
    """Valid `points` that differ in one `size`, from small to large."""

    size: str
    points: list[dict[str, int]]


def _wish_for(x: Tensor) -> int:
    """An image has two dynamic axes after its batch, and four channels if it is a latent one. A waveform has one."""
    if not is_float(x.dtype):
        return _TOKENS
    if x.rank in (4, 5) and sum(isinstance(size, Expr) for size in x.shape[1:]) > 1:
        if x.rank == 5:
            return _VOXELS
        return _LATENTS if x.shape[1] == 4 else _PIXELS
    return _SAMPLES if x.rank == 2 or (x.rank == 3 and x.shape[1] == 1) else _TOKENS


def _wishes(constraints: Constraints, inputs: Iterable[Tensor]) -> dict[str, int]:
    wishes = {name: 1 for name in constraints.minimums if is_batch(name)}
    first_axis_is_batch = not wishes
    wishes |= {name: _CACHED for name, least in constraints.minimums.items() if least == 0}
    for x in inputs:
        names = [size.name if isinstance(size, Expr) else None for size in x.shape]
        if first_axis_is_batch and x.rank > 1 and names[0]:
            wishes.setdefault(names[0], 1)
        for name in filter(None, names):
            wishes.setdefault(name, _wish_for(x))
    for name in constraints.minimums:
        if not is_batch(name) and (values := constraints.rule(name).values) and wishes.get(name) != 1:
            wishes[name] = values[-1]
        elif wishes.get(name) == _PIXELS and constraints.broken({name: _PIXELS}):
            wishes[name] = 256
    return {name: wishes.get(name, _TOKENS) for name in constraints.minimums if name not in constraints.followers}


def _candidates(
    constraints: Constraints, inputs: Iterable[Tensor], given: Mapping[str, int]
) -> Iterator[dict[str, int]]:
    """Points that meet the constraints: a typical one, one for a streaming model's short frames, and a small one."""
    fixed, flags = constraints.read(given), dict.fromkeys(constraints.flags, 0)
    wishes = _wishes(constraints, inputs)
    streaming = {name: _FRAME if wish == _SAMPLES else 1 for name, wish in wishes.items()}
    for wanted in (wishes, streaming):
        try:
            point = constraints.nearest(flags | wanted | fixed, keep=fixed)
            constraints.read(point | fixed)  # a given name may stand for a formula in the others
        except ShapeError:
            break
        if any(point.get(name, value) != value for name, value in fixed.items()):
            break
        yield point
    point = constraints.example(given)
    yield constraints.nearest(flags | point, keep=point) if flags else point


def typical_point(
    constraints: Constraints,
    inputs: Iterable[Tensor],
    given: Mapping[str, int],
    evaluate: Callable[[dict[str, int]], object] | None = None,
) -> dict[str, int]:
    """A value for each dynamic size and each flag. The `given` ones are kept, and are an error if they are not valid.

    Where formulas have gaps, the constraints are not all that a model needs. `evaluate` raises for the rest.
    """
    tried = []
    for point in _candidates(constraints, inputs, given):
        tried.append(point)
        with contextlib.suppress(ShapeError):
            if evaluate is not None:
                evaluate(point)
            return point
    return tried[0]


def main_size(constraints: Constraints, start: Mapping[str, int], name: str | None) -> str:
    """The named size, or else the first that can vary and is not a batch."""
    independent = [size for size in constraints.minimums if size not in constraints.followers]
    if name is not None:
        if name not in independent:
            raise ShapeError(unknown_name("independent size", name, independent))
        return name
    if not independent:
        raise ShapeError("The model has no dynamic size to vary.")
    return min(independent, key=lambda size: is_batch(size) or start[size] == 1)


def size_series(
    constraints: Constraints, shapes: Collection[Shape], start: Mapping[str, int], name: str | None
) -> SizeSeries:
    """Doublings of one size, up to a few times its value at the `start`. `shapes` are those of the activations."""
    size = main_size(constraints, start, name)
    others = {key: value for key, value in start.items() if key != size and key not in constraints.followers}

    def most_elements(value: int) -> int:
        at = Evaluator(constraints.follow(others | {size: value}))
        return max((math.prod([at(axis) or 1 for axis in shape]) for shape in shapes), default=0)

    top = max(2 ** (start[size].bit_length() + 1), 32)
    top = min(top, constraints.range(size)[1] or top)
    while top > 32 and most_elements(top) > _MOST_ELEMENTS:
        top //= 2
    points: dict[int, dict[str, int]] = {}
    for wish in constraints.rule(size).values or [max(top >> halvings, 1) for halvings in range(6)]:
        with contextlib.suppress(ShapeError):
            point = constraints.nearest(others | {size: wish}, keep=others)
            points.setdefault(point[size], point)
    return SizeSeries(size, [points[value] for value in sorted(points)] or [dict(start)])

"""Resize and Upsample. The coordinates follow onnxruntime's float32 arithmetic step by step."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

from webnn_lab.inference.rules.windows import resize_scales
from webnn_lab.lowering.advice import pinning
from webnn_lab.lowering.builder import Lowering, lowers
from webnn_lab.symbolic import float_sizes as reals
from webnn_lab.symbolic.expr import Size, symbols_of
from webnn_lab.symbolic.logic import Truth, all_of, eq
from webnn_lab.symbolic.tensor import Tensor, is_float
from webnn_lab.symbolic.text import shape_text
from webnn_lab.webnn.mismatches import Blocked
from webnn_lab.webnn.nodes import Operand

Scale: TypeAlias = float | Size | reals.Real
_TIE = 1e-6
"""onnxruntime takes a position that is this near to halfway between two elements as a tie."""


def _real(b: Lowering, number: Scale) -> Operand:
    """A float that may be computed from sizes."""
    if isinstance(number, reals.Real):
        args = [_real(b, arg) for arg in number.args]
        result: Operand = args[0] if number.operation == "cast" else getattr(b, number.operation)(*args)
        return result
    return b.scalar(number, "float32")


def _coordinates(b: Lowering, mode: str, size: Size, count: Size, scale: Scale, region: tuple[float, float]) -> Operand:
    """Where each output element lies on the input's axis."""
    at, factor = b.iota(count, dtype="float32"), _real(b, scale)
    single, steps = b.sizes([b.facts.select(eq(count, 1), 1, 0)], (), "uint8"), b.facts.max(count - 1, 1)
    if mode == "asymmetric":
        return b.div(at, factor)
    if mode == "align_corners":
        return b.div(b.mul(at, size - 1), steps)
    if mode == "tf_crop_and_resize":
        start, end = (b.scalar(value, "float32") for value in region)
        spread = b.add(b.mul(start, size - 1), b.div(b.mul(b.mul(at, b.sub(end, start)), size - 1), steps))
        return b.where(single, b.mul(b.mul(b.add(start, end), 0.5), size - 1), spread)
    centres = b.div(b.add(at, 0.5), factor)
    if mode == "half_pixel_symmetric":
        shortfall = b.sub(1, b.div(count, b.mul(factor, size)))
        centres = b.add(b.mul(b.div(_real(b, size), 2), shortfall), centres)
    if mode == "pytorch_half_pixel":
        return b.where(single, 0, b.sub(centres, 0.5))
    return centres if mode == "tf_half_pixel_for_nn" else b.sub(centres, 0.5)


def _where_kept(b: Lowering, x: Operand, mapping: str, scales: dict[int, Scale]) -> dict[int, Truth]:
    """For each axis, when onnxruntime leaves it as it is although the coordinates would move it. It does so where
    the scale is 1, and for all axes where the shape stays the same.
    """
    same = {axis: eq(x.dims[axis], b.step.shape[axis]) for axis in scales}
    ratios = [
        axis for axis, scale in scales.items() if scale == reals.compute("div", 32, b.step.shape[axis], x.dims[axis])
    ]
    moves_at_one = mapping in ("tf_crop_and_resize", "tf_half_pixel_for_nn")
    must_change = any(isinstance(scale, float) and not 1 <= scale < 2 for scale in scales.values())
    copies = not must_change and (moves_at_one or len(ratios) < len(scales)) and all_of(*same.values())
    return {axis: b.step.simplify(same[axis] if moves_at_one and axis in ratios else copies) for axis in scales}


def _unmoved_if(b: Lowering, condition: Truth, at: Operand) -> Operand:
    if condition is False:
        return at
    return b.where(b.sizes([b.facts.select(condition, 1, 0)], (), "uint8"), b.iota(at.dims[0], dtype="float32"), at)


def _picked(b: Lowering, x: Operand, axis: int, at: Operand) -> Operand:
    return b.gather(x, b.cast(b.min(b.max(at, 0), x.dims[axis] - 1), "int32"), axis=axis)


def _nearest(b: Lowering, at: Operand, rounding: str) -> Operand:
    if rounding in ("floor", "ceil"):
        return (b.floor if rounding == "floor" else b.ceil)(at)
    below = b.floor(at)
    past_half = b.sub(b.sub(at, below), 0.5)  # exact, where adding the margin to the position would round it away
    return b.add(below, b.ceil(b.add(past_half, -_TIE if rounding == "round_prefer_floor" else _TIE)))


def filter_weight(b: Lowering, distance: Operand, cubic: float | None) -> Operand:
    """The share of a neighbour in a linear interpolation, or in a cubic one with this coefficient."""
    if cubic is None:
        return b.max(b.sub(1, distance), 0)
    near = b.add(b.mul(b.mul(b.sub(b.mul(distance, cubic + 2), cubic + 3), distance), distance), 1)
    far = b.mul(b.sub(b.mul(b.add(b.mul(b.sub(distance, 5), distance), 8), distance), 4), cubic)
    return b.where(b.lesserOrEqual(distance, 1), near, b.where(b.lesser(distance, 2), far, 0))


def _interpolated(
    b: Lowering, x: Operand, axis: int, at: Operand, cubic: float | None, shrink: float, exclude: bool
) -> Operand:
    """A weighted sum of neighbours. `shrink` below 1 widens the filter, for antialiasing."""
    reach, base = math.ceil((1 if cubic is None else 2) / shrink), b.floor(at)
    places = [b.add(base, tap + 1 - reach) for tap in b.taps(2 * reach)]
    weights = [filter_weight(b, b.mul(b.abs(b.sub(place, at)), shrink), cubic) for place in places]
    if exclude:
        inside = [b.logicalAnd(b.greaterOrEqual(place, 0), b.lesser(place, x.dims[axis])) for place in places]
        weights = [b.where(ok, weight, 0) for ok, weight in zip(inside, weights)]
    if exclude or shrink < 1:
        total = functools.reduce(b.add, weights)
        weights = [b.div(weight, total) for weight in weights]
    return functools.reduce(
        b.add, [b.mul(_picked(b, x, axis, p), b.on_axis(w, axis, x.rank)) for p, w in zip(places, weights)]
    )


def _native(
    b: Lowering, x: Operand, changed: dict[int, tuple[Scale, Size]], mode: str, mapping: str, rounding: str
) -> Operand | None:
    """resample2d, where it is certain to sample the same positions."""
    if x.rank != 4 or not set(changed) <= {2, 3} or not is_float(x.dtype):
        return None
    factors = [scale for scale, _ in changed.values()]
    whole = all(
        isinstance(s, float) and s.is_integer() and count == x.dims[a] * int(s) for a, (s, count) in changed.items()
    )
    true_scale = (
        whole
        or all(isinstance(s, reals.Real) and s.operation == "div" for s in factors)
        or all(
            isinstance(count, int) and s == reals.compute("div", 32, count, x.dims[a])
            for a, (s, count) in changed.items()
        )
    )
    centred = mapping == "half_pixel" or (
        mapping == "pytorch_half_pixel" and all(b.facts.at_least(n, 2) for _, n in changed.values())
    )
    if mode == "linear" and centred and not true_scale:
        b.note(
            "resize-scale",
            f"scales {factors}",
            "gather, because resample2d would use output size over input size",
            "exact",
        )
    repeats = whole and ((centred and rounding.startswith("round")) or (mapping, rounding) == ("asymmetric", "floor"))
    if not (repeats if mode == "nearest" else mode == "linear" and centred and true_scale):
        return None
    if not centred:
        b.note(
            "resize-coordinates",
            f"{mapping} with {rounding}",
            "half-pixel centres, which coincide at a whole scale",
            "exact",
        )
    sizes = [changed.get(axis, (1, x.dims[axis]))[1] for axis in (2, 3)]
    return b.resample2d(x, mode="linear" if mode == "linear" else "nearest-neighbor", sizes=sizes)


@lowers("Resize", since=11)
def resize(
    b: Lowering,
    x: Operand,
    roi: Tensor | None = None,
    scales: Tensor | Sequence[float] | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Operand:
    mapping, plan = (
        coordinate_transformation_mode,
        resize_scales(b.step.context, x.dims, scales, sizes, axes, keep_aspect_ratio_policy),
    )
    b.note("operand-to-option", "scales or sizes", f"sizes {shape_text(b.step.shape)}", "exact")
    regions = dict.fromkeys(range(x.rank), (0.0, 1.0))
    if mapping == "tf_crop_and_resize" and roi is not None and (ends := b.numbers(roi)):
        regions.update(zip(b.step.context.axes(axes or range(x.rank), x.rank), zip(ends, ends[len(ends) // 2 :])))
    changed = {a: (scale, b.step.shape[a]) for a, (scale, _) in enumerate(plan) if scale != 1.0}
    if b.step.shape == x.dims:  # onnxruntime copies, whatever the scales
        return x
    if not antialias and (native := _native(b, x, changed, mode, mapping, nearest_mode)):
        return native
    plain = mode != "cubic" and not antialias and mapping != "tf_crop_and_resize" and len(changed) <= 2
    b.note(
        "resize-coordinates" if plain else "resize-feature",
        f"{mode}, {mapping}",
        "gather with computed indices and weights",
        "exact",
    )
    if (mode, mapping) == ("nearest", "half_pixel_symmetric"):
        webnn = "positions in float32, so one that lies within rounding of a tie may take the other neighbour"
        b.note("resize-coordinates", "positions in float64 on onnxruntime", webnn, "conditional")
    if mode != "nearest" and not is_float(x.dtype):
        raise Blocked("resize-feature", f"runtimes round an interpolated {x.dtype} differently")
    x, outside = x if mode == "nearest" else b.cast(x, "float32"), []
    filters = bool(antialias) or (mode == "cubic" and x.rank == 4 and 1 in changed)  # the second is channels last
    kept = _where_kept(b, x, mapping, {axis: scale for axis, (scale, _) in changed.items()})
    for axis, (scale, count) in changed.items():
        if kept[axis] is True:
            continue
        at = _unmoved_if(b, kept[axis], _coordinates(b, mapping, x.dims[axis], count, scale, regions[axis]))
        if mapping == "tf_crop_and_resize":
            outside.append(b.on_axis(b.logicalOr(b.lesser(at, 0), b.greater(at, x.dims[axis] - 1)), axis, x.rank))
        # The kernel that filters skips any axis whose size stays the same, but still extrapolates along it.
        skipped = filters and b.step.simplify(eq(x.dims[axis], count))
        if skipped is True:
            continue
        at = _unmoved_if(b, skipped, at)
        if mode == "nearest":
            x = _picked(b, x, axis, _nearest(b, at, nearest_mode))
            continue
        if antialias and not isinstance(scale, float):
            advice = pinning(symbols_of(x.dims[axis], count), "resize-feature")
            raise Blocked("resize-feature", "the width of its antialiasing filter depends on an open size", advice)
        cubic = cubic_coeff_a if mode == "cubic" else None
        x = _interpolated(
            b, x, axis, at, cubic, min(scale, 1) if antialias else 1, bool(exclude_outside and (cubic or antialias))
        )
    return b.where(functools.reduce(b.logicalOr, outside), extrapolation_value, x) if outside else x


@lowers("Resize", "Upsample")
def upsample(b: Lowering, x: Operand, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Operand:
    factors = b.numbers(scales)
    if mode == "nearest" and min(factors) < 1 < max(factors):
        raise Blocked("resize-coordinates", "before opset 11, growing one axis while shrinking another has no lowering")
    rounding = "ceil" if min(factors) < 1 else "floor"
    return resize(b, x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)

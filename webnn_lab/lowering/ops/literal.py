"""The literal style: shape operators as a framework without symbolic inference would lower them.

Each returns None where its sizes are constants, or where the proposal has no form for it.
The usual lowering then applies.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from webnn_lab.inference.context import Ints
from webnn_lab.lowering.builder import Lowering
from webnn_lab.lowering.ops.layout import fill_of
from webnn_lab.lowering.walk import literal_style
from webnn_lab.symbolic.tensor import Tensor, is_float, static
from webnn_lab.webnn.nodes import Operand


def _shape(b: Lowering, x: Operand) -> Operand:
    b.note("shape-type", "int64 sizes", "shape() is uint32, cast to compute and back")
    return b.cast(b.shape(x), "int64")


def _unsigned(b: Lowering, sizes: Operand) -> Operand:
    return b.cast(sizes, "uint32")


def _is_computed(*operands: Operand | None) -> bool:
    return any(x is not None and x.weight is None for x in operands) and all(
        x is None or x.tensor.known for x in operands
    )


def _leading_ones(b: Lowering, sizes: Operand, length: int) -> Operand:
    missing = length - len(sizes.tensor.value or ())
    return b.concat([b.array([1] * missing, sizes.dtype), sizes], 0) if missing else sizes


@literal_style("Shape")
def shape(b: Lowering, x: Operand, *, start: int = 0, end: int | None = None) -> Operand:
    axes = range(x.rank)[start:end]
    return b.cut(_shape(b, x), 0, axes[0], len(axes)) if axes else b.array([], "int64")


@literal_style("Size")
def size(b: Lowering, x: Operand) -> Operand:
    return b.reduceProduct(_shape(b, x)) if x.rank else b.scalar(1, "int64")


@literal_style("Reshape")
def reshape(b: Lowering, x: Operand, shape: Operand | Sequence[int], *, allowzero: int = 0) -> Operand | None:
    """The explainer's general lowering."""
    if not isinstance(shape, Operand) or not shape.tensor.known or not x.rank:
        return None
    if shape.weight is not None and (static(x.dims) is not None or min(shape.tensor.value or [1]) > 0):
        return None
    b.note("reshape-sentinel", "a target that may hold 0 or -1", "both resolved at run time")
    own, length = _shape(b, x), len(shape.tensor.value or ())
    if not allowzero:
        copied = (
            b.cut(own, 0, 0, length)
            if length <= x.rank
            else b.concat([own, b.array([1] * (length - x.rank), own.dtype)], 0)
        )
        shape = b.where(b.equal(shape, 0), copied, shape)
    inferred = b.equal(shape, -1)
    known = b.max(
        b.reduceProduct(b.where(inferred, 1, shape)), 1
    )  # the explainer would divide by zero on an empty cache
    return b.reshapeDynamic(x, _unsigned(b, b.where(inferred, b.div(b.reduceProduct(own), known), shape)))


@literal_style("Squeeze", "Unsqueeze")
def regroup(b: Lowering, x: Operand, axes: Ints = ()) -> Operand | None:
    if not b.step.outputs[0].ranked or not b.numbers(axes) or x.weight is not None:
        return None
    chosen = [b.axis(axis, max(x.rank, b.step.outputs[0].rank)) for axis in b.numbers(axes)]
    return b.squeeze(x, axes=chosen) if b.step.op == "Squeeze" else b.unsqueeze(x, chosen)


@literal_style("Flatten")
def flatten(b: Lowering, x: Operand, *, axis: int = 1) -> Operand | None:
    return b.reshapeTo2d(x, axis=b.axis(axis, x)) if x.weight is None else None


@literal_style("Expand")
def expand(b: Lowering, x: Operand, shape: Operand) -> Operand | None:
    if not _is_computed(shape):
        return None
    if x.rank:
        b.note("expand-direction", "a target that may hold 1", "the broadcast of both shapes, at run time")
        own, shape = (_leading_ones(b, sizes, b.step.outputs[0].rank) for sizes in (_shape(b, x), shape))
        shape = b.where(b.equal(shape, 1), own, shape)
    return b.expandDynamic(x, _unsigned(b, shape))


@literal_style("ConstantOfShape")
def constant_of_shape(b: Lowering, shape: Operand, *, value: TensorProto | None = None) -> Operand | None:
    if not _is_computed(shape):
        return None
    return b.expandDynamic(fill_of(b, value), _unsigned(b, shape))


@literal_style("Range")
def range_(b: Lowering, start: Operand, limit: Operand, delta: Operand) -> Operand | None:
    return b.range(start, limit, delta) if _is_computed(start, limit, delta) else None


@literal_style("Mod")
def mod(b: Lowering, x: Operand, y: Operand, *, fmod: int = 0) -> Operand | None:
    if not _is_computed(x, y):
        return None
    return b.modulusTruncate(x, y) if fmod else b.modulusFloor(x, y)


@literal_style("Tile")
def tile(b: Lowering, x: Operand, repeats: Operand) -> Operand | None:
    return b.tileDynamic(x, _unsigned(b, repeats)) if _is_computed(repeats) else None


@literal_style("Split")
def split(b: Lowering, x: Operand, split: Operand | Sequence[int] = (), *, axis: int = 0) -> list[Operand] | None:
    if not isinstance(split, Operand) or not _is_computed(split):
        return None
    return b.splitDynamic(x, _unsigned(b, split), axis=b.axis(axis, x))


@literal_style("Pad", since=11)
def pad(
    b: Lowering,
    x: Operand,
    pads: Operand,
    value: Operand | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Operand | None:
    if not _is_computed(pads) or axes or mode != "constant" or b.number(value or 0) != 0:
        return None
    if not all(b.facts.at_least(amount, 0) for amount in pads.tensor.value or ()):
        return None
    return b.padDynamic(x, *b.parts(_unsigned(b, pads), 0, 2))


@literal_style("Resize", since=11)
def resize(
    b: Lowering,
    x: Operand,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Operand | None = None,
    **attributes: Any,
) -> Operand | None:
    centred = (
        attributes.get("mode") == "linear"
        and attributes.get("coordinate_transformation_mode", "half_pixel") == "half_pixel"
    )
    plain = not {"axes", "antialias", "keep_aspect_ratio_policy"} & attributes.keys() and x.dims[:2] == b.step.shape[:2]
    if sizes is None or not (_is_computed(sizes) and centred and plain and x.rank == 4 and is_float(x.dtype)):
        return None
    return b.resample2dDynamic(x, mode="linear", sizes=_unsigned(b, b.cut(sizes, 0, 2, 2)))


@literal_style("Slice", since=10)
def slice_(
    b: Lowering, x: Operand, starts: Operand, ends: Operand, axes: Tensor | None = None, steps: Tensor | None = None
) -> Operand | None:
    chosen = [b.axis(axis, x) for axis in (b.numbers(axes) if axes else range(len(starts.tensor.value or ())))]
    strides = dict(zip(chosen, b.numbers(steps) if steps else itertools.repeat(1)))
    if not (starts.tensor.known and ends.tensor.known) or min(strides.values(), default=0) < 1:
        return None
    if static(x.dims) is not None and not _is_computed(starts, ends):
        return None
    # Only a slice by formulas can be done at a lower rank.
    if not b.supports(lambda limits: x.rank <= limits.of("slice", "input").ranks[1]):
        return None
    b.note("dynamic-slice-clamp")
    own = _shape(b, x)
    limits = b.gather(own, b.array(chosen, "int32"))
    first, last = (
        b.min(b.max(b.where(b.lesser(v, 0), b.add(b.min(v, 0), limits), v), 0), limits)
        for v in (b.cast(starts, own.dtype), b.cast(ends, own.dtype))
    )
    order = b.array([x.rank + chosen.index(axis) if axis in chosen else axis for axis in range(x.rank)], "int32")
    dense = [
        b.gather(b.concat(pair, 0), order)
        for pair in ([b.full(own.dims, 0, own.dtype), first], [own, b.max(b.sub(last, first), 0)])
    ]
    steps_given = [strides.get(axis, 1) for axis in range(x.rank)] if max(strides.values()) > 1 else None
    return b.sliceDynamic(x, *[_unsigned(b, v) for v in dense], strides=steps_given)

"""The shape and type of each WebNN operator's result, with the checks of the specification's algorithms.

Types, ranks and the kinds of options are already checked against the table. Names are spelled as in WebNN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from webnn_lab.symbolic import float_sizes, index_ranges, kernels, scalars
from webnn_lab.symbolic.expr import Shape, Size, ceildiv, floordiv, product, total
from webnn_lab.symbolic.facts import Facts, UnknownKind
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge, le, lt
from webnn_lab.symbolic.tensor import IndexRange, Tensor, is_float, unranked

ShapeRule: TypeAlias = Callable[..., Tensor | list[Tensor]]
SizeList: TypeAlias = Tensor | Sequence[Size]
"""An option of a static operator, or the operand that its dynamic twin takes instead."""
T = TypeVar("T")
MAX_OPERANDS = 8192


def _axis(f: Facts, axis: int, rank: int) -> int:
    f.require(axis < rank, f"axis {axis} does not exist at rank {rank}")
    return axis


def _axes(f: Facts, axes: Sequence[int] | None, rank: int) -> list[int]:
    chosen = [_axis(f, axis, rank) for axis in (range(rank) if axes is None else axes)]
    f.require(len(set(chosen)) == len(chosen), "an axis is named twice")
    return chosen


def _list(
    f: Facts, name: str, values: Sequence[Any] | None, length: int, default: int, least: int = 0
) -> Sequence[Any]:
    if values is None:
        return [default] * length
    f.require(len(values) == length, f"{name} needs {length} entries")
    f.require(all_of(*[ge(value, least) for value in values]), f"{name} must be at least {least}")
    return values


def _fits(f: Facts, shape: Shape, **operands: Tensor | None) -> None:
    for name, x in operands.items():
        if x is not None:
            kernels.same_shape(f, x.shape, shape, f"{name} must have the shape {list(shape)}")


def elementwise(op: str | None, dtype: str | None = None) -> ShapeRule:
    def rule(f: Facts, *inputs: Tensor, **options: object) -> Tensor:
        return kernels.elementwise(f, op, dtype or inputs[-1].dtype, *inputs)

    return rule


def identity(f: Facts, input: Tensor) -> Tensor:
    return input


def cast(f: Facts, input: Tensor, dataType: str) -> Tensor:
    return kernels.elementwise(f, "cast", dataType, input)


def clamp(f: Facts, input: Tensor, *, minValue: float | None, maxValue: float | None) -> Tensor:
    f.require(minValue is None or maxValue is None or not minValue > maxValue, "minValue cannot exceed maxValue")
    for op, bound in (("max", minValue), ("min", maxValue)):
        if bound is not None and math.isfinite(bound):
            limit = Tensor(input.dtype, (), (scalars.cast(f, input.dtype or "", float(bound)),))
            input = kernels.elementwise(f, op, input.dtype, input, limit)
    return input


def along_axis(f: Facts, input: Tensor, axis: int, **options: object) -> Tensor:
    _axis(f, axis, input.rank)
    return input.like()


def reverse(f: Facts, input: Tensor, *, axes: Sequence[int] | None) -> Tensor:
    flipped = _axes(f, axes, input.rank)
    starts = [size - 1 if axis in flipped else 0 for axis, size in enumerate(input.shape)]
    return kernels.take_slice(input, starts, input.shape, [-1 if axis in flipped else 1 for axis in range(input.rank)])


def reduce(op: str | None) -> ShapeRule:
    def rule(f: Facts, input: Tensor, *, axes: Sequence[int] | None, keepDimensions: bool) -> Tensor:
        followed = None if is_float(input.dtype) and op in ("add", "mul") else op
        return kernels.reduce(f, followed, input, _axes(f, axes, input.rank), keepDimensions)

    return rule


def arg_extreme(f: Facts, input: Tensor, axis: int, *, keepDimensions: bool, outputDataType: str) -> Tensor:
    f.require(outputDataType in ("int32", "int64"), "outputDataType must be int32 or int64")
    return kernels.reduce(f, None, input, [_axis(f, axis, input.rank)], keepDimensions).like(outputDataType)


def matmul(f: Facts, a: Tensor, b: Tensor) -> Tensor:
    return a.with_shape(kernels.matmul(f, a.shape, b.shape))


def gemm(
    f: Facts, a: Tensor, b: Tensor, *, c: Tensor | None, aTranspose: bool, bTranspose: bool, **factors: float
) -> Tensor:
    shape = kernels.matmul(f, a.shape[:: -1 if aTranspose else 1], b.shape[:: -1 if bTranspose else 1])
    kernels.broadcast_to(f, c.shape if c else (), shape)
    return a.with_shape(shape)


def batch_norm(
    f: Facts, input: Tensor, mean: Tensor, variance: Tensor, *, axis: int, epsilon: float, **affine: Tensor | None
) -> Tensor:
    _fits(f, (input.shape[_axis(f, axis, input.rank)],), mean=mean, variance=variance, **affine)
    return input.like()


def instance_norm(f: Facts, input: Tensor, *, layout: str, epsilon: float, **affine: Tensor | None) -> Tensor:
    _fits(f, (input.shape[layout.index("c")],), **affine)
    return input.like()


def layer_norm(
    f: Facts, input: Tensor, *, axes: Sequence[int] | None, epsilon: float, **affine: Tensor | None
) -> Tensor:
    chosen = _axes(f, range(1, input.rank) if axes is None else axes, input.rank)
    _fits(f, tuple(input.shape[axis] for axis in chosen), **affine)
    return input.like()


def quantization(f: Facts, input: Tensor, scale: Tensor, zeroPoint: Tensor) -> Tensor:
    kernels.same_shape(f, scale.shape, zeroPoint.shape, "scale and zeroPoint must have one shape")
    f.require(scale.rank == input.rank, "scale must have the input's rank")
    for size, blocks in zip(input.shape, scale.shape):
        f.require(size == blocks or eq(size % blocks, 0), "each size of scale must divide the input's")
    return input.like(zeroPoint.dtype if is_float(input.dtype) else scale.dtype)


def relaid(shape: Sequence[T], source: str, target: str) -> tuple[T, ...]:
    """SizeList in one layout, such as "nhwc", in the order of another."""
    return tuple(shape[source.index(letter)] for letter in target)


def _geometry(f: Facts, options: dict[str, Any]) -> list[tuple[int, int, Size]]:
    """Stride, dilation and total padding of the two spatial axes."""
    pads = _list(f, "padding", options["padding"], 4, 0)
    strides, dilations = (_list(f, name, options[name], 2, 1, 1) for name in ("strides", "dilations"))
    return list(zip(strides, dilations, (pads[0] + pads[1], pads[2] + pads[3])))


def conv2d(
    f: Facts,
    input: Tensor,
    filter: Tensor,
    *,
    groups: int,
    inputLayout: str,
    filterLayout: str,
    bias: Tensor | None,
    **options: Any,
) -> Tensor:
    batch, channels, *sides = relaid(input.shape, inputLayout, "nchw")
    outputs, inputs, *kernel = relaid(filter.shape, filterLayout, "oihw")
    f.require(groups > 0 and eq(outputs % groups, 0), "groups must divide the output channels")
    f.require_equal(channels, inputs * groups, "the filter must fit the input's channels")
    _fits(f, (outputs,), bias=bias)
    sizes = [
        kernels.window(f, size, (k - 1) * dilation + 1, stride, padding)
        for size, k, (stride, dilation, padding) in zip(sides, kernel, _geometry(f, options))
    ]
    return input.with_shape(relaid((batch, outputs, *sizes), "nchw", inputLayout))


def conv_transpose2d(
    f: Facts, input: Tensor, filter: Tensor, *, groups: int, inputLayout: str, filterLayout: str, bias: Tensor | None,
    outputPadding: Sequence[int] | None, outputSizes: Sequence[Size] | None, **options: Any,
) -> Tensor:  # fmt: skip
    batch, channels, *sides = relaid(input.shape, inputLayout, "nchw")
    inputs, outputs, *kernel = relaid(filter.shape, filterLayout, "iohw")
    f.require(groups > 0, "groups must be positive")
    f.require_equal(channels, inputs, "the filter must fit the input's channels")
    _fits(f, (outputs * groups,), bias=bias)
    extras, wanted = _list(f, "outputPadding", outputPadding, 2, 0), _list(f, "outputSizes", outputSizes, 2, 0)
    sizes = []
    for size, k, extra, given, (stride, dilation, padding) in zip(sides, kernel, extras, wanted, _geometry(f, options)):
        least = (size - 1) * stride + (k - 1) * dilation + 1 - padding
        sizes.append(least + extra if outputSizes is None else given)
        f.require(
            all_of(ge(sizes[-1], least), lt(sizes[-1], least + stride)), "the output can grow by less than a stride"
        )
    return input.with_shape(relaid((batch, outputs * groups, *sizes), "nchw", inputLayout))


def pool2d(
    f: Facts, input: Tensor, *, windowDimensions: Sequence[Size] | None, layout: str, outputShapeRounding: str,
    outputSizes: Sequence[Size] | None, **options: Any,
) -> Tensor:  # fmt: skip
    batch, channels, *sides = relaid(input.shape, layout, "nchw")
    kernel = _list(f, "windowDimensions", sides if windowDimensions is None else windowDimensions, 2, 1, 1)
    sizes = []
    for axis, (size, k, (stride, dilation, padding)) in enumerate(zip(sides, kernel, _geometry(f, options))):
        low = kernels.window(f, size, (k - 1) * dilation + 1, stride, padding)
        high = ceildiv(size + padding - (k - 1) * dilation - 1, stride) + 1
        sizes.append(high if outputShapeRounding == "ceil" else low)
        if outputSizes is not None:
            sizes[-1] = _list(f, "outputSizes", outputSizes, 2, 0)[axis]
            f.require(any_of(eq(sizes[-1], low), eq(sizes[-1], high)), "outputSizes must be one of the two roundings")
    return input.with_shape(relaid((batch, channels, *sizes), "nchw", layout))


def resample2d(
    f: Facts, input: Tensor, *, mode: str, scales: Sequence[float] | None, sizes: Any, axes: Sequence[int] | None
) -> Tensor:
    chosen = _axes(f, _list(f, "axes", [2, 3] if axes is None else axes, 2, 0), 4)
    if sizes is None:
        factors = [1.0, 1.0] if scales is None else scales
        f.require(len(factors) == 2 and all(0 < s < math.inf for s in factors), "scales needs two positive numbers")
        exact = [float_sizes.compute("cast", 32, scale) for scale in factors]
        sizes = [
            scalars.to_integer(f, float_sizes.compute("mul", 64, input.shape[a], s)) for a, s in zip(chosen, exact)
        ]
    new = dict(zip(chosen, _list(f, "sizes", _read(f, sizes, 2), 2, 0)))
    return input.with_shape(new.get(axis, size) for axis, size in enumerate(input.shape))


def _read(f: Facts, sizes: SizeList, length: int | None = None) -> Sequence[Size] | None:
    """The numbers that an option or a shape operand holds. None if not even their count is known."""
    if not isinstance(sizes, Tensor):
        return sizes
    count = f.simplify(
        sizes.shape[0] if length is None else f.require_equal(sizes.shape[0], length, f"it needs {length} sizes")
    )
    if not isinstance(count, int) and length is None:
        return None
    values = sizes.value or [None] * (count if length is None else length)
    for value in values:
        f.require(value is None or ge(value, 0), "a size cannot be negative")
    kind: UnknownKind = "data" if sizes.data else "unknown"
    return [f.unknown("size", kind, "the value of a shape operand") if value is None else value for value in values]


def reshape(f: Facts, input: Tensor, newShape: SizeList) -> Tensor:
    if (sizes := _read(f, newShape) if not isinstance(newShape, Tensor) or newShape.ranked else None) is None:
        return unranked(input.dtype)
    return kernels.reshape(f, input, tuple(sizes)) if input.ranked else input.with_shape(sizes)


def expand(f: Facts, input: Tensor, newShape: SizeList) -> Tensor:
    if (sizes := _read(f, newShape) if not isinstance(newShape, Tensor) or newShape.ranked else None) is None:
        return unranked(input.dtype)
    kernels.broadcast_to(f, input.shape, tuple(sizes))
    return kernels.expand(f, input, tuple(sizes))


def slice_(f: Facts, input: Tensor, starts: SizeList, sizes: SizeList, *, strides: Sequence[int] | None) -> Tensor:
    firsts, spans = (
        _list(f, name, _read(f, x, input.rank), input.rank, 0) for name, x in (("starts", starts), ("sizes", sizes))
    )
    steps = _list(f, "strides", strides, input.rank, 1, 1)
    for first, span, size in zip(firsts, spans, input.shape):
        f.require(le(first + span, size), "the slice must lie inside the input")
    return kernels.take_slice(input, firsts, [ceildiv(span, step) for span, step in zip(spans, steps)], steps)


def pad(
    f: Facts,
    input: Tensor,
    beginningPadding: SizeList,
    endingPadding: SizeList,
    *,
    mode: str = "constant",
    value: float = 0,
) -> Tensor:
    before, after = (
        _list(f, "the padding", _read(f, x, input.rank), input.rank, 0) for x in (beginningPadding, endingPadding)
    )
    if mode == "reflection":
        for amount, size in zip((*before, *after), input.shape * 2):
            f.require(amount == 0 or lt(amount, size), "a reflection must be shorter than the axis")
    return input.with_shape(size + a + b for size, a, b in zip(input.shape, before, after))


def tile(f: Facts, input: Tensor, repetitions: SizeList) -> Tensor:
    counts = _list(f, "repetitions", _read(f, repetitions, input.rank), input.rank, 1)
    return input.with_shape(size * count for size, count in zip(input.shape, counts))


def split(f: Facts, input: Tensor, splits: SizeList | int, *, axis: int) -> list[Tensor]:
    sizes = [1] * min(splits, MAX_OPERANDS + 1) if isinstance(splits, int) else _read(f, splits)
    f.require(
        sizes is not None and 0 < len(sizes) <= MAX_OPERANDS, f"it gives a fixed number of 1 to {MAX_OPERANDS} parts"
    )
    if not input.ranked:
        return [input.like() for _ in sizes or ()]
    length = input.shape[_axis(f, axis, input.rank)]
    parts = [floordiv(length, splits)] * splits if isinstance(splits, int) else list(sizes or ())
    f.require(eq(total(parts), length), "the parts must add up to the axis")
    return kernels.split(input, axis, parts)


def concat(f: Facts, inputs: Sequence[Tensor], axis: int) -> Tensor:
    f.require(len(inputs) <= MAX_OPERANDS, f"it takes at most {MAX_OPERANDS} operands")
    return kernels.concat(f, inputs, _axis(f, axis, inputs[0].rank))


def transpose(f: Facts, input: Tensor, *, permutation: Sequence[int] | None) -> Tensor:
    return kernels.transpose(f, input, range(input.rank - 1, -1, -1) if permutation is None else permutation)


def gather(f: Facts, input: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    size = input.shape[_axis(f, axis, input.rank)]
    clamped = indices.like()  # WebNN clamps indices instead of rejecting them
    if input.value and indices.value is not None:
        values = tuple(i if i is None else f.min(f.max(i, -size), size - 1) for i in indices.value)
        clamped = clamped._replace(value=values)
    return kernels.gather(f, input, clamped, axis)


def elements(f: Facts, input: Tensor, indices: Tensor, updates: Tensor | None = None, *, axis: int) -> Tensor:
    others = [shape[:axis] + shape[axis + 1 :] for shape in (input.shape, indices.shape)]
    _axis(f, axis, min(input.rank, indices.rank))
    kernels.same_shape(f, others[0], others[1], "indices must have the input's sizes on the other axes")
    _fits(f, indices.shape, updates=updates)
    return input.like() if updates else input.with_shape(indices.shape)


def by_coordinates(f: Facts, input: Tensor, indices: Tensor, updates: Tensor | None = None) -> Tensor:
    picked = kernels.gather_nd(f, input, indices.like())
    if picked is not None:
        _fits(f, picked.shape, updates=updates)
    return input.like() if updates else picked or unranked(input.dtype)


def recurrent(gates: int) -> ShapeRule:
    def rule(
        f: Facts, input: Tensor, weight: Tensor, recurrentWeight: Tensor, *rest: Any, **options: Any
    ) -> Tensor | list[Tensor]:
        hidden, is_cell = rest[-1], "direction" not in options
        directions = 2 if options.get("direction") == "both" else 1
        lead: Shape = () if is_cell else (directions,)
        state = input.with_shape((*lead, input.shape[-2], hidden))
        activations = options["activations"]
        f.require(activations is None or len(activations) == gates - 1, f"it takes {gates - 1} activations")
        _fits(f, (*lead, gates * hidden, input.shape[-1]), weight=weight)
        _fits(f, (*lead, gates * hidden, hidden), recurrentWeight=recurrentWeight)
        _fits(f, (*lead, gates * hidden), bias=options["bias"], recurrentBias=options["recurrentBias"])
        _fits(f, (*lead, 3 * hidden), peepholeWeight=options.get("peepholeWeight"))
        for initial in rest[:-1] if is_cell else map(options.get, ("initialHiddenState", "initialCellState")):
            _fits(f, state.shape, state=initial)
        if is_cell:
            return [state, state] if gates == 4 else state
        f.require_equal(rest[0], input.shape[0], "steps must equal the input's first size")
        return [state] * (gates - 2) + [input.with_shape((input.shape[0], *state.shape))] * options["returnSequence"]

    return rule


def shape(f: Facts, input: Tensor) -> Tensor:
    if not input.ranked:
        return Tensor("uint32", (f.unknown("rank", "unknown", "the rank of an unranked operand"),), data=False)
    return Tensor("uint32", (input.rank,), input.shape, data=False)


def range_(f: Facts, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    for x in (start, limit, delta):
        f.require(eq(product(x.shape), 1), "start, limit and delta must each hold one number")
    first, last, step = (x.value[0] if x.value else None for x in (start, limit, delta))
    if None not in (first, last, step):
        return kernels.arange(f, start.dtype, first, last, step)
    kind: UnknownKind = "data" if start.data or limit.data or delta.data else "unknown"
    return start.with_shape([f.unknown("length", kind, "the length of a range")])


def squeeze(f: Facts, input: Tensor, *, axes: Sequence[int] | None) -> Tensor:
    return kernels.squeeze(f, input, None if axes is None else _axes(f, axes, input.rank)) or unranked(input.dtype)


def unsqueeze(f: Facts, input: Tensor, axes: Sequence[int]) -> Tensor:
    return kernels.unsqueeze(input, _axes(f, axes, input.rank + len(axes)))


def reshape_to_2d(f: Facts, input: Tensor, *, axis: int) -> Tensor:
    if not input.ranked:
        return input.with_shape(f.unknown("size", "unknown", "a size of an unranked operand") for _ in range(2))
    return kernels.regroup(input, (product(input.shape[: _axis(f, axis, input.rank + 1)]), product(input.shape[axis:])))


def formula_constant(
    f: Facts,
    dataType: str,
    shape: Sequence[Size],
    *,
    values: Sequence[Size] | None,
    start: Size | None,
    step: Size | None,
) -> Tensor:
    if values is None:
        f.require(len(shape) == 1 and start is not None and step is not None, "it needs values, or start and step")
        return index_ranges.filled(
            dataType, tuple(shape), None if is_float(dataType) else IndexRange(start or 0, (step or 0,))
        )
    f.require(product(shape) == len(values), "it needs one value for each element")
    return Tensor(dataType, tuple(shape), tuple(scalars.cast(f, dataType, value) for value in values))

"""Operators that rearrange, join, cut and repeat."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from webnn_lab.inference.context import Context, Ints, Unresolved
from webnn_lab.inference.registry import MICROSOFT, rule
from webnn_lab.inference.rules.generators import checked_sizes
from webnn_lab.models.nodes import DTYPES
from webnn_lab.symbolic import kernels
from webnn_lab.symbolic.expr import Size, ceildiv, floordiv, product, total
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge, gt, lt, ne
from webnn_lab.symbolic.tensor import Tensor, from_array, is_float, is_integer, small_count, static


@rule("Reshape", partial=True)
def reshape(c: Context, data: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    target = list(c.values(shape))
    if not data.ranked or None in target:
        plain = [size is not None and c.facts.at_least(size, 0 if allowzero else 1) for size in target]
        if not data.ranked or plain.count(False) > 1:
            return data.with_shape(_loosely_reshaped(c, data, shape, target, plain))
        target[target.index(None)] = -1  # whatever it holds, the other sizes leave no choice
    doubtful = []
    for axis, size in enumerate(target):
        if c.facts.at_least(size, 1):
            continue
        if not c.facts.at_least(size, 0):
            c.facts.require(ge(size, -1), "a target size cannot be below -1")
            doubtful.append(axis)
        if not allowzero and axis >= data.rank:
            c.facts.require(ne(size, 0), "a 0 in the target has no size to copy")
        elif not allowzero and size != -1:
            target[axis] = c.facts.select(eq(size, 0), data.shape[axis], size)
    return _resolve_minus_one(c, data, target, doubtful)


def _loosely_reshaped(
    c: Context, data: Tensor, shape: Ints, target: list[Size | None], plain: list[bool]
) -> Iterator[Size]:
    """Each size by itself, where the number of elements cannot settle the unknown ones."""
    for axis, size in enumerate(target):
        if size is not None and plain[axis]:
            yield size
        elif size == 0 and axis < data.rank:
            yield data.shape[axis]
        else:
            yield c.fresh(shape)


def _resolve_minus_one(c: Context, data: Tensor, target: list[Size], doubtful: list[int]) -> Tensor:
    """`doubtful` are the axes that are, or may turn out to be, -1."""
    if (inferred := next((axis for axis in doubtful if target[axis] == -1), None)) is not None:
        others = target[:inferred] + target[inferred + 1 :]
        for size in others:
            if not c.facts.at_least(size, 1):
                c.facts.require(ge(size, 1), "-1 cannot be inferred beside a 0 or another -1")
        old, new, _ = kernels.cancel(map(c.facts.simplify, data.shape), map(c.facts.simplify, others))
        count, known = product(old), product(new)
        target[inferred] = c.facts.simplify(floordiv(count, known))
        c.facts.require(eq(target[inferred] * known, count), "-1 must stand for a whole number")
        return kernels.regroup(data, target)
    sizes = list(target)
    for axis in doubtful:
        others = target[:axis] + target[axis + 1 :]
        c.facts.require(
            any_of(ge(target[axis], 0), all_of(*[ge(size, 1) for size in others])), "-1 needs the other sizes"
        )
        sizes[axis] = c.facts.select(
            lt(target[axis], 0), floordiv(product(data.shape), c.facts.max(product(others), 1)), target[axis]
        )
    return kernels.reshape(c.facts, data, tuple(sizes))


@rule("Flatten")
def flatten(c: Context, x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else c.axis(axis, x.rank)
    return kernels.regroup(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@rule("Squeeze")
def squeeze(c: Context, data: Tensor, axes: Ints = ()) -> Tensor:
    result = kernels.squeeze(c.facts, data, c.axes(axes, data.rank) or None)
    if result is None:
        raise Unresolved("it depends on which sizes turn out to be 1")
    return result


@rule("Unsqueeze")
def unsqueeze(c: Context, data: Tensor, axes: Ints) -> Tensor:
    added = c.numbers(axes)
    return kernels.unsqueeze(data, [c.axis(axis, data.rank + len(added)) for axis in added])


@rule("Transpose")
def transpose(c: Context, data: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return kernels.transpose(c.facts, data, perm or range(data.rank - 1, -1, -1))


@rule("Concat")
def concat(c: Context, *inputs: Tensor, axis: int = 1) -> Tensor:
    axis = c.axis(axis, inputs[0].rank)
    # onnxruntime does not look at the other sizes of an empty input.
    return kernels.concat(c.facts, [x for x in inputs if x.shape[axis : axis + 1] != (0,)] or inputs, axis)


@rule("QLinearConcat", domain=MICROSOFT)
def quantized_concat(c: Context, scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    return concat(c, *triples[::3], axis=axis).like()


@rule("Split")
def split(c: Context, x: Tensor, split: Ints = (), *, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    axis = c.axis(axis, x.rank)
    length, count = x.shape[axis], c.output_count
    if isinstance(split, Tensor) and is_float(split.dtype):  # at opset 1 it has the type of the data
        split = kernels.elementwise(c.facts, "cast", "int64", split)
    sizes = list(checked_sizes(c, split))
    if not sizes:
        part = ceildiv(length, count) if num_outputs else floordiv(length, count)
        sizes = [part] * (count - 1) + [length - part * (count - 1) if num_outputs else part]
        c.facts.require(ge(sizes[-1], 0), "the axis is too short to split")
    c.facts.require(len(sizes) == count, "each output needs one size")
    c.facts.require(eq(total(sizes), length), "the parts must add up to the axis")
    return kernels.split(x, axis, [c.facts.simplify(size) for size in sizes])


@rule("Expand")
def expand(c: Context, x: Tensor, shape: Tensor) -> Tensor:
    target = list(c.values(shape))
    own = ((1,) * len(target) + x.shape)[x.rank :]
    for axis, size in enumerate(own):
        if target[axis] is None:  # a size other than 1 stays, whatever the target holds
            target[axis] = 1 if c.facts.at_least(size, 2) else c.fresh(shape)
    return kernels.expand(c.facts, x, kernels.broadcast(c.facts, x.shape, checked_sizes(c, target)))


@rule("Tile")
def tile_one_axis(c: Context, x: Tensor, tiles: Tensor, axis: Tensor) -> Tensor:
    (along,) = c.axes(kernels.elementwise(c.facts, "cast", "int64", axis), x.rank)
    (count,) = checked_sizes(c, kernels.elementwise(c.facts, "cast", "int64", tiles))
    return x.with_shape(size * count if i == along else size for i, size in enumerate(x.shape))


@rule("Tile", since=6)
def tile(c: Context, x: Tensor, repeats: Tensor) -> Tensor:
    counts = checked_sizes(c, repeats)
    c.facts.require(len(counts) == x.rank, "each axis needs one count")
    shape = tuple(size * count for size, count in zip(x.shape, counts))
    if x.value is not None and small_count(shape) is not None and (numbers := static(counts)) is not None:
        return from_array(x.dtype, np.tile(x.array(), numbers))
    return x.with_shape(shape)


def pad_amounts(c: Context, rank: int, pads: Ints, axes: Ints | None) -> list[tuple[Any, Any]]:
    """What is added before and after on every axis; None where it is not known."""
    chosen = list(range(rank)) if axes is None else c.axes(axes, rank)
    values = c.values(pads)
    c.facts.require(len(values) == 2 * len(chosen), "each axis needs two amounts")
    amounts = dict(zip(chosen, zip(values, values[len(chosen) :])))
    return [amounts.get(axis, (0, 0)) for axis in range(rank)]


@rule("Pad")
def first_pad(c: Context, data: Tensor) -> Tensor:
    raise Unresolved("the text and the example of Pad at opset 1 disagree on the order of its paddings")


@rule("Pad", since=2)
def pad(
    c: Context, data: Tensor, pads: Ints, value: Tensor | float | None = None, axes: Ints | None = None, *,
    mode: str = "constant",
) -> Tensor:  # fmt: skip
    amounts = pad_amounts(c, data.rank, pads, axes)
    shape = []
    for size, (before, after) in zip(data.shape, amounts):
        if before is None or after is None:
            shape.append(c.fresh(pads))
            continue
        shape.append(c.facts.simplify(size + before + after))
        c.facts.require(ge(shape[-1], 0), "it cannot crop more than there is")
        if mode != "constant" and (before, after) != (0, 0):
            kept, most = size + c.facts.min(before, 0) + c.facts.min(after, 0), c.facts.max(before, after)
            enough = gt(kept, c.facts.max(most, 0)) if mode == "reflect" else ge(kept, 1)
            untouched = all_of(eq(before, 0), eq(after, 0))
            c.facts.require(any_of(untouched, enough), f"the axis is too short for {mode} padding")
        if mode == "wrap":
            c.facts.require(ge(size, 1), "onnxruntime does not wrap an empty tensor")
    fill = value.value if isinstance(value, Tensor) else (0,)
    if data.value is not None and fill and data.rank == 1 and mode == "constant" and is_integer(data.dtype):
        before, after = amounts[0]
        if small_count(tuple(shape)) and isinstance(before, int) and isinstance(after, int) and min(before, after) >= 0:
            return Tensor(data.dtype, tuple(shape), fill * before + data.value + fill * after)
    return data.with_shape(shape)


@rule("CenterCropPad")
def center_crop_pad(c: Context, x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    chosen, wanted = c.axes(axes or range(x.rank), x.rank), checked_sizes(c, shape)
    c.facts.require(len(chosen) == len(wanted), "each axis needs one size")
    sizes = dict(zip(chosen, wanted))
    return x.with_shape(sizes.get(axis, size) for axis, size in enumerate(x.shape))


def divided(c: Context, size: Size, parts: Size, reason: str) -> Size:
    c.facts.require(eq(size % parts, 0), reason)
    result: Size = c.facts.simplify(floordiv(size, parts))
    return result


@rule("DepthToSpace")
def depth_to_space(c: Context, x: Tensor, *, blocksize: int) -> Tensor:
    n, channels, h, w = x.shape
    return x.with_shape(
        (n, divided(c, channels, blocksize**2, "the blocks must be whole"), h * blocksize, w * blocksize)
    )


@rule("SpaceToDepth")
def space_to_depth(c: Context, x: Tensor, *, blocksize: int) -> Tensor:
    sides = [divided(c, size, blocksize, "the blocks must be whole") for size in x.shape[2:]]
    return x.with_shape((x.shape[0], x.shape[1] * blocksize**2, *sides))


@rule("Pack")
def pack(
    c: Context, x: Tensor, *, axis: int = -1, bits: int = 0, radix: int = 0, group_size: int = 1, output_type: int = 2
) -> Tensor:
    c.facts.require(group_size <= 64, "a group must fit a word")
    axis, width = c.axis(axis, x.rank), bits or (radix**group_size - 1).bit_length()
    words = ceildiv(ceildiv(x.shape[axis], group_size) * width, 8 if output_type == 2 else 32)
    return Tensor(DTYPES[output_type], (*x.shape[:axis], words, *x.shape[axis + 1 :]))


@rule("Unpack")
def unpack(c: Context, x: Tensor, count: Tensor, *, axis: int = -1) -> Tensor:
    axis = c.axis(axis, x.rank)
    return Tensor("uint8", (*x.shape[:axis], *checked_sizes(c, count), *x.shape[axis + 1 :]))

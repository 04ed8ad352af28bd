"""Sequences and optionals."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.inference.context import Context, Unresolved
from webnn_lab.inference.registry import rule
from webnn_lab.inference.rules.layout import concat, unsqueeze
from webnn_lab.models.model import DTYPES
from webnn_lab.symbolic import index_ranges, kernels
from webnn_lab.symbolic.expr import ceildiv, total
from webnn_lab.symbolic.logic import eq, ge
from webnn_lab.symbolic.tensor import MAX_VALUES, Repeated, Tensor, unranked


def sequence(dtype: str | None, items: Sequence[Tensor] | None) -> Tensor:
    return Tensor(dtype, (), ranked=False, container="sequence", items=None if items is None else tuple(items))


def repeated(dtype: str | None, contents: Repeated | None) -> Tensor:
    return Tensor(dtype, (), ranked=False, container="sequence", repeated=contents)


def contents_of(c: Context, s: Tensor) -> Repeated | None:
    """What the tensors of a sequence have in common, if they have one rank."""
    if s.items is None:
        return s.repeated
    contents: Repeated | None = Repeated(0, None)
    for x in s.items:
        contents = with_item(c, contents, x)
    return contents


def with_item(c: Context, contents: Repeated | None, x: Tensor) -> Repeated | None:
    if contents is None or not x.ranked:
        return None
    length, shape, varying = contents
    if shape is None:
        return Repeated(length + 1, x.shape)
    if len(shape) != x.rank:
        return None
    differing = {axis for axis in range(x.rank) if not c.facts.same(shape[axis], x.shape[axis])}
    return Repeated(length + 1, shape, varying | differing)


def _any_item(c: Context, s: Tensor) -> Tensor:
    """One tensor of a sequence of dynamic length, with a new symbol on each axis where they differ."""
    if s.repeated is None or s.repeated.shape is None:
        return unranked(s.dtype)
    length, shape, varying = s.repeated.length, s.repeated.shape, s.repeated.varying
    c.facts.require(ge(length, 1), "the sequence cannot be empty")
    sizes = [c.fresh(Tensor(None, (size,), data=False)) if axis in varying else size for axis, size in enumerate(shape)]
    return Tensor(s.dtype, tuple(sizes))


def position_in(c: Context, items: Sequence[object], position: Tensor | None, spare: int = 0) -> int | None:
    """The index that a position input names, the last by default. `spare` is 1 where one past the end is allowed."""
    index = len(items) - 1 + spare if position is None else c.facts.simplify(c.values(position)[0])
    if not isinstance(index, int):
        return None
    c.facts.require(-len(items) <= index < len(items) + spare, "the position must fall inside the sequence")
    return index + len(items) if index < 0 else index


def common(c: Context, tensors: Sequence[Tensor], cause: Tensor | None) -> Tensor:
    """What holds for any one of several tensors, when the value of `cause` chooses."""
    first = tensors[0]
    if all(x == first for x in tensors):
        return first
    if not all(x.ranked and x.rank == first.rank for x in tensors):
        return first._replace(items=None, repeated=None) if first.container else unranked(first.dtype)
    columns = zip(*[x.shape for x in tensors])
    return first.with_shape(s[0] if all(c.facts.same(s[0], size) for size in s) else c.fresh(cause) for s in columns)


@rule("SequenceEmpty")
def empty(c: Context, *, dtype: int = 1) -> Tensor:
    return sequence(DTYPES[dtype], ())


@rule("SequenceConstruct", partial=True)
def construct(c: Context, *inputs: Tensor) -> Tensor:
    return sequence(inputs[0].dtype, inputs)


@rule("SequenceInsert", partial=True)
def insert(c: Context, s: Tensor, x: Tensor, position: Tensor | None = None) -> Tensor:
    if s.items is None:
        return repeated(x.dtype, with_item(c, s.repeated, x))
    if (index := position_in(c, s.items, position, 1)) is None:
        return sequence(x.dtype, [common(c, [*s.items, x], position) for _ in range(len(s.items) + 1)])
    return sequence(x.dtype, (*s.items[:index], x, *s.items[index:]))


@rule("SequenceErase", partial=True)
def erase(c: Context, s: Tensor, position: Tensor | None = None) -> Tensor:
    if s.items is None:
        if s.repeated is None:
            return s
        c.facts.require(ge(s.repeated.length, 1), "the sequence cannot be empty")
        return repeated(s.dtype, s.repeated._replace(length=s.repeated.length - 1))
    if (index := position_in(c, s.items, position)) is None:
        return sequence(s.dtype, [common(c, s.items, position) for _ in s.items[1:]])
    return sequence(s.dtype, s.items[:index] + s.items[index + 1 :])


@rule("SequenceAt", partial=True)
def at(c: Context, s: Tensor, position: Tensor) -> Tensor:
    if s.items is None:
        if s.repeated is not None:
            index_ranges.check_indices(c.facts, position, s.repeated.length)
        return _any_item(c, s)
    index = position_in(c, s.items, position)
    return common(c, s.items, position) if index is None else s.items[index]


@rule("SequenceLength", partial=True)
def length(c: Context, s: Tensor) -> Tensor:
    if s.repeated is not None:
        return Tensor("int64", (), (s.repeated.length,), None, c.has_data_size([s.repeated.length]))
    return Tensor("int64", ()) if s.items is None else Tensor("int64", (), (len(s.items),), None, False)


@rule("SplitToSequence")
def split_to_sequence(
    c: Context, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensor:
    axis = c.axis(axis, x.rank)
    size = x.shape[axis]
    if split is not None and split.rank:
        sizes = c.sizes(split)
        c.facts.require(eq(total(sizes), size), "the parts must add up to the axis")
    else:
        part = 1 if split is None else c.values(split)[0]
        count = None if part is None else c.facts.simplify(ceildiv(size, part))
        if not isinstance(count, int) or count > MAX_VALUES:
            if part == 1:
                kept = (1,) if split is not None or keepdims else ()
                return repeated(x.dtype, Repeated(size, x.shape[:axis] + kept + x.shape[axis + 1 :]))
            raise Unresolved("the length of the sequence is not a number")
        sizes = [c.facts.min(part, size - i * part) for i in range(count)]
    parts = kernels.split(x, axis, sizes)
    if split is None and not keepdims:
        parts = [kernels.regroup(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]
    return sequence(x.dtype, parts)


@rule("ConcatFromSequence", partial=True)
def concat_from_sequence(c: Context, s: Tensor, *, axis: int, new_axis: int = 0) -> Tensor:
    if s.repeated is not None and s.repeated.shape is not None:
        item = _any_item(c, s)
        along = c.axis(axis, item.rank + new_axis)
        sizes = list(unsqueeze(c, item, [along]).shape if new_axis else item.shape)
        if new_axis or along not in s.repeated.varying:  # else its new symbol stands for the sum
            sizes[along] *= s.repeated.length
        return item.with_shape(sizes)
    if s.items is None or not all(x.ranked for x in s.items):
        return unranked(s.dtype)
    c.facts.require(bool(s.items), "the sequence cannot be empty")
    return concat(c, *[unsqueeze(c, x, [axis]) if new_axis else x for x in s.items], axis=axis)


@rule("Optional", partial=True)
def optional(c: Context, x: Tensor | None = None) -> Tensor:
    return Tensor(x.dtype if x else None, (), ranked=False, container="optional", items=(x,) if x else ())


@rule("OptionalHasElement", partial=True)
def has_element(c: Context, x: Tensor | None = None) -> Tensor:
    if x is not None and (x.container == "maybe" or (not x.ranked and x.items is None and x.container != "sequence")):
        return Tensor("bool", ())
    return Tensor("bool", (), (int(x is not None and (x.container != "optional" or bool(x.items))),), None, False)


@rule("OptionalGetElement", partial=True)
def get_element(c: Context, x: Tensor) -> Tensor:
    if x.container not in ("optional", "maybe"):
        return x
    c.facts.require(x.items != (), "the optional is empty")
    return x.items[0] if x.items else unranked(x.dtype)

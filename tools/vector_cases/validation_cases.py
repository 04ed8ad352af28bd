"""Vectors for names, deferred validation, `computeShapes`, chains, and unranked and empty operands."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
from vector_cases.case import Case
from vector_cases.operator_cases import EMPTY

from webnn_lab.weights import Array

_WRAPPING = "whether uint32 arithmetic on a chain wraps"
_INTERPRETER = "which operators the shape interpreter must have"


def validation_cases() -> Iterator[Case]:
    for family in (_names, _at_build, _deferred, _never_valid, _wrapping, _chains, _unranked, _empties):
        yield from family()


def _names() -> Iterator[Case]:
    c = Case("a name passes through unchanged")
    y = c.transpose(c.relu(c.input("x", ["batch", "seq", 2])), permutation=[1, 0, 2])
    c.reports(y, ["seq", "batch", 2])
    c.output(y, lambda x: x.transpose(1, 0, 2))
    c.runs_at(batch=[1, 2, 1], seq=[1, 3, 1])
    yield c

    c = Case("each derived size gets a name of its own")
    past, new = c.input("past", ["before", 2]), c.input("new", ["seq", 2])
    for _ in range(2):
        y = c.concat([past, new], 0)
        c.reports(y, [None, 2])
        c.output(y, lambda past, new: np.concatenate([past, new]))
    c.runs_at(before=[1, 4], seq=[1, 2])
    yield c

    c = Case("a window derives its sizes")
    y = c.maxPool2d(c.input("x", ["batch", 1, "h", 4]), windowDimensions=[2, 2], strides=[2, 2])
    c.reports(y, ["batch", 1, None, 2])
    c.output(y, lambda x: x[:, :, : x.shape[2] // 2 * 2].reshape(len(x), 1, -1, 2, 2, 2).max((3, 5)))
    c.runs_at(batch=[1, 2], h=[2, 5])
    c.fails(batch=1, h=1)
    yield c

    c = Case("a name cannot be empty")
    c.fails_to_build(c.relu(c.input("x", ["", 2])))
    yield c

    c = Case("equal names need equal values across inputs")
    y = c.concat([c.input("p", ["n"]), c.input("q", ["n"])], 0)
    c.output(y, lambda p, q: np.concatenate([p, q]))
    c.runs_at(n=[1, 3])
    c.fails(p=np.ones(2), q=np.ones(3))
    yield c

    c = Case("equal names need equal values even where 1 would broadcast")
    y = c.add(c.input("p", ["n"]), c.input("q", ["n"]))
    c.reports(y, ["n"])
    c.output(y, np.add)
    c.runs_at(n=[1, 3])
    c.fails(p=np.ones(1), q=np.ones(3))
    yield c

    c = Case("an input must have its declared rank, numbers and names")
    c.output(c.relu(c.input("x", ["n", "n", 2])), lambda x: x)
    c.runs_at(n=[1, 3])
    for shape in ([2, 3, 2], [2, 2, 3], [2, 2], [2, 2, 2, 1]):
        c.fails(x=np.ones(shape))
    yield c

    c = Case("dispatch needs outputs of the computed shape")
    x = c.input("x", [1, "n"])
    c.output(c.concat([x, x], 1), lambda x: np.concatenate([x, x], 1))
    c.runs(n=3)
    for shape in ([1, 5], [1, 7], [6], [6, 1]):
        c.fails_to_fill(shape, n=3)
    c.runs(n=4)
    yield c


def _at_build() -> Iterator[Case]:
    c = Case("neg of the uint32 that shape gives")
    c.fails_to_build(c.neg(c.shape(c.input("x", ["n"]))))
    yield c

    c = Case("types are checked at build")
    c.fails_to_build(c.add(c.input("p", ["n"]), c.input("q", ["n"], "int32")))
    yield c

    c = Case("ranks are checked at build")
    c.fails_to_build(c.conv2d(c.input("x", [1, 1, "n"]), c.constant(np.ones((1, 1, 1, 1)), "float32")))
    yield c

    c = Case("matmul with inner numbers that differ")
    c.fails_to_build(c.matmul(c.input("p", ["rows", 4]), c.input("q", [5, "columns"])))
    yield c

    c = Case("numbers that do not broadcast")
    c.fails_to_build(c.add(c.input("p", ["n", 2]), c.input("q", ["n", 3])))
    yield c

    c = Case("concat with numbers that differ on another axis")
    c.fails_to_build(c.concat([c.input("p", ["a", 2]), c.input("q", ["b", 3])], 0))
    yield c

    c = Case("reshape of numbers to another count")
    c.fails_to_build(c.add(c.reshape(c.input("p", [2, 3]), [7]), c.input("q", ["n"])))
    yield c


def _deferred() -> Iterator[Case]:
    c = Case("matmul defers its inner sizes")
    y = c.matmul(c.input("p", ["rows", "inner"]), c.input("q", ["other", 2]))
    c.reports(y, ["rows", 2])
    c.output(y, np.matmul)
    c.runs_at(rows=[1, 3], inner=[1, 2], other=[1, 2])
    c.fails(rows=3, inner=2, other=4)
    c.runs(rows=2, inner=4, other=4)
    yield c

    c = Case("two names may broadcast either way")
    c.output(c.add(c.input("p", ["a"]), c.input("q", ["b"])), np.add)
    c.runs_at(a=[1, 4, 4], b=[4, 1, 4])
    c.fails(a=2, b=4)
    yield c

    c = Case("a name may broadcast against a number")
    c.output(c.add(c.input("p", ["a"]), c.input("q", [3])), np.add)
    c.runs_at(a=[1, 3])
    c.fails(a=2)
    yield c

    c = Case("concat defers its other axes")
    y = c.concat([c.input("p", [1, "a"]), c.input("q", [2, "b"])], 0)
    c.output(y, lambda p, q: np.concatenate([p, q]))
    c.runs_at(a=[1, 3], b=[1, 3])
    c.fails(a=1, b=3)
    yield c

    c = Case("a static reshape defers its count")
    c.output(c.reshape(c.input("x", ["a", "b"]), [6]), np.ravel)
    c.runs_at(a=[1, 2, 6], b=[6, 3, 1])
    c.fails(a=2, b=2)
    yield c

    c = Case("a static slice defers its bounds")
    c.output(c.slice(c.input("x", ["n"]), [2], [2]), lambda x: x[2:4])
    c.runs_at(n=[4, 7])
    c.fails(n=3)
    yield c

    c = Case("a result of too many elements")
    x = c.input("x", ["n"])
    side = c.mul(c.mul(c.shape(x), c.shape(x)), c.shape(x))
    y = c.reduceMax(c.expandDynamic(c.reduceMax(x), c.concat([side, side], 0)))
    c.output(y, np.max)
    c.runs_at(n=[1, 3])
    c.fails(n=41)
    yield c


def _never_valid() -> Iterator[Case]:
    c = Case("a doubled axis reshaped to its old shape")
    x = c.input("x", ["batch", "seq"])
    c.never_runs(c.reshapeDynamic(c.concat([x, x], 1), c.shape(x)), batch=2, seq=3)
    yield c

    c = Case("a chain that reads the data of an input")
    y = c.reshapeDynamic(c.input("x", ["n"]), c.input("wanted", [2], "uint32"))
    c.never_runs(y, n=6, wanted=np.array([2, 3]))
    yield c

    c = Case("a chain that reads data through other operators")
    x = c.input("x", ["n"])
    limit = c.cast(c.reduceMax(x), "int32")
    c.never_runs(c.cast(c.range(c.constant(0, "int32"), limit, c.constant(1, "int32")), "float32"), n=3)
    yield c


def _padded_with_wrapping(block: int, x: Array) -> Array:
    amount = (np.zeros(1, np.uint32) - np.uint32(len(x))) % np.uint32(block)
    return np.pad(x, (0, int(amount[0])))


def _wrapping() -> Iterator[Case]:
    for block in (32, 24):
        c = Case(f"padding to a block of {block} by 0 - length in uint32", silent=_WRAPPING)
        x, zero = c.input("x", ["seq"]), c.constant([0])
        y = c.padDynamic(x, zero, c.modulusFloor(c.sub(zero, c.shape(x)), c.constant([block])))
        c.output(y, functools.partial(_padded_with_wrapping, block))
        c.runs_at(seq=[1, block, 37])
        yield c

    c = Case("uint32 wraps in sub, add and mul", silent=_WRAPPING)
    size = c.shape(c.input("x", ["n"]))
    c.output(c.sub(size, c.constant([3])), lambda x: np.array(x.shape, np.uint32) - np.uint32(3), "uint32")
    top, odd = np.uint32(2**32 - 2), np.uint32(2**31 + 1)
    c.output(c.add(size, c.constant([top])), lambda x: np.array(x.shape, np.uint32) + top, "uint32")
    c.output(c.mul(size, c.constant([odd])), lambda x: np.array(x.shape, np.uint32) * odd, "uint32")
    c.runs_at(n=[1, 2, 5])
    yield c

    c = Case("a size that wraps below 0 is too large", silent=_WRAPPING)
    x = c.input("x", ["n"])
    c.output(c.sliceDynamic(x, c.constant([0]), c.sub(c.shape(x), c.constant([2]))), lambda x: x[:-2])
    c.runs_at(n=[3, 6])
    c.fails(n=1)
    yield c

    c = Case("a negative amount is no padding")
    x = c.input("x", ["n"])
    amount = c.cast(c.sub(c.constant([4], "int32"), c.size(x, 0, "int32")), "uint32")
    c.output(c.padDynamic(x, c.constant([0]), amount), lambda x: np.pad(x, (0, 4 - len(x))))
    c.runs_at(n=[1, 4])
    c.fails(n=5)
    yield c


def _chains() -> Iterator[Case]:
    c = Case("a chain of the operators that ONNX propagates")
    x = c.input("x", ["a", "b"])
    first, second = (c.gather(c.cast(c.shape(x), "int64"), c.constant(axis, "int32")) for axis in (0, 1))
    count = c.sub(c.add(c.mul(first, second), first), c.squeeze(c.unsqueeze(first, [0]), axes=[0]))
    c.output(c.reshapeDynamic(x, c.cast(c.unsqueeze(count, [0]), "uint32")), np.ravel)
    c.runs_at(a=[1, 2], b=[1, 3])
    yield c

    c = Case("a chain through floats", silent=_INTERPRETER)
    x = c.input("x", ["n"])
    length = c.cast(c.ceil(c.mul(c.size(x, 0, "float32"), c.reciprocal(c.constant([4], "float32")))), "uint32")
    c.output(c.sliceDynamic(x, c.constant([0]), length), lambda x: x[: -(-len(x) // 4)])
    c.runs_at(n=[1, 4, 5, 9])
    yield c

    c = Case("a chain through min, max and where", silent=_INTERPRETER)
    x = c.input("x", ["n"])
    size, three = c.size(x, 0, "int32"), c.constant([3], "int32")
    start = c.where(c.greater(size, three), c.sub(c.max(size, three), three), c.constant([0], "int32"))
    c.output(c.sliceDynamic(x, c.cast(start, "uint32"), c.cast(c.min(size, three), "uint32")), lambda x: x[-3:])
    c.runs_at(n=[1, 3, 4, 8])
    yield c

    c = Case("div on a chain rounds toward zero", silent="how div of integers rounds on a chain")
    x = c.input("x", ["n"])
    half = c.div(c.sub(c.size(x, 0, "int32"), c.constant([4], "int32")), c.constant([2], "int32"))
    y = c.tileDynamic(x, c.cast(c.add(half, c.constant([3], "int32")), "uint32"))
    c.output(y, lambda x: np.tile(x, int(np.trunc((len(x) - 4) / 2)) + 3))
    c.runs_at(n=[1, 3, 4, 7])
    yield c

    c = Case("a chain that divides by 0", silent="what a division by 0 on a chain gives")
    x = c.input("x", ["n"])
    count = c.div(c.constant([6]), c.sub(c.shape(x), c.constant([1])))
    c.output(c.tileDynamic(x, count), lambda x: np.tile(x, 6 // (len(x) - 1)))
    c.runs_at(n=[2, 5])
    c.fails(n=1)
    yield c

    c = Case("a chain reads the shape that another chain gave")
    x = c.input("x", ["n"])
    padded = c.padDynamic(x, c.constant([0]), c.modulusFloor(c.shape(x), c.constant([2])))
    y = c.reshapeDynamic(padded, c.concat([c.div(c.shape(padded), c.constant([2])), c.constant([2])], 0))
    c.output(y, lambda x: np.pad(x, (0, len(x) % 2)).reshape(-1, 2))
    c.runs_at(n=[1, 2, 7])
    yield c


def _unranked() -> Iterator[Case]:
    c = Case("an unranked operand passes through elementwise operators")
    y = c.add(c.relu(c.squeeze(c.input("x", ["a", "b"]))), c.constant(1, "float32"))
    c.reports(y, None)
    c.output(y, lambda x: np.squeeze(x) + 1)
    c.runs_at(a=[1, 1, 2], b=[1, 3, 3])
    yield c

    c = Case("the rank of an unranked operand is checked late")
    y = c.matmul(c.squeeze(c.input("x", ["a", 1, 2])), c.constant([[1], [2]], "float32"))
    c.output(y, lambda x: np.squeeze(x) @ [[1], [2]])
    c.runs_at(a=[2, 3])
    c.fails(a=1)
    yield c

    c = Case("the axes of an unranked operand are checked late")
    y = c.reduceSum(c.squeeze(c.input("x", ["a", "b"])), axes=[1])
    c.output(y, lambda x: np.squeeze(x).sum(1))
    c.runs_at(a=[2, 4], b=[3, 2])
    c.fails(a=1, b=3)
    yield c

    c = Case("shape of an unranked operand")
    y = c.shape(c.squeeze(c.input("x", ["a", "b", 2])))
    c.reports(y, [None], "uint32")
    c.output(y, lambda x: np.squeeze(x).shape, "uint32")
    c.runs_at(a=[1, 1, 4], b=[1, 3, 3])
    yield c

    c = Case("reshapeDynamic gives an unranked operand a rank")
    x = c.input("x", ["a", "b"])
    y = c.reshapeDynamic(c.squeeze(x), c.shape(x))
    c.reports(y, ["a", "b"])
    c.output(y, lambda x: x)
    c.runs_at(a=[1, 1, 2], b=[1, 3, 3])
    yield c

    c = Case("reshapeDynamic to a shape of open length is unranked")
    x = c.input("x", ["a", "b"])
    y = c.reshapeDynamic(x, c.shape(c.squeeze(x)))
    c.reports(y, None)
    c.output(y, np.squeeze)
    c.runs_at(a=[1, 2], b=[3, 3])
    yield c

    c = Case("unsqueeze and reshapeTo2d of an unranked operand")
    y = c.reshapeTo2d(c.unsqueeze(c.squeeze(c.input("x", ["a", "b", 2])), [1]))
    c.output(y, lambda x: np.squeeze(x).reshape(len(np.squeeze(x)), -1))
    c.runs_at(a=[1, 1, 4], b=[1, 3, 3])
    yield c


def _empties() -> Iterator[Case]:
    for allowed in (True, False):
        verdict = "is accepted" if allowed else "is refused without empty tensors"
        c = Case(f"an empty cache {verdict}", silent=EMPTY, empty_tensors=allowed)
        y = c.concat([c.relu(c.input("past", ["before", 2])), c.input("new", ["seq", 2])], 0)
        c.output(y, lambda past, new: np.concatenate([past, new]))
        (c.runs if allowed else c.fails)(before=0, seq=3)
        c.runs(before=3, seq=1)
        yield c

    c = Case("a sum, a product and a padding of an empty operand", silent=EMPTY, empty_tensors=True)
    x = c.input("x", [2, "n"])
    c.output(c.reduceSum(x, axes=[1]), lambda x: x.sum(1))
    c.output(c.matmul(x, c.transpose(x)), lambda x: x @ x.T)
    c.output(c.padDynamic(x, c.constant([0, 1]), c.constant([0, 0])), lambda x: np.pad(x, [(0, 0), (1, 0)]))
    c.runs_at(n=[0, 2])
    yield c

    c = Case("an empty range joins other indices", silent=EMPTY, empty_tensors=True)
    x = c.input("x", ["n"])
    rest = c.range(c.constant(1, "int32"), c.scalar_size(x, "int32"), c.constant(1, "int32"))
    c.output(c.gather(x, c.concat([rest, c.constant([0], "int32")], 0)), lambda x: np.roll(x, -1))
    c.runs_at(n=[1, 4])
    yield c

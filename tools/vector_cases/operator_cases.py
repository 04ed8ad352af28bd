"""Vectors for the proposal's 14 operators. Expected values come from NumPy, or from onnxruntime's own Resize."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import TensorProto, helper
from vector_cases.case import Case

from webnn_lab.weights import Array

_MODULI = {"modulusFloor": np.mod, "modulusTruncate": np.fmod}
EMPTY = "whether a tensor may be empty"
SHAPE_TYPES = "which types a shape operand may have"


def operator_cases() -> Iterator[Case]:
    for family in (_shape, _range, _moduli, _ranks, _reshape, _expand, _slice, _pad, _split, _resample, _tile):
        yield from family()


def _shape() -> Iterator[Case]:
    c = Case("shape gives the sizes as uint32")
    y = c.shape(c.input("x", ["a", 3, "b"]))
    c.reports(y, [3], "uint32")
    c.output(y, np.shape, "uint32")
    c.runs_at(a=[1, 2, 5], b=[1, 7, 2])
    yield c

    c = Case("shape of a computed operand")
    x = c.input("x", ["n", 2], "int32")
    c.output(c.shape(c.concat([x, x, x], 0)), lambda x: np.concatenate([x, x, x]).shape, "uint32")
    c.runs_at(n=[1, 4])
    yield c

    c = Case("shape feeds an ordinary operator")
    x = c.input("x", ["n"])
    c.output(c.mul(x, c.size(x, 0, "float32")), lambda x: x * len(x))
    c.runs_at(n=[1, 4, 9])
    yield c

    c = Case("shape of a scalar is empty", silent=EMPTY, empty_tensors=True)
    c.output(c.concat([c.shape(c.input("x", [])), c.shape(c.input("z", ["n"]))], 0), lambda x, z: z.shape, "uint32")
    c.runs_at(n=[1, 3])
    yield c


def _range() -> Iterator[Case]:
    for dtype in ("int32", "uint32", "int64", "float32"):
        c = Case(f"range counts {dtype} up to a size")
        length = c.scalar_size(c.input("x", ["n"]), dtype)
        c.output(c.range(c.constant(0, dtype), length, c.constant(1, dtype)), lambda x: np.arange(len(x)), dtype)
        c.runs_at(n=[1, 2, 7])
        yield c

    c = Case("range rounds its length up")
    length = c.scalar_size(c.input("x", ["n"]), "int32")
    y = c.range(c.constant(-2, "int32"), length, c.constant(3, "int32"))
    c.reports(y, [None], "int32")
    c.output(y, lambda x: np.arange(-2, len(x), 3), "int32")
    c.runs_at(n=[1, 2, 4, 5])
    yield c

    c = Case("range counts down")
    length = c.scalar_size(c.input("x", ["n"]), "int64")
    c.output(
        c.range(length, c.constant(0, "int64"), c.constant(-2, "int64")), lambda x: np.arange(len(x), 0, -2), "int64"
    )
    c.runs_at(n=[1, 4, 5])
    yield c

    c = Case("range takes a fraction as delta")
    length = c.scalar_size(c.input("x", ["n"]), "float32")
    y = c.range(c.constant(0.5, "float32"), length, c.constant(0.75, "float32"))
    c.output(y, lambda x: np.arange(0.5, len(x), 0.75))
    c.runs_at(n=[1, 2, 6])
    yield c

    c = Case("range makes a causal mask")
    x = c.input("x", ["n", "n"])
    places = c.range(c.constant(0, "int32"), c.scalar_size(x, "int32"), c.constant(1, "int32"))
    visible = c.greaterOrEqual(c.unsqueeze(places, [1]), places)
    c.output(c.where(visible, x, c.constant(-np.inf, "float32")), lambda x: np.where(np.tri(len(x)), x, -np.inf))
    c.runs_at(n=[1, 3, 6])
    yield c

    for allowed in (True, False):
        verdict = "is empty" if allowed else "is refused without empty tensors"
        c = Case(f"range that starts at or after its limit {verdict}", silent=EMPTY, empty_tensors=allowed)
        length = c.scalar_size(c.input("x", ["n"]), "int32")
        c.output(
            c.range(c.constant(3, "int32"), length, c.constant(1, "int32")), lambda x: np.arange(3, len(x)), "int32"
        )
        c.runs(n=5)
        for n in (3, 1):
            (c.runs if allowed else c.fails)(n=n)
        yield c

    c = Case("range with a delta of 0", silent="what a delta of 0 means")
    delta = c.sub(c.scalar_size(c.input("x", ["n"]), "int32"), c.constant(2, "int32"))
    c.output(
        c.range(c.constant(0, "int32"), c.constant(6, "int32"), delta), lambda x: np.arange(0, 6, len(x) - 2), "int32"
    )
    c.runs_at(n=[3, 6])
    c.fails(n=2)
    yield c


def _moduli() -> Iterator[Case]:
    for op, reference in _MODULI.items():
        for dtype in ("int32", "int64", "float32"):
            c = Case(f"{op} of {dtype} data, with every pair of signs")
            c.output(getattr(c, op)(c.input("a", ["n"], dtype), c.input("b", ["n"], dtype)), reference, dtype)
            c.runs(a=np.array([7, -7, 7, -7]), b=np.array([3, 3, -3, -3]))
            c.runs(a=np.array([6, -6, 6, -6, 0, 2, -2]), b=np.array([3, 3, -3, -3, -5, -5, 5]))
            yield c

        c = Case(f"{op} broadcasts")
        c.output(getattr(c, op)(c.input("a", ["n", 1], "int32"), c.input("b", ["k"], "int32")), reference, "int32")
        c.runs(n=1, b=np.array([2]))
        c.runs(n=6, b=np.array([2, -3, 5]))
        yield c

        c = Case(f"{op} of fractions is exact", silent="how exact a modulus of floats must be")
        c.output(getattr(c, op)(c.input("a", ["n"]), c.input("b", ["n"])), reference)
        c.runs(a=np.array([5.5, -5.5, 1, 1e10]), b=np.array([2, 2, 0.1, 7]))
        c.runs(a=np.array([0.3, 16777216]), b=np.array([-0.125, 3]))
        yield c

        c = Case(f"{op} of large int64")
        c.output(getattr(c, op)(c.input("a", ["n"], "int64"), c.input("b", ["n"], "int64")), reference, "int64")
        c.runs(a=np.array([2**63 - 1, -(2**63) + 1, 2**53 + 1]), b=np.array([10, 7, 2]))
        c.runs(a=np.array([2**62 + 5, -(2**40)]), b=np.array([2**61 + 1, 2**40 + 1]))
        yield c

        for divisor in (4, -4):
            c = Case(f"{op} by {divisor} on a chain, of both signs")
            x = c.input("x", ["n"])
            offset = c.sub(c.size(x, 0, "int64"), c.constant([6], "int64"))
            rest = getattr(c, op)(offset, c.constant([divisor], "int64"))
            y = c.tileDynamic(x, c.cast(c.add(rest, c.constant([4], "int64")), "uint32"))
            c.output(y, functools.partial(_tiled_by_remainder, op, divisor))
            c.runs_at(n=[1, 2, 5, 6, 7, 9])
            yield c


def _tiled_by_remainder(op: str, divisor: int, x: Array) -> Array:
    return np.tile(x, _MODULI[op](len(x) - 6, divisor) + 4)


def _ranks() -> Iterator[Case]:
    c = Case("squeeze drops the given axes")
    y = c.squeeze(c.input("x", [1, "n", 1, 2]), axes=[2, 0])
    c.reports(y, ["n", 2])
    c.output(y, lambda x: np.squeeze(x, (0, 2)))
    c.runs_at(n=[1, 3])
    yield c

    c = Case("squeeze of a named axis is deferred")
    c.output(c.squeeze(c.input("x", ["a", "b"]), axes=[0]), lambda x: np.squeeze(x, 0))
    c.runs_at(a=[1, 1], b=[1, 4])
    c.fails(a=2, b=4)
    yield c

    c = Case("squeeze of an axis that is not 1")
    c.fails_to_build(c.squeeze(c.input("x", ["n", 2]), axes=[1]))
    yield c

    c = Case("squeeze without axes is unranked")
    y = c.squeeze(c.input("x", ["a", 1, "b"]))
    c.reports(y, None)
    c.output(y, np.squeeze)
    c.runs_at(a=[2, 1, 3, 1], b=[3, 4, 1, 1])
    yield c

    c = Case("unsqueeze counts its axes in the result", silent="what the axes of unsqueeze count")
    y = c.unsqueeze(c.input("x", ["a", "b"]), [3, 0])
    c.reports(y, [1, "a", "b", 1])
    c.output(y, lambda x: np.expand_dims(x, (0, 3)))
    c.runs_at(a=[1, 2], b=[1, 3])
    yield c

    for problem, axes in (("an axis beyond the result", [3]), ("a repeated axis", [0, 0])):
        c = Case(f"unsqueeze with {problem}")
        c.fails_to_build(c.unsqueeze(c.input("x", ["a", "b"]), axes))
        yield c

    c = Case("reshapeTo2d splits after the first axis by default")
    y = c.reshapeTo2d(c.input("x", ["a", "b", 2]))
    c.reports(y, ["a", None])
    c.output(y, functools.partial(_flattened, 1))
    c.runs_at(a=[1, 2], b=[1, 3])
    yield c

    for axis in (0, 2, 3):
        c = Case(f"reshapeTo2d at axis {axis} of 3", silent="" if axis == 2 else "whether axis may be 0 or the rank")
        c.output(c.reshapeTo2d(c.input("x", ["a", "b", 2]), axis=axis), functools.partial(_flattened, axis))
        c.runs_at(a=[1, 2], b=[1, 3])
        yield c

    c = Case("reshapeTo2d with an axis beyond the rank")
    c.fails_to_build(c.reshapeTo2d(c.input("x", ["a", "b"]), axis=3))
    yield c


def _flattened(axis: int, x: Array) -> Array:
    return x.reshape(np.prod(x.shape[:axis], dtype=int), -1)


def _reshape() -> Iterator[Case]:
    c = Case("reshapeDynamic keeps the numbers and names that its chain routes")
    x = c.input("x", [1, "seqlen", 8])
    y = c.reshapeDynamic(x, c.concat([c.slice(c.shape(x), [0], [2]), c.constant([2, 4])], 0))
    c.reports(y, [1, "seqlen", 2, 4])
    c.output(y, lambda x: x.reshape(1, -1, 2, 4))
    c.runs_at(seqlen=[1, 2, 5])
    yield c

    for dtype in ("uint32", "int32", "int64"):
        c = Case(f"reshapeDynamic to a computed size in {dtype}", silent="" if dtype == "uint32" else SHAPE_TYPES)
        x = c.input("x", ["n"])
        y = c.reshapeDynamic(
            x, c.concat([c.div(c.size(x, 0, dtype), c.constant([3], dtype)), c.constant([3], dtype)], 0)
        )
        c.reports(y, [None, 3])
        c.output(y, lambda x: x.reshape(-1, 3))
        c.runs_at(n=[3, 12])
        c.fails(n=7)
        yield c

    c = Case("reshapeDynamic after the explainer's lowering of 0 and -1")
    x, target = c.input("x", ["a", "b", 4]), c.constant([0, -1, 2], "int64")
    sizes = c.cast(c.shape(x), "int64")
    copied = c.where(c.equal(target, c.constant(0, "int64")), sizes, target)
    is_open = c.equal(copied, c.constant(-1, "int64"))
    rest = c.div(c.reduceProduct(sizes), c.reduceProduct(c.where(is_open, c.constant(1, "int64"), copied)))
    c.output(c.reshapeDynamic(x, c.cast(c.where(is_open, rest, copied), "uint32")), lambda x: x.reshape(len(x), -1, 2))
    c.runs_at(a=[1, 3], b=[1, 2])
    yield c

    for sentinel in (0, -1):
        c = Case(f"reshapeDynamic gives {sentinel} no meaning")
        c.never_runs(
            c.reshapeDynamic(c.input("x", ["n", 2]), c.cast(c.constant([sentinel, 2], "int32"), "uint32")), n=3
        )
        yield c

    c = Case("reshapeDynamic with a float newShape", silent=SHAPE_TYPES)
    x = c.input("x", ["n"])
    c.fails_to_build(c.reshapeDynamic(x, c.size(x, 0, "float32")))
    yield c

    c = Case("reshapeDynamic with a newShape of rank 2")
    c.fails_to_build(c.reshapeDynamic(c.input("x", ["n"]), c.constant([[2, 3]])))
    yield c


def _expand() -> Iterator[Case]:
    c = Case("expandDynamic to the shape of another input")
    y = c.expandDynamic(c.input("x", ["k", 1]), c.shape(c.input("like", ["a", "b", "c"])))
    c.reports(y, ["a", "b", "c"])
    c.output(y, lambda x, like: np.broadcast_to(x, like.shape))
    c.runs_at(k=[1, 3, 1], a=[1, 2, 2], b=[1, 3, 4], c=[1, 2, 3])
    c.fails(k=2, a=1, b=3, c=2)
    yield c

    c = Case("expandDynamic fills a shape from a scalar")
    y = c.expandDynamic(c.constant(7, "int32"), c.shape(c.input("like", ["a", "b"])))
    c.output(y, lambda like: np.full(like.shape, 7), "int32")
    c.runs_at(a=[1, 2], b=[1, 3])
    yield c

    c = Case("expandDynamic broadcasts one way", silent="whether expand broadcasts both ways")
    y = c.expandDynamic(c.input("x", ["k"]), c.shape(c.input("like", ["n"])))
    c.output(y, lambda x, like: np.broadcast_to(x, like.shape))
    c.runs_at(k=[1, 3], n=[3, 3])
    c.fails(k=3, n=1)
    yield c


def _slice() -> Iterator[Case]:
    c = Case("sliceDynamic takes the last row")
    x = c.input("x", ["n", 3])
    starts = c.concat([c.sub(c.size(x), c.constant([1])), c.constant([1])], 0)
    c.output(c.sliceDynamic(x, starts, c.constant([1, 2])), lambda x: x[-1:, 1:])
    c.runs_at(n=[1, 2, 6])
    yield c

    c = Case("sliceDynamic reads a span of sizes with its strides")
    x = c.input("x", ["a", "b"])
    c.output(c.sliceDynamic(x, c.constant([0, 0]), c.shape(x), strides=[2, 3]), lambda x: x[::2, ::3])
    c.runs_at(a=[1, 2, 5, 4], b=[1, 3, 7, 2])
    yield c

    c = Case("sliceDynamic must stay inside its input")
    x = c.input("x", ["n"])
    y = c.sliceDynamic(c.constant([5, 6, 7, 8], "float32"), c.constant([1]), c.shape(x))
    c.output(y, lambda x: np.array([6, 7, 8])[: len(x)])
    c.runs_at(n=[1, 3])
    c.fails(n=4)
    yield c

    c = Case("sliceDynamic with too few starts")
    x = c.input("x", ["a", "b"])
    c.never_runs(c.sliceDynamic(x, c.constant([0]), c.shape(x)), a=2, b=2)
    yield c

    for allowed in (True, False):
        verdict = "is empty" if allowed else "is refused without empty tensors"
        c = Case(f"sliceDynamic of size 0 {verdict}", silent=EMPTY, empty_tensors=allowed)
        x = c.input("x", ["n"])
        c.output(c.sliceDynamic(x, c.constant([1]), c.sub(c.shape(x), c.constant([1]))), lambda x: x[1:])
        c.runs(n=3)
        (c.runs if allowed else c.fails)(n=1)
        yield c


def _pad() -> Iterator[Case]:
    c = Case("padDynamic adds zeros on both sides")
    x = c.input("x", ["a", "b"])
    y = c.padDynamic(x, c.shape(x), c.constant([0, 2]))
    c.output(y, lambda x: np.pad(x, [(x.shape[0], 0), (x.shape[1], 2)]))
    c.runs_at(a=[1, 2], b=[1, 3])
    yield c

    for block in (32, 24):
        c = Case(f"padDynamic to a block of {block}, with the amount in int64")
        x = c.input("x", ["seq", 1])
        amount = c.cast(c.modulusFloor(c.neg(c.size(x, 0, "int64")), c.constant([block], "int64")), "uint32")
        y = c.padDynamic(x, c.constant([0, 0]), c.concat([amount, c.constant([0])], 0))
        c.reports(y, [None, 1])
        c.output(y, functools.partial(_padded_to, block))
        c.runs_at(seq=[1, block, 37])
        yield c


def _padded_to(block: int, x: Array) -> Array:
    return np.pad(x, [(0, -len(x) % block), (0, 0)])


def _split() -> Iterator[Case]:
    c = Case("splitDynamic into computed parts")
    x = c.input("x", [2, "n"])
    splits = c.concat([c.constant([1]), c.sub(c.size(x, 1), c.constant([3])), c.constant([2])], 0)
    first, middle, last = c.parts(3, "splitDynamic", x, splits, axis=1)
    c.output(first, lambda x: x[:, :1])
    c.output(middle, lambda x: x[:, 1:-2])
    c.output(last, lambda x: x[:, -2:])
    c.runs_at(n=[4, 9])
    c.fails(n=2)
    yield c

    c = Case("splitDynamic needs parts that add up")
    x, z = c.input("x", ["n"]), c.input("z", ["k"])
    head, tail = c.parts(2, "splitDynamic", x, c.concat([c.shape(z), c.constant([2])], 0))
    c.output(head, lambda x, z: x[: len(z)])
    c.output(tail, lambda x, z: x[len(z) :])
    c.runs_at(n=[3, 6], k=[1, 4])
    c.fails(n=6, k=3)
    yield c

    c = Case("split by a count defers its check on a named axis")
    left, right = c.parts(2, "split", c.input("x", ["n"]), 2)
    c.output(left, lambda x: np.split(x, 2)[0])
    c.output(right, lambda x: np.split(x, 2)[1])
    c.runs_at(n=[2, 8])
    c.fails(n=5)
    yield c

    c = Case("splitDynamic with an empty part", silent=EMPTY, empty_tensors=True)
    x = c.input("x", ["n"])
    head, tail = c.parts(2, "splitDynamic", x, c.concat([c.sub(c.shape(x), c.constant([2])), c.constant([2])], 0))
    c.output(head, lambda x: x[:-2])
    c.output(tail, lambda x: x[-2:])
    c.runs_at(n=[2, 5])
    yield c


def _resized(mode: str, axes: Sequence[int], sizes: Sequence[int], x: Array) -> Array:
    """onnxruntime's Resize, with WebNN's coordinates. It resizes only the last two axes, so NumPy moves them there."""
    import onnxruntime

    moved = np.ascontiguousarray(np.moveaxis(x, axes, (2, 3)))
    node = helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], mode=mode.removesuffix("-neighbor"))
    target = helper.make_tensor("sizes", TensorProto.INT64, [4], [*moved.shape[:2], *sizes])
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph([node], "resize", ends[0], ends[1], [target])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    resized: Array = session.run(None, {"x": moved})[0]
    return np.moveaxis(resized, (2, 3), axes)


def _resized_like(mode: str, axes: Sequence[int], x: Array, like: Array) -> Array:
    return _resized(mode, axes, like.shape, x)


def _resample() -> Iterator[Case]:
    every_pair = [*itertools.combinations(range(4), 2), (3, 2), (2, 0)]
    for mode, axes in itertools.product(("nearest-neighbor", "linear"), every_pair):
        c = Case(f"resample2dDynamic with sizes on axes {list(axes)}, {mode}", tolerance=1e-4)
        declared: list[int | str] = [2, 2, 2, 2]
        declared[axes[0]], declared[axes[1]] = "h", "w"
        x, like = c.input("x", declared), c.input("like", ["new_h", "new_w"])
        y = c.resample2dDynamic(x, sizes=c.shape(like), axes=list(axes), mode=mode)
        c.reports(y, [size if isinstance(size, int) else f"new_{size}" for size in declared])
        c.output(y, functools.partial(_resized_like, mode, axes))
        # At these sizes no output pixel lies halfway between two input pixels, where back ends round differently.
        c.runs_at(h=[1, 2, 5], w=[3, 3, 3], new_h=[2, 4, 3], new_w=[3, 5, 1])
        yield c

    c = Case("resample2dDynamic with scales")
    y = c.resample2dDynamic(c.input("x", [1, "c", "h", "w"]), scales=[2, 3])
    c.reports(y, [1, "c", None, None])
    c.output(y, lambda x: x.repeat(2, 2).repeat(3, 3))
    c.runs_at(c=[1, 2], h=[1, 2], w=[1, 3])
    yield c

    c = Case("resample2dDynamic prefers sizes to scales")
    x = c.input("x", [1, 1, "h", "w"])
    y = c.resample2dDynamic(x, scales=[5, 5], sizes=c.mul(c.slice(c.shape(x), [2], [2]), c.constant([2, 1])))
    c.output(y, lambda x: x.repeat(2, 2))
    c.runs_at(h=[1, 3], w=[2, 3])
    yield c

    c = Case("resample2dDynamic with three sizes")
    c.never_runs(c.resample2dDynamic(c.input("x", [1, 1, "h", "w"]), sizes=c.constant([2, 2, 2])), h=2, w=2)
    yield c

    c = Case("resample2dDynamic of rank 3")
    c.fails_to_build(c.resample2dDynamic(c.input("x", [1, "h", "w"]), sizes=c.constant([2, 2])))
    yield c


def _tile() -> Iterator[Case]:
    c = Case("tileDynamic repeats by the sizes of another input")
    y = c.tileDynamic(c.input("x", ["n", 2]), c.shape(c.input("like", ["a", "b"])))
    c.reports(y, [None, None])
    c.output(y, lambda x, like: np.tile(x, like.shape))
    c.runs_at(n=[1, 2], a=[1, 3], b=[1, 2])
    yield c

    c = Case("tileDynamic with too many repetitions")
    c.never_runs(c.tileDynamic(c.input("x", ["n"]), c.constant([2, 2])), n=2)
    yield c

    for allowed in (True, False):
        verdict = "is empty" if allowed else "is refused without empty tensors"
        c = Case(f"tileDynamic with 0 repetitions {verdict}", silent=EMPTY, empty_tensors=allowed)
        x = c.input("x", ["n"])
        c.output(c.tileDynamic(x, c.sub(c.shape(x), c.constant([1]))), lambda x: np.tile(x, len(x) - 1))
        c.runs(n=3)
        (c.runs if allowed else c.fails)(n=1)
        yield c

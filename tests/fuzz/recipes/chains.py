"""Sizes that are read from tensors, computed with, and given to operators."""

import numpy as np
import onnx

from fuzz.draft import NUMBERS, Unfit

RANKED = range(1, 5)
LARGEST = 40


def read_size(g, x, axis):
    """The size of an axis as a vector of one element, spelled as one of the exporters would."""
    axis %= x.rank
    way = g.choice(["gather", "gather", "scalar", "slice", "attributes" if g.opset >= 15 else "gather"])
    if way == "attributes":
        return g.node("Shape", x, start=axis, end=axis + 1, keep=False)
    shape = g.node("Shape", x, keep=False)
    if way == "slice":
        return g.node("Slice", shape, starts=[axis], ends=[axis + 1], keep=False)
    if way == "scalar":
        return g.node("Unsqueeze", g.node("Gather", shape, np.array(axis), keep=False), axes=[0], keep=False)
    return g.node("Gather", shape, np.array([axis]), keep=False)


def compute(g, size):
    other = g.choice(g.sizes) if g.sizes and g.chance(0.35) else np.array([g.between(1, 4)])
    way = g.choice(["Add", "Add", "Sub", "Sub", "Mul", "Div", "Div", "Mod", "Min", "Max", "sign", "float", "choose"])
    if way == "sign":
        return g.node(g.choice(["Neg", "Abs"]), size, keep=False)
    if way == "choose":
        condition = g.node(g.choice(["Less", "Greater", "Equal"]), size, np.array([g.between(1, 5)]), keep=False)
        return g.node("Where", condition, size, other, keep=False)
    if way == "float":
        dtype = g.choice(["float32", "float32", "float32", "float16", "float64"])
        factor = np.array(g.choice([0.5, 0.7, 1.1, 1.5, 2, 3]), dtype)
        real = g.node(g.choice(["Mul", "Div", "Add"]), g.cast(size, dtype, keep=False), factor, keep=False)
        return g.cast(g.node(g.choice(["Floor", "Ceil", "Identity", "Round"]), real, keep=False), "int64", keep=False)
    return g.node(way, size, other, keep=False)


def size(g, least=1):
    """A computed size, new or used before, that is between `least` and LARGEST at the points."""
    if g.sizes and g.chance(0.45):
        value = g.choice(g.sizes)
    else:
        x = g.pick(ranks=RANKED, such_that=lambda x: not all(x.fixed(axis) for axis in range(x.rank)) or g.chance(0.3))
        value = read_size(g, x, g.choice([axis for axis in range(x.rank) if not x.fixed(axis)] or [0]))
    for _ in range(g.choice([0, 1, 1, 2, 3])):
        value = compute(g, value)
    if not all(least <= x[0] <= LARGEST for x in value.arrays):
        raise Unfit
    g.sizes.append(value)
    return value


def scalar(g, value):
    return g.node("Squeeze", value, axes=[0], keep=False)


def vector(g, *parts):
    """Numbers and computed sizes, joined."""
    parts = [np.array([part]) if isinstance(part, int) else part for part in parts]
    return g.node("Concat", *parts, axis=0, keep=False)


def placed(g, value, index, length, otherwise):
    before, after = np.full(index, otherwise), np.full(length - index - 1, otherwise)
    return vector(g, *[part for part in (before, value, after) if part is value or part.size])


def reshape(g):
    x = g.pick(ranks=RANKED)
    own = read_size(g, x, g.axis(x.rank)) if g.chance(0.8) else size(g)
    g.sizes.append(own)
    g.node("Reshape", x, vector(g, *g.choice([(own, -1), (-1, own), (1, own, -1), (-1, 1, own)])))


def restore(g):
    x = g.pick(ranks=RANKED)
    g.node("Reshape", g.node("Reshape", x, np.array([-1])), g.node("Shape", x, keep=False))


def expand(g):
    x = g.pick(ranks=range(4))
    g.node("Expand", x, placed(g, size(g), 0, x.rank + 1, 1))


def tile(g):
    x = g.pick(ranks=RANKED)
    g.node("Tile", x, placed(g, size(g), g.between(0, x.rank - 1), x.rank, 1))


def slices(g):
    x = g.pick(ranks=RANKED)
    bound, step = size(g, -LARGEST), g.choice([1, 1, 1, 2, -1])
    starts, ends = g.choice([([0], bound), (bound, [2**63 - 1]), (bound, size(g, -LARGEST))])
    if step < 0:
        starts, ends = bound, [-99]
    g.node("Slice", x, starts=starts, ends=ends, axes=[g.axis(x.rank)], steps=[step])


def pad(g):
    x = g.pick(ranks=RANKED)
    mode = g.choice(["constant", "constant", "edge", "reflect"])
    amounts = placed(g, size(g, -2 if mode == "constant" else 0), g.between(0, 2 * x.rank - 1), 2 * x.rank, 0)
    g.node("Pad", x, pads=amounts, mode=mode, constant_value=g.choice([None, g.array([], x.dtype)]))


def positions(g):
    dtype = g.choice(["int64", "int64", "int32", "float32"])
    end, step = g.cast(scalar(g, size(g)), dtype, keep=False), g.choice([1, 1, 2, -1])
    start = np.array(g.choice([0, 0, 1]), dtype)
    g.node("Range", *((start, end) if step > 0 else (end, start)), np.array(step, dtype))


def fill(g):
    value = onnx.numpy_helper.from_array(g.array([1], g.choice([g.dtype, "float32", "int64"])))
    shape = g.node("Shape", g.pick(), keep=False) if g.chance(0.5) else vector(g, size(g), g.between(1, 3))
    g.node("ConstantOfShape", shape, value=value)


def resize(g):
    x = g.pick(["float32"], [4])
    kept = g.node("Slice", g.node("Shape", x, keep=False), starts=[0], ends=[2], keep=False)
    empty = np.float32([]) if g.opset < 13 else None
    if g.opset < 11:
        raise Unfit
    sizes = vector(g, kept, size(g), g.between(1, 6))
    g.node("Resize", x, roi=empty, scales=empty, sizes=sizes, mode=g.choice(["nearest", "linear"]))


def split(g):
    x = g.pick(ranks=RANKED)
    axis = g.axis(x.rank)
    whole = read_size(g, x, axis)
    part = g.node("Div", whole, np.array([g.between(2, 3)]), keep=False)
    g.node("Split", x, outputs=2, axis=axis, split=vector(g, part, g.node("Sub", whole, part, keep=False)))


def diagonal(g):
    g.node("Trilu", g.pick(ranks=range(2, 5)), scalar(g, size(g, -LARGEST)), upper=g.between(0, 1))


def last_element(g):
    x = g.pick(ranks=RANKED)
    axis = g.axis(x.rank)
    g.node("Gather", x, g.node("Sub", read_size(g, x, axis), np.array([g.between(1, 2)]), keep=False), axis=axis)


def as_data(g):
    x = g.pick(NUMBERS)
    count = g.node("Size", g.pick(), keep=False) if g.chance(0.3) else size(g, -LARGEST)
    g.node(g.choice(["Add", "Mul", "Div"]), x, g.cast(count, x.dtype))


def as_output(g):
    g.node("Identity", size(g, -LARGEST))


CHAINS = (reshape, reshape, restore, expand, tile, slices, slices, pad, positions, fill, resize, split, diagonal)
CHAINS += (last_element, as_data, as_output)

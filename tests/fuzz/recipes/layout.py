"""Operators that move elements."""

import numpy as np

from fuzz.draft import NUMBERS, Unfit

RANKED = range(1, 7)
LAST = 2**63 - 1


def reshape(g):
    x = g.pick()
    kept = g.between(0, x.rank)
    tail = g.choice([[-1], [-1], [-1, 1], [1, -1], [-1, 2], [2, -1], [-1, 3]])
    if g.chance(0.3):
        return g.node("Reshape", x, np.array([-1, *[x.need_fixed(axis) for axis in range(kept, x.rank)]]))
    return g.node("Reshape", x, np.array([0] * kept + tail))


def flatten(g):
    x = g.pick()
    return g.node("Flatten", x, axis=g.choice([g.between(0, x.rank), g.axis(x.rank)]))


def unsqueeze(g, x=None):
    x = x or g.pick(ranks=range(5))
    return g.node("Unsqueeze", x, axes=[g.axis(x.rank + 1)])


def squeeze(g):
    x = g.pick(such_that=lambda x: any(x.fixed(axis) == 1 for axis in range(x.rank)))
    ones = [axis for axis in range(x.rank) if x.fixed(axis) == 1]
    is_static = all(x.fixed(axis) for axis in range(x.rank))
    return g.node("Squeeze", x, axes=None if is_static and g.chance(0.2) else [g.choice(ones)])


def transpose(g):
    x = g.pick(ranks=range(2, 7))
    return g.node("Transpose", x, perm=g.random.sample(range(x.rank), x.rank) if g.chance(0.85) else None)


def expand(g):
    x = g.pick()
    shape = [g.between(1, 3) if x.fixed(axis) == 1 else 1 for axis in range(x.rank)]
    g.node("Expand", x, np.array(g.choice([shape, [2, *shape], shape[1:]]), np.int64))


def tile(g):
    x = g.pick(ranks=RANKED)
    g.node("Tile", x, np.array([g.choice([1, 1, 2, 3]) for _ in range(x.rank)]))


def concat(g):
    x = g.pick(ranks=RANKED)
    axis = g.axis(x.rank)
    others = [index for index in range(x.rank) if index != axis % x.rank]
    alike = [y for y in g.values if (y.dtype, y.rank) == (x.dtype, x.rank)]
    alike = [y for y in alike if all(y.sizes(index) == x.sizes(index) for index in others)]
    if all(x.fixed(index) for index in others):
        shape = [x.fixed(index) if index in others else 2 for index in range(x.rank)]
        alike.append(g.array(shape, x.dtype))
    parts = [x, *[g.choice(alike) for _ in range(g.choice([0, 1, 1, 1, 2]))]]
    g.random.shuffle(parts)
    g.node("Concat", *parts, axis=axis)


def split(g):
    x = g.pick(ranks=RANKED)
    axis, count = g.axis(x.rank), g.choice([2, 2, 3])
    if x.fixed(axis) and g.chance(0.6):
        first = g.between(0 if g.empties else 1, x.fixed(axis) - 1)
        g.node("Split", x, outputs=2, axis=axis, split=[first, x.fixed(axis) - first])
    else:
        g.node("Split", x, outputs=count, axis=axis, num_outputs=count)


def slices(g):
    x = g.pick(ranks=RANKED)
    axes, bounds = g.axes(x.rank), []
    for _ in axes:
        step = g.choice([1, 1, 1, 2, 3, -1, -2]) if g.opset >= 10 else 1
        if step > 0:
            bounds.append((g.choice([0, 0, 1, 2, -1, -2, -9]), g.choice([LAST, LAST, -1, 2, 3, 5, 99]), step))
        else:
            bounds.append((g.choice([-1, -1, -2, 2, LAST]), g.choice([-LAST, -LAST, 0, -4, -99]), step))
    starts, ends, steps = map(list, zip(*bounds))
    g.node("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps)


def pad(g):
    x = g.pick(ranks=RANKED)
    mode, pads = g.choice(["constant", "constant", "reflect", "edge", "wrap"]), [0] * (2 * x.rank)
    if mode == "wrap" and g.opset < 19:
        raise Unfit
    for axis in g.axes(x.rank):
        amounts = [0, 1, 1, 2, 3, -1] if mode == "constant" else [0, 1, 1, 2]
        pads[axis % x.rank], pads[axis % x.rank + x.rank] = g.choice(amounts), g.choice(amounts)
    value = g.array([], x.dtype) if g.chance(0.5) else None
    g.node("Pad", x, pads=pads, mode=mode, constant_value=value, value=g.choice([None, 1.5]))


def trilu(g):
    k = np.array(g.between(-2, 2)) if g.chance(0.7) else None
    g.node("Trilu", g.pick(ranks=range(2, 6)), k=k, upper=g.between(0, 1))


def blocks(g):
    x = g.pick(ranks=[4])
    if g.chance(0.5):
        g.node("DepthToSpace", x, blocksize=2, mode=g.choice(["DCR", "CRD"]))
    else:
        g.node("SpaceToDepth", g.node("Tile", x, np.array([1, 1, 2, 2])), blocksize=2)


def crop(g):
    x = g.pick(ranks=RANKED)
    axes = g.axes(x.rank)
    g.node("CenterCropPad", x, np.array([g.between(1, 5) for _ in axes]), axes=axes)


def eye(g):
    g.node("EyeLike", g.pick(ranks=[2]), k=g.between(-1, 1))


def reshaped_and_reused(g):
    """A computed tensor that meets its own reshape again, which tempts a runtime to overwrite it."""
    x = g.pick(g.choice([("int32", "int64"), NUMBERS]), range(4))
    arithmetic = ["Add", "Sub", "Mul"]
    shared = g.node(g.choice(arithmetic), x, g.partner(x))
    moved = unsqueeze(g, shared) if g.chance(0.7) else g.node("Reshape", shared, np.array([-1] + [1] * shared.rank))
    changed = g.node(g.choice([*arithmetic, "Div"]), moved, np.array(g.between(2, 3), x.dtype))
    g.node(g.choice(arithmetic), changed, shared if g.chance(0.7) else g.partner(changed))


RESHAPES = (reshape, reshape, flatten, unsqueeze, unsqueeze, squeeze, transpose, transpose)
MOVES = (expand, tile, concat, concat, split, split, slices, slices, slices, pad, pad, trilu, blocks, crop, eye)
SHARED_INTEGERS = (reshaped_and_reused, reshape, unsqueeze)

"""Gathers, scatters and reductions."""

import numpy as np

from fuzz.draft import FLOATS, NUMBERS

RANKED = range(1, 6)
REDUCERS = ["Sum", "Sum", "Mean", "Mean", "Max", "Max", "Min", "Prod", "L1", "L2", "L2", "SumSquare", "LogSum"]
REDUCERS += ["LogSumExp"]


def indices(g, shape, size, dtype="int64"):
    """Indices below `size`, as a constant or an input."""
    high = g.between(0, size - 1)
    low = -size if g.opset >= 11 and g.chance(0.4) else 0
    if g.chance(0.5):
        return g.input(shape, dtype, low, high)
    return g.array([2 if isinstance(dim, str) else dim for dim in shape], dtype, low, high)


def gather(g):
    x = g.pick(ranks=RANKED)
    axis = g.axis(x.rank)
    if g.chance(0.2):
        chosen = g.node("ArgMax", x, axis=axis, keepdims=0)
    else:
        shape = g.choice([[], [], [1], [3], ["m"], [2, 2], ["n", 2]])
        chosen = indices(g, shape, x.least(axis), g.choice(["int64", "int32"]))
    g.node("Gather", x, chosen, axis=axis)


def element_indices(g, x, axis):
    if g.chance(0.35):
        return g.node("ArgMin", x, axis=axis, keepdims=1)
    shape = [g.choice([x.least(index), g.between(1, x.least(index))]) for index in range(x.rank)]
    shape[axis] = g.between(1, 3)
    return indices(g, shape, x.least(axis), g.choice(["int64", "int32"]))


def gather_elements(g):
    x = g.pick(ranks=RANKED)
    axis = g.axis(x.rank)
    g.node("GatherElements", x, element_indices(g, x, axis), axis=axis)


def gather_nd(g):
    x = g.pick(ranks=RANKED)
    batch = [x.need_fixed(0)] if x.rank > 1 and g.opset >= 12 and g.chance(0.3) else []
    depth = g.between(1, x.rank - len(batch))
    size = min(x.least(len(batch) + axis) for axis in range(depth))
    g.node("GatherND", x, indices(g, [*batch, g.choice([1, 3, "m"]), depth], size), batch_dims=len(batch))


def reduction_of_updates(g):
    return g.choice([None, None, "add", "add", "mul", "max", "min"])


def scatter_elements(g):
    x = g.pick(ranks=RANKED)
    axis = g.axis(x.rank)
    chosen = element_indices(g, x, axis)
    updates = g.node("Expand", g.array([], x.dtype), g.node("Shape", chosen, keep=False))
    if isinstance(chosen, np.ndarray) or g.chance(0.5):
        updates = g.node("Add", updates, g.node("CastLike", chosen, x)) if g.opset >= 15 else updates
    op = "ScatterElements" if g.opset >= 11 else "Scatter"
    g.node(op, x, chosen, updates, axis=axis, reduction=reduction_of_updates(g))


def scatter_nd(g):
    x = g.pick(ranks=RANKED)
    depth = g.between(1, x.rank)
    rest = [x.need_fixed(axis) for axis in range(depth, x.rank)]
    rows, size = g.choice([[1], [2], [2, 1], ["k"], ["n", "m"]]), min(x.least(axis) for axis in range(depth))
    chosen = g.input([*rows, depth], "int64", 0, g.between(0, size - 1))
    if rows in ([1], [2]) and g.chance(0.6):
        chosen = g.array([*rows, depth], "int64", 0, size - 1)
    g.node("ScatterND", x, chosen, g.input(rows + rest, x.dtype), reduction=reduction_of_updates(g))


def scatter_many(g):
    """As many updates as two open sizes give, which may be none."""
    x = g.input([128], g.dtype)
    g.node("ScatterND", x, g.distinct_indices(["n", "m", 1], 128), g.input(["n", "m"], x.dtype))


def scatter_repeats(g):
    """Indices that repeat, with equal updates, as a repetition penalty has them."""
    x = g.pick(NUMBERS, range(1, 4))
    size = min(x.least(0), 3)
    if g.chance(0.5):
        chosen = indices(g, [g.choice([4, "m"]), 1], size)
        picked = g.node("GatherND", x, chosen, keep=False)
        g.node("ScatterND", x, chosen, g.node("Add", picked, picked, keep=False))
    else:
        chosen = indices(g, [g.choice([4, "m"]), *[x.least(axis) for axis in range(1, x.rank)]], size)
        picked = g.node("GatherElements", x, chosen, keep=False)
        g.node("ScatterElements", x, chosen, g.node("Add", picked, picked, keep=False))


def one_hot(g):
    x = g.pick(["int64", "int32"], range(4))
    values = g.array([2], g.choice(["float32", "int64"]))
    g.node("OneHot", x, np.array(g.between(2, 5)), values, axis=g.axis(x.rank + 1))


def top_k(g):
    x = g.pick(NUMBERS, RANKED)
    axis = g.axis(x.rank)
    k = g.between(1, min(x.least(axis), 4))
    g.node("TopK", x, outputs=2, K=[k], k=k, axis=axis, largest=g.choice([1, 1, 0]))


def reverse_sequence(g):
    x = g.pick(ranks=range(2, 5))
    batch = g.between(0, 1)
    lengths = g.array([x.need_fixed(batch)], "int64", 1, g.between(1, x.least(1 - batch)))
    g.node("ReverseSequence", x, lengths, batch_axis=batch, time_axis=1 - batch)


def reduce(g):
    x = g.pick()
    axes = g.axes(x.rank) if x.rank and g.chance(0.85) else None
    op, noop = f"Reduce{g.choice(REDUCERS)}", g.choice([None, None, None, 1])
    g.node(op, x, axes=axes, keepdims=g.choice([None, 0, 1]), noop_with_empty_axes=noop)


def extreme(g):
    x, op = g.pick(NUMBERS, RANKED), g.choice(["ArgMax", "ArgMin"])
    g.node(op, x, axis=g.axis(x.rank), keepdims=g.between(0, 1), select_last_index=g.choice([None, 1]))


def cumulative(g):
    x = g.pick(NUMBERS, RANKED)
    g.node("CumSum", x, np.array(g.axis(x.rank)), exclusive=g.between(0, 1), reverse=g.between(0, 1))


def softmax(g):
    x = g.pick(FLOATS, RANKED)
    axis = g.axis(x.rank) if x.rank == 1 or g.chance(0.8) else None
    g.node(g.choice(["Softmax", "Softmax", "LogSoftmax", "Hardmax"]), x, axis=axis)


INDEXING = (gather, gather, gather, gather_elements, gather_nd, scatter_elements, scatter_nd, one_hot, top_k)
INDEXING += (reverse_sequence, scatter_many, scatter_repeats)
REDUCTIONS = (reduce, reduce, reduce, reduce, reduce, extreme, cumulative, softmax, softmax)

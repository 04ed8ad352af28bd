"""What a mask selects, and other sizes that depend on data. `convert` refuses these, so they test `split`."""

import numpy as np

from fuzz.draft import NUMBERS, Unfit
from fuzz.recipes import chains, elementwise, indexing, layers, layout

ON_THE_ROWS = (
    elementwise.ARITHMETIC,
    elementwise.FUNCTIONS,
    elementwise.LOGIC,
    layout.RESHAPES,
    layout.MOVES,
    indexing.INDEXING,
    indexing.REDUCTIONS,
    layers.WINDOWS,
    layers.DENSE,
    chains.CHAINS,
)


def masked_tensor(g):
    """A tensor, and a mask for its first axes. The mask is an input, or is computed from the tensor."""
    if g.opset < 11:
        raise Unfit
    if g.chance(0.6):
        masked = g.choice([["n"], ["n"], ["k", "m"], [5], [2, "n"]])
        x = g.input(masked + g.choice([[], [3], [4], [2, 3], [2, 4], ["m"]]), g.dtype)
        return x, g.mask(masked)
    x = g.pick(NUMBERS, range(1, 4))
    column = g.node("Gather", x, np.array(0), axis=-1, keep=False) if x.rank > 1 and g.chance(0.7) else x
    return x, g.node("Greater", column, np.array(0, x.dtype), keep=False)


def coordinates(g, mask):
    return g.node("Transpose", g.node("NonZero", mask, keep=False), keep=False)


def count_of(g, places):
    return chains.read_size(g, places, 0)


def worked_on(g, rows, places):
    """The rows after a few nodes of any kind, which may keep them apart or mix them."""
    values, sizes = g.values, g.sizes
    g.values, g.sizes = [rows], []
    try:
        for _ in range(g.choice([0, 1, 1, 2, 3, 4])):
            g.attempt(g.choice(g.choice(ON_THE_ROWS)), len(g.nodes) + 8)
        counts = places.sizes(0)
        found = [(x, axis) for x in g.values for axis in range(x.rank) if x.sizes(axis) == counts]
    finally:
        g.values, g.sizes = values, sizes
    return found[-1]


def one_number_a_row(g, rows, axis, dtype):
    rows = g.cast(rows, "float32", keep=False)
    others = [other for other in range(rows.rank) if other != axis]
    if others:
        rows = g.node(g.choice(["ReduceSum", "ReduceMax"]), rows, axes=others, keepdims=0, keep=False)
    return g.cast(rows, dtype, keep=False)


def write_back(g):
    """y[mask] = f(x[mask])"""
    x, mask = masked_tensor(g)
    places = coordinates(g, mask)
    rows = g.node("GatherND", x, places, keep=False)
    result, axis = worked_on(g, rows, places)
    if axis == 0 and result.dtype == x.dtype and [y.shape for y in result.arrays] == [y.shape for y in rows.arrays]:
        g.node("ScatterND", x, places, result, reduction=g.choice([None, None, None, "add"]))
    else:
        g.node("ScatterND", g.cast(mask, "float32", keep=False), places, one_number_a_row(g, result, axis, "float32"))


def add_by_index(g):
    """As a mixture of experts does. Several rows may land in one place."""
    x, mask = masked_tensor(g)
    places = coordinates(g, mask)
    first = g.node("Gather", places, np.array(0), axis=1, keep=False)
    result, axis = worked_on(g, g.node("Gather", x, first, keep=False), places)
    target = g.node("Mod", first, np.array(3), keep=False)
    if g.chance(0.3):
        target = g.node("Sub", target, np.array(3), keep=False)
    updates, reduction = one_number_a_row(g, result, axis, "float32"), g.choice(["add", "add", "max", "mul"])
    g.node("ScatterElements", g.array([3], "float32"), target, updates, reduction=reduction)


def masked_scatter(g):
    """PyTorch's: the first elements of a source go where the mask is true. The source is often x[mask] itself."""
    x, mask = masked_tensor(g)
    wide = mask
    if x.rank > mask.rank:
        wide = g.node("Unsqueeze", mask, axes=list(range(mask.rank, x.rank)), keep=False)
        wide = g.node("Expand", wide, g.node("Shape", x, keep=False), keep=False)
    places, way = coordinates(g, wide), g.choice(["selected", "selected", "whole", "longer"])
    if way == "selected":
        source = g.node("GatherND", x, coordinates(g, mask), keep=False)
    else:
        source = x if way == "whole" else g.node("Concat", x, x, axis=g.axis(x.rank), keep=False)
    flat = g.node("Reshape", g.node("Add", source, source, keep=False), np.array([-1]), keep=False)
    first = g.node("Slice", flat, starts=[0], ends=count_of(g, places), axes=[0], keep=False)
    g.node("ScatterND", x, places, first)


def between_two_masks(g):
    """x[a] = x[b], where the masks have as many true elements."""
    x, mask = masked_tensor(g)
    other = g.node("Slice", mask, starts=[-1], ends=[-99], axes=[0], steps=[-1], keep=False)
    g.node("ScatterND", x, coordinates(g, mask), g.node("GatherND", x, coordinates(g, other), keep=False))


def select(g):
    """Later recipes go on from the selection, so its size reaches any operator."""
    x, mask = masked_tensor(g)
    if mask.rank == 1 and g.chance(0.5):
        g.node("Compress", x, mask, axis=g.choice([0, 0, None]))
    else:
        g.node("GatherND", x, coordinates(g, mask))


def length_from_a_mask(g):
    """Later recipes may take the number of true elements as a size."""
    x, mask = masked_tensor(g)
    length = g.node("ReduceSum", g.cast(mask, "int64", keep=False), keepdims=0, keep=False)
    g.sizes.append(g.node("Add", length, np.array([g.between(0, 1)]), keep=False))
    if g.chance(0.5):
        g.node("Range", np.array(0), length, np.array(1))
    else:
        g.node("Slice", x, starts=[0], ends=g.sizes[-1], axes=[0])


def attention_mask(g):
    """A mask of ones and zeros, applied in the ways that exporters write."""
    scores, mask = g.input(["k", 2, "n"], "float32"), g.mask(["k", 1, "n"], g.choice(["int64", "bool"]))
    lowest = np.float32(g.choice([-1e4, np.finfo(np.float32).min]))
    if g.chance(0.5):
        hidden = g.node("Sub", np.float32(1), g.cast(mask, "float32", keep=False), keep=False)
        scores = g.node("Add", scores, g.node("Mul", hidden, lowest, keep=False), keep=False)
    else:
        scores = g.node("Where", g.cast(mask, "bool", keep=False), scores, lowest, keep=False)
    g.node("Softmax", scores, axis=2)


MASKS = (write_back, write_back, write_back, write_back, add_by_index, masked_scatter, between_two_masks, select)
MASKS += (length_from_a_mask, attention_mask)

"""TopK. WebNN cannot sort, so elements are ranked by comparisons, and of equal ones the first comes first.

ONNX gives NaN no place in the order. Here it ranks with the best infinity, so that it shows in the result.
"""

from __future__ import annotations

from typing import NamedTuple

from webnn_lab.lowering.builder import Lowering, lowers
from webnn_lab.lowering.ops.reductions import comparable, first_extreme
from webnn_lab.symbolic.expr import Size, ceildiv, product
from webnn_lab.symbolic.tensor import Tensor, is_float
from webnn_lab.webnn.arguments import MAX_SIZE
from webnn_lab.webnn.nodes import Operand

BLOCK = 4
"""Each round of the tournament keeps the best of this many neighbours."""
FEW = 32
"""For this many elements, comparing all pairs is cheaper than another round."""
MANY = 2048
"""For more candidates than this, a sorting network is cheaper than comparing all pairs."""


class Entries(NamedTuple):
    """Values, and their positions on the axis."""

    values: Operand
    places: Operand


def _is_ahead(b: Lowering, one: Entries, other: Entries, largest: bool) -> Operand:
    earlier = b.logicalAnd(b.equal(one.values, other.values), b.lesser(one.places, other.places))
    return b.logicalOr((b.greater if largest else b.lesser)(one.values, other.values), earlier)


def _picked(b: Lowering, x: Operand, places: Operand) -> Operand:
    """From each row of a matrix, the elements at that row's places."""
    rows, size = x.dims
    return b.gather(b.reshape(x, [rows * size]), places if rows == 1 else b.add(places, b.iota(rows, 0, size, after=1)))


def _filled_up(b: Lowering, x: Operand, size: Size, largest: bool) -> Operand:
    """Longer rows. What is added is the worst value and comes last, so it loses to every element."""
    worst, amounts = b.lowest(x.dtype) if largest else b.highest(x.dtype), {1: (0, size - x.dims[1])}
    if size == x.dims[1] or is_float(x.dtype):
        return b.padded(x, amounts, worst)
    return b.where(b.lesser(b.iota(size), x.dims[1]), b.padded(x, amounts), worst)  # pad takes only a float value


def _by_pairs(b: Lowering, entries: Entries, count: Size, largest: bool) -> Operand:
    """The places of the best entries in order. An entry's rank is the number of those ahead of it."""
    across = Entries(*[b.reshape(x, (x.dims[0], 1, x.dims[1])) for x in entries])
    down = Entries(*[b.reshape(x, (*x.dims, 1)) for x in entries])
    ranks = b.reduceSum(b.cast(_is_ahead(b, across, down, largest), "float32"), axes=[2])
    wanted = b.equal(b.reshape(ranks, across.values.dims), b.iota(count, dtype="float32", after=1))
    return b.reduceSum(b.where(wanted, across.places, 0), axes=[2])


def _by_tournament(b: Lowering, x: Operand, count: Size, largest: bool) -> Operand:
    """The best k elements lie in the k blocks with the best maxima, and those blocks are found in the same way.

    The number of rounds is fixed for the longest axis that the sizes allow. They end when comparing all pairs of what
    is left takes no more room than the axis, or than the candidates of a round.
    """
    rows, rounds = x.dims[0], []
    longest = left = int(min(b.facts.intervals.tight(x.dims[1])[1], MAX_SIZE))
    while left > max(longest**0.5, FEW, BLOCK * b.facts.intervals.tight(count)[0]):
        blocks, left = ceildiv(x.dims[1], BLOCK), -(-left // BLOCK)
        filled = _filled_up(b, x, blocks * BLOCK, largest)
        rounds.append((filled, b.facts.min(count, x.dims[1])))
        x = (b.reduceMax if largest else b.reduceMin)(b.reshape(filled, (rows, blocks, BLOCK)), axes=[2])
    everything = Entries(x, b.reshape(b.iota(x.dims[1]), (1, x.dims[1])))
    best = _by_pairs(b, everything, b.facts.min(count, x.dims[1]), largest)
    for filled, kept in reversed(rounds):
        members = b.add(b.mul(b.reshape(best, (*best.dims, 1)), BLOCK), b.iota(BLOCK))
        places = b.reshape(members, (rows, best.dims[1] * BLOCK))
        best = _by_pairs(b, Entries(_picked(b, filled, places), places), kept, largest)
    return best


def _by_network(b: Lowering, x: Operand, size: int, largest: bool) -> Operand:
    """The places of all elements in order, and then those of the filling. It is Batcher's bitonic sort."""
    depth = (size - 1).bit_length()
    x = _filled_up(b, x, 2**depth, largest)
    entries = Entries(x, b.expand(b.iota(2**depth), x.dims))
    for merge in range(depth):
        for step in range(merge, -1, -1):
            shape = (x.dims[0] * 2 ** (depth - step - 1), 2 ** (step + 1))
            front, back = (Entries(*half) for half in zip(*[b.split(b.reshape(v, shape), 2, axis=1) for v in entries]))
            if step == merge > 0:  # two sorted runs meet from opposite ends
                back = Entries(*[b.reverse(v, axes=[1]) for v in back])
            swap = _is_ahead(b, back, front, largest)
            entries = Entries(*[b.concat([b.where(swap, q, p), b.where(swap, p, q)], 1) for p, q in zip(front, back)])
    return b.reshape(entries.places, x.dims)


@lowers("TopK")
def top_k(b: Lowering, x: Operand, k: Tensor | int, *, axis: int = -1, largest: int = 1) -> list[Operand]:
    axis = b.axis(axis, x)
    size, count, moved = x.dims[axis], b.step.shape[axis], b.moved(x, axis, x.rank - 1)
    rows = b.reshape(moved, (product(moved.dims[:-1]), size))

    def note(method: str) -> None:
        b.note("no-primitive", "TopK", method, "exact")

    if count == 1:
        note("the first place of the extreme")
        places = first_extreme(b, rows, 1, bool(largest))
    elif isinstance(size, int) and size > MANY and not b.facts.at_least(MANY - BLOCK * count, 0):
        note("a sorting network")
        places = b.cut(_by_network(b, comparable(b, rows, bool(largest)), size, bool(largest)), 1, 0, count)
    else:
        note("a tournament of blocks, in memory linear in the axis and quadratic in k")
        places = _by_tournament(b, comparable(b, rows, bool(largest)), count, bool(largest))
    results = _picked(b, rows, places), places
    return [b.moved(b.reshape(v, (*moved.dims[:-1], count)), x.rank - 1, axis) for v in results]

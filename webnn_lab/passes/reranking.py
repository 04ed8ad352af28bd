"""Computes an operator at a lower rank, where an implementation lacks the one that it is given."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from webnn_lab.passes.builder_helpers import permutation_of
from webnn_lab.passes.rewrite import Rewrite
from webnn_lab.symbolic.expr import Shape, Size, product
from webnn_lab.webnn.arguments import named_operands
from webnn_lab.webnn.limits import Limits
from webnn_lab.webnn.nodes import Node, Operand

_ON_ONE_AXIS = ("softmax", "cumulativeSum", "concat", "split", "argMax", "argMin", "gather")
_LEAVES_AN_AXIS = {"starts": 0, "strides": 1, "beginningPadding": 0, "endingPadding": 0, "repetitions": 1}


def reranked(b: Rewrite, node: Node, limits: Limits) -> list[Operand] | None:
    """A node whose rank the limits refuse, at one that they take."""
    if not node.operands or node.outputs[0].shape is None:
        return None
    (parameter, x), result = named_operands(node.args)[0], node.outputs[0].dims
    least, most = limits.of(node.op, parameter).ranks
    rank = max(x.rank, len(result))
    if most < 4:
        return None
    if node.op == "gather" and not result:
        b.note("scalar-or-vector", "a scalar result", "a vector of one, reshaped", "exact")
        return [b.reshape(b.gather(x, b.reshape(node["indices"], [1])), [])]
    if rank <= most or x.rank < least:
        return None
    b.note("rank-limit", f"rank {rank}", f"{node.op} at rank {most} or less", "conditional")
    if node.op in _ON_ONE_AXIS:
        return [b.reshape(part, old.dims) for part, old in zip(_on_one_axis(b, node), node.outputs)]
    merged: Operand | None = None
    if node.op in ("matmul", "triangular"):
        merged = _broadcasting(b, node, most, kept=2)
    elif node.operator.elementwise or node.op == "cast":
        merged = _broadcasting(b, node, most, kept=0)
    elif node.op == "transpose":
        merged = _transposed(b, x, permutation_of(node), most)
    elif node.op in ("slice", "pad", "tile"):
        merged = _axis_by_axis(b, node)
    elif node.op == "expand":
        merged = _expanded(b, x, result)
    elif node.operator.reduces or node.op in ("reverse", "layerNormalization"):
        merged = _on_some_axes(b, node, most)
    return None if merged is None else [b.reshape(merged, result)]


def _groups(keys: Sequence[Hashable | None]) -> list[list[int]]:
    """Runs of neighbouring axes with equal keys. An axis whose key is None joins any run."""
    groups: list[list[int]] = []
    last = None
    for axis, key in enumerate(keys):
        if not groups or (key is not None and last is not None and key != last):
            groups.append([])
        groups[-1].append(axis)
        last = last if key is None else key
    return groups


def _merged(shape: Sequence[Size], groups: list[list[int]]) -> list[Size]:
    return [product(shape[axis] for axis in group) for group in groups]


def _around(b: Rewrite, x: Operand, axis: int) -> Operand:
    return b.reshape(x, [product(x.dims[:axis]), x.dims[axis], product(x.dims[axis + 1 :])])


def _on_one_axis(b: Rewrite, node: Node) -> list[Operand]:
    if node.op == "gather":
        indices = b.reshape(node["indices"], [product(node["indices"].dims)])
        return [b.gather(_around(b, node["input"], node["axis"]), indices, axis=1)]
    return b.emit(node.op, node.mapped(lambda x: _around(b, x, node["axis"])) | {"axis": 1})


def _on_some_axes(b: Rewrite, node: Node, most: int) -> Operand | None:
    """Merge neighbours that are both among the `axes` or both not. Those of a normalisation stay apart."""
    x, apart = node["input"], node.op == "layerNormalization"
    default = range(1 if apart else 0, x.rank)
    axes = default if node["axes"] is None else node["axes"]
    keys: list[Hashable] = ["other"] * x.rank
    for axis in axes:
        keys[axis] = axis if apart else "chosen"
    groups = _groups(keys)
    if len(groups) > most:
        return None
    place = {axis: index for index, group in enumerate(groups) for axis in group}
    new_axes = list(dict.fromkeys(place[axis] for axis in axes))
    return b.emit(node.op, node.args | {"input": b.reshape(x, _merged(x.dims, groups)), "axes": new_axes})[0]


def _expanded(b: Rewrite, x: Operand, result: Shape) -> Operand:
    x = b.reshape(x, (1,) * (len(result) - x.rank) + x.dims)
    for axis, size in enumerate(result):
        flat = _around(b, x, axis)
        x = b.reshape(b.expand(flat, [flat.dims[0], size, flat.dims[2]]), result[: axis + 1] + x.dims[axis + 1 :])
    return x


def _role(b: Rewrite, shape: Shape, result: Shape, axis: int) -> str | int:
    """What an operand does on one axis. If that depends on the sizes, the axis merges with no other."""
    if shape[axis] == 1:
        return "repeats"
    return "matches" if b.facts.same(shape[axis], result[axis]) else axis


def _broadcasting(b: Rewrite, node: Node, most: int, kept: int) -> Operand:
    """Merge the axes that broadcast alike, all but the last `kept`."""
    result = node.outputs[0].dims
    lead = len(result) - kept
    shapes = [(1,) * (len(result) - x.rank) + x.dims for x in node.operands]
    roles = [tuple(_role(b, shape, result, axis) for shape in shapes) for axis in range(lead)]
    groups = _groups([None if size == 1 else role for size, role in zip(result, roles)])
    operands = list(node.operands)
    if len(groups) + kept > most:
        shapes = [result[:lead] + shape[lead:] for shape in shapes]
        groups, operands = [list(range(lead))], [b.expand(x, shape) for x, shape in zip(operands, shapes)]
    flat = {
        old: b.reshape(x, [*_merged(shape, groups), *shape[lead:]])
        for old, x, shape in zip(node.operands, operands, shapes)
    }
    return b.emit(node.op, node.mapped(flat.__getitem__))[0]


def _transposed(b: Rewrite, x: Operand, order: Sequence[int], most: int) -> Operand:
    order = [axis for axis in order if x.dims[axis] != 1]
    ranks = [sorted(order).index(axis) for axis in order]
    runs = [[order[i] for i in run] for run in _groups([rank - i for i, rank in enumerate(ranks)])]
    present = sorted(runs)
    if len(runs) <= most:
        return b.transpose(b.reshape(x, _merged(x.dims, present)), permutation=[present.index(run) for run in runs])
    dims = x.dims
    for place, run in enumerate(runs):  # bring one axis forward at a time
        at, sizes = present.index(run), _merged(dims, present)
        blocks = [product(sizes[:place]), product(sizes[place:at]), sizes[at], product(sizes[at + 1 :])]
        x = b.transpose(b.reshape(x, blocks), permutation=[0, 2, 1, 3])
        present.insert(place, present.pop(at))
    return x


def _axis_by_axis(b: Rewrite, node: Node) -> Operand:
    x, result = node.operands[0], node.outputs[0].dims
    for axis in range(x.rank):
        flat = _around(b, x, axis)
        lists = {name: (n, node[name][axis], n) for name, n in _LEAVES_AN_AXIS.items() if name in node.args}
        args = node.args | lists | {"input": flat}
        if node.op == "slice":
            args["sizes"] = (flat.dims[0], node["sizes"][axis], flat.dims[2])
        x = b.reshape(b.emit(node.op, args)[0], result[: axis + 1] + x.dims[axis + 1 :])
    return x

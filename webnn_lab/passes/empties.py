"""Makes operators safe for operands that are empty, always or at some sizes.

WebNN has no empty tensors. Dropping one works where the result is empty too, and for concat. Every other operator
is rewritten so that the operand first meets a concat, which adds one neutral element only when it is needed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from webnn_lab.symbolic.expr import product
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge
from webnn_lab.webnn.nodes import Node, Operand

if TYPE_CHECKING:
    from webnn_lab.lowering.builder import Lowering


def _at_least_one(b: Lowering, x: Operand, axes: list[int], fill: float) -> Operand:
    for axis in axes:
        extra = b.facts.select(eq(x.dims[axis], 0), 1, 0)
        if extra != 0:
            x = b.concat([x, b.full((*x.dims[:axis], extra, *x.dims[axis + 1 :]), fill, x.dtype)], axis)
    return x


def _neutral(b: Lowering, op: str, dtype: str) -> float:
    if op == "reduceMin":
        return b.highest(dtype)
    return b.lowest(dtype) if op in ("reduceMax", "reduceLogSumExp") else int(op == "reduceProduct")


def guard(b: Lowering, node: Node) -> Operand | None:
    """Another way to compute the node, if it could read an empty operand and still have a result."""
    facts = b.facts
    doubtful = [size for x in node.operands for size in x.dims if not facts.at_least(size, 1)]
    if not doubtful or node.op == "shape":
        return None
    nothing = all_of(*[any_of(*[eq(size, 0) for size in x.dims]) for x in node.outputs])
    needed = facts.simplify(any_of(all_of(*[ge(size, 1) for size in doubtful]), nothing))
    if needed is True:
        return None
    b.note("empty-tensor", "an operand that can be empty", "left out when it is")
    x = node.operands[0]
    if node.op == "concat":
        kept = [operand for operand in node.operands if 0 not in operand.dims]
        return b.concat(kept, node["axis"]) if len(kept) < len(node.operands) else None
    if node.op.startswith("reduce"):
        axes = list(range(x.rank) if node["axes"] is None else node["axes"])
        if (filled := _at_least_one(b, x, axes, _neutral(b, node.op, x.dtype))) is not x:
            return b.emit(node.op, node.args | {"input": filled})[0]
    elif node.op in ("matmul", "gemm"):
        flips = (node.args.get("aTranspose"), not node.args.get("bTranspose"))
        left, right = (_at_least_one(b, m, [m.rank - 1 - bool(flip)], 0) for m, flip in zip(node.operands, flips))
        if left is not x:
            return b.emit(node.op, node.args | {"a": left, "b": right})[0]
    elif node.op == "pad" and node["mode"] == "constant":
        for axis, amounts in enumerate(zip(node["beginningPadding"], node["endingPadding"])):
            before, after = (b.full((*x.dims[:axis], n, *x.dims[axis + 1 :]), node["value"], x.dtype) for n in amounts)
            x = b.concat([before, x, after], axis)
        return x
    elif node.op == "scatterND" and all(facts.at_least(size, 1) for size in x.dims):
        indices, updates = node["indices"], node["updates"]
        count, rest = product(indices.dims[:-1]), updates.dims[indices.rank - 1 :]
        if facts.same(count, 0):
            return x
        origin = b.full((facts.select(eq(count, 0), 1, 0), indices.dims[-1]), 0, indices.dtype)  # rewritten as it is
        indices = b.concat([b.reshape(indices, (count, indices.dims[-1])), origin], 0)
        return b.scatterND(x, indices, b.concat([b.reshape(updates, (count, *rest)), b.gatherND(x, origin)], 0))
    facts.node = node
    facts.require(needed, "WebNN has no empty tensors, and this operator cannot do without its operand")
    return None

"""Makes operators safe for operands that are empty at some sizes.

WebNN has no empty tensors. Dropping one works where the result is empty too, and for concat. Every other operator
is rewritten so that the operand first meets a concat, which adds one neutral element only when it is needed.
What a guard adds is safe by construction, and is not looked at again: the prover cannot always see that it is.
"""

from __future__ import annotations

from collections.abc import Iterable

from webnn_lab.base.errors import ShapeError
from webnn_lab.passes.rewrite import Replacement, Rewrite, rewrite
from webnn_lab.passes.simplify import fold_node
from webnn_lab.symbolic.expr import Size, product
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.mismatches import Blocked
from webnn_lab.webnn.nodes import Node, Operand


def doubtful_sizes(graph: Graph) -> set[Size]:
    """The sizes in a graph that are not known to be at least 1."""
    operands = [*graph.inputs.values(), *graph.constants, *[x for node in graph.nodes for x in node.outputs]]
    sizes = {size for shape in {x.dims for x in operands} for size in shape}
    return {size for size in sizes if not graph.facts.at_least(size, 1)}


def guard_empties(graph: Graph) -> Graph:
    """Where an operator cannot do without its operand, the graph gets a constraint that the operand is not empty."""
    if not doubtful_sizes(graph):
        return graph
    return rewrite(graph, _guard, then=[fold_node])


def _guard(b: Rewrite, node: Node) -> Replacement:
    doubtful = [size for x in node.operands for size in x.dims if not b.facts.at_least(size, 1)]
    if not doubtful or node.op == "shape" or any(x.shape is None for x in node.outputs):
        return None
    nothing = all_of(*[any_of(*[eq(size, 0) for size in x.dims]) for x in node.outputs])
    needed = b.facts.simplify(any_of(all_of(*[ge(size, 1) for size in doubtful]), nothing))
    if needed is True:
        return None
    b.note("empty-tensor", "an operand that can be empty", "left out when it is", "conditional")
    if node.op == "concat":
        return None
    try:
        if (safe := _safe_form(b, node)) is None:
            b.facts.call = node.op, node.label, node.args
            b.facts.require(needed, "WebNN has no empty tensors, and this operator cannot do without its operand")
    except ShapeError as error:
        return b.refuse(node, error if isinstance(error, Blocked) else Blocked("empty-tensor", str(error)))
    return safe


def _safe_form(b: Rewrite, node: Node) -> Operand | None:
    if node.operator.reduces:
        return _reduction(b, node)
    if node.op in ("matmul", "gemm"):
        return _product(b, node)
    if node.op == "pad" and node["mode"] == "constant":
        return _padding(b, node)
    if node.op == "scatterND" and all(b.facts.at_least(size, 1) for size in node["input"].dims):
        return _scatter(b, node)
    return None


def _at_least_one(b: Rewrite, x: Operand, axes: Iterable[int], fill: float) -> Operand:
    for axis in axes:
        extra = b.facts.select(eq(x.dims[axis], 0), 1, 0)
        if extra != 0:
            x = b.concat([x, b.full((*x.dims[:axis], extra, *x.dims[axis + 1 :]), fill, x.dtype)], axis)
    return x


def _reduction(b: Rewrite, node: Node) -> Operand | None:
    x = node["input"]
    least = b.lowest(x.dtype)
    neutral = {"reduceMin": b.highest(x.dtype), "reduceMax": least, "reduceLogSumExp": least, "reduceProduct": 1}
    filled = _at_least_one(b, x, range(x.rank) if node["axes"] is None else node["axes"], neutral.get(node.op, 0))
    return None if filled is x else b.emit(node.op, node.args | {"input": filled})[0]


def _product(b: Rewrite, node: Node) -> Operand | None:
    """The sum over no terms becomes the product of two zeros."""
    left, right = node["a"], node["b"]
    across = left.rank - (2 if node.args.get("aTranspose") else 1)
    down = right.rank - (1 if node.args.get("bTranspose") else 2)
    filled = {"a": _at_least_one(b, left, [across], 0), "b": _at_least_one(b, right, [down], 0)}
    return None if filled["a"] is left else b.emit(node.op, node.args | filled)[0]


def _padding(b: Rewrite, node: Node) -> Operand:
    x: Operand = node["input"]
    for axis, amounts in enumerate(zip(node["beginningPadding"], node["endingPadding"])):
        before, after = (b.full((*x.dims[:axis], n, *x.dims[axis + 1 :]), node["value"], x.dtype) for n in amounts)
        x = b.concat([before, x, after], axis)
    return x


def _scatter(b: Rewrite, node: Node) -> Operand:
    """When there is no update, the first element is written back as it is."""
    x: Operand = node["input"]
    indices, updates = node["indices"], node["updates"]
    count, rest = product(indices.dims[:-1]), updates.dims[indices.rank - 1 :]
    if b.facts.same(count, 0):
        return x
    origin = b.full((b.facts.select(eq(count, 0), 1, 0), indices.dims[-1]), 0, indices.dtype)
    indices = b.concat([b.reshape(indices, (count, indices.dims[-1])), origin], 0)
    return b.scatterND(x, indices, b.concat([b.reshape(updates, (count, *rest)), b.gatherND(x, origin)], 0))

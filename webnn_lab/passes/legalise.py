"""Legalising: keeps a graph within the types and ranks that an implementation takes, and lists what is beyond them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

from webnn_lab.base.errors import ShapeError
from webnn_lab.base.frozen import FrozenDict
from webnn_lab.passes.constants import is_stand_in
from webnn_lab.passes.legalise_types import retyped
from webnn_lab.passes.reranking import reranked
from webnn_lab.passes.rewrite import Replacement, Rewrite, Rule, rewrite
from webnn_lab.passes.simplify import fold_node
from webnn_lab.webnn.arguments import named_operands
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.limits import Limits
from webnn_lab.webnn.mismatches import Blocked, Blocker
from webnn_lab.webnn.nodes import BlockedNode, Node, OnnxNode, Operand, Stamp, reachable


def legalise(graph: Graph, limits: Limits) -> Graph:
    """What cannot be brought within the limits stays as it is, and `blockers` finds it."""
    rule = legal_form(limits)

    def or_blocked(b: Rewrite, node: Node) -> Replacement:
        try:
            return rule(b, node)
        except ShapeError as error:
            return b.refuse(node, error if isinstance(error, Blocked) else Blocked("no-primitive", str(error)))

    return rewrite(_with_wide_ends(graph, limits), or_blocked, then=[fold_node, rule])


def _with_wide_ends(graph: Graph, limits: Limits) -> Graph:
    """Bytes and flags go in and out as int32 where an implementation has them only inside, as Core ML does."""

    def lacking(role: str, ends: Mapping[str, Operand]) -> dict[str, Operand]:
        absent = {"int8", "uint8"} - {*limits.of(role, "").types}
        return {name: x for name, x in ends.items() if x.dtype in absent}

    def note(name: str, role: str, x: Operand) -> None:
        b.stamp = Stamp(name, OnnxNode(name, role))
        b.note("optional-type", f"an {role} of {x.dtype}", f"an {role} of int32, and a cast", "exact")
        types.setdefault(name, x.dtype)

    inputs = {name: x for name, x in lacking("input", graph.inputs).items() if x in graph.consumers}
    if not inputs and not lacking("output", graph.outputs):
        return graph
    b, types = Rewrite(graph), dict(graph.provenance.types)
    for name, x in inputs.items():
        note(name, "input", x)
        b.inputs[name] = wide = replace(x, tensor=x.tensor._replace(dtype="int32"))
        b.substitute(x, b.cast(wide, x.dtype))
        b.checks = [check._replace(operand=wide) if check.operand is x else check for check in b.checks]
    graph = b.run(lambda b, node: None)
    outputs = dict(graph.outputs)
    for name, x in lacking("output", graph.outputs).items():
        note(name, "output", x)
        outputs[name] = b.cast(x, "int32")
    provenance = replace(graph.provenance, ledger=tuple(b.ledger.rows), types=FrozenDict(types))
    nodes = reachable(b.nodes, [*outputs.values(), *[check.operand for check in graph.checks]])
    return replace(graph, inputs=b.inputs, nodes=nodes, outputs=outputs, provenance=provenance)


def legal_form(limits: Limits) -> Rule:
    return functools.partial(_legal_form, limits)


def _is_interpreted(graph: Graph, node: Node) -> bool:
    """Under the proposal, values that follow from shapes are computed by its interpreter, not by a back end."""
    return graph.target == "proposal" and all(x.tensor.known for x in node.outputs)


def _legal_form(limits: Limits, b: Rewrite, node: Node) -> Replacement:
    if is_stand_in(node):
        return None
    if _is_interpreted(b.graph, node):
        return retyped(b, node, limits, anywhere=True)
    if node.op == "reshape" and (inner := node["input"].made_by("reshape")):
        if inner in b.made or limits.objection(inner):
            return b.reshape(inner["input"], node["newShape"])
    objection = _objection(node, limits)
    if objection is None:
        return None
    if node.op == "reshape" and max(node["input"].rank, node.outputs[0].rank) > limits.of("reshape", "input").ranks[1]:
        return None  # only a later reshape can mend it, and a cast at this rank would take another such reshape
    if node.op == "identity":
        return b.add_as_it_is(b.check("reshape", {"input": node["input"], "newShape": node["input"].dims}))
    return retyped(b, node, limits) or reranked(b, node, limits)


def _objection(node: Node, limits: Limits) -> Blocked | None:
    """Why WebNN itself, or the implementation, does not take a node."""
    for name, x in named_operands(node.args):
        types = node.operator.parameters[name].types
        if types and x.dtype not in types:
            return Blocked("operator-type", f"WebNN has no {node.op} whose {name} is {x.dtype}")
    return limits.objection(node)


def _beyond(graph: Graph, node: Node, limits: Limits, outputs: set[Operand]) -> Blocked | None:
    if is_stand_in(node):
        return None
    ends = [("input", x) for x in node.operands if x.node is None and x.weight is None]
    for role, x in ends + [("output", x) for x in node.outputs if x in outputs]:
        if refusal := limits.refusal(role, "", x):  # first, since no other form of the node could mend it
            return refusal
    if objection := _objection(node, limits):
        return objection
    for x in node.operands:
        if x.weight is not None and (refusal := limits.refusal("constant", "", x)):
            return refusal
    if graph.target == "proposal" and node.op in ("gru", "lstm"):
        for name, size in node.formulas.items():
            return Blocked("still-static", f"the proposal keeps {name} a number, but here it is {size}")
    return None


def blockers(graph: Graph, limits: Limits) -> list[Blocker]:
    """Why nodes cannot run within the limits. A node that fails only because of an earlier one is left out."""
    found, outputs = [], set(graph.outputs.values())
    for node in graph.nodes:
        if isinstance(node, BlockedNode):
            if node.blocker is not None:
                found.append(node.blocker)
        elif not _is_interpreted(graph, node) and (why := _beyond(graph, node, limits, outputs)):
            if not any(isinstance(x.node, BlockedNode) and x.node.blocker is None for x in node.operands):
                origin = node.origin or OnnxNode(node.label, node.op)
                found.append(Blocker(why.kind, origin.node, origin.op, why.reason))
    return found

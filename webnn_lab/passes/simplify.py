"""Passes that keep a graph small: folding constants, sharing equal nodes, and dropping checks that are not needed."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from webnn_lab.passes.builder_helpers import SMALL_BYTES
from webnn_lab.passes.constants import empty_like, evaluate, is_stand_in
from webnn_lab.passes.rewrite import Replacement, Rewrite, rewrite
from webnn_lab.webnn.checks import Exposed
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand, reachable


def fold(graph: Graph) -> Graph:
    """Replace operators on constants with their results, and drop operands that are empty at every size."""
    return rewrite(graph, fold_node, then=[fold_node])


def fold_node(b: Rewrite, node: Node) -> Replacement:
    if all(0 in x.dims for x in node.outputs):
        if is_stand_in(node):
            return None
        b.note("empty-tensor", "a tensor without elements", "dropped", "conditional")
        return [empty_like(b, x) for x in node.outputs]
    if node.op == "concat" and any(0 in x.dims for x in node.operands):
        b.note("empty-tensor", "an empty input", "left out", "exact")
        return b.concat([x for x in node.operands if 0 not in x.dims], node["axis"])
    if any(x.weight is None for x in node.operands):
        return None
    if (key := signature(node)) not in b.evaluated:
        weight = evaluate(node)
        b.evaluated[key] = None if weight is None else b.array(weight)
    return b.evaluated[key]


def _first_of_each(graph: Graph) -> dict[Operand, Operand]:
    """For each small constant, the first that equals it. Those in the weights file are only equal under one name."""
    firsts: dict[Hashable, Operand] = {}
    found = {}
    for x in graph.constants:
        if x.weight is not None and x.weight.nbytes <= SMALL_BYTES and x.weight.available:
            name = None if x.key is None else (x.key, x.name)
            found[x] = firsts.setdefault((x.dtype, x.dims, x.weight.read().tobytes(), name), x)
    return found


def signature(node: Node) -> Hashable:
    """Equal for nodes that compute the same. Floats count by their text, since 0 equals -0 and NaN equals nothing."""
    return node.op, *[(name, repr(value) if isinstance(value, float) else value) for name, value in node.args.items()]


def share(graph: Graph, *, only_constants: bool = False) -> Graph:
    seen: dict[Hashable, Node] = {}

    def rule(b: Rewrite, node: Node) -> Replacement:
        if only_constants and node.op != "constant":
            return None
        first = seen.setdefault(signature(node), node)
        both_are_outputs = any(map(b.is_output, first.outputs)) and any(map(b.is_output, node.outputs))
        return None if first is node or both_are_outputs else first.outputs

    return rewrite(graph, rule, constants=_first_of_each(graph))


def simplify_checks(graph: Graph) -> Graph:
    """Move each check as close to the inputs as it can go, and drop those that are proved or repeated."""
    if not graph.checks:
        return graph
    b = Rewrite(replace(graph, checks=()))
    for check in graph.checks:
        b.add_check(check)
    nodes = reachable(graph.nodes, [*graph.outputs.values(), *[check.operand for check in b.checks]])
    return replace(graph, nodes=nodes, checks=tuple(b.checks)).with_facts(b.facts)


def expose_checks(graph: Graph) -> Exposed[Graph]:
    names: dict[Operand, str] = {x: name for name, x in graph.inputs.items()}
    on_inputs = [(names[check.operand], check) for check in graph.all_checks if check.operand.is_input]
    computed = [check for check in graph.checks if not check.operand.is_input]
    if not computed:
        return Exposed(None, on_inputs, [])
    stem = "checked"
    while any(name.startswith(stem) for name in [*graph.inputs, *graph.outputs]):
        stem += "_"
    names = {x: f"{stem}_{i}" for i, x in enumerate(dict.fromkeys(check.operand for check in computed))}
    b = Rewrite(graph)
    outputs = b.as_outputs(graph.outputs | {name: x for x, name in names.items()})
    exposed = replace(graph, nodes=[*graph.nodes, *b.nodes], outputs=outputs, checks=())
    return Exposed(exposed, on_inputs, [(names[check.operand], check) for check in computed])

"""Passes over a graph's checks on values: keeping only those that are needed, and reading their tensors back."""

from __future__ import annotations

from dataclasses import replace

from webnn_lab.passes.rewrite import Rewrite
from webnn_lab.webnn.checks import Exposed
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Operand, reachable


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

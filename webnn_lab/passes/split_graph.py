"""Cutting one graph into several that run one after another, because some of its inputs arrive late."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from webnn_lab.base.frozen import FrozenDict
from webnn_lab.base.slicing import earliest_stages, nodes_for
from webnn_lab.symbolic.expr import Expr, symbols_of
from webnn_lab.webnn.draft import Draft
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.interpreter import Replay
from webnn_lab.webnn.nodes import Check, Network, Node, Operand, leaves


def _sizes_in(node: Node) -> frozenset[str]:
    formulas = [item for item in leaves(node.args.values()) if isinstance(item, Expr)]
    return frozenset(symbols_of(*formulas, *[size for x in node.outputs for size in x.dims]))


def _bare_sizes(x: Operand) -> list[str]:
    return [size.name for size in x.dims if isinstance(size, Expr) and size.name is not None]


def earliest(graph: Graph, arrivals: Mapping[str, int]) -> dict[str, int]:
    """The first stage that can compute each output. `arrivals` has the first stage that can read an input, if not 0.

    An input without an arrival whose shape has a late size, as noise may, is as late as that size.
    """
    known: dict[str, int] = {}
    for name, x in graph.inputs.items():
        for size in _bare_sizes(x):
            if name in arrivals:
                known[size] = min(arrivals[name], known.get(size, arrivals[name]))
    stages = {
        x: max([arrivals.get(name, 0), *[known.get(size, 0) for size in symbols_of(*x.dims)]])
        for name, x in graph.inputs.items()
    }
    stages = earliest_stages(graph.nodes, lambda node: [*node.operands, *_sizes_in(node)], {**known, **stages})
    return {name: stages.get(x, 0) for name, x in graph.outputs.items()}


def _is_recomputed(node: Node) -> bool:
    """What follows from constants and sizes is made again in each graph that needs it."""
    return not any(x.tensor.data for x in node.outputs)


def _nodes_for(graph: Graph, outputs: Iterable[Operand], done: Collection[Node]) -> list[Node]:
    candidates = [node for node in graph.nodes if node not in done or _is_recomputed(node)]
    return nodes_for(candidates, outputs, lambda node: node.operands)


def _checks_by_stage(graph: Graph, stages: Sequence[Collection[str]]) -> list[list[Check]]:
    """A check goes with the last stage that computes a part of its ONNX node, or else with the last of all."""
    last: dict[str, int] = {}
    done: set[Node] = set()
    for index, wanted in enumerate(stages if graph.checks else ()):
        nodes = _nodes_for(graph, [graph.outputs[name] for name in wanted], done)
        last |= {node.origin.node: index for node in nodes if node.origin}
        done.update(nodes)
    final = max(last.values(), default=0)
    return [[check for check in graph.checks if last.get(check.node, final) == index] for index in range(len(stages))]


def cut(graph: Graph, stages: Sequence[Collection[str]], first_inputs: Collection[str]) -> list[Graph]:
    """A graph for each set of outputs. A node runs as late as it can, so that little is handed on.

    A result that a later graph reads is an output of one and an input of the other, under one name. The first graph
    keeps the `first_inputs` and their constraints, used or not.
    """
    names = {x: name for name, x in [*graph.outputs.items(), *graph.inputs.items()]}
    taken, done = {*graph.inputs, *graph.outputs}, dict[Node, int]()
    parts: list[tuple[dict[str, Operand], list[Node], dict[str, Operand], list[Check]]] = []
    for index, (wanted, checks) in enumerate(zip(stages, _checks_by_stage(graph, stages))):
        checked = [check.operand for check in checks]
        nodes = _nodes_for(graph, [*[graph.outputs[name] for name in wanted], *checked], done)
        own = set(nodes)
        inputs = {name: graph.inputs[name] for name in first_inputs} if index == 0 else {}
        read = [*[x for node in nodes for x in node.operands], *checked]
        for x in [x for x in read if x.weight is None and x.node not in own]:
            if x not in names:
                names[x] = _fresh(x.name, taken)
            inputs[names[x]] = x
            if x.node is not None:
                parts[done[x.node]][2][names[x]] = x
        outputs = {name: graph.outputs[name] for name in wanted}
        for name, x in list(outputs.items()):  # an earlier graph may have computed it on its way
            if x.node is not None and x.node not in own:
                parts[done[x.node]][2][name] = outputs.pop(name)
        parts.append((inputs, nodes, outputs, checks))
        done |= {node: index for node in nodes if node not in done}
    return [_stage(graph, index, *part) for index, part in enumerate(parts)]


def _fresh(hint: str, taken: set[str]) -> str:
    name, count = hint, 1
    while name in taken:
        count += 1
        name = f"{hint}_{count}"
    taken.add(name)
    return name


def _stage(
    graph: Graph,
    index: int,
    inputs: dict[str, Operand],
    nodes: list[Node],
    outputs: dict[str, Operand],
    checks: list[Check],
) -> Graph:
    known, order = graph.constraints, list(graph.constraints.minimums)
    sizes = set(symbols_of(*[size for x in inputs.values() for size in x.dims])).union(*map(_sizes_in, nodes))
    sizes |= symbols_of(*[bound for check in checks for bound in (check.low, check.high)])
    for entry in reversed(known.recorded):  # a constraint goes with the last of its sizes, and brings the others
        involved = symbols_of(entry.condition)
        if involved and max(involved, key=order.index) in sizes:
            sizes |= involved
    for size in order:  # a graph learns a size from the shape of an input, even one whose elements it does not read
        if size in sizes and not any(size in _bare_sizes(x) for x in inputs.values()):
            inputs |= next(({name: x} for name, x in graph.inputs.items() if size in _bare_sizes(x)), {})
            sizes |= symbols_of(*[size for x in inputs.values() for size in x.dims])
    constraints, assumptions = (
        [entry for entry in entries if symbols_of(entry.condition) <= sizes]
        for entries in (known.recorded, known.assumptions)
    )
    draft = Draft(graph.settings)
    draft.facts.restore({name: low for name, low in known.minimums.items() if name in sizes}, constraints, assumptions)
    draft.facts.conventions = {n: x for n, x in known.conventions.items() if n in sizes and symbols_of(x) <= sizes}
    draft.aliases = {name: size for name, size in known.aliases.items() if symbols_of(size) <= sizes}
    results = Replay(Network(graph.name, inputs, nodes, outputs, checks=tuple(checks)), draft).run()
    draft.facts.assumptions = assumptions  # any others come from following constants that were folded
    public, origins = {*inputs, *outputs}, {node.origin for node in nodes}
    anywhere = {node.origin for node in graph.nodes}

    def belongs(origin: tuple[str, str]) -> bool:
        if origin in anywhere:
            return origin in origins
        return origin[0] in public if origin[1] in ("input", "output") else index == 0

    provenance = replace(
        graph.provenance,
        mismatches=tuple(row for row in graph.provenance.mismatches if belongs((row.node, row.op))),
        types=FrozenDict({name: dtype for name, dtype in graph.provenance.types.items() if name in public}),
        values=FrozenDict({name: value for name, value in graph.provenance.values.items() if name in inputs}),
    )
    return replace(Graph.from_draft(draft, results, graph.name, graph.target), provenance=provenance)

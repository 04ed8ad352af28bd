"""Cutting one graph into several that run one after another, because some of its inputs arrive late."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from webnn_lab.base.frozen import FrozenDict
from webnn_lab.base.slicing import NodeIndex
from webnn_lab.models.editing import fresh_name
from webnn_lab.symbolic.expr import Expr, symbols_of
from webnn_lab.symbolic.facts import Constraint
from webnn_lab.webnn.draft import Draft
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.interpreter import Replay
from webnn_lab.webnn.nodes import Check, Network, Node, Operand, leaves


def sizes_in(node: Node) -> frozenset[str]:
    formulas = [item for item in leaves(node.args.values()) if isinstance(item, Expr)]
    return frozenset(symbols_of(*formulas, *[size for x in node.outputs for size in x.dims]))


def bare_sizes(x: Operand) -> list[str]:
    """The sizes that have an axis to themselves, so that the operand's shape gives their values."""
    return [size.name for size in x.dims if isinstance(size, Expr) and size.name is not None]


class Task(NamedTuple):
    needs: Sequence[Hashable]
    gives: Sequence[Hashable]
    delay: int = 0
    """How many stages after the last of its needs its results exist."""


def first_stages(tasks: Sequence[Task]) -> dict[Hashable, int] | None:
    """The first stage in which each result exists, or None if tasks wait for each other in a circle.

    What no task gives exists from the start, and what several give comes from the first that can run.
    """
    given = {result for task in tasks for result in task.gives}
    missing = [given.intersection(task.needs) for task in tasks]
    waiting = defaultdict(list)
    for index, needs in enumerate(missing):
        for need in needs:
            waiting[need].append(index)
    ready = sorted((task.delay, index) for index, task in enumerate(tasks) if not missing[index])
    stages: dict[Hashable, int] = {}
    while ready:
        stage, done = heapq.heappop(ready)
        for result in tasks[done].gives:
            stages.setdefault(result, stage)
            for index in waiting.pop(result, ()):
                missing[index].remove(result)
                if not missing[index]:
                    heapq.heappush(ready, (stage + tasks[index].delay, index))
    return None if waiting else stages


def _nodes_for(index: NodeIndex[Node], outputs: Iterable[Operand], done: Collection[Node]) -> list[Node]:
    """What follows from constants and sizes alone is computed again in each graph that needs it."""

    def is_computed_here(x: Operand) -> bool:
        return x.node is None or x.node not in done or not any(each.tensor.data for each in x.node.outputs)

    return index.nodes_for(outputs, lambda node: node.operands, is_computed_here)


def _checks_by_stage(graph: Graph, index: NodeIndex[Node], stages: Sequence[Collection[str]]) -> list[list[Check]]:
    """A check goes with the last stage that computes a part of its ONNX node, or else with the last of all."""
    last: dict[str, int] = {}
    done: set[Node] = set()
    for stage, wanted in enumerate(stages if graph.checks else ()):
        nodes = _nodes_for(index, [graph.outputs[name] for name in wanted], done)
        last |= {node.origin.node: stage for node in nodes if node.origin}
        done.update(nodes)
    final, checks = max(last.values(), default=0), defaultdict(list)
    for check in graph.checks:
        checks[last.get(check.node, final)].append(check)
    return [checks[stage] for stage in range(len(stages))]


def cut(graph: Graph, stages: Sequence[Collection[str]], first_inputs: Collection[str]) -> list[Graph]:
    """A graph for each set of outputs. A node runs as late as it can, so that little is handed on.

    A result that a later graph reads is an output of one and an input of the other, under one name. The first graph
    keeps the `first_inputs` and their constraints, used or not.
    """
    names = {x: name for name, x in [*graph.outputs.items(), *graph.inputs.items()]}
    taken, done, index = {*graph.inputs, *graph.outputs}, dict[Node, int](), NodeIndex(graph.nodes)
    parts: list[tuple[dict[str, Operand], list[Node], dict[str, Operand], list[Check]]] = []
    for stage, (wanted, checks) in enumerate(zip(stages, _checks_by_stage(graph, index, stages))):
        checked = [check.operand for check in checks]
        nodes = _nodes_for(index, [*[graph.outputs[name] for name in wanted], *checked], done)
        own = set(nodes)
        inputs = {name: graph.inputs[name] for name in first_inputs} if stage == 0 else {}
        read = [*[x for node in nodes for x in node.operands], *checked]
        for x in [x for x in read if x.weight is None and x.node not in own]:
            if x not in names:
                names[x] = fresh_name(x.name, taken)
            inputs[names[x]] = x
            if x.node is not None:
                parts[done[x.node]][2][names[x]] = x
        outputs = {name: graph.outputs[name] for name in wanted}
        for name, x in list(outputs.items()):  # an earlier graph may have computed it on its way
            if x.node is not None and x.node not in own:
                parts[done[x.node]][2][name] = outputs.pop(name)
        parts.append((inputs, nodes, outputs, checks))
        done |= {node: stage for node in nodes if node not in done}
    maker = _StageMaker(graph)
    return [maker.stage(*part, is_first=stage == 0) for stage, part in enumerate(parts)]


class _StageMaker:
    """Makes the graphs of the stages in their order, each with its share of the whole's conditions and mismatches."""

    def __init__(self, graph: Graph) -> None:
        self.graph, known = graph, graph.constraints
        self.order = {size: position for position, size in enumerate(known.minimums)}
        self.sources = {size: name for name, x in reversed(graph.inputs.items()) for size in bare_sizes(x)}
        self.conditions: dict[str, list[tuple[int, Constraint]]] = defaultdict(list)
        """The constraints and then the assumptions with their positions, under the last of their sizes."""
        self.constraint_count = len(known.recorded)
        for position, entry in enumerate([*known.recorded, *known.assumptions]):
            last = max(symbols_of(entry.condition), key=self.order.__getitem__, default="")
            self.conditions[last].append((position, entry))
        self.checked: set[str] = set()
        """The sizes whose conditions an earlier stage checks."""
        origins = {node.origin for node in graph.nodes}
        self.mismatches: dict[Hashable, list[int]] = defaultdict(list)
        """Their positions by ONNX node, or by input or output. Those of nodes that have vanished are under None."""
        for position, row in enumerate(graph.provenance.mismatches):
            owner = row.node if row.op in ("input", "output") else None
            self.mismatches[(row.node, row.op) if (row.node, row.op) in origins else owner].append(position)

    def _add_sizes(self, inputs: dict[str, Operand], own: set[str]) -> list[str]:
        """A stage's `own` sizes and those that their conditions name. Inputs are added where a size needs one.

        A size that is only named brings no conditions that are checked already, or each stage would have them all.
        """
        sizes, shown = set(own), {size for x in inputs.values() for size in bare_sizes(x)}
        pending = sorted(own, key=self.order.__getitem__)
        for size in pending:  # the list grows as it is read
            named: set[str] = set()
            if size in own or size not in self.checked:
                self.checked.add(size)
                named.update(*[symbols_of(entry.condition) for _, entry in self.conditions[size]])
            if size not in shown and size in self.sources:  # a graph learns it from the shape of an input, read or not
                inputs[self.sources[size]] = x = self.graph.inputs[self.sources[size]]
                shown.update(bare_sizes(x))
                named.update(symbols_of(*x.dims))
            pending += sorted(named - sizes, key=self.order.__getitem__)
            sizes |= named
        return sorted(sizes, key=self.order.__getitem__)

    def stage(
        self,
        inputs: dict[str, Operand],
        nodes: list[Node],
        outputs: dict[str, Operand],
        checks: list[Check],
        is_first: bool,
    ) -> Graph:
        graph, known = self.graph, self.graph.constraints
        own = set(symbols_of(*[size for x in inputs.values() for size in x.dims])).union(*map(sizes_in, nodes))
        own |= symbols_of(*[bound for check in checks for bound in (check.low, check.high)])
        minimums = {size: known.minimums[size] for size in self._add_sizes(inputs, own)}
        sizes = minimums.keys()
        entries = sorted(each for size in ["", *sizes] for each in self.conditions[size])
        entries = [(position, entry) for position, entry in entries if symbols_of(entry.condition) <= sizes]
        assumptions = [entry for position, entry in entries if position >= self.constraint_count]
        draft = Draft(graph.settings)
        draft.facts.restore(minimums, [e for position, e in entries if position < self.constraint_count], assumptions)
        draft.facts.conventions = {n: x for n, x in known.conventions.items() if n in sizes and symbols_of(x) <= sizes}
        draft.aliases = {name: size for name, size in known.aliases.items() if symbols_of(size) <= sizes}
        results = Replay(Network(graph.name, inputs, nodes, outputs, checks=tuple(checks)), draft).run()
        draft.facts.assumptions = assumptions  # any others come from following constants that were folded
        whole, public = graph.provenance, [*inputs, *outputs]
        owners = {*public, *[node.origin for node in nodes if node.origin], *([None] if is_first else [])}
        provenance = replace(
            whole,
            mismatches=tuple(whole.mismatches[i] for i in sorted(i for x in owners for i in self.mismatches[x])),
            types=FrozenDict({name: whole.types[name] for name in public if name in whole.types}),
            values=FrozenDict({name: value for name, value in whole.values.items() if name in inputs}),
        )
        return replace(Graph.from_draft(draft, results, graph.name, graph.target), provenance=provenance)

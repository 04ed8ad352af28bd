"""A graph as a document: the structure of webnn-graph's JSON form."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
from typing import Any

from webnn_lab.formats.names import Names
from webnn_lab.formats.text import EXTRA, Document
from webnn_lab.symbolic.expr import Expr, Size
from webnn_lab.symbolic.facts import Constraint
from webnn_lab.symbolic.text import to_full_text
from webnn_lab.webnn.arguments import MAX_SIZE
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand, operands_in

VERSION = 1
"""Of what we add to the upstream format."""


def _constraint(entry: Constraint) -> list[str]:
    condition = str(entry.condition) if isinstance(entry.condition, bool) else to_full_text(entry.condition)
    return [condition, entry.node, entry.reason, entry.context]


class _Writer:
    def __init__(self, graph: Graph, names: Names, labelled: bool) -> None:
        self.graph, self.names, self.labelled = graph, names.operands, labelled
        self._sizes: dict[Size, Any] = {}

    def value(self, item: Any) -> Any:
        if isinstance(item, tuple):
            return list(map(self.value, item))
        if isinstance(item, Operand):
            return self.names[item]
        if isinstance(item, Expr):
            if item not in self._sizes:
                most = min(self.graph.facts.intervals.tight(item)[1], MAX_SIZE)
                self._sizes[item] = {"name": to_full_text(item), "maxSize": max(int(most), 0)}
            return self._sizes[item]
        if isinstance(item, float) and not math.isfinite(item):  # the grammar has no spelling for these
            return json.dumps(item)
        return item

    def descriptor(self, operand: Operand) -> Document:
        return {"dataType": operand.dtype, "shape": self.value(operand.dims)}

    def node(self, node: Node) -> Document:
        positional = [p.name for p in node.operator.required if p.kind == "operand"]
        options = {name: self.value(value) for name, value in node.args.items() if name not in positional}
        if node.op == "cast":
            options = {"to": options["dataType"]}
        results = [self.names[operand] for operand in node.outputs]
        return {
            "id": results[0],
            "op": node.op,
            "inputs": [self.names[x] for x in operands_in({name: node[name] for name in positional})],
            "options": options | ({"label": node.label} if node.label and self.labelled else {}),
            "outputs": results if node.operator.returns_list else None,
        }


def _origins(graph: Graph, labelled: bool) -> list[list[str | int | None]]:
    """Runs of nodes with one origin and bridge: their count, the ONNX node's name and operator, and the index of the
    mismatch. The name is left out where it is the label of the run's first node.
    """
    index = {row: i for i, row in enumerate(graph.provenance.ledger)}
    runs: list[list[str | int | None]] = []
    for (origin, bridge), group in itertools.groupby(graph.nodes, lambda node: (node.origin, node.stamp.bridge)):
        nodes = list(group)
        name, op = origin or (None, None)
        runs.append(
            [len(nodes), None if labelled and name == nodes[0].label else name, op, bridge and index.get(bridge)]
        )
    return runs if any(node.origin or node.stamp.bridge for node in graph.nodes) else []


def to_document(graph: Graph, names: Names, inline: bool = False, labelled: bool = True) -> Document:
    writer = _Writer(graph, names, labelled)
    consts = {}
    for operand in graph.constants:
        assert operand.weight is not None
        if operand in names.keys and not inline:
            init: Document = {"kind": "weights", "ref": names.keys[operand]}
        else:
            init = {"kind": "inlineBytes", "bytes": list(b"".join(operand.weight.chunks()))}
        consts[names.operands[operand]] = writer.descriptor(operand) | {"init": init}
    constraints, provenance = graph.constraints, graph.provenance
    extra = {
        "version": VERSION,
        "target": graph.target,
        "settings": dataclasses.asdict(graph.settings),
        "inputs": {name: names.operands[operand] for name, operand in graph.inputs.items()},
        "outputs": {name: names.operands[operand] for name, operand in graph.outputs.items()},
        "minimums": constraints.minimums,
        "aliases": {name: to_full_text(size) for name, size in constraints.aliases.items()},
        "usual": {name: to_full_text(size) for name, size in constraints.conventions.items()},
        "constraints": list(map(_constraint, constraints.recorded)),
        "assumptions": list(map(_constraint, constraints.assumptions)),
        "converted": provenance.converted,
        "types": dict(provenance.types),
        "values": dict(provenance.values),
        "mismatches": list(map(list, graph.bridges)),
        "origins": _origins(graph, labelled),
    }
    if graph.checks:
        extra["checks"] = [
            [names.operands[x], to_full_text(low), to_full_text(high), *rest] for x, low, high, *rest in graph.checks
        ]
    if provenance.rounds_activations:
        extra["roundsActivations"] = True
    return {
        "format": "webnn-graph-json",
        "version": 1 if graph.is_static else 2,
        "name": graph.name,
        "inputs": {names.operands[operand]: writer.descriptor(operand) for operand in graph.inputs.values()},
        "consts": consts,
        "nodes": list(map(writer.node, graph.nodes)),
        "outputs": {names.operands[operand]: names.operands[operand] for operand in graph.outputs.values()},
        EXTRA: extra,
    }

"""Rewrites a graph whose options hold formulas into the proposal's operators, fed by shared shape chains."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from webnn_lab.base.errors import ConversionError
from webnn_lab.passes.chains import Chains
from webnn_lab.symbolic.expr import Size, product
from webnn_lab.webnn.builder import Builder, Checks
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Mismatch, Node, Operand
from webnn_lab.webnn.operators import OPERATORS
from webnn_lab.webnn.replay import ONNX_SHAPE_OPERATORS, Replay


class _Dynamic(Replay):
    def __init__(self, graph: Graph, keep_static_options: bool) -> None:
        b = Builder(empty_tensors=graph.settings.empty_tensors, max_bytes=graph.settings.max_bytes)
        b.facts = Checks(b.facts.defer, graph.facts)
        b.aliases = graph.constraints.aliases
        super().__init__(graph, b)
        self.chains = Chains(b)
        self.keep_static_options = keep_static_options
        self.lacking: list[Node] = []
        self.mismatches: list[Mismatch] = []

    def node(self, node: Node, args: dict[str, Any]) -> list[Operand]:
        if not node.has_formulas:
            return super().node(node, args)
        before = len(self.b.nodes)
        if node.op == "constant":
            outputs, kind = [self._constant(node)], "shape-as-data"
        elif node.op == "pad" and node["mode"] == "constant" and node["value"] != 0:
            outputs, kind = [self._filled_pad(node, args)], "dynamic-pad-mode"
        elif f"{node.op}Dynamic" in OPERATORS and node.args.get("mode", "constant") not in ("edge", "reflection"):
            outputs, kind = self._twin(node, args), "operand-to-option"
        else:
            self.lacking += [] if self.keep_static_options else [node]
            return super().node(node, args)
        added = self.b.nodes[before:]
        if any(new.op == "cast" for new in added):
            self._note("shape-type", node, "int64 sizes", "shape() is uint32, cast to compute and back", 0)
        if beyond := sorted({new.op for new in added[:-1]} - ONNX_SHAPE_OPERATORS):
            self._note("shape-chain-operator", node, "a computed size", f"a chain with {', '.join(beyond)}", 0)
        self._note(
            kind,
            node,
            "sizes known at run time",
            f"{added[-1].op if added else 'a shared chain'}",
            max(len(added) - 1, 0),
        )
        return outputs

    def _note(self, kind: str, node: Node, onnx: str, webnn: str, added: int) -> None:
        self.mismatches.append(Mismatch(kind, node.label, node.op, onnx, webnn, added, "conditional"))

    def _constant(self, node: Node) -> Operand:
        chains, dtype, shape = self.chains, node["dataType"], node["shape"]
        if node["values"] is not None:
            flat = chains.as_type(chains.vector(node["values"], "int64"), dtype)
            return flat if len(shape) == 1 else chains.op("reshape", flat, shape)
        start, step = node["start"], node["step"]
        ends = [chains(start), chains(start + step * shape[0]), chains(step)]
        return chains.as_type(chains.op("range", *[chains.op("reshape", end, ()) for end in ends]), dtype)

    def _twin(self, node: Node, args: dict[str, Any]) -> list[Operand]:
        if node.op == "reshape" and (result := self._regrouped(node, args["input"])):
            return [result]
        dynamic = OPERATORS[f"{node.op}Dynamic"].parameters
        operands = {
            n: self.chains.vector(v)
            for n, v in args.items()
            if n in dynamic and dynamic[n].kind == "operand" and n != "input"
        }
        return self.b.emit(f"{node.op}Dynamic", {n: v for n, v in args.items() if n in dynamic} | operands, node.label)

    def _regrouped(self, node: Node, x: Operand) -> Operand | None:
        """A reshape that needs no chain."""
        old, new = x.dims, node["newShape"]
        if (axes := _ones_added(old, new)) is not None:
            return self.b.unsqueeze(x, axes, label=node.label)
        if (axes := _ones_added(new, old)) is not None:
            return self.b.squeeze(x, axes=axes, label=node.label)
        for axis in range(x.rank + 1) if len(new) == 2 else ():
            if product(old[:axis]) == new[0] and self.b.facts.at_least(new[0], 1):
                return self.b.reshapeTo2d(x, axis=axis, label=node.label)
        return None

    def _filled_pad(self, node: Node, args: dict[str, Any]) -> Operand:
        """padDynamic only fills with zeros, so a padded mask says where the value goes."""
        b, x = self.b, args["input"]
        amounts = [self.chains.vector(node[name]) for name in ("beginningPadding", "endingPadding")]
        inside = b.padDynamic(b.expandDynamic(b.constant(1, "uint8"), b.shape(x)), *amounts)
        return b.where(inside, b.padDynamic(x, *amounts), b.constant(node["value"], x.dtype), label=node.label)


def _ones_added(short: Sequence[Size], long: Sequence[Size]) -> list[int] | None:
    """The axes of size 1 that turn one shape into the other, if that is the only difference."""
    rest, axes = list(short), []
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            rest.pop(0)
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest or not axes else axes


def make_dynamic(graph: Graph, keep_static_options: bool = False) -> Graph:
    """The graph with no formula left in an option. One that the proposal keeps static is an error, unless kept."""
    rewrite = _Dynamic(graph, keep_static_options)
    result = rewrite.build()
    if rewrite.lacking:
        lines = [
            f"  {node.label}: {node.op} needs {name} = {value}"
            for node in rewrite.lacking
            for name, value in node.formulas.items()
        ]
        advice = 'The proposal lacks a dynamic form of these options. Pin the sizes, or use target="spec".'
        raise ConversionError("\n".join([advice, *lines]))
    mismatches = graph.provenance.mismatches + tuple(rewrite.mismatches)
    result.provenance = dataclasses.replace(graph.provenance, mismatches=mismatches)
    result.target = "proposal"
    return result

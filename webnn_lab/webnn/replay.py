"""Validates a graph again, node by node: at given sizes, or under other rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from webnn_lab.symbolic.expr import Expr, Size
from webnn_lab.webnn.draft import Draft
from webnn_lab.webnn.nodes import Arguments, Network, Node, Operand


class Replay:
    """Copies a graph into a draft, with each formula replaced by `size`. Subclasses change what a node becomes."""

    def __init__(self, graph: Network, draft: Draft, size: Callable[[Expr], Size] = lambda size: size) -> None:
        self.graph, self.draft, self.size = graph, draft, size
        self.new: dict[Operand, Operand] = {}
        for name, x in graph.inputs.items():
            self.new[x] = draft.add_input(name, x.dtype, list(map(self._sized, x.dims)))

    def _sized(self, size: Size) -> Size:
        return size if isinstance(size, int) else self.size(size)

    def operand(self, old: Operand) -> Operand:
        if old not in self.new:  # a constant
            self.new[old] = dataclasses.replace(old, owner=self.draft.owner)
        return self.new[old]

    def node(self, node: Node, args: Arguments) -> list[Operand]:
        return self.draft.emit(node.op, args)

    def run(self) -> dict[str, Operand]:
        """The outputs of the copy. Its checks are added to the draft."""
        for node in self.graph.nodes:
            self.draft.stamp = node.stamp
            before = len(self.draft.nodes)
            results = self.node(node, node.mapped(self.operand, self.size))
            for old, new in zip(node.outputs, results):
                self.new[old] = new
                if new.node in self.draft.nodes[before:]:
                    self.draft.rename(new, old.name)
        for check in self.graph.checks:
            low, high = self._sized(check.low), self._sized(check.high)
            self.draft.checks.append(check._replace(operand=self.operand(check.operand), low=low, high=high))
        return {name: self.operand(x) for name, x in self.graph.outputs.items()}

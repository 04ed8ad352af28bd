"""Validates a graph again, node by node. At given sizes that is the proposal's shape interpreter."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping

from webnn_lab.base.errors import ShapeError
from webnn_lab.symbolic.expr import Expr, Size
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.webnn.draft import Draft
from webnn_lab.webnn.nodes import Arguments, Network, Node, Operand, reachable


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


ONNX_SHAPE_OPERATORS = frozenset(
    {"add", "cast", "concat", "gather", "mul", "shape", "reduceProduct", "slice", "squeeze", "sub", "unsqueeze"}
)
"""The 11 operators that ONNX's own shape inference evaluates, by their WebNN names. Size is reduceProduct."""


def shape_operands(node: Node) -> dict[str, Operand]:
    """The operands whose values, and not only their shapes, decide the shape of a node's result."""
    if node.op != "range" and node.operator.twin is None:
        return {}
    return {name: value for name, value in node.args.items() if isinstance(value, Operand) and name != "input"}


def chain(graph: Network, operands: Collection[Operand]) -> list[Node]:
    """The nodes that compute some shape operands, back to `shape()` and to constants."""
    return reachable(graph.nodes, operands, lambda node: node.op == "shape")


def _show(nodes: list[Node], consumer: Node) -> str:
    steps = [f"{node.op} ({node.label})" if node.label else node.op for node in [*nodes, consumer]]
    return "\n  The chain: " + " -> ".join(steps if len(steps) <= 24 else ["...", *steps[-23:]])


def check_chains(graph: Network, operators: Collection[str] | None) -> None:
    """Raise a ShapeError that shows the chain if one reaches tensor data or an operator outside the set."""

    def fault(nodes: list[Node], wanted: Collection[Operand]) -> str | None:
        read = [*wanted, *[operand for node in nodes if node.op != "shape" for operand in node.operands]]
        for operand in read:
            if operand.node is None and operand.weight is None:
                return f"the data of the input {operand.name}"
        outside = [node.op for node in nodes if operators is not None and node.op not in operators]
        return f"{outside[0]}, which is not among the interpreter's operators" if outside else None

    every = [operand for node in graph.nodes for operand in shape_operands(node).values()]
    if fault(chain(graph, every), every) is None:
        return
    for node in graph.nodes:
        for name, operand in shape_operands(node).items():
            if cause := fault(nodes := chain(graph, [operand]), [operand]):
                raise ShapeError(f"The {name} of {node.op} depends on {cause}.{_show(nodes, node)}")


class Interpreter(Replay):
    """Evaluates the shape chains and validates every operator, at one set of sizes."""

    def __init__(self, graph: Network, dims: Mapping[str, int], draft: Draft) -> None:
        super().__init__(graph, draft, Evaluator(dims))

    def node(self, node: Node, args: Arguments) -> list[Operand]:
        for name, operand in shape_operands(node).items():
            if not args[name].tensor.known:
                nodes = chain(self.graph, [operand])
                stuck = next((n.op for n in nodes if not self.new[n.outputs[0]].tensor.known), "a large constant")
                raise ShapeError(
                    f"The {name} of {node.op} cannot be evaluated: it stops at {stuck}.{_show(nodes, node)}"
                )
        return super().node(node, args)

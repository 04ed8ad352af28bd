"""The proposal's shape interpreter, and the shape chains that it evaluates."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from webnn_lab.base.errors import ShapeError
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.webnn.draft import Draft
from webnn_lab.webnn.nodes import Arguments, Network, Node, Operand, reachable
from webnn_lab.webnn.replay import Replay

ONNX_SHAPE_OPERATORS = frozenset(
    {"add", "cast", "concat", "gather", "mul", "shape", "reduceProduct", "slice", "squeeze", "sub", "unsqueeze"}
)
"""The eleven operators that ONNX's data propagation follows, by their WebNN names. Size is reduceProduct."""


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

    def fault(nodes: list[Node], ends: Collection[Operand]) -> str | None:
        read = [*ends, *[operand for node in nodes if node.op != "shape" for operand in node.operands]]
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
    """One concrete pass. It evaluates the shape chains and validates every operator at these sizes."""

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

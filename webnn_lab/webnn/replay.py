"""Builds a graph again: at given sizes, which is also the proposal's shape interpreter, or under other rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from webnn_lab.base.caps import MAX_FOLDED_BYTES
from webnn_lab.base.errors import ShapeError
from webnn_lab.passes import folding
from webnn_lab.symbolic.expr import Expr, Size
from webnn_lab.symbolic.tensor import static
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.nodes import Node, Operand, reachable
from webnn_lab.weights import Weight, byte_length, numpy_type

if TYPE_CHECKING:
    from webnn_lab.webnn.graph import Graph

ONNX_SHAPE_OPERATORS = frozenset(
    {"add", "cast", "concat", "gather", "mul", "shape", "reduceProduct", "slice", "squeeze", "sub", "unsqueeze"}
)
"""The eleven operators that ONNX's data propagation follows, by their WebNN names. Size is reduceProduct."""


class Replay:
    """Copies a graph into a builder node by node. Subclasses change what a node becomes."""

    def __init__(self, graph: Graph, builder: Builder, size: Callable[[Any], Any] = lambda size: size) -> None:
        self.graph, self.b, self.size = graph, builder, size
        self.new: dict[Operand, Operand] = {}
        for name, operand in graph.inputs.items():
            self.new[operand] = builder.input(name, operand.dtype, map(size, operand.dims))

    def operand(self, old: Operand) -> Operand:
        if old not in self.new:
            self.new[old] = dataclasses.replace(old, owner=self.b._owner)
        return self.new[old]

    def node(self, node: Node, args: dict[str, Any]) -> list[Operand]:
        return self.b.emit(node.op, args, node.label)

    def run(self) -> dict[str, Operand]:
        for node in self.graph.nodes:
            for old, new in zip(node.outputs, self.node(node, node.mapped(self.operand, self.size))):
                self.new[old] = new
                if new.node is not None and new.node.label == node.label:
                    new.name = old.name
        return {name: self.operand(operand) for name, operand in self.graph.outputs.items()}

    def build(self) -> Graph:
        outputs: dict[str, Operand] = {}
        for name, operand in self.run().items():
            bare = (operand.node is None and 0 not in operand.dims) or operand in outputs.values()
            outputs[name] = Builder.emit(self.b, "identity", {"input": operand})[0] if bare else operand
        graph = self.b.build(outputs, name=self.graph.name)
        graph.provenance = self.graph.provenance
        return graph


def shape_operands(node: Node) -> dict[str, Operand]:
    """The operands whose values, and not only their shapes, decide the shape of a node's result."""
    if node.op != "range" and node.operator.twin is None:
        return {}
    return {name: value for name, value in node.args.items() if isinstance(value, Operand) and name != "input"}


def chain(graph: Graph, operands: Collection[Operand]) -> list[Node]:
    """The nodes that compute some shape operands, back to `shape()` and to constants."""
    return reachable(graph.nodes, operands, lambda node: node.op == "shape")


def _show(nodes: list[Node], consumer: Node) -> str:
    steps = [f"{node.op} ({node.label})" if node.label else node.op for node in [*nodes, consumer]]
    return "\n  The chain: " + " -> ".join(steps if len(steps) <= 24 else ["...", *steps[-23:]])


def check_chains(graph: Graph, operators: Collection[str] | None) -> None:
    """Raise a ShapeError that shows the chain if one reaches tensor data or an operator outside the set."""

    def fault(nodes: list[Node], ends: Collection[Operand]) -> str | None:
        read = [*ends, *[operand for node in nodes if node.op != "shape" for operand in node.operands]]
        for operand in read:
            if operand.node is None and operand.weight is None:
                return f"the data of the input {operand.name}"
        outside = [node.op for node in nodes if operators is not None and node.op not in operators]
        return f"{outside[0]}, which is not among the interpreter's operators" if outside else None

    every = [operand for node in graph.nodes for operand in shape_operands(node).values()]
    for node in graph.nodes if fault(chain(graph, every), every) else ():
        for name, operand in shape_operands(node).items():
            if cause := fault(nodes := chain(graph, [operand]), [operand]):
                raise ShapeError(f"The {name} of {node.op} depends on {cause}.{_show(nodes, node)}")


class Interpreter(Replay):
    """One concrete pass. It evaluates the shape chains and validates every operator at these sizes."""

    def __init__(self, graph: Graph, dims: Mapping[str, int], builder: Builder | None = None) -> None:
        at = Evaluator(dims)
        settings = graph.settings
        builder = builder or Builder(empty_tensors=settings.empty_tensors, max_bytes=settings.max_bytes)
        super().__init__(graph, builder, lambda size: at(size) if isinstance(size, Expr) else size)

    def node(self, node: Node, args: dict[str, Any]) -> list[Operand]:
        for name, operand in shape_operands(node).items():
            if not args[name].tensor.known:
                nodes = chain(self.graph, [operand])
                stuck = next((n.op for n in nodes if not self.new[n.outputs[0]].tensor.known), "a large constant")
                raise ShapeError(
                    f"The {name} of {node.op} cannot be evaluated: it stops at {stuck}.{_show(nodes, node)}"
                )
        return super().node(node, args)


class Specializer(Interpreter):
    """The same pass, leaving a graph for today's WebNN: no operator of the proposal, and no empty operand."""

    def __init__(self, graph: Graph, dims: Mapping[str, int]) -> None:
        super().__init__(graph, dims)
        self.from_shapes: set[Operand] = set()

    def node(self, node: Node, args: dict[str, Any]) -> list[Operand]:
        outputs = super().node(node, args)
        checked, result = self.b.nodes.pop(), outputs[0]
        if node.op in ("split", "splitDynamic") and any(0 in part.dims for part in outputs):
            return self._sliced(checked)
        if all(0 in part.dims for part in outputs):
            return [empty_constant(self.b, part) for part in outputs]
        on_chain = node.op in ("shape", "constant") or any(operand in self.from_shapes for operand in checked.operands)
        if on_chain and len(outputs) == 1 and result.tensor.known:
            return [self._fixed(Weight.of(result.tensor.array().astype(numpy_type(result.dtype))))]
        if node.op == "range":
            start, _, delta = (operand.tensor.array().item() for operand in checked.operands)
            shape = static(result.dims) or ()
            too_large = byte_length(result.dtype, shape) > MAX_FOLDED_BYTES
            if too_large and start % 1 == delta % 1 == 0:
                ramp = {"dataType": result.dtype, "shape": shape, "start": int(start), "step": int(delta)}
                return self.b.emit("constant", ramp, node.label)
            if too_large:
                raise ShapeError(f"range ({node.label}) would be a constant of over {MAX_FOLDED_BYTES >> 20} MiB.")
            values = start + delta * np.arange(shape[0])
            return [self._fixed(Weight.of(values.astype(numpy_type(result.dtype))))]
        if on_chain and (weight := folding.fold(checked)) is not None:
            return [self._fixed(weight)]
        if any(
            0 in operand.dims
            for name, operand in checked.args.items()
            if isinstance(operand, Operand) and name not in shape_operands(checked)
        ):
            raise ShapeError(
                f"{node.op} ({node.label}) would read an empty tensor, which today's WebNN cannot express."
            )
        return self._static(checked)

    def _fixed(self, weight: Weight) -> Operand:
        operand = self.b.constant(weight, name="folded")
        operand.computed = True
        self.from_shapes.add(operand)
        return operand

    def _sliced(self, node: Node) -> list[Operand]:
        starts: list[Size] = [0] * node["input"].rank
        parts = []
        for part in node.outputs:
            parts.append(
                empty_constant(self.b, part) if 0 in part.dims else self.b.slice(node["input"], starts, part.dims)
            )
            starts[node["axis"]] += part.dims[node["axis"]]
        return parts

    def _static(self, node: Node) -> list[Operand]:
        b, label = self.b, node.label
        if node.op == "concat":
            kept = [operand for operand in node["inputs"] if 0 not in operand.dims]
            return kept if len(kept) == 1 else [b.concat(kept, node["axis"], label=label)]
        if node.operator.twin:
            values = {name: operand.tensor.value for name, operand in shape_operands(node).items()}
            return b.emit(node.operator.twin, node.args | values, label)
        if node.op.startswith("modulus"):
            return [remainder(b, node["a"], node["b"], floor=node.op == "modulusFloor")]
        if node.operator.proposal:
            return [b.reshape(node["input"], node.outputs[0].dims, label=label)]
        return b.add_node(node)


def empty_constant(b: Builder, like: Operand) -> Operand:
    """Stands in for an operand without elements. It is never built."""
    numbers = [size if isinstance(size, int) else 1 for size in like.dims]
    nothing = b.constant(np.empty(numbers, numpy_type(like.dtype)), name="empty")
    if nothing.dims == like.dims:
        return nothing
    return b.add_node(b.check("expand", {"input": nothing, "newShape": like.dims}))[0]


def remainder(b: Builder, x: Operand, y: Operand, floor: bool) -> Operand:
    """A modulus from today's operators. With `floor` it has the divisor's sign, otherwise the dividend's."""
    quotient, zero = b.div(x, y), b.constant(0, x.dtype)
    if "float" in x.dtype:
        quotient = b.mul(b.sign(quotient), b.floor(b.abs(quotient)))
    rest = b.sub(x, b.mul(quotient, y))
    if not floor or x.dtype.startswith("u"):
        return rest
    opposite = b.logicalAnd(b.notEqual(rest, zero), b.logicalXor(b.lesser(rest, zero), b.lesser(y, zero)))
    return b.where(opposite, b.add(rest, y), rest)

"""One read-only view of a graph, over an ONNX model or a WebNN graph: its nodes, edges, scopes and users."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from webnn_lab.analysis.memory import is_activation
from webnn_lab.base.errors import ShapeError
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models import model as onnx_nodes
from webnn_lab.symbolic.constraints import Constraints
from webnn_lab.symbolic.expr import Shape
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.logic import Truth
from webnn_lab.symbolic.tensor import Tensor, static
from webnn_lab.webnn import nodes as webnn_nodes
from webnn_lab.webnn.graph import Graph

ScopePath: TypeAlias = tuple[str, ...]
TensorRole: TypeAlias = Literal["input", "activation", "shape", "folded", "constant"]
"""An "activation" is computed at every run. "shape" is shape arithmetic, and "folded" follows from constants alone."""
_MODULES = "pkg.torch.onnx.name_scopes"
_DEEPEST = 16


class Edge(NamedTuple):
    tensor: Tensor
    role: TensorRole
    when: Truth = True
    """The condition under which it exists, inside a branch."""


@dataclass(frozen=True, eq=False)
class Vertex:
    """A node. One with subgraphs comes after their nodes, and their outputs are its last inputs."""

    name: str
    op: str
    scope: ScopePath
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    source: onnx_nodes.Node | webnn_nodes.Node

    @property
    def origin(self) -> str | None:
        """For a call in a converted graph, the name of the ONNX node that it comes from."""
        if isinstance(self.source, webnn_nodes.Node) and self.source.origin is not None:
            return self.source.origin.node
        return None


@dataclass(frozen=True, eq=False)
class GraphView:
    """Nodes in an order that can run, and tensors by name. ONNX's Constant nodes are constants here, not nodes."""

    name: str
    nodes: Sequence[Vertex]
    edges: Mapping[str, Edge]
    inputs: Sequence[str]
    outputs: Mapping[str, str]
    """The edge of each output. The two names differ where a WebNN graph gives one operand several."""
    facts: Facts
    constraints: Constraints

    @functools.cached_property
    def producers(self) -> Mapping[str, Vertex]:
        return {name: node for node in self.nodes for name in node.outputs}

    @functools.cached_property
    def users(self) -> Mapping[str, Sequence[Vertex]]:
        """The nodes that read each tensor, in their order."""
        found: dict[str, list[Vertex]] = {name: [] for name in self.edges}
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                found[name].append(node)
        return found

    @functools.cached_property
    def scopes(self) -> Mapping[ScopePath, Sequence[Vertex]]:
        """The nodes in each scope, with those of the scopes inside it. `()` is the whole graph."""
        found: dict[ScopePath, list[Vertex]] = {(): []}
        for node in self.nodes:
            for depth in range(len(node.scope) + 1):
                found.setdefault(node.scope[:depth], []).append(node)
        return found

    def shape(self, name: str) -> Shape | None:
        """A tensor's sizes in their shortest form, or None if its rank is not known."""
        x = self.edges[name].tensor
        return tuple(map(self.facts.simplify, x.shape)) if x.ranked else None

    def is_arithmetic(self, node: Vertex) -> bool:
        return all(self.edges[name].role == "shape" for name in node.outputs)


def view_of(subject: Shapes | Graph) -> GraphView:
    return _of_graph(subject) if isinstance(subject, Graph) else _of_model(subject)


def _named_scope(name: str) -> ScopePath:
    """Exporters write a node's place as a path, such as /encoder/layer.0/MatMul."""
    return tuple(filter(None, name.split("/")[:-1]))


def _recorded_scope(node: onnx_nodes.Node) -> ScopePath:
    """PyTorch's newer exporter lists the enclosing modules by their full names, and then the operator."""
    recorded = next((entry.value for entry in node.proto.metadata_props if entry.key == _MODULES), None)
    if recorded is None:
        return ()
    try:
        modules = [name for name in ast.literal_eval(recorded)[:-1] if name and isinstance(name, str)]
    except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
        return ()
    return tuple(name.removeprefix(f"{outer}.") for outer, name in zip(["", *modules], modules))


def _onnx_scope(node: onnx_nodes.Node) -> ScopePath:
    return _recorded_scope(node) or _named_scope(node.proto.name) or _named_scope(node.outputs[0])


def _computed_role(shapes: Shapes, name: str) -> TensorRole:
    if is_activation(shapes, name):
        return "activation"
    return "shape" if shapes.tensors[name].known else "folded"


def _of_model(shapes: Shapes) -> GraphView:
    nodes: list[Vertex] = []
    roles: dict[str, TensorRole] = {}

    def read(body: onnx_nodes.Body, label: str, place: ScopePath, outer: Mapping[str, str]) -> list[str]:
        """Add a graph, and return its outputs. `outer` maps the names in it to those that `shapes` lists."""
        visible = dict(outer)

        def define(name: str, role: TensorRole | None) -> list[str]:
            listed = f"{label}/{name}" if label and f"{label}/{name}" in shapes else name
            if listed not in shapes or listed in roles:  # a branch that never runs lists nothing
                return []
            visible[name], roles[listed] = listed, role or _computed_role(shapes, listed)
            return [listed]

        for name in body.inputs:
            if name not in body.initializers:
                define(name, "activation" if label else "input")
        for name in body.initializers:
            define(name, "constant")
        for node in body.nodes:
            if node.op == "Constant":
                define(node.outputs[0], "constant")
                continue
            scope, inputs = place + _onnx_scope(node), [visible[name] for name in node.inputs if name in visible]
            for attribute, inner in (node.graphs or {}).items():
                part = attribute.removesuffix("_branch")
                if not listed_nodes.isdisjoint(inner.nodes):
                    title = f"{node.name.rpartition('/')[2]} ({part})"
                    inputs += read(inner, f"{node.name}/{part}", (*scope, title), visible)
            if outputs := [listed for name in node.outputs for listed in define(name, None)]:
                nodes.append(Vertex(node.name, node.op, scope[:_DEEPEST], tuple(inputs), tuple(outputs), node))
        return [visible[name] for name in body.outputs if name in visible]

    listed_nodes = set(shapes.producers.values())
    outputs = read(shapes.model.body, "", (), {})
    edges = {name: Edge(shapes.tensors[name], role, shapes.when.get(name, True)) for name, role in roles.items()}
    ends = {name: name for name in outputs}
    return GraphView(shapes.model.name, nodes, edges, list(shapes.model.inputs), ends, shapes.facts, shapes.constraints)


def _of_graph(graph: Graph) -> GraphView:
    with contextlib.suppress(ShapeError):  # if no sizes suit it, its structure is still worth seeing
        graph = graph.with_formulas
    edges: dict[str, Edge] = {}
    names: dict[webnn_nodes.Operand, str] = {}
    wanted = {operand: name for name, operand in reversed(list(graph.outputs.items()))}
    wanted |= {operand: name for name, operand in graph.inputs.items()}
    counts: dict[str, int] = {}

    def add(operand: webnn_nodes.Operand, role: TensorRole, hint: str) -> str:
        name = stem = wanted.get(operand, hint)
        while name in edges or (operand not in wanted and name in graph.outputs):
            counts[stem] = counts.get(stem, 1) + 1
            name = f"{stem}_{counts[stem]}"
        names[operand], edges[name] = name, Edge(operand.tensor, role)
        return name

    def role_of(operand: webnn_nodes.Operand, inputs: Sequence[str]) -> TensorRole:
        if operand.tensor.known:
            return "shape"
        varies = any(edges[name].role in ("input", "activation") for name in inputs)
        return "activation" if varies or static(operand.dims) is None else "folded"

    for name, operand in graph.inputs.items():
        add(operand, "input", name)
    for operand in graph.constants:
        if operand not in names:
            add(operand, "constant", operand.name or "constant")
    nodes = []
    for node in graph.nodes:
        inputs = tuple(names[operand] for operand in node.operands)
        outputs = tuple(add(x, role_of(x, inputs), x.name or node.op) for x in node.outputs)
        scope = _named_scope(node.origin.node if node.origin else node.label)[:_DEEPEST]
        nodes.append(Vertex(node.label or outputs[0], node.op, scope, inputs, outputs, node))
    ends = {name: names[operand] for name, operand in graph.outputs.items()}
    return GraphView(graph.name, nodes, edges, list(graph.inputs), ends, graph.facts, graph.constraints)

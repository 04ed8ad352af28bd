"""A model with all that is needed to check it, and the ways in which that can end."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import onnx


class Point(NamedTuple):
    sizes: dict
    feeds: dict


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    points: list
    dims: dict = field(default_factory=dict)
    """As for wl.infer: pinned sizes and Bounds."""
    options: dict = field(default_factory=dict)
    """Further arguments of wl.convert."""
    through_file: bool = False
    """Whether each graph is saved and read back before it runs."""


class Outcome(Enum):
    AGREES = "agrees"
    REFUSED = "refused cleanly"
    DECLARED = "differs as declared"
    UNCHECKED = "unchecked"
    UNDEFINED = "has no defined result"
    WRONG_SHAPE = "wrong shape"
    WRONG_CONSTRAINT = "wrong constraint"
    WRONG_VALUE = "wrong value"
    UNBUILDABLE = "unbuildable"
    CRASHED = "crashed"
    HUNG = "hung"

    @property
    def is_fault(self):
        return self not in (Outcome.AGREES, Outcome.REFUSED, Outcome.DECLARED, Outcome.UNCHECKED, Outcome.UNDEFINED)


class Result(NamedTuple):
    outcome: Outcome
    stage: str
    """One of checks.STAGES."""
    backend: str = "cpu"
    detail: str = ""
    point: int | None = None


def subgraphs(node):
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def reads(node):
    """The tensors that a node reads, with those that its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for value in [*graph.input, *graph.initializer]}
        own |= {name for inner in graph.node for name in inner.output}
        names += [name for inner in graph.node for name in reads(inner) if name not in own]
    return list(dict.fromkeys(names))


def ancestors(model, names):
    """The nodes that these tensors are computed by, in the model's order."""
    needed, nodes = set(names), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(reads(node))
    return nodes[::-1]


def from_data(model):
    """The tensors whose values depend on the values of an input, and not only on sizes and constants."""
    names = {value.name for value in model.graph.input}
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and names.intersection(reads(node)):
            names.update(node.output)
    return names


def attribute(node, name, default=None):
    for candidate in node.attribute:
        if candidate.name == name:
            return onnx.helper.get_attribute_value(candidate)
    return default


def make_model(nodes, inputs, outputs, initializers, opset):
    """A model that imports just the domains which its nodes use."""
    opsets = [onnx.helper.make_opsetid("", opset)]
    if any(node.domain for node in nodes):
        opsets.append(onnx.helper.make_opsetid("com.microsoft", 1))
    graph = onnx.helper.make_graph(nodes, "g", inputs, outputs, initializers)
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def declare(name, dtype, shape=None):
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)

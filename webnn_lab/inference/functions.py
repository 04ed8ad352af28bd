"""Expands a node into the body of its function: one of the model's own, or one that ONNX defines."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import onnx

from webnn_lab.base.caps import MAX_DEPTH
from webnn_lab.inference.forms import unknown_form, unknown_version
from webnn_lab.models.model import Model, opsets_of
from webnn_lab.models.nodes import DTYPE_CODES, DTYPES, Body, Node
from webnn_lab.symbolic.tensor import Tensor

_SCHEMA_TYPES = {f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": name for code, name in DTYPES.items()}
_FunctionKey: TypeAlias = tuple[str, str, str]


class Expansion(NamedTuple):
    body: Body
    opsets: dict[str, int]


def schema_of(node: Node, opsets: Mapping[str, int]) -> Any:
    """The operator's `OpSchema`, whose type stubs are incomplete, or None."""
    if unknown_version(node, opsets):
        return None
    try:
        return onnx.defs.get_schema(node.op, opsets.get(node.domain, 1), node.domain)
    except onnx.defs.SchemaError:
        return None


def output_types(node: Node, inputs: Sequence[Tensor | None], opsets: Mapping[str, int]) -> list[str | None]:
    """The output types that the operator's schema fixes."""
    schema = schema_of(node, opsets)
    if schema is None:
        return [None] * len(node.outputs)
    bound = {formal.type_str: x.dtype for formal, x in zip(schema.inputs, inputs) if x and formal.is_homogeneous}
    for formal in schema.outputs:
        if len(formal.types) == 1 and (only := next(iter(formal.types))) in _SCHEMA_TYPES:
            bound[formal.type_str] = _SCHEMA_TYPES[only]
    return [bound.get(schema.outputs[min(i, len(schema.outputs) - 1)].type_str) for i in range(len(node.outputs))]


def _standard_function(
    node: Node, inputs: Sequence[Tensor | None], opsets: Mapping[str, int]
) -> onnx.FunctionProto | None:
    schema = schema_of(node, opsets)
    if schema is None or unknown_form(node, opsets):
        return None

    def closest(versions: list[int]) -> int:
        return max((v for v in versions if v <= opsets.get(node.domain, 1)), default=min(versions))

    try:
        if schema.has_function:
            data = schema.get_function_with_opset_version(closest(schema.function_opset_versions))
        elif schema.has_context_dependent_function:
            version = closest(schema.context_dependent_function_opset_versions)
            types = [type_proto(x).SerializeToString() for x in inputs]
            data = schema.get_context_dependent_function_with_opset_version(
                version, node.proto.SerializeToString(), types
            )
        else:
            return None
    except (ValueError, RuntimeError, onnx.shape_inference.InferenceError):
        return None
    function = onnx.FunctionProto.FromString(data)
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return function if function.node else None


def type_proto(x: Tensor | None) -> onnx.TypeProto:
    if x is None or x.dtype is None:
        return onnx.TypeProto()
    sizes = [size if isinstance(size, int) else str(size) for size in x.shape]
    tensor = onnx.helper.make_tensor_type_proto(DTYPE_CODES[x.dtype], sizes if x.ranked else None)
    return onnx.helper.make_sequence_type_proto(tensor) if x.container == "sequence" else tensor


def _bind(nodes: Iterable[onnx.NodeProto], attributes: Mapping[str, onnx.AttributeProto], absent: set[str]) -> None:
    for node in nodes:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for attribute in list(node.attribute):
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)
            elif attribute.HasField("g"):
                _bind(attribute.g.node, attributes, absent)


def expand(model: Model, node: Node, inputs: Sequence[Tensor | None], opsets: Mapping[str, int]) -> Expansion | None:
    function = model.functions.get((node.domain, node.op, node.proto.overload)) or _standard_function(
        node, inputs, opsets
    )
    if function is None:
        return None
    graph = onnx.GraphProto(node=function.node)
    graph.input.extend(onnx.ValueInfoProto(name=name) for name in function.input)
    graph.output.extend(
        onnx.ValueInfoProto(name=name if used else "") for name, used in zip(function.output, node.outputs)
    )
    given = {name for name, x in zip(function.input, inputs) if x is not None}
    attributes = {a.name: a for a in [*function.attribute_proto, *node.proto.attribute]}
    _bind(graph.node, attributes, set(function.input) - given)
    return Expansion(Body(graph), {**opsets, **opsets_of(function)})


def count_calls(model: Model) -> int:
    """How many calls of the model's own functions one pass makes, not counting those inside subgraphs."""
    counts: dict[_FunctionKey, int] = {}

    def calls(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        keys = [key for node in nodes if (key := (node.domain, node.op_type, node.overload)) in model.functions]
        for key in keys:
            if key not in counts:
                counts[key] = 0  # the pass reports recursion, and too deep a nesting
                counts[key] = 1 + calls(model.functions[key].node, depth + 1) if depth < MAX_DEPTH else 0
        return sum(counts[key] for key in keys)

    return calls(model.skeleton.graph.node, 0) if model.functions else 0

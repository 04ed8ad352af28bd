"""A small ONNX graph as lines for people to read, in which each operand has the name of its role."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from onnx import helper, numpy_helper


def onnx_listing(model: onnx.ModelProto) -> str:
    """A line for each input, constant and node. Types are spelled as ONNX's own definitions spell them."""
    versions = {entry.domain: entry.version for entry in model.opset_import}
    return "\n".join(_lines(model.graph, versions))


def _lines(graph: onnx.GraphProto, versions: dict[str, int]) -> Iterator[str]:
    for value in graph.input:
        yield f"{value.name}: {_type(value.type)}"
    for tensor in graph.initializer:
        yield f"{tensor.name}: {_tensor(tensor)}"
    for node in graph.node:
        bodies = [attribute for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]
        plain = ", ".join(f"{a.name} = {_attribute(a)}" for a in node.attribute if a.type != onnx.AttributeProto.GRAPH)
        op = f"{node.op_type}<{plain}>" if plain else node.op_type
        yield f"{', '.join(node.output)} = {op}({', '.join(_operands(node, versions))})"
        for body in bodies:
            yield f"  {body.name}:"
            yield from (f"    {line}" for line in _lines(body.g, versions))


def _operands(node: onnx.NodeProto, versions: dict[str, int]) -> list[str]:
    """The first operand is the data. Each of the others follows its role, unless that is only a letter."""
    roles = []
    if onnx.defs.has(node.op_type, node.domain):
        schema = onnx.defs.get_schema(node.op_type, versions[node.domain], node.domain)
        roles = [parameter.name for parameter in schema.inputs]
    operands = list(node.input[:1])
    for position, name in enumerate(node.input[1:], 1):
        role = roles[position] if position < len(roles) else ""
        if name:
            operands.append(f"{role}: {name}" if len(role) > 1 else name)
    return operands


def _type(type_proto: onnx.TypeProto) -> str:
    if not type_proto.HasField("tensor_type"):
        return "not a tensor"
    tensor = type_proto.tensor_type
    sizes = [size.dim_param or str(size.dim_value) for size in tensor.shape.dim]
    return f"{onnx.TensorProto.DataType.Name(tensor.elem_type)}[{', '.join(sizes)}]"


def _tensor(tensor: onnx.TensorProto) -> str:
    numbers = ", ".join(map(str, numpy_helper.to_array(tensor).ravel()))
    return f"{onnx.TensorProto.DataType.Name(tensor.data_type)}{list(tensor.dims)} = {{{numbers}}}"


def _attribute(attribute: onnx.AttributeProto) -> str:
    return _constant(helper.get_attribute_value(attribute))


def _constant(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_constant, value))}]"
    if isinstance(value, onnx.TensorProto):
        return _tensor(value)
    if isinstance(value, bytes):
        return f'"{value.decode()}"'
    return f"{value:g}" if isinstance(value, float) else str(value)

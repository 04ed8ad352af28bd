"""Puts a model or a graph in the form in which onnxruntime can take it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import onnx

from webnn_lab.formats.onnx_export import export
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import DTYPE_CODES, DTYPES
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Weight

_INLINE_BYTES = 1 << 26
"""A model with more weights than this reaches onnxruntime through a file, which has no 2 GB limit."""
CARRIERS = {"int4": "int8", "uint4": "uint8", "bfloat16": "float32"}
"""Types that onnxruntime's Python API neither takes nor gives, each with a wider one that carries its values."""


class Carried(NamedTuple):
    """An input or an output of one of the `CARRIERS`' types, and the name under which onnxruntime knows it."""

    name: str
    dtype: str


class Handover(NamedTuple):
    source: bytes | str
    """The model's bytes, or the path of a file with the weights beside it."""
    outputs: list[str]
    carried: dict[str, Carried]


def hand_over(subject: Model | Graph, expose: Sequence[str], folder: Path) -> Handover:
    """`expose` adds tensors to the outputs. A large model is written to `folder`."""
    if isinstance(subject, Graph):
        proto, weights = export(subject)  # which has carriers of its own
        types = subject.types({**subject.inputs, **subject.outputs})
        carried = {name: Carried(name, dtype) for name, dtype in types.items() if dtype in CARRIERS}
    else:
        proto, weights = subject.detach()
        carried = _add_carriers(proto.graph, set(subject.inputs))
    extra = [name for name in expose if name not in subject.outputs]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in extra)
    return Handover(_serialised(proto, weights, folder), [*subject.outputs, *extra], carried)


def _add_carriers(graph: onnx.GraphProto, fed: set[str]) -> dict[str, Carried]:
    carried: dict[str, Carried] = {}
    ends = [("input", value) for value in graph.input if value.name in fed]
    for role, value in ends + [("output", value) for value in graph.output]:
        if (dtype := DTYPES.get(value.type.tensor_type.elem_type, "")) not in CARRIERS:
            continue
        inner, outer, wide = value.name, f"webnn-lab {role} {value.name}", DTYPE_CODES[CARRIERS[dtype]]
        if role == "input":
            graph.node.insert(0, onnx.helper.make_node("Cast", [outer], [inner], to=DTYPE_CODES[dtype]))
        else:
            graph.node.append(onnx.helper.make_node("Cast", [inner], [outer], to=wide))
        value.name, value.type.tensor_type.elem_type = outer, wide
        carried.setdefault(inner, Carried(outer, dtype))
    return carried


def _serialised(
    proto: onnx.ModelProto, weights: Sequence[tuple[onnx.TensorProto, Weight]], folder: Path
) -> bytes | str:
    large = sum(weight.nbytes for _, weight in weights) > _INLINE_BYTES
    with (folder / "weights").open("wb") as file:
        for tensor, weight in weights:
            if not large or weight.nbytes < 1 << 16:
                tensor.raw_data = b"".join(weight.chunks())
                continue
            file.write(bytes(-file.tell() % 4096))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", "weights"), ("offset", file.tell()), ("length", weight.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            file.writelines(weight.chunks())
    data: bytes = proto.SerializeToString()
    if not large:
        return data
    (folder / "model.onnx").write_bytes(data)
    return str(folder / "model.onnx")

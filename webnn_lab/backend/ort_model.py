"""Puts a model or a graph in the form in which onnxruntime can take it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime as ort

from webnn_lab.backend.ort_int8_workaround import unsign_weights
from webnn_lab.formats.onnx_export import export
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import DTYPE_CODES, DTYPES
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Array, Weight, pack

_INLINE_BYTES = 1 << 26
"""A model with more weights than this reaches onnxruntime through a file, which has no 2 GB limit."""
CARRIERS = {"int4": "int8", "uint4": "uint8", "bfloat16": "float32"}
"""Types that onnxruntime's Python API has no arrays of, each with a wider one that carries its values."""


class Handover(NamedTuple):
    source: bytes | str
    """The model's bytes, or the path of a file with the weights beside it."""
    outputs: list[str]
    carried: dict[str, str]
    """The true type of each output for which onnxruntime gives one of the `CARRIERS`."""


def hand_over(subject: Model | Graph, expose: Sequence[str], folder: Path, exact: bool = False) -> Handover:
    """`expose` adds tensors to the outputs. A large model is written to `folder`.

    With `exact`, a model's integer products avoid the kernels that saturate, and may be slower.
    """
    if isinstance(subject, Graph):
        proto, weights = export(subject)  # which has carriers of its own
        types = subject.types(subject.outputs)
        carried = {name: dtype for name, dtype in types.items() if dtype in CARRIERS}
    else:
        proto, weights = subject.detach()
        carried = _widen_outputs(proto.graph)
        if exact:
            unsign_weights(proto)
    extra = [name for name in expose if name not in subject.outputs]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in extra)
    return Handover(_serialised(proto, weights, folder), [*subject.outputs, *extra], carried)


def _widen_outputs(graph: onnx.GraphProto) -> dict[str, str]:
    carried = {}
    for value in graph.output:
        if (dtype := DTYPES.get(value.type.tensor_type.elem_type, "")) in CARRIERS:
            carried[value.name] = dtype
            name, wide = f"webnn-lab widened {value.name}", DTYPE_CODES[CARRIERS[dtype]]
            graph.node.append(onnx.helper.make_node("Cast", [value.name], [name], to=wide))
            value.name, value.type.tensor_type.elem_type = name, wide
    return carried


def as_stored(array: Array) -> ort.OrtValue:
    """A feed of one of the `CARRIERS`' types, in ONNX's own layout. onnxruntime takes the shape from the buffer."""
    buffer, data = np.zeros(array.shape, f"u{array.itemsize}"), np.frombuffer(pack(array), np.uint8)
    buffer.reshape(-1).view(np.uint8)[: data.size] = data
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(buffer, DTYPE_CODES[array.dtype.name])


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

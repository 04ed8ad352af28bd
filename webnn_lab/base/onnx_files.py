"""Tells an ONNX model by its content and not by its name, and finds the files that hold its external data."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from webnn_lab.base.files import head_of
from webnn_lab.base.protobuf_scan import has_graph, read_without_weights
from webnn_lab.base.text import decode_text

_TEXT_FORMS = re.compile(r"""(\s|#.*\n)*(<[^>]*\b(ir_version|opset_import)|(\{\s*")?ir_?[vV]ersion"?)\s*:""")
"""The start of a model in ONNX's text syntax, in protobuf's, or in JSON."""


def stored_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every tensor whose data the model holds or refers to."""
    for graph in graphs_of(proto):
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        sparse = [attribute.sparse_tensor for attribute in attributes if attribute.HasField("sparse_tensor")]
        if isinstance(graph, onnx.GraphProto):
            yield from graph.initializer
            sparse += graph.sparse_initializer
        yield from (attribute.t for attribute in attributes if attribute.HasField("t"))
        yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def graphs_of(proto: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """The model's graph, its functions, and the subgraphs of both."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    while pending:
        graph = pending.pop()
        yield graph
        pending += [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]


def data_locations(proto: onnx.ModelProto) -> set[str]:
    """The files of external data, as the model names them."""
    entries = [entry for tensor in stored_tensors(proto) for entry in tensor.external_data]
    return {entry.value for entry in entries if entry.key == "location" and isinstance(entry.value, str)}


def is_model(path: Path) -> bool:
    """Whether a file is an ONNX model in any of its forms. One named `.onnx` counts even if it is cut short."""
    head = head_of(path)
    if not head:
        return False
    is_text_form = _TEXT_FORMS.match(decode_text(head, path, errors="replace"))
    if head[4:8] == b"ORTM" or is_text_form or (path.suffix.lower() == ".onnx" and head[:1] == b"\x08"):
        return True
    try:
        with path.open("rb") as file:
            return has_graph(file, path.stat().st_size)
    except OSError:
        return False


def skeleton_of(path: Path) -> onnx.ModelProto:
    """The model in a binary file, less its large weights. It is empty if the file holds none that we can read."""
    with contextlib.suppress(OSError, ValueError, DecodeError), path.open("rb") as file:
        if has_graph(file, size := path.stat().st_size):
            skeleton: onnx.ModelProto = onnx.ModelProto.FromString(read_without_weights(file, size)[0])
            return skeleton
    return onnx.ModelProto()

"""Tells an ONNX model, and the files that hold its external data, by content and not by name."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from webnn_lab.base.text import decode_text
from webnn_lab.base.wire import has_graph, read_without_weights

_TEXT_FORMS = re.compile(r"""(\s|#.*\n)*(<[^>]*\b(ir_version|opset_import)|(\{\s*")?ir_?[vV]ersion"?)\s*:""")
"""The start of a model in ONNX's text syntax, in protobuf's, or in JSON."""
_PROTOBUF_TEXTS = (".json", ".onnxjson", ".pbtxt", ".prototxt", ".textproto", ".txtpb")
_SUFFIXES = (".onnx", ".onnxtxt", ".pb", *_PROTOBUF_TEXTS)
_PARSE_ERRORS = (onnx.parser.ParseError, json_format.ParseError, text_format.ParseError)
_opened: set[Path] = set()


def note_opened(path: Path, skeleton: bytes) -> None:
    """If this model may have external data, `model_using` will look at it too, wherever it is."""
    if b"location" in skeleton:
        _opened.add(path)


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
    head = _head(path)
    if not head:
        return False
    if head[4:8] == b"ORTM" or _is_text_model(head) or (path.suffix.lower() == ".onnx" and head[:1] == b"\x08"):
        return True
    try:
        with path.open("rb") as file:
            return has_graph(file, path.stat().st_size)
    except OSError:
        return False


def model_using(data: Path) -> Path | None:
    """A model whose external data is in this file, if one is in its folder or above it, or was opened here."""
    for candidate in dict.fromkeys([*_opened, *_near(data), *_near(Path(os.path.realpath(data)))]):
        for location in data_locations(_skeleton(candidate)):
            named = candidate.parent.joinpath(*PureWindowsPath(location).parts)
            if os.path.isfile(named) and os.path.samefile(named, data):
                return candidate
    return None


def _near(path: Path) -> list[Path]:
    """Any file in the same folder, and in the folders above it those named as models: their other files stay shut."""
    found = []
    for folder in path.parents:
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            continue
        found += [folder / name for name in names if folder == path.parent or name.lower().endswith(_SUFFIXES)]
    return found


def _head(path: Path) -> bytes:
    try:
        if not path.is_file():  # reading a pipe or a device could block
            return b""
        with path.open("rb") as file:
            return file.read(4096)
    except OSError:
        return b""


def _is_text_model(head: bytes) -> bool:
    return bool(_TEXT_FORMS.match(decode_text(head, "", errors="replace")))


def _skeleton(path: Path) -> onnx.ModelProto:
    """The model in a file, less its large weights. It is empty if the file holds none that we can read."""
    proto, head = onnx.ModelProto(), _head(path)
    with contextlib.suppress(OSError, ValueError, DecodeError, *_PARSE_ERRORS):
        if _is_text_model(head) and path.suffix in _PROTOBUF_TEXTS:
            proto = onnx.load(path, load_external_data=False)
        elif _is_text_model(head):
            proto = onnx.parser.parse_model(decode_text(path.read_bytes(), path, errors="replace"))
        elif head:
            with path.open("rb") as file:
                if has_graph(file, size := path.stat().st_size):
                    proto.ParseFromString(read_without_weights(file, size)[0])
    return proto

"""Reads an ONNX file without its weights, recognises one by its content, and lists its external data files.

The protobuf library can only parse a whole message. This walks the wire format just far enough to cut the bytes of
large initializers out, noting where they lie, and hands the rest to the library.
https://protobuf.dev/programming-guides/encoding/
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from webnn_lab.base.errors import MAX_GRAPH_BYTES
from webnn_lab.base.files import decode_text, head_of

_GRAPH, _INITIALIZER, _NAME, _RAW_DATA = 7, 5, 8, 9  # field numbers in ModelProto, GraphProto and TensorProto
_NUMBERS_OF_MODEL = (1, 5)  # ir_version and model_version
_VARINT, _DELIMITED = 0, 2  # wire types
_FIXED_BYTES = {1: 8, 5: 4}
_LARGE = 1 << 14
_FEW_FIELDS = 256


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise ValueError("a number is cut short")


def _encode(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode(value >> 7)


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, int, int, int, int]]:
    """Each field's number and wire type, and where it begins, its payload begins, and it ends."""
    while start < end:
        file.seek(start)
        number, kind = divmod(_varint(file), 8)
        if number == 0 or kind not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
            raise ValueError("it is not a protobuf message")
        length = _FIXED_BYTES.get(kind) or _varint(file)
        payload = file.tell()
        stop = payload if kind == _VARINT else payload + length
        if stop > end:
            raise ValueError("it is cut short")
        yield number, kind, start, payload, stop
        start = stop


def _large_fields(file: BinaryIO, start: int, end: int, wanted: int, least: int) -> Iterator[tuple[int, int, int]]:
    """Where each length-delimited field of this number and at least this size begins, its payload begins, and ends."""
    for number, kind, begin, payload, stop in _fields(file, start, end):
        if number == wanted and kind == _DELIMITED and stop - payload >= least:
            yield begin, payload, stop


def has_graph(file: BinaryIO, size: int) -> bool:
    """Whether a file begins as a ModelProto does: a few fields of the right types, then a graph that holds together."""
    try:
        for number, kind, _, payload, stop in itertools.islice(_fields(file, 0, size), _FEW_FIELDS):
            if kind != (_VARINT if number in _NUMBERS_OF_MODEL else _DELIMITED):
                return False
            if number == _GRAPH:
                inner = list(itertools.islice(_fields(file, payload, stop), _FEW_FIELDS))
                return len(inner) > 1 and all(field[1] == _DELIMITED for field in inner)
    except ValueError:
        return False
    return False


def read_without_weights(file: BinaryIO, size: int) -> tuple[bytes, dict[str, tuple[int, int]]]:
    """The serialised model less its large raw initializers, and the offset and length of each by name."""
    places: dict[str, tuple[int, int]] = {}
    kept = 0

    def read(start: int, end: int) -> bytes:
        nonlocal kept
        if (kept := kept + end - start) > MAX_GRAPH_BYTES:
            raise ValueError("it passes protobuf's limit of 2 GiB, so its weights belong in external data")
        file.seek(start)
        return file.read(end - start)

    def without(start: int, end: int, path: tuple[int, ...]) -> bytes:
        parts, kept_from = [], start
        for begin, payload, stop in _large_fields(file, start, end, path[0], _LARGE):
            parts.append(read(kept_from, begin))
            if len(path) > 1:
                inner = without(payload, stop, path[1:])
                parts += [_encode(path[0] * 8 + 2), _encode(len(inner)), inner]
            else:
                names = [read(a, b).decode() for _, a, b in _large_fields(file, start, end, _NAME, 0)]
                places[names[-1] if names else ""] = payload, stop - payload
            kept_from = stop
        return b"".join([*parts, read(kept_from, end)])

    return without(0, size, (_GRAPH, _INITIALIZER, _RAW_DATA)), places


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

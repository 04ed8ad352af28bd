"""Reads an ONNX file without its weights.

The protobuf library can only parse a whole message. This walks the wire format just far enough to cut the bytes of
large initializers out, noting where they lie, and hands the rest to the library.
https://protobuf.dev/programming-guides/encoding/
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import BinaryIO

from webnn_lab.base.caps import MAX_GRAPH_BYTES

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

"""Reads an ONNX file without its weights.

The protobuf library can only parse a whole message. This walks the wire format just far enough to cut the bytes of
large initializers out, noting where they lie, and hands the rest to the library.
https://protobuf.dev/programming-guides/encoding/
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

from webnn_lab.base.caps import MAX_GRAPH_BYTES

_GRAPH, _INITIALIZER, _NAME, _RAW_DATA = 7, 5, 8, 9  # field numbers in ModelProto, GraphProto and TensorProto
_LARGE = 1 << 14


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


def _large_fields(file: BinaryIO, start: int, end: int, number: int, least: int) -> Iterator[tuple[int, int, int]]:
    """Where each length-delimited field of this number and at least this size begins, its payload begins, and ends."""
    while start < end:
        file.seek(start)
        field, kind = divmod(_varint(file), 8)
        if kind not in (0, 1, 2, 5) or field == 0:
            raise ValueError("it is not a protobuf message")
        length = _varint(file) if kind in (0, 2) else 8 if kind == 1 else 4
        payload = file.tell()
        stop = payload + (length if kind else 0)
        if stop > end:
            raise ValueError("it is cut short")
        if field == number and kind == 2 and length >= least:
            yield start, payload, stop
        start = stop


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

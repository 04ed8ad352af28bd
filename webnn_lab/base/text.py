"""Text from bytes, and text that is cut to a length for summaries and messages."""

from __future__ import annotations

import io
import json
from typing import Literal

from webnn_lab.base.errors import FormatError


def decode_text(data: bytes, where: object, errors: Literal["strict", "replace"] = "strict") -> str:
    """Text as editors and shells save it: UTF-8, 16 or 32, with or without a byte order mark, with any line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()
    except UnicodeError as error:
        raise FormatError(f"{where} is not text in UTF-8 or UTF-16 ({error}). Save it as UTF-8.") from None


def clip(text: object, length: int) -> str:
    shown = str(text)
    return shown if len(shown) <= length else shown[: length - 1] + "…"


def one_line(text: str) -> str:
    """With line breaks and other control characters spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shorten(lines: list[str], limit: int = 12) -> list[str]:
    """The lines of a summary, with no more of them than `limit` and none very long."""
    shown = lines if len(lines) <= limit else [*lines[: limit - 1], f"  and {len(lines) - limit + 1} more"]
    return [clip(line, 400) for line in shown]

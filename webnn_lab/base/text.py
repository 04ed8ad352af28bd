"""Text from bytes, and text that is cut to a length for summaries and messages."""

from __future__ import annotations

import decimal
import io
import json
import math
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


def ending(text: str, length: int) -> str:
    """The end of a long name, which says more than its start."""
    return text if len(text) <= length else "…" + text[1 - length :]


def figure_text(number: float) -> str:
    """Three digits, or all those before the point, and never an exponent: 0.0124, 12.4 or 1,240."""
    if abs(number) >= 100 or not math.isfinite(number):
        return f"{number:,.0f}"
    return format(decimal.Decimal(f"{number:.3g}"), "f")


def bytes_text(count: float | None) -> str:
    if count is None:
        return "?"
    for power, unit in enumerate(("B", "kB", "MB", "GB", "TB", "PB", "EB")):
        if count < 999.5 * 1000**power:
            return f"{count / 1000**power:.3g} {unit}"
    return "over 999 EB"

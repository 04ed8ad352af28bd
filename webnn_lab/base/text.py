"""Text that is cut to a length, for summaries and messages."""

from __future__ import annotations


def clip(text: object, length: int) -> str:
    shown = str(text)
    return shown if len(shown) <= length else shown[: length - 1] + "…"


def one_line(text: str) -> str:
    """With line breaks and other control characters spelled as escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shorten(lines: list[str], limit: int = 12) -> list[str]:
    """The lines of a summary, with no more of them than `limit` and none very long."""
    shown = lines if len(lines) <= limit else [*lines[: limit - 1], f"  and {len(lines) - limit + 1} more"]
    return [clip(line, 400) for line in shown]

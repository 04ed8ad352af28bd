"""Sections as GitHub's Markdown. Whatever may come from a file stands in a code span, where nothing is markup."""

from __future__ import annotations

import re
from typing import Any

from webnn_lab.base.card import Section
from webnn_lab.base.text import clip, one_line

_HARMLESS = re.compile(r"[A-Za-z][A-Za-z0-9 ,]*(-[a-z]+)*|\d[\d.]*(e[-+]\d+)?|")


def code(value: Any, length: int = 300) -> str:
    shown = one_line(clip(value, length))
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    margin = " " * (shown.strip("` ") != shown and not shown.isspace())
    return f"{fence}{margin}{shown}{margin}{fence}"


def cell(value: Any, length: int = 300) -> str:
    text = str(value)
    return text if len(text) <= length and _HARMLESS.fullmatch(text) else code(value, length)


def table(part: Section, most: int | None = None, length: int = 300) -> str:
    """The rows of a section alone. Without columns they are a list."""
    cells = [[cell(value, length) for value in row] for row in part.rows[:most]]
    if not part.columns or not cells:
        return "\n".join(f"- {row[0]}" for row in cells)
    rows = [part.columns, ["---"] * len(part.columns), *cells]
    return "\n".join("| " + " | ".join(value.replace("|", r"\|") for value in row) + " |" for row in rows)


def section(part: Section, most: int, length: int = 300) -> str:
    """At most `most` rows, with cells of at most `length` characters. One that is not `opened` is folded."""
    if not part.rows and not part.note:
        return ""
    more = f"The first {most} of {len(part.rows)}." if len(part.rows) > most else ""
    body = "\n\n".join(filter(None, [part.note, table(part, most, length), more]))
    if part.opened:
        return f"### {part.title}\n\n{body}"
    return f"<details><summary>{part.title} ({len(part.rows)})</summary>\n\n{body}\n\n</details>"

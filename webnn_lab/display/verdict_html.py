"""How lessons set right apart from wrong: by a word and a sign, as well as by colour."""

from __future__ import annotations

from typing import Literal, TypeAlias

from webnn_lab.base import card

Tone: TypeAlias = Literal["right", "wrong", "refused", "plain"]
_COLOURS: dict[Tone, str] = {
    "right": "var(--jp-success-color1,#2e7d32)",
    "wrong": "var(--jp-error-color1,#c62828)",
    "refused": "var(--jp-warn-color1,#b45309)",
    "plain": "var(--jp-border-color1,#888)",
}
_SIGNS: dict[Tone, str] = {"right": "✓ ", "wrong": "✗ ", "refused": "⊘ ", "plain": ""}


def marked(tone: Tone, title: str, html: str, note: str = "") -> str:
    """Finished HTML under a title and a note, beside a bar in the tone's colour."""
    colour = _COLOURS[tone]
    heading = card.text(_SIGNS[tone] + title)
    title_style = "" if tone == "plain" else f' style="color:{colour}"'
    box_style = f"border-left:4px solid {colour};padding-left:.8em;margin:4px 0"
    head = f"<div><b{title_style}>{heading}</b> <small>{card.text(note)}</small></div>"
    return f'<div class="wl-{tone}" style="{box_style}">{head}{html}</div>'

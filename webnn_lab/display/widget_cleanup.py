"""Closes widgets that can no longer be seen. ipywidgets would keep each one, and its model, until the kernel ends."""

from __future__ import annotations

import sys
from typing import Any

import ipywidgets as widgets

_KEPT_WITHOUT_KERNEL = 4
_by_cell: dict[str, tuple[str, list[Any]]] = {}
"""For each cell, the run that made its widgets, and those."""


def close(widget: Any) -> None:
    for part in [*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)]:
        if isinstance(part, widgets.Widget):
            close(part)
    widget.close()


def replace_earlier(widget: Any) -> None:
    """Close what an earlier run of the present cell made, since this run has replaced its output."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    request: dict[str, Any] = getattr(getattr(shell, "kernel", None), "get_parent", dict)() or {}
    cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code", "")
    run = request.get("header", {}).get("msg_id", "")
    earlier_run, made = _by_cell.get(cell, (run, []))
    kept = made if request else made[1 - _KEPT_WITHOUT_KERNEL :]
    if earlier_run != run:
        kept = []
    for old in made[: len(made) - len(kept)]:
        close(old)
    _by_cell[cell] = run, [*kept, widget]

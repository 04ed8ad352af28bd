"""What every widget needs: a static preview for where it cannot run, and closing once it can no longer be seen.

The preview shows on GitHub and in a notebook that was reopened. Without the closing, ipywidgets would keep each widget,
and its model, until the kernel ends.
"""

from __future__ import annotations

import sys
from typing import Any

import ipywidgets as widgets
from IPython.display import DisplayHandle, display

_WIDGET = "application/vnd.jupyter.widget-view+json"


class WithStill(widgets.DOMWidget):  # type: ignore[misc]
    """Shows as two outputs, the widget and its still. Style rules leave whichever of them works in view.

    One output with both would not do: JupyterLab prefers the widget even when its kernel is gone.
    """

    _still_output: DisplayHandle | None = None

    def still(self) -> str:
        raise NotImplementedError

    def _still_bundle(self) -> dict[str, str]:
        live, still = f".wl-live-{self.model_id}", f".wl-still-{self.model_id}"
        style = (
            f"body:has({live}) :is({still},.jp-OutputArea-child:has({still})){{display:none}}"
            f".jp-OutputArea-child:has(+ * {still}):not(:has(.jp-OutputArea-output>*)){{display:none}}"
        )
        picture = f'<div class="{still[1:]}"><style>{style}</style>{self.still()}</div>'
        return {"text/html": picture, "text/plain": repr(self)}

    def _ipython_display_(self) -> None:
        self.add_class(f"wl-live-{self.model_id}")
        view = {"version_major": 2, "version_minor": 1, "model_id": self.model_id}
        display({_WIDGET: view, "text/plain": ""}, raw=True)  # type: ignore[no-untyped-call]
        self._still_output = display(self._still_bundle(), raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def renew_still(self) -> None:
        if self._still_output is not None:
            self._still_output.update(self._still_bundle(), raw=True)  # type: ignore[no-untyped-call]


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

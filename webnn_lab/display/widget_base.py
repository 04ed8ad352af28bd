"""A picture that stands in for a widget wherever that cannot run: on GitHub, or in a notebook that was reopened."""

from __future__ import annotations

import base64
import io
import itertools
import sys
from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets
from IPython.display import DisplayHandle, display

from webnn_lab.base import card
from webnn_lab.display.page.content import Content
from webnn_lab.display.page.queries import evaluated_text
from webnn_lab.symbolic.text import shape_text, sizes_text

_WIDGET = "application/vnd.jupyter.widget-view+json"
_MOST_OUTPUTS = 8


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


def _trace_image(content: Content, sizes: Mapping[str, int], concrete: Mapping[str, object]) -> str:
    from matplotlib.figure import Figure

    from webnn_lab.display.plot.sizes import draw_trace

    figure = Figure(figsize=(9, 3.4), dpi=90, layout="constrained")
    draw_trace(figure.subplots(), content, {sizes_text(sizes): concrete})
    figure.savefig(png := io.BytesIO(), format="png")
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return f'<img alt="The bytes of each tensor along the graph" style="max-width:100%" src="{source}">'


def explorer_still(content: Content, sizes: Mapping[str, int], concrete: Mapping[str, object] | str) -> str:
    """`concrete` is the shape of each tensor, or why there is none."""
    view = content.view
    at = f" at {sizes_text(sizes)}" if sizes else ""
    heading = view.name, f"· a still of the explorer{at}. Run the cell to change the sizes."
    rules = view.constraints.summary
    valid = card.Section("Valid sizes", [], [[line] for line in rules], len(rules) <= card.FEW_ROWS)
    if isinstance(concrete, str):
        return card.card(*heading, valid, card.error(concrete))

    def row(name: str, edge: str) -> list[str]:
        now = evaluated_text(concrete[edge]) if edge in concrete else "not computed"
        return [name, now, shape_text(view.shape(edge))]

    rows = list(itertools.starmap(row, view.outputs.items()))
    outputs = card.section(card.Section("Outputs", ["tensor", "shape", "formula"], rows, True), _MOST_OUTPUTS)
    return card.card(*heading, valid, _trace_image(content, sizes, concrete) if content.traced else "", outputs)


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

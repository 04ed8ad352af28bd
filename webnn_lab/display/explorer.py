"""`explore`: sliders for a model's sizes, over a table of its tensors and a trace."""

from __future__ import annotations

import io
from typing import Any

import ipywidgets as widgets
from matplotlib.figure import Figure

from webnn_lab.display import html, plot
from webnn_lab.errors import ShapeError
from webnn_lab.inference.loading import Source
from webnn_lab.inference.shapes import Shapes, infer
from webnn_lab.symbolic.text import shape_text
from webnn_lab.symbolic.walk import Evaluator

_OPEN_END = 1024


def tensor_table(shapes: Shapes, dims: dict[str, int], search: str = "") -> str:
    """HTML for the tensors whose names hold `search`, or for the constraint that the sizes break."""
    try:
        concrete = shapes.evaluate(dims)
    except ShapeError as error:
        return html.card("Not valid", "", f'<div class="wl-error">{html.text(error)}</div>')
    names = dict.fromkeys([*shapes.model.inputs, *shapes.model.outputs, *concrete])
    found = [name for name in names if search.lower() in name.lower() and (search or shapes[name].kind != "static")]
    rows = ((name, shape_text(shapes[name].shape), shape_text(concrete[name])) for name in found)
    listing = html.table(["tensor", "formula", "shape"], rows, len(found))
    return html.card(
        shapes.model.name, f"{len(found)} tensors", f'<div style="max-height:16em;overflow:auto">{listing}</div>'
    )


def _slider(shapes: Shapes, name: str, value: int) -> Any:
    low, high, step = (0, 1, 1) if name in shapes.constraints.flags else shapes.constraints.range(name)
    # It reaches past the model's limit, so that the limit can be seen.
    end = max(64 if "batch" in name.lower() else _OPEN_END, 4 * value) if high is None else high + high // 8
    layout, style = {"width": "40em"}, {"description_width": "14em"}
    return widgets.IntSlider(
        value, low, end, step, description=name, layout=layout, style=style, continuous_update=False
    )


def explore(model: Source | Shapes) -> Any:
    """A widget with a slider for each open size. Sizes that depend on others follow by themselves."""
    shapes = model if isinstance(model, Shapes) else infer(model)
    start, followers = shapes.constraints.example(), shapes.constraints.followers
    free = {name: start.get(name, 0) for name in [*start, *shapes.constraints.flags] if name not in followers}
    sliders = {name: _slider(shapes, name, value) for name, value in free.items()}
    search, table, picture = widgets.Text(placeholder="Search the tensors"), widgets.HTML(), widgets.Image(format="png")
    picture.layout.max_width = "720px"

    def update(change: Any = None) -> None:
        dims = {name: slider.value for name, slider in sliders.items()}
        for name in sorted(followers, key=shapes.constraints.usual.__contains__):
            if (value := Evaluator(dims)(followers[name])) is not None:
                dims[name] = value
        table.value = tensor_table(shapes, dims, search.value)
        if change is None or change["owner"] is not search:
            figure, data = Figure(figsize=(8, 2.6), layout="constrained"), io.BytesIO()
            try:
                plot.trace(shapes, dims, figure.subplots())
            except ShapeError:
                picture.layout.display = "none"
            else:
                figure.savefig(data, format="png", dpi=100)
                picture.value, picture.layout.display = data.getvalue(), None

    for control in (*sliders.values(), search):
        control.observe(update, "value")
    update()
    return widgets.VBox([*sliders.values(), search, table, picture])

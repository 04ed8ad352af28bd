"""Two small widgets: one chooses a model to explore, and one steps through a graph's shape chains."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets as widgets

from webnn_lab.base import card
from webnn_lab.base.errors import LabError
from webnn_lab.display import lifetime
from webnn_lab.display.explorer import Explorer
from webnn_lab.evidence.chains import chain_steps
from webnn_lab.inference.entries import Entry
from webnn_lab.models.examples import EXAMPLES
from webnn_lab.models.loading import Source
from webnn_lab.webnn.graph import Graph


def pick(models: Mapping[str, Source | Entry] | None = None) -> Any:
    """The explorer, under a list of models (by default the bundled examples) and a box for a path or a Hub id."""
    choices: dict[str, Source | Entry] = dict(models or {name: name for name in EXAMPLES})
    listed = widgets.Dropdown(options=list(choices), description="Model")
    own = widgets.Text(placeholder="or a path or a Hub id, then Enter", continuous_update=False)
    stage = widgets.VBox()

    def put(widget: Any) -> None:
        earlier, stage.children = stage.children, [widget]
        for old in earlier:
            lifetime.close(old)

    def show(source: Source | Entry) -> None:
        put(widgets.HTML(card.block("Loading…")))
        try:
            put(Explorer(source))
        except LabError as error:
            put(widgets.HTML(card.block(card.error(error))))

    listed.observe(lambda change: show(choices[listed.value]), "value")
    own.observe(lambda change: show(own.value.strip() or choices[listed.value]), "value")
    show(choices[listed.value])
    lifetime.replace_earlier(picker := widgets.VBox([widgets.HBox([listed, own]), stage]))
    return picker


def step_through(graph: Graph, input_shapes: Mapping[str, Sequence[int]]) -> Any:
    """`chain_steps` with a slider that reveals one operator at a time."""
    steps = chain_steps(graph, input_shapes).reset_index()
    if steps.empty:
        raise LabError('This graph has no shape chain. Build one with shape(), or convert with target="proposal".')
    slider, shown = widgets.IntSlider(0, 0, len(steps) - 1, description="step"), widgets.HTML()

    def reveal(change: Any = None) -> None:
        rows = steps[: slider.value + 1].tail(card.MAX_ROWS)
        shown.value = card.block(card.table(list(rows.columns), rows.to_numpy().tolist()))

    slider.observe(reveal, "value")
    reveal()
    lifetime.replace_earlier(stepper := widgets.VBox([slider, shown]))
    return stepper

"""`explore`: controls for a model's sizes, over a table of its tensors and a trace."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets

from webnn_lab.base.errors import ShapeError
from webnn_lab.display.controls import LiveTrace, SizeControl, TensorTable
from webnn_lab.display.lifetime import replace_earlier
from webnn_lab.inference.entries import Entry
from webnn_lab.inference.resolve import shapes_of
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.loading import Source


class Explorer(widgets.VBox):  # type: ignore[misc]
    """`controls` maps each size to its control, whose `value` may be set. `search` and `table` are the other parts."""

    def __init__(self, model: Source | Shapes | Entry, sizes: Mapping[str, int] | None = None) -> None:
        self.shapes = shapes = model.infer() if isinstance(model, Entry) else shapes_of(model)
        constraints = shapes.constraints
        start = constraints.example(sizes or (model.sizes if isinstance(model, Entry) else None))
        start = constraints.nearest(dict.fromkeys(constraints.flags, 0) | start) if constraints.flags else start
        self.controls = {name: SizeControl(constraints, name, value) for name, value in start.items()}
        self.search = widgets.Text(placeholder="Search names, operators and formulas", layout={"width": "24em"})
        self.table, self.trace = TensorTable(shapes), LiveTrace(shapes)
        super().__init__([*self.controls.values(), self.search, self.table, self.trace])
        self._following = False
        self._concrete: dict[str, Any] | None = None
        self._problem: str | None = None
        for control in self.controls.values():
            control.observe(self._resize, "value")
        self.search.observe(self._fill_table, "value")
        self.table.observe(self._draw, "selected")
        self._resize()

    @property
    def sizes(self) -> dict[str, int]:
        return {name: control.value for name, control in self.controls.items()}

    def _resize(self, change: Any = None) -> None:
        if self._following:
            return
        constraints = self.shapes.constraints
        if change and change["owner"].description not in constraints.followers:
            self._following = True
            try:
                for name, value in constraints.follow(self.sizes).items():
                    self.controls[name].value = value
            finally:
                self._following = False
        try:
            self._concrete, self._problem = self.shapes.evaluate(self.sizes), None
        except ShapeError as error:
            self._concrete, self._problem = None, str(error)
        self._fill_table()  # first, so that it does not wait for the picture
        self._draw()

    def _fill_table(self, change: Any = None) -> None:
        self.table.show(self._concrete, self.search.value, self._problem)

    def _draw(self, change: Any = None) -> None:
        self.trace.show(self._concrete, self.table.selected)

    def __repr__(self) -> str:
        return f"Explorer of {self.shapes.model.name}: run this cell in Jupyter to change its sizes."


def explore(model: Source | Shapes | Entry, sizes: Mapping[str, int] | None = None) -> Explorer:
    """A widget with a control for each open size, a table of the tensors and a trace. It starts at `sizes`.

    A slider keeps to the valid range, and sizes that depend on others follow by themselves. The box beside it takes
    any number: an invalid one shows the constraint and the node that it breaks.
    """
    replace_earlier(explorer := Explorer(model, sizes))
    return explorer

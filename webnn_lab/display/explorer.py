"""`explore`: a model's tensors and graph under a slider for each size, in a notebook or as one saved page."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from webnn_lab.analysis.opening import open_subject
from webnn_lab.base.errors import ShapeError
from webnn_lab.base.files import PathLike, as_path
from webnn_lab.base.saving import check_writable, write_text
from webnn_lab.base.text import shorten
from webnn_lab.display.controls import SizeControl, TensorTable, Text
from webnn_lab.display.page import document as assets
from webnn_lab.display.page.content import Json
from webnn_lab.display.page.queries import Answers
from webnn_lab.display.widget_base import WithStill, explorer_still, replace_earlier
from webnn_lab.inference import reports
from webnn_lab.inference.resolve import ModelLike, shapes_of, typical_sizes
from webnn_lab.inference.shapes import Shapes
from webnn_lab.inference.typical import typical_point
from webnn_lab.symbolic.constraints import Constraints
from webnn_lab.symbolic.text import sizes_text
from webnn_lab.webnn.graph import Graph

_METHOD = "Bytes and peak memory follow from the shapes. They are not measured, and a runtime may need less or more."


def _supposed(constraints: Constraints, sizes: Mapping[str, int], name: str) -> int:
    """Where the control of a traced size starts: near 128, within any bounds that were given for it."""
    nearby = sorted(range(4096), key=lambda value: abs(value - 128))
    return next((value for value in nearby if not constraints.broken({**sizes, name: value})), 0)


class Explorer(WithStill, anywidget.AnyWidget):
    """`controls` maps each size to its control, whose `value` may be set. `search` and `table` are the other parts."""

    _esm = traitlets.Unicode(assets.script("explorer")).tag(sync=True)
    _css = traitlets.Unicode(assets.asset("explorer.css")).tag(sync=True)
    _data = traitlets.Unicode().tag(sync=True)
    _sizes = traitlets.Dict(value_trait=traitlets.Int()).tag(sync=True)
    _search = traitlets.Unicode().tag(sync=True)
    _selected = traitlets.Unicode(None, allow_none=True).tag(sync=True)

    def __init__(self, model: ModelLike | Graph, sizes: Mapping[str, int] | None = None) -> None:
        opened = open_subject(model) if isinstance(model, str | Path) else model
        self.shapes = subject = opened if isinstance(opened, Graph) else shapes_of(opened)
        self._answers = Answers(subject)
        view = self._answers.content.view
        if isinstance(subject, Graph):
            inputs = [view.edges[name].tensor for name in view.inputs]
            start = typical_point(view.constraints, inputs, {} if sizes is None else sizes)
        else:
            start = subject.typical(typical_sizes(model, subject) if sizes is None else sizes)
            for name, traced in view.constraints.traced.items():
                if traced.max is None and name in subject.unknowns:
                    start.setdefault(name, _supposed(view.constraints, start, name))
        self._answers.size_names = list(start)
        self.controls = {name: SizeControl(view.constraints, name, start[name]) for name in start}
        self.search = Text()
        self.table = TensorTable(self._answers.content, self.controls, self.search)
        super().__init__(_data=assets.to_json(self._page_data()), _sizes=start)
        self._updating = False
        for name, control in self.controls.items():
            control.observe(functools.partial(self._control_changed, name), "value")
        self.observe(self._sizes_changed, "_sizes")
        traitlets.link((self.search, "value"), (self, "_search"))
        traitlets.link((self.table, "selected"), (self, "_selected"))
        self.on_msg(self._reply)

    @property
    def sizes(self) -> dict[str, int]:
        """The present value of each size."""
        return {name: control.value for name, control in self.controls.items()}

    def _page_data(self) -> Json:
        content = self._answers.content
        constraints = content.view.constraints
        notes = reports.notes(self.shapes) if isinstance(self.shapes, Shapes) else []
        return {
            "subject": content.data,
            "sizes": [control.data() for control in self.controls.values()],
            "relations": shorten(constraints.summary[len(constraints.minimums) :], 6),
            "notes": [_METHOD, *shorten(notes, 60)],
        }

    def _control_changed(self, name: str, change: object) -> None:
        if not self._updating:
            constraints = self._answers.content.view.constraints
            self._sizes = self.sizes if name in constraints.followers else constraints.follow(self.sizes)

    def _sizes_changed(self, change: object) -> None:
        self._updating = True
        try:
            for name, value in self._sizes.items():
                self.controls[name].value = value
        finally:
            self._updating = False

    def _reply(self, widget: object, message: Mapping[str, Any], buffers: object) -> None:
        answer: Json = {"refusal": "Python failed to answer. Its traceback is in Jupyter's log."}
        try:
            answer = self._answers.answer(message["question"])
        finally:
            self.send({"id": message["id"], "answer": assets.to_json(answer)})

    def save(self, path: PathLike) -> Path:
        """Write one HTML file that works with no kernel and no network. It opens at the present sizes."""
        check_writable(target := as_path(path))
        state = {"sizes": self.sizes, "search": self.search.value, "selected": self.table.selected}
        answers = self._answers.for_saving(list(self.sizes.values()))
        page = assets.saved_page(
            self._answers.content.view.name, {"data": self._page_data(), "state": state, **answers}
        )
        return write_text(target, page)

    def still(self) -> str:
        try:
            return explorer_still(self._answers.content, self.sizes, self.table.evaluate())
        except ShapeError as error:
            return explorer_still(self._answers.content, self.sizes, str(error))

    def _repr_html_(self) -> str:
        return self.still()

    def __repr__(self) -> str:
        at = f" at {sizes_text(self.sizes)}" if self.controls else ""
        return f"Explorer of {self._answers.content.view.name}{at}: run this cell in Jupyter to change its sizes."


def explore(model: ModelLike | Graph, sizes: Mapping[str, int] | None = None) -> Explorer:
    """A widget with a control for each open size, over a table, a graph and a trace of the tensors.

    It takes a model or a WebNN graph, and starts at `sizes`, with typical values for the rest. A slider offers only
    valid values, and sizes that depend on others follow by themselves. The box beside it takes any number: an invalid
    one shows the rule, the node that needs it, and the nearest valid sizes. A size that depends on data has a control
    too, if it has no upper bound or is among the `sizes`.

    `.save("model.html")` writes the same view as one file that works offline. `.sizes` has the present sizes, and
    `.controls[name].value` sets one.
    """
    replace_earlier(explorer := Explorer(model, sizes))
    return explorer

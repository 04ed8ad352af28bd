"""The parts of the explorer: a control for one size, the table of tensors, and the live trace."""

from __future__ import annotations

import io
import itertools
from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets
from matplotlib.figure import Figure

from webnn_lab.base import card
from webnn_lab.base.text import clip, one_line
from webnn_lab.display.plot.axes import COLOURS, size_axis
from webnn_lab.display.tree import Row, Scope, TensorTree
from webnn_lab.inference.reports import measure
from webnn_lab.inference.shapes import Shapes
from webnn_lab.symbolic.constraints import Constraints, is_batch

_OPEN_END = 1024
_MAX_ROWS = 300
_NAME_WIDTH, _SHAPE_WIDTH = 36, 22
_INK = "#888888"
"""Readable on a light page and on a dark one."""
_STYLE = (
    "<style>.wl-rows select,.wl-rows pre{font-family:var(--jp-code-font-family,monospace)!important;"
    "font-size:12px!important}.wl-rows pre{margin:0;padding-left:5px;line-height:1.6;font-weight:bold}</style>"
)


class SizeControl(widgets.HBox):  # type: ignore[misc]
    """A slider over the valid values of a size, and a box that takes any, so that a limit can be seen to break."""

    value = traitlets.Int()

    def __init__(self, constraints: Constraints, name: str, value: int) -> None:
        low, high, step = (0, 1, 1) if name in constraints.flags else constraints.range(name)
        self.description, self._open = name, high is None
        end = high or max(64 if is_batch(name) else _OPEN_END, 64 * low, 4 * value)
        follows = constraints.followers.get(name)
        self.slider = widgets.IntSlider(value, low, max(end, low), step, readout=False, disabled=follows is not None)
        self.box = widgets.IntText(value, step=step, layout={"width": "7em", "flex": "none"})
        hint = f"at least {low}" if high is None else f"{low} to {high}"
        hint = f"follows {follows}" if follows is not None else hint + f", in steps of {step}" * (step > 1)
        label = widgets.HTML(card.block(card.text(name, 60)), layout={"width": "17em", "flex": "none"})
        parts = [label, self.slider, self.box, widgets.HTML(card.block(card.text(hint, 100)))]
        super().__init__(parts, value=value, layout={"align_items": "center"})
        self._moving = False
        for source in (self.slider, self.box, self):
            source.observe(self._agree, "value")

    def _agree(self, change: Any) -> None:
        if not self._moving:  # the slider stops at its ends, and must not pull the box there
            self._moving = True
            try:
                self.slider.max = max(self.slider.max, change["new"] if self._open else 0)
                self.value = self.box.value = self.slider.value = change["new"]
            finally:
                self._moving = False


def _line(label: str, formula: str, shape: str) -> str:
    label = one_line(label)
    label = label if len(label) <= _NAME_WIDTH else "…" + label[1 - _NAME_WIDTH :]
    return f"{label:{_NAME_WIDTH}}  {clip(shape, 80):{_SHAPE_WIDTH}}  {clip(one_line(formula), 200)}"


class TensorTable(widgets.VBox):  # type: ignore[misc]
    """Choosing a scope opens or closes it. Choosing a tensor explains it."""

    selected = traitlets.Unicode(None, allow_none=True)

    def __init__(self, shapes: Shapes) -> None:
        self.shapes, self.tree = shapes, TensorTree(shapes)
        ends = {"inputs": shapes.model.inputs, "outputs": shapes.model.outputs}
        self.opened: set[Scope] = {(group,) for group, names in ends.items() if len(names) <= 8}
        self.rows: list[Row] = []
        self._search, self._filling = "", False
        self._concrete: Mapping[str, Any] | None = None
        self.problem, self.explanation = (
            widgets.HTML(),
            widgets.HTML(card.block("Choose a tensor to see where its sizes come from.")),
        )
        self.list = widgets.Select(rows=14, layout={"width": "auto"})
        header = widgets.HTML(f"{_STYLE}<pre>{_line('tensor', 'formula', 'shape now')}</pre>")
        for part in (header, self.list):
            part.add_class("wl-rows")
        super().__init__([self.problem, header, self.list, self.explanation])
        self.list.observe(self._choose, "index")

    @property
    def value(self) -> str:
        """What the table shows: the problem with the sizes, if any, and the rows."""
        return "\n".join([self.problem.value, *self.list.options])

    def show(self, concrete: Mapping[str, Any] | None, search: str, problem: object = None) -> None:
        self._concrete, self._search = concrete, search.strip()
        self.problem.value = card.block(card.error(problem)) if problem else ""
        self._fill()

    def _fill(self) -> None:
        search, concrete = self._search, self._concrete
        rows = self.tree.found(search, concrete) if search else self.tree.folded(self.opened, concrete)
        self.rows = list(itertools.islice(rows, _MAX_ROWS))
        lines = [_line(*row[1:]) for row in self.rows]
        if next(rows, None) or not lines:
            lines.append("There are more. Narrow the search, or close a scope." if lines else "No tensor matches.")
        keys = [row.key for row in self.rows]
        self._filling = True
        try:
            with self.list.hold_sync():
                self.list.options = lines
                self.list.index = keys.index(self.selected) if self.selected in keys else None
        finally:
            self._filling = False

    def _choose(self, change: Any) -> None:
        if self._filling or change["new"] is None or change["new"] >= len(self.rows):
            return
        if isinstance(key := self.rows[change["new"]].key, str):
            self.explanation.value = card.block(card.preformatted(self.shapes.explain(key)))
            self.selected = key
        else:
            self.opened ^= {key}
            self.selected = None
            self._fill()


class LiveTrace(widgets.Image):  # type: ignore[misc]
    """The bytes of each tensor along the graph, over the same at the first sizes."""

    def __init__(self, shapes: Shapes) -> None:
        super().__init__(format="png", layout={"max_width": "min(100%, 900px)"})
        self.shapes = shapes
        self.names = [n for n, node in shapes.producers.items() if node.op != "Constant" and shapes[n].value is None]
        self._first: Any = None

    def show(self, concrete: Mapping[str, Any] | None, selected: str | None) -> None:
        self.layout.visibility = "hidden" if concrete is None else None
        if concrete is None:
            return
        sizes = [measure(concrete.get(name), self.shapes.tensors[name].dtype)[1] for name in self.names]
        now = np.array([float(min(size, 10**300)) if size else np.nan for size in sizes])
        self._first = now if self._first is None else self._first
        figure = Figure(figsize=(9, 2.3), dpi=100)
        ax = figure.add_axes((0.1, 0.2, 0.89, 0.67))
        ax.plot(self._first, drawstyle="steps-mid", linewidth=1, color=_INK, alpha=0.6, label="at the start")
        ax.plot(now, drawstyle="steps-mid", linewidth=1.2, color=COLOURS[1], label="now")
        if selected in self.names:
            ax.axvline(self.names.index(selected), color=COLOURS[5], label="the chosen tensor")
        if not np.isnan(now).all():
            size_axis(ax)
        ax.set_xlabel("tensor, in the order of computation", color=_INK)
        ax.set_ylabel("size (bytes)", color=_INK)
        ax.minorticks_off()
        ax.tick_params(colors=_INK)
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(_INK)
        ax.legend(frameon=False, labelcolor=_INK, loc="lower right", bbox_to_anchor=(1, 0.96), ncols=3)
        figure.savefig(data := io.BytesIO(), format="png", transparent=True)
        self.value = data.getvalue()

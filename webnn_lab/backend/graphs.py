"""The WebNN graph for a back end. A model is converted for a browser within the limits that its context reports."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from webnn_lab.backend.browser import is_browser, live_limits
from webnn_lab.backend.polyfilled import is_polyfill
from webnn_lab.backend.session import Feeds
from webnn_lab.base.errors import ConversionError
from webnn_lab.inference.resolve import infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.convert import convert
from webnn_lab.models.model import Model
from webnn_lab.webnn.graph import Graph, Target
from webnn_lab.webnn.limits import Limits, read_limits


def limits_for(backend: str) -> Limits:
    return live_limits(backend) if is_browser(backend) else read_limits(None)


def _target_for(backend: str) -> Target:
    return "proposal" if is_polyfill(backend) else "spec"


def converted_for(subject: Model | Shapes, feeds: Feeds, dims: Mapping[str, int], backend: str) -> Graph:
    """A model's graph for one run. It may serve only these sizes, and these values of inputs that choose a branch."""
    model = subject.model if isinstance(subject, Shapes) else subject
    chooses = any(node.op == "If" for node in model.body.nodes)
    values = {
        name: x
        for name, x in feeds.items()
        if name not in model.inputs or (chooses and isinstance(x, np.ndarray) and x.dtype == bool and x.size == 1)
    }
    limits, target = limits_for(backend), _target_for(backend)
    if target == "proposal" and not isinstance(subject, Shapes):  # its sizes stay open
        subject = infer(model, values=values)
    if isinstance(subject, Shapes) and not subject.constraints.outside(subject.constraints.complete(dims)):
        return _pinned_if_need_be(subject, dims, values, limits, target)
    if isinstance(subject, Shapes):
        values = subject.pinned_values | values
    return convert(model, dims, target, values=values, limits=limits)


def _pinned_if_need_be(shapes: Shapes, pins: Mapping[str, int], values: Feeds, limits: Limits, target: Target) -> Graph:
    try:
        return convert(shapes, None, target, values=values, limits=limits)
    except ConversionError:
        if not pins:
            raise
    return convert(shapes, pins, target, values=values, limits=limits)


class Graphs:
    """The graph of one subject for each back end, made when it is first needed.

    `pins` are sizes that every run shares. They are pinned only if the model does not convert otherwise.
    """

    def __init__(self, subject: Shapes | Graph, pins: Mapping[str, int] | None = None) -> None:
        self.subject, self.pins = subject, pins or {}
        self._converted: list[tuple[tuple[Limits, Target], Graph]] = []
        self._graphs: dict[str, Graph] = {}

    def __getitem__(self, backend: str) -> Graph:
        if backend not in self._graphs:
            self._graphs[backend] = self._make(backend)
        return self._graphs[backend]

    def _make(self, backend: str) -> Graph:
        if isinstance(self.subject, Graph):
            return self.subject
        wanted = limits_for(backend), _target_for(backend)
        for earlier, graph in self._converted:
            if earlier == wanted:
                return graph
        graph = _pinned_if_need_be(self.subject, self.pins, {}, *wanted)
        self._converted.append((wanted, graph))
        return graph

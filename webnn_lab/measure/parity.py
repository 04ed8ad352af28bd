"""`compare`: does the converted graph compute what the model does, and if not, where does it first go wrong?"""

from __future__ import annotations

import contextlib
import functools
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from webnn_lab.base.errors import BackendError, LabError, ShapeError
from webnn_lab.inference.inputs import Values
from webnn_lab.inference.resolve import ModelLike, infer, typical_sizes
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.stages.pipeline import Pipeline
from webnn_lab.measure.comparison import Comparison
from webnn_lab.measure.difference import Difference
from webnn_lab.measure.difference import difference as difference
from webnn_lab.measure.divergence import first_divergence
from webnn_lab.measure.plan import DimsOrSizes, Point, Sizes, read_plan, valid_for_both
from webnn_lab.measure.reference_error import reference_errors
from webnn_lab.measure.results import stamp
from webnn_lab.models.model import Model
from webnn_lab.runtime.feeds import make_feeds, model_feeds, shapes_feeds, with_pinned
from webnn_lab.runtime.graphs import Graphs
from webnn_lab.runtime.native import NativeSession
from webnn_lab.runtime.pipelines import run_pipeline
from webnn_lab.runtime.running import Subject, backend_list, execute, graph_in, is_browser, open_model, pipeline_in
from webnn_lab.runtime.session import Outputs
from webnn_lab.symbolic.text import sizes_text
from webnn_lab.webnn.graph import Graph

Precision: TypeAlias = Literal["float32", "float16", "requantised"]
TOLERANCES: dict[Precision, float] = {"float32": 1e-4, "float16": 1e-2, "requantised": 0.25}
"""Relative to the largest value of an output. Integers and booleans must be equal.

A model that rounds its activations to 8 bits turns a last-bit difference into a whole step, and later layers spread
it, so single elements stray far. There the cosine similarity is the sharper test.
"""
_REQUANTISING = {"DynamicQuantizeLinear", "QuantizeLinear", "DynamicQuantizeMatMul"}


def precision_of(model: Model, outputs: Outputs) -> Precision:
    if any(node.op in _REQUANTISING or node.attributes.get("accuracy_level", 0) > 1 for node in model.body.walk()):
        return "requantised"
    half_weights = any(tensor.data_type == tensor.FLOAT16 for tensor in model.skeleton.graph.initializer)
    return "float16" if half_weights or any(x.dtype == np.float16 for x in outputs.values()) else "float32"


class _Reference:
    """The model's outputs on onnxruntime's CPU provider for one set of feeds, and what other runs are held to."""

    def __init__(
        self, known: Model | Shapes, feeds: Mapping[str, Any], tolerance: float | None, noise: Sequence[str] = ()
    ) -> None:
        self.known = known
        if isinstance(known, Shapes):
            self.model, (self.feeds, self.sizes) = known.model, shapes_feeds(known, feeds)
        else:
            self.model, (self.feeds, self.sizes) = known, model_feeds(known, feeds)
        self.noise: Outputs = {}
        """What the model drew in this very run. A pipeline is given the same."""
        if noise:
            with NativeSession(self.model, expose=noise, optimize=False) as session:
                self.noise = session.run(self.feeds)
            self.outputs = {name: self.noise[name] for name in self.model.outputs}
        else:
            self.outputs = execute(self.model, self.feeds, "cpu").outputs
        precision = precision_of(self.model, self.outputs)
        self.tolerance = TOLERANCES[precision] if tolerance is None else tolerance
        self.lenient = tolerance is None and precision == "float32" and not noise
        """Whether its own error is allowed for. Rounding to few bits would blow that up, and hide real faults."""

    @functools.cached_property
    def own_errors(self) -> dict[str, float]:
        return reference_errors(self.model, self.feeds, self.outputs)

    def _judge(self, name: str, outputs: Outputs) -> tuple[Difference, float]:
        """The difference in one output, and the reference's own error if that had to be measured."""
        if name not in outputs:
            raise LabError(f"The graph has no output {name}, so it was not converted from this model.")
        found = difference(outputs[name], self.outputs[name], self.tolerance)
        if found.agrees or not self.lenient or name not in self.own_errors:
            return found, math.nan
        own = self.own_errors[name]
        return difference(outputs[name], self.outputs[name], self.tolerance, own), own

    def rows(self, graph: Graph | Pipeline | None, backend: str) -> list[dict[str, object]]:
        """A row for each output of the graph, or else of the model itself, on a back end."""
        if isinstance(graph, Pipeline):
            outputs, placement = run_pipeline(graph, self.feeds, backend, execute, self.noise)
        else:
            outputs, placement = execute(graph or self.model, self.feeds, backend)
        judged = {name: self._judge(name, outputs) for name in self.outputs}
        first = ""
        if not all(found.agrees for found, _ in judged.values()) and not isinstance(graph, Pipeline):
            with contextlib.suppress(BackendError, ShapeError):
                first = first_divergence(self.known, graph, self.feeds, backend, self.tolerance, self.lenient)
        return [
            {
                "model": self.model.name,
                "sizes": sizes_text(self.sizes),
                "backend": backend,
                "subject": "original" if graph is None else "converted",
                "output": name,
                "dtype": self.outputs[name].dtype.name,
                **found._asdict(),
                "first_divergence": "" if found.agrees else first or "unknown",
                **placement._asdict(),
                "reference_error": own_error,
            }
            for name, (found, own_error) in judged.items()
        ]


def _made_feeds(known: Model | Shapes, graph: Graph, point: Point, seed: int) -> Values:
    if isinstance(known, Model):
        return {**graph.provenance.values, **make_feeds(graph, point, seed=seed)}
    feeds = make_feeds(known, valid_for_both(point, known.constraints, graph.constraints), seed=seed)
    return {**feeds, **graph.provenance.values, **known.pinned_values}


def _pipeline_feeds(shapes: Shapes, pipeline: Pipeline, point: Point, seed: int) -> Values:
    first = next(iter(pipeline.graphs), None)
    if first is None:
        return make_feeds(shapes, point, seed=seed)
    sizes = valid_for_both(point, shapes.constraints, first.constraints)
    return make_feeds(shapes, {name: size for name, size in sizes.items() if name in shapes.symbols}, seed=seed)


def compare(
    model: ModelLike,
    graph: Subject | Pipeline | None = None,
    *,
    dims: DimsOrSizes | None = None,
    sizes: Sizes | None = None,
    backends: str | Iterable[str] = "cpu",
    feeds: Mapping[str, Any] | None = None,
    values: Values | None = None,
    seed: int = 0,
    tolerance: float | None = None,
) -> Comparison:
    """Run a model and its converted graph on some back ends, against the model on onnxruntime's CPU provider.

    `dims` and `values` constrain the model, as for `infer`. Without `graph`, it is converted for each back end.
    `sizes` are the points to run at: a list of dicts, or one dict whose values may be lists. Without `sizes`, the
    numbers and lists in `dims` are the points. The feeds are made from `seed`, unless `feeds` gives your own.
    onnxruntime's optimiser and TF32 are off. `graph` may be a pipeline, which gets the noise that the model drew.
    """
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and float(tolerance) >= 0):
        raise LabError(f"tolerance must be a number of at least 0, such as 1e-3, not {tolerance!r}.")
    plan, places = read_plan(dims, sizes), backend_list(backends)
    if not plan.points and feeds is None:
        raise LabError("There are no sizes to compare at. Leave them out for small valid ones.")
    if graph is not None and (pipeline := pipeline_in(graph)) is not None:
        shapes = infer(model, plan.dims, values={**pipeline.values, **(values or {})})
        every = [_pipeline_feeds(shapes, pipeline, point, seed) for point in plan.points] if feeds is None else [feeds]
        noise = [entry.name for entry in pipeline.noise]
        references = (_Reference(shapes, each, tolerance, noise) for each in every)
        result = Comparison([row for each in references for place in places for row in each.rows(pipeline, place)])
        stamp(result, shapes.model, seed=seed, tf32=False)
        return result
    assert not isinstance(graph, Pipeline)
    model = plan.applied_to(model)
    known: Model | Shapes
    if graph is None:
        known = infer(model, plan.dims, values=values)
        graphs = Graphs(known, plan.pins)
    elif (given := graph_in(graph)) is not None:
        known, graphs = open_model(model, plan.dims, values), Graphs(given)
    else:
        raise LabError("The second argument of compare is the WebNN graph. Leave it out to convert the model.")
    points = plan.points
    if feeds is not None:
        points = [{}]
    elif points == [{}] and graph is None and isinstance(known, Shapes):
        points = [dict(typical_sizes(model, known))]
    rows, first_graph = [], graphs[places[0]]
    for point in points:
        if feeds is None:
            reference = _Reference(known, _made_feeds(known, first_graph, point, seed), tolerance)
        else:
            reference = _Reference(known, with_pinned(first_graph, feeds), tolerance)
        for backend in places:
            if backend != "cpu" and not is_browser(backend):
                rows += reference.rows(None, backend)
            rows += reference.rows(graphs[backend], backend)
    result = Comparison(rows)
    stamp(result, reference.model, seed=seed, tf32=False)
    return result

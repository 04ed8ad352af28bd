"""`run` and `backends`."""

from __future__ import annotations

import weakref
from collections.abc import Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from webnn_lab.analysis.opening import Subject, graph_in, open_model, pipeline_in
from webnn_lab.backend import providers
from webnn_lab.backend.browser import BrowserSession, for_context
from webnn_lab.backend.browser import is_browser as is_browser
from webnn_lab.backend.browser_process import TURN
from webnn_lab.backend.feeds import check_agreement, graph_feeds, model_feeds, shapes_feeds
from webnn_lab.backend.graphs import converted_for
from webnn_lab.backend.native import NativeSession
from webnn_lab.backend.pipelines import run_pipeline
from webnn_lab.backend.polyfilled import NOT_FOR_TIMING, is_polyfill, run_polyfilled
from webnn_lab.backend.session import UNVERIFIED, Feeds, Outputs, Placement, Run, Session
from webnn_lab.base.errors import BackendError
from webnn_lab.formats.onnx_writer import NeedsSizes
from webnn_lab.inference.resolve import infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.stages.pipeline import Pipeline
from webnn_lab.models.model import Model
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.checks import verify
from webnn_lab.webnn.graph import Graph

if TYPE_CHECKING:
    import pandas as pd

BROWSERS = ("browser", "browser:gpu", "browser:npu")
_last_session: weakref.WeakKeyDictionary[Model | Graph, tuple[str, Session]] = weakref.WeakKeyDictionary()


def backend_list(backends: str | Iterable[str]) -> list[str]:
    chosen = list(backends) if isinstance(backends, Iterable) and not isinstance(backends, str) else [backends]
    if not chosen:
        raise BackendError("No back end is given. backends() shows those of this machine.")
    return chosen


def open_session(
    subject: Model | Graph, dims: Mapping[str, int], backend: str, *, optimize: bool, tf32: bool = False
) -> Session:
    """A graph for today's WebNN is built for these sizes. A model, or a graph for the proposal, serves all sizes."""
    if is_polyfill(backend):
        raise BackendError(NOT_FOR_TIMING)
    if is_browser(backend):
        if not isinstance(subject, Graph):
            raise BackendError("A browser runs WebNN graphs, not ONNX models. Convert the model first.")
        return BrowserSession(subject, dims, backend)
    if isinstance(subject, Model) or subject.is_static or subject.target == "proposal":
        try:
            return NativeSession(subject, backend, optimize=optimize, tf32=tf32)
        except NeedsSizes:
            assert isinstance(subject, Graph)
    session = NativeSession(subject.specialize(dims), backend, optimize=optimize, tf32=tf32)
    session.dims = dict(dims)
    return session


def execute(subject: Model | Shapes | Graph, feeds: Mapping[str, Any], backend: str) -> Run:
    """Check the feeds and run once, without onnxruntime's optimiser."""
    if isinstance(subject, Graph):
        arrays, dims = graph_feeds(subject, feeds)
    elif isinstance(subject, Shapes):
        arrays, dims = shapes_feeds(subject, feeds)
    else:
        arrays, dims = model_feeds(subject, feeds)
    if isinstance(subject, Graph):
        return _execute_graph(subject, arrays, dims, backend, given=feeds.keys())
    if is_browser(backend):
        return execute(converted_for(subject, arrays, dims, backend), arrays, backend)
    return _execute_natively(subject.model if isinstance(subject, Shapes) else subject, arrays, dims, backend)


def _execute_graph(graph: Graph, feeds: Feeds, dims: Mapping[str, int], backend: str, given: Container[str]) -> Run:
    """The graph's checks on its inputs come before the run, and those on computed tensors after it."""
    if is_browser(backend) and not is_polyfill(backend):
        graph = for_context(graph, dims, backend)
    exposed, at = graph.exposed, Evaluator(dims)
    verify(graph, [(check, feeds[name]) for name, check in exposed.inputs if name in given], at)
    running = exposed.graph or graph
    if is_polyfill(backend):
        outputs, placement = run_polyfilled(running, feeds, backend)
    elif is_browser(backend):
        with TURN, BrowserSession(running, dims, backend) as page:
            outputs, placement = page.run(feeds), page.placement
    else:
        outputs, placement = _execute_natively(running, feeds, dims, backend)
    verify(graph, [(check, outputs[name]) for name, check in exposed.outputs], at)
    added = {name for name, _ in exposed.outputs}
    return Run({name: x for name, x in outputs.items() if name not in added}, placement)


def _execute_natively(subject: Model | Graph, feeds: Feeds, dims: Mapping[str, int], backend: str) -> Run:
    """The last session is kept for as long as its subject lives."""
    providers.find_provider(backend)
    used, session = _last_session.pop(subject, (None, None))
    if session is not None and (used != backend or session.dims not in (None, dims)):
        session.close()
        session = None
    try:
        session = session or open_session(subject, dims, backend, optimize=False)
        outputs = session.run(feeds)
    except BackendError:
        if session is not None:
            session.close()
        if isinstance(subject, Model):  # if the sizes or the graph are the cause, ours is the better message
            check_agreement(subject, feeds)
            infer(subject, dims)
        raise
    _last_session[subject] = backend, session
    return Run(outputs, session.placement)


def run(subject: Subject | Pipeline, feeds: Mapping[str, Any], backend: str = "cpu") -> Outputs:
    """Run a model, a graph or a pipeline, and return its outputs by name. onnxruntime's optimiser is off.

    `backend` is "cpu", "cuda", "webgpu", "browser" (or "browser:gpu", "browser:npu"), "polyfill" (the proposal's
    JavaScript in a browser), or the onnxruntime name of any installed provider.
    One that is not really there raises BackendError. With a `Shapes` or an `Entry`, the feeds
    must keep to its `dims`, and its `values` need no feed.
    """
    if (pipeline := pipeline_in(subject)) is not None:
        return run_pipeline(pipeline, feeds, backend, execute).outputs
    assert not isinstance(subject, Pipeline)
    opened = subject if isinstance(subject, Graph) else graph_in(subject) or open_model(subject)
    return execute(opened, feeds, backend).outputs


def probe(backend: str) -> Placement:
    """Where a back end really computes, found by running a small product on it."""
    b = Builder()
    graph = b.build({"y": b.matmul(b.input("x", "float32", [4, 4]), b.constant(np.eye(4, dtype=np.float32)))})
    return execute(graph, {"x": np.ones((4, 4), np.float32)}, backend).placement


class _Availability(NamedTuple):
    backend: str
    available: bool
    provider: str = ""
    device: str = ""
    software_adapter: bool | None = None
    note: str = ""


def _availability(backend: str) -> _Availability:
    try:
        place = probe(backend)
    except BackendError as error:
        return _Availability(backend, False, note=str(error))
    notes = [] if is_browser(backend) else [providers.overwritten_install()]
    if place.device == UNVERIFIED:
        notes.append("It runs, but does not say on which device.")
    note = " ".join(filter(None, notes))
    return _Availability(backend, True, place.provider, place.device, place.software_adapter, note)


def backends() -> pd.DataFrame:
    """What works on this machine and on which device; and for the rest, what to install."""
    import pandas as pd

    rows: dict[str, _Availability] = {}
    for backend in [*providers.PROVIDERS, *BROWSERS, *providers.other_providers()]:
        if backend in BROWSERS[1:] and not rows["browser"].available:
            rows[backend] = _Availability(backend, False, note="See browser.")
        else:
            rows[backend] = _availability(backend)
    return pd.DataFrame(list(rows.values()))

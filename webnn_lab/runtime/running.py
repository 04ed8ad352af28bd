"""`run` and `backends`."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from webnn_lab.base.errors import BackendError
from webnn_lab.formats.files import read_graph
from webnn_lab.formats.onnx_writer import NeedsSizes
from webnn_lab.inference.resolve import infer, load
from webnn_lab.lowering.convert import convert
from webnn_lab.models.loading import Source
from webnn_lab.models.model import Model
from webnn_lab.runtime import providers
from webnn_lab.runtime.browser import BrowserSession
from webnn_lab.runtime.feeds import check_agreement, graph_feeds, model_feeds
from webnn_lab.runtime.native import NativeSession
from webnn_lab.runtime.session import Feeds, Placement, Session
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.graph import Graph

if TYPE_CHECKING:
    import pandas as pd

Subject: TypeAlias = Source | Graph
_last_session: weakref.WeakKeyDictionary[Model | Graph, tuple[Any, Session]] = weakref.WeakKeyDictionary()


def is_browser(backend: str) -> bool:
    if not isinstance(backend, str):
        raise BackendError(f'A back end is a name such as "cpu" or "browser", not {backend!r}.')
    return backend.partition(":")[0] == "browser"


def backend_list(backends: str | Iterable[str]) -> list[str]:
    chosen = list(backends) if isinstance(backends, Iterable) and not isinstance(backends, str) else [backends]
    if not chosen:
        raise BackendError("No back end is given. backends() shows those of this machine.")
    return chosen


def open_subject(subject: Subject) -> Model | Graph:
    if isinstance(subject, str | os.PathLike) and os.fspath(subject).endswith((".webnn", ".json")):
        return read_graph(subject)
    return subject if isinstance(subject, Graph) else load(subject)


def open_session(subject: Model | Graph, dims: Mapping[str, int], backend: str, tf32: bool = False) -> Session:
    """A graph for today's WebNN is built for these sizes. A model, or a graph for the proposal, serves all sizes."""
    if is_browser(backend):
        if not isinstance(subject, Graph):
            raise BackendError("A browser runs WebNN graphs, not ONNX models. Convert the model first.")
        return BrowserSession(subject, dims, backend)
    if isinstance(subject, Model) or subject.is_static or subject.target == "proposal":
        try:
            return NativeSession(subject, backend, tf32=tf32)
        except NeedsSizes:
            assert isinstance(subject, Graph)
    session = NativeSession(subject.specialize(dims), backend, tf32=tf32)
    session.dims = dict(dims)
    return session


def converted_for(model: Model, feeds: Feeds, dims: Mapping[str, int]) -> Graph:
    """The model converted for just these sizes, and for these values of inputs that choose a branch."""
    chooses = any(node.op == "If" for node in model.body.nodes)
    flags = {
        name: x
        for name, x in feeds.items()
        if (chooses and x.dtype == bool and x.size == 1) or name not in model.inputs
    }
    return convert(model, dims, values=flags)


def execute(subject: Model | Graph, feeds: Mapping[str, Any], backend: str) -> tuple[dict[str, Any], Placement]:
    """The outputs, and where they were computed. The last native session is kept for as long as its subject lives."""
    arrays, dims = graph_feeds(subject, feeds) if isinstance(subject, Graph) else model_feeds(subject, feeds)
    if is_browser(backend):
        with open_session(
            subject if isinstance(subject, Graph) else converted_for(subject, arrays, dims), dims, backend
        ) as page:
            return page.run(arrays), page.placement
    providers.find_provider(backend)
    used, session = _last_session.pop(subject, (None, None))
    if session is None or used != backend or session.dims not in (None, dims):
        if session is not None:
            session.close()
        session = None
    try:
        session = session or open_session(subject, dims, backend)
        outputs = session.run(arrays)
    except BackendError:
        if session is not None:
            session.close()
        if isinstance(subject, Model):  # if the sizes or the graph are the cause, ours is the better message
            check_agreement(subject, arrays)
            infer(subject, dims)
        raise
    _last_session[subject] = backend, session
    return outputs, session.placement


def run(subject: Subject, feeds: Mapping[str, Any], backend: str = "cpu") -> dict[str, Any]:
    """Run a model or a graph, and return its outputs by name.

    `backend` is "cpu", "cuda", "webgpu", "browser" (or "browser:gpu", "browser:npu"), or the onnxruntime name of any
    installed provider. One that is not really there raises BackendError.
    """
    return execute(open_subject(subject), feeds, backend)[0]


def probe(backend: str) -> Placement:
    """Where a back end really computes, found by running a small product on it."""
    b = Builder()
    graph = b.build({"y": b.matmul(b.input("x", "float32", [4, 4]), b.constant(np.eye(4, dtype=np.float32)))})
    return execute(graph, {"x": np.ones((4, 4), np.float32)}, backend)[1]


def backends() -> pd.DataFrame:
    """What works on this machine and on which device; and for the rest, what to install."""
    import pandas as pd

    others = providers.other_providers()
    rows: list[dict[str, Any]] = []
    for backend in [*providers.PROVIDERS, "browser", "browser:gpu", "browser:npu", *others]:
        row: dict[str, Any] = {
            "backend": backend,
            "available": False,
            "provider": "",
            "device": "",
            "software_adapter": None,
        }
        try:
            if backend.startswith("browser:") and not rows[3]["available"]:
                raise BackendError("See browser.")
            place = probe(backend)
            note = "" if is_browser(backend) else providers.overwritten_install() or ""
            row.update(
                available=True,
                provider=place.provider,
                device=place.device,
                software_adapter=place.software_adapter,
                note=note,
            )
        except BackendError as error:
            row["note"] = str(error)
        rows.append(row)
    return pd.DataFrame(rows)

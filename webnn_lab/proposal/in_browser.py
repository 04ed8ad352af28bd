"""Runs JavaScript under the polyfill in the shared browser: a script in a worker of its own, or a graph's module.

The second is the "polyfill" back end, which builds a graph once and dispatches it at any size.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from webnn_lab.backend.browser import device_of, placement_in, receive, send, serve, temporary_stem
from webnn_lab.backend.browser_process import TURN, Browser, browser_with, shared_browser
from webnn_lab.backend.machine import scratch_errors
from webnn_lab.backend.session import Feeds, Placement
from webnn_lab.passes.dynamic import make_dynamic
from webnn_lab.proposal.polyfill.module import polyfill
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Array, numpy_type

POLYFILL_FILE = "webnn-polyfill.js"


def with_polyfill() -> Browser:
    """The shared browser, with the polyfill in its folder."""
    with TURN, scratch_errors():
        browser = shared_browser()
        if not (browser.folder / POLYFILL_FILE).exists():
            (browser.folder / POLYFILL_FILE).write_text(polyfill(), "utf-8")
        return browser


def call_in_worker(module: str, function: str, argument: Mapping[str, object], seconds: float | None = None) -> Any:
    """What a function of a module, which is given as text, returns. The module may import the polyfill's file."""
    with TURN, scratch_errors():
        browser = with_polyfill()
        with temporary_stem(browser, "script") as stem:
            (browser.folder / f"{stem}.js").write_text(module, "utf-8")
            return browser.call_in_worker(function, f"{stem}.js", argument, seconds=seconds)


def _for_all_sizes(graph: Graph) -> Graph:
    """A graph whose module builds without being given sizes, and keeps the outputs that are empty."""
    if graph.target == "proposal":
        return graph
    if "dynamic" not in graph.memo:
        graph.memo["dynamic"] = make_dynamic(graph.with_formulas)
    dynamic: Graph = graph.memo["dynamic"]
    return dynamic


def run_polyfilled(graph: Graph, feeds: Feeds, backend: str, workarounds: bool) -> tuple[dict[str, Array], Placement]:
    """The outputs, in the shapes that the page's `computeShapes` gives, and where they were computed."""
    device, graph = device_of(backend), _for_all_sizes(graph)
    dtypes = {name: x.dtype for name, x in graph.inputs.items() if x in graph.consumers}
    arrays = {name: feeds[name].astype(numpy_type(dtype), copy=False) for name, dtype in dtypes.items()}
    with TURN:
        browser_with("polyfilled.js", __package__)
        browser = with_polyfill()
        with temporary_stem(browser, "polyfilled") as run:
            answer = browser.call(
                "run",
                "polyfilled.js",
                id=run,
                stem=serve(browser, graph, workarounds),
                device=device,
                emptyTensors=graph.settings.empty_tensors,
                inputs=send(browser, run, arrays),
                inputTypes=dtypes,
                outputTypes={name: x.dtype for name, x in graph.outputs.items()},
            )
            received = receive(browser, run, answer["outputs"], graph)
    outputs = {name: received[name] for name in graph.outputs}  # JavaScript puts names that are numbers first
    placement = placement_in(browser, device, answer["devices"])
    how = "under the polyfill" if answer["polyfilled"] else "with its own dynamic shapes"
    return outputs, placement._replace(provider=f"{placement.provider} {how}")

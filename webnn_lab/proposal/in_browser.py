"""Runs JavaScript under the polyfill in the shared browser: a script in a worker of its own, or a graph's module.

The second is the "polyfill" back end, which builds a graph once and dispatches it at any size.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, BinaryIO

from webnn_lab.backend.browser import device_of, placement_in, serve
from webnn_lab.backend.browser_process import TURN, Browser, browser_with
from webnn_lab.backend.machine import scratch_errors
from webnn_lab.backend.session import Feeds, Placement
from webnn_lab.passes.dynamic import make_dynamic
from webnn_lab.proposal.polyfill.module import polyfill
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Array, byte_length, numpy_type, pack, unpack

POLYFILL_FILE = "webnn-polyfill.js"
_serial = itertools.count()


def with_polyfill(script: str) -> Browser:
    """The shared browser, with the polyfill and one of this package's scripts in its folder."""
    with TURN, scratch_errors():
        browser = browser_with(script, __package__)
        if not (browser.folder / POLYFILL_FILE).exists():
            (browser.folder / POLYFILL_FILE).write_text(polyfill(), "utf-8")
        return browser


def call_in_worker(module: str, function: str, argument: Mapping[str, object], seconds: float | None = None) -> Any:
    """What a function of a module, which is given as text, returns. The module may import the polyfill's file."""
    with TURN, scratch_errors():
        browser = with_polyfill("isolated.js")
        path = browser.folder / f"script{next(_serial)}.js"
        try:
            path.write_text(module, "utf-8")
            return browser.call(
                "callInWorker",
                "isolated.js",
                address=f"./{path.name}",
                name=function,
                argument=argument,
                seconds=seconds,
            )
        finally:
            path.unlink(missing_ok=True)


def _for_all_sizes(graph: Graph) -> Graph:
    """A graph whose module builds without being given sizes, and keeps the outputs that are empty."""
    if graph.target == "proposal":
        return graph
    if "dynamic" not in graph.memo:
        graph.memo["dynamic"] = make_dynamic(graph.with_formulas)
    dynamic: Graph = graph.memo["dynamic"]
    return dynamic


def _write_inputs(graph: Graph, feeds: Feeds, file: BinaryIO) -> list[dict[str, object]]:
    """Write the feeds that the module reads, and say where each lies."""
    inputs: list[dict[str, object]] = []
    for name, x in graph.inputs.items():
        if x in graph.consumers:
            offset = file.tell()
            length = file.write(pack(feeds[name].astype(numpy_type(x.dtype), copy=False)))
            inputs.append(
                {"name": name, "dataType": x.dtype, "shape": feeds[name].shape, "offset": offset, "length": length}
            )
    return inputs


def run_polyfilled(graph: Graph, feeds: Feeds, backend: str, workarounds: bool) -> tuple[dict[str, Array], Placement]:
    """The outputs, in the shapes that the page's `computeShapes` gives, and where they were computed."""
    device, graph = device_of(backend), _for_all_sizes(graph)
    with TURN, scratch_errors():
        browser = with_polyfill("polyfilled.js")
        stem, name = serve(browser, graph, workarounds), f"polyfilled{next(_serial)}"
        sent, received = browser.folder / f"{name}.in", browser.folder / f"{name}.out"
        try:
            with sent.open("wb") as file:
                inputs = _write_inputs(graph, feeds, file)
            answer = browser.call(
                "run",
                "polyfilled.js",
                id=name,
                stem=stem,
                served=[stem for _, stem in browser.served],
                device=device,
                emptyTensors=graph.settings.empty_tensors,
                inputs=inputs,
                outputs=[{"name": key, "dataType": x.dtype} for key, x in graph.outputs.items()],
            )
            outputs, types = {}, graph.types(graph.outputs)
            with received.open("rb") as results:
                for (key, x), shape in zip(graph.outputs.items(), answer["shapes"]):
                    array = unpack(results.read(byte_length(x.dtype, shape)), x.dtype, tuple(shape))
                    outputs[key] = array.astype(numpy_type(types[key]))
        finally:
            sent.unlink(missing_ok=True)
            received.unlink(missing_ok=True)
    placement = placement_in(browser, device, answer["devices"])
    how = "under the polyfill" if answer["polyfilled"] else "with its own dynamic shapes"
    return outputs, placement._replace(provider=f"{placement.provider} {how}")

"""The "polyfill" back end: the proposal's own JavaScript in a browser, built once and dispatched at any size."""

from __future__ import annotations

import itertools
import weakref
from typing import BinaryIO

from webnn_lab.backend.browser import device_of, placement_in, serve
from webnn_lab.backend.browser_process import TURN
from webnn_lab.backend.scratch import scratch_errors
from webnn_lab.backend.scripts import browser_with
from webnn_lab.backend.session import Feeds, Placement
from webnn_lab.passes.dynamic import make_dynamic
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Array, byte_length, numpy_type, pack, unpack

NOT_FOR_TIMING = (
    "The polyfill builds a static graph for each set of sizes, so its times say nothing about the proposal. "
    'It serves run and compare. Time "browser" instead.'
)
_serial = itertools.count()
_dynamic_forms: weakref.WeakKeyDictionary[Graph, Graph] = weakref.WeakKeyDictionary()


def is_polyfill(backend: str) -> bool:
    return isinstance(backend, str) and backend.partition(":")[0] == "polyfill"


def _for_all_sizes(graph: Graph) -> Graph:
    """A graph whose module builds without being given sizes, and keeps the outputs that are empty."""
    if graph.target == "proposal":
        return graph
    if graph not in _dynamic_forms:
        _dynamic_forms[graph] = make_dynamic(graph.with_formulas)
    return _dynamic_forms[graph]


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


def run_polyfilled(graph: Graph, feeds: Feeds, backend: str) -> tuple[dict[str, Array], Placement]:
    """The outputs, in the shapes that the page's `computeShapes` gives, and where they were computed."""
    device, graph = device_of(backend), _for_all_sizes(graph)
    with TURN, scratch_errors():
        browser = browser_with("polyfilled.js")
        stem, name = serve(browser, graph), f"polyfilled{next(_serial)}"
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

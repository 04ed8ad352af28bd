"""Sessions on a browser's WebNN, through the JavaScript module that users get."""

from __future__ import annotations

import contextlib
import itertools
import json
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from webnn_lab.base.errors import BackendError, unknown_name
from webnn_lab.formats import sidecars
from webnn_lab.formats.names import Names
from webnn_lab.runtime.browser_process import Browser, shared_browser
from webnn_lab.runtime.session import Feeds, Placement, Session, Timing
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import byte_length, numpy_type, pack, unpack

_KEPT_GRAPHS = 2
_serial = itertools.count()


def device_of(backend: str) -> str:
    device = backend.partition(":")[2] or "cpu"
    if device not in ("cpu", "gpu", "npu"):
        raise BackendError(unknown_name("WebNN device", device, ["cpu", "gpu", "npu"]))
    return device


def serve(browser: Browser, graph: Graph) -> str:
    """Put a graph's module and weights in the browser's folder, once, and return the files' stem."""
    known, stem = browser.served.get(id(graph), (lambda: None, ""))
    if known() is graph:
        return stem
    for key in [*list(browser.served)[: 1 - _KEPT_GRAPHS], id(graph)]:
        if key in browser.served:
            browser.call("forget", stem=(old := browser.served.pop(key)[1]))
            for path in browser.folder.glob(f"{old}.*"):
                path.unlink()
    stem = f"graph{next(_serial)}"
    weights = {key: operand.weight for operand, key in Names(graph).keys.items() if operand.weight}
    (browser.folder / f"{stem}.js").write_text(graph.to_js(), "utf-8")
    (browser.folder / f"{stem}.json").write_text(json.dumps(sidecars.manifest_of(weights)), "utf-8")
    with (browser.folder / f"{stem}.weights").open("wb") as file:
        sidecars.write_weights(file, weights, safetensors=False)
    browser.served[id(graph)] = weakref.ref(graph), stem
    return stem


class BrowserSession(Session):
    """A graph, built at one set of sizes."""

    def __init__(self, graph: Graph, dims: Mapping[str, int], backend: str = "browser") -> None:
        device = device_of(backend)
        if graph.target == "proposal":  # no browser has it yet
            graph = graph.specialize(dims)
        self.browser, self.id, self.types = shared_browser(), f"run{next(_serial)}", graph.provenance.types
        at = Evaluator(dims)
        shapes = {name: tuple(map(at, x.dims)) for name, x in graph.outputs.items()}
        self.blank = {
            name: np.empty(shapes[name] if 0 in shapes[name] else 0, numpy_type(x.dtype))
            for name, x in graph.outputs.items()
        }
        self.built: dict[str, Any] = {"seconds": 0.0, "devices": None, "inputs": [], "outputs": []}
        if any(0 not in shape for shape in shapes.values()):
            self.built = self.browser.call(
                "build", id=self.id, stem=serve(self.browser, graph), dims=dict(dims), device=device
            )
        self.build_seconds = self.built["seconds"]
        devices = self.built["devices"]
        elsewhere = 0 if devices == [device] else None
        self.placement = Placement(
            f"WebNN in Chromium {self.browser.version}",
            "+".join(devices or ["unknown"]),
            elsewhere,
            None if devices != ["cpu"] else False,
        )
        if devices and device not in devices:
            self.close()
            raise BackendError(
                f"The browser's {device} context runs on the {' and '.join(devices)}: it has no {device} for WebNN."
            )

    def first(self, feeds: Feeds) -> float:
        self._bind(feeds)
        return self.time().run

    def _bind(self, feeds: Feeds) -> None:
        with (self.browser.folder / f"{self.id}.in").open("wb") as file:
            file.writelines(
                pack(feeds[name].astype(numpy_type(dtype), copy=False)) for name, dtype, _ in self.built["inputs"]
            )
        self.browser.call("bind", id=self.id)

    def time(self) -> Timing:
        return Timing(self.browser.call("run", id=self.id, keep=False), None)

    def run(self, feeds: Feeds) -> dict[str, Any]:
        results = dict(self.blank)
        if self.built["outputs"]:
            self._bind(feeds)
            self.run_seconds = self.browser.call("run", id=self.id, keep=True)
            data, offset = memoryview((self.browser.folder / f"{self.id}.out").read_bytes()), 0
            for name, dtype, shape in self.built["outputs"]:
                results[name] = unpack(
                    data[offset : (offset := offset + byte_length(dtype, shape))], dtype, tuple(shape)
                )
        return {name: array.astype(self.types.get(name, array.dtype)) for name, array in results.items()}

    def close(self) -> None:
        if self.browser.alive:
            with contextlib.suppress(BackendError):
                self.browser.call("close", id=self.id)
            for path in self.browser.folder.glob(f"{self.id}.*"):
                path.unlink()

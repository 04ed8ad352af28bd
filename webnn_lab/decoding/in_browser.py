"""Generation in a browser, by the `Decoder` of the module that users get."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from webnn_lab.backend.browser import device_of
from webnn_lab.backend.browser_process import TURN, Browser
from webnn_lab.backend.scratch import scratch_errors
from webnn_lab.backend.scripts import browser_with
from webnn_lab.backend.session import UNVERIFIED, Placement
from webnn_lab.base.errors import BackendError
from webnn_lab.base.saving import write_together
from webnn_lab.decoding.generation import Contender, Task, Trace
from webnn_lab.decoding.graphs import DecoderGraphs

_SCRIPT = "generation.js"
_SECONDS_A_CALL = 2
_serial = itertools.count()


class ServedDecoder:
    """A decoder's files in the browser's folder."""

    def __init__(self, browser: Browser, stem: str, task: Task) -> None:
        self.browser, self.stem, self.task = browser, stem, task
        self.inputs: list[dict[str, object]] = []
        with scratch_errors(), (browser.folder / f"{stem}.in").open("wb") as file:
            for name, x in task.feeds.items():
                self.inputs.append({"name": name, "shape": x.shape, "offset": file.tell(), "length": x.size})
                file.write(x.astype(np.float64).tobytes())

    def _options(self, strategy: Contender) -> dict[str, object]:
        if strategy == "fixed":
            return {"capacity": self.task.maximum}
        if strategy == "buckets":
            return {"capacity": self.task.maximum, "bucket": self.task.bucket}
        return {"pad": False}

    def generate(self, backend: str, strategy: Contender) -> Trace:
        task, device, trace = self.task, device_of(backend), Trace()
        with TURN, contextlib.ExitStack() as stack:
            stack.callback(self._finish)
            loading = self.browser.call(
                "start",
                _SCRIPT,
                stem=self.stem,
                device=device,
                options=self._options(strategy),
                prompt=task.prompt,
                maxTokens=task.tokens,
                inputs=self.inputs,
            )
            while len(trace.tokens) < task.tokens:
                answer = self.browser.call("advance", _SCRIPT, stem=self.stem, seconds=_SECONDS_A_CALL)
                for token, building, running in answer["steps"]:
                    trace.tokens.append(token)
                    trace.building.append(building)
                    trace.running.append(running)
        trace.building[0] += loading
        trace.builds, devices = answer["builds"], answer["devices"]
        trace.placement = Placement(
            provider=f"WebNN in Chromium {self.browser.version}",
            device="+".join(devices or [UNVERIFIED]),
            nodes_elsewhere=0 if devices == [device] else None,
            software_adapter=False if devices == ["cpu"] else None,
        )
        notes = [] if devices else [f"The browser was asked for its {device}, but does not say which device it used."]
        if beyond := answer["bytesBeyond"]:
            notes.append(
                f"Weights of {beyond / 1e6:.0f} MB as floats are beyond the budget, and unpacked at each step."
            )
        trace.note = " ".join(notes)
        return trace

    def _finish(self) -> None:
        if self.browser.alive:
            with contextlib.suppress(BackendError):
                self.browser.call("finish", _SCRIPT, stem=self.stem)


@contextlib.contextmanager
def served(graphs: DecoderGraphs, task: Task) -> Iterator[ServedDecoder]:
    browser, stem = browser_with(_SCRIPT, __package__), f"decoder{next(_serial)}"
    try:
        write_together(graphs.page_files(browser.folder / f"{stem}.js"))
        yield ServedDecoder(browser, stem, task)
    finally:
        for path in browser.folder.glob(f"{stem}.*"):
            path.unlink(missing_ok=True)

"""Runs JavaScript in the shared browser, in a worker of its own, so that it can change nothing for other runs."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from importlib import resources
from typing import Any

from webnn_lab.backend.browser_process import TURN, Browser, shared_browser
from webnn_lab.backend.scratch import scratch_errors
from webnn_lab.proposal.polyfill.module import polyfill

POLYFILL_FILE = "webnn-polyfill.js"
_serial = itertools.count()


def browser_with(script: str, package: str = __package__) -> Browser:
    """The shared browser, with the polyfill and one of a package's scripts in its folder."""
    with TURN, scratch_errors():
        browser = shared_browser()
        if not (browser.folder / script).exists():
            (browser.folder / POLYFILL_FILE).write_text(polyfill(), "utf-8")
            (browser.folder / script).write_bytes(resources.files(package).joinpath(script).read_bytes())
        return browser


def call_in_worker(module: str, function: str, argument: Mapping[str, object], seconds: float | None = None) -> Any:
    """What a function of a module, which is given as text, returns. The module may import the polyfill's file."""
    with TURN, scratch_errors():
        browser = browser_with("isolated.js")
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

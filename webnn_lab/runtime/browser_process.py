"""Finds a browser whose WebNN works, and keeps one running for this Python process."""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from webnn_lab.base.errors import BackendError
from webnn_lab.runtime.browser_worker import kill_tree

TEST_BROWSER = Path.home() / ".cache" / "webnn-lab" / "chromium-158" / "chromium"
HOW_TO_GET = (
    "Install a recent Chrome or Edge, or set WEBNN_LAB_BROWSER to the path of a browser with WebNN. "
    "On Linux, `make browser` fetches a headless build for testing."
)
_COMMANDS = (
    "google-chrome",
    "google-chrome-stable",
    "google-chrome-unstable",
    "microsoft-edge",
    "chrome",
    "msedge",
    "chromium",
    "chromium-browser",
)
_WINDOWS = (
    "Google/Chrome/Application/chrome.exe",
    "Google/Chrome SxS/Application/chrome.exe",
    "Microsoft/Edge/Application/msedge.exe",
)
_MACOS = ("Google Chrome", "Google Chrome Canary", "Microsoft Edge", "Chromium")


def candidates() -> list[str]:
    if chosen := os.environ.get("WEBNN_LAB_BROWSER"):
        return [shutil.which(chosen) or os.path.expanduser(chosen)]
    roots = filter(None, map(os.environ.get, ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")))
    paths: list[str | Path] = [TEST_BROWSER, *filter(None, map(shutil.which, _COMMANDS))]
    paths += [Path(root, path) for root in roots for path in _WINDOWS]
    paths += [f"/Applications/{name}.app/Contents/MacOS/{name}" for name in _MACOS]
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isfile(path)))


def _timeout() -> float:
    given = os.environ.get("WEBNN_LAB_TIMEOUT") or "300"
    if not re.fullmatch(r"\d+(\.\d*)?", given):
        raise BackendError(f"WEBNN_LAB_TIMEOUT must be a number of seconds, not {given!r}.")
    return min(float(given), threading.TIMEOUT_MAX)


class Browser:
    """One browser with one page. Any failure that leaves its state in doubt closes it."""

    def __init__(self, executable: str) -> None:
        self.executable, self.folder = executable, Path(tempfile.mkdtemp(prefix="webnn-lab-"))
        self.served: dict[int, tuple[Any, str]] = {}
        """The graphs whose files are in the folder, oldest first."""
        self._pid: int | None = None
        self._lines: queue.Queue[str] = queue.Queue()
        self._lock = threading.RLock()
        command = [
            sys.executable,
            "-P",
            str(Path(__file__).with_name("browser_worker.py")),
            str(self.folder),
            executable,
        ]
        self._child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            start_new_session=True,
        )
        threading.Thread(target=self._listen, daemon=True).start()
        started = self._exchange(None)
        self._pid, self.version = started["pid"], str(started["version"])

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def _listen(self) -> None:
        assert self._child.stdout is not None
        with self._child.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(json.dumps({"error": "its process ended", "fatal": True}))

    def call(self, function: str, module: str = "page.js", **args: Any) -> Any:
        """Call a function that a module in the folder exports."""
        return self._exchange(json.dumps({"module": f"./{module}", "call": function, "args": args}))

    def _exchange(self, request: str | None) -> Any:
        timeout = _timeout()
        with self._lock:
            try:
                if request is not None and self._child.stdin is not None:
                    print(request, file=self._child.stdin, flush=True)
                answer = json.loads(self._lines.get(timeout=timeout))
            except BaseException as error:  # a timeout, a broken pipe or an interrupt
                self.close(patience=0)
                if isinstance(error, queue.Empty):
                    raise BackendError(
                        f"The browser did not answer in {timeout:g} s, and was closed. "
                        "WEBNN_LAB_TIMEOUT sets that limit."
                    ) from None
                if isinstance(error, OSError | ValueError):
                    raise BackendError("The browser has closed. The next call starts another.") from None
                raise
        if answer.get("fatal"):
            self.close()
        if "error" in answer:
            raise BackendError(f"The browser failed: {answer['error']}")
        return answer["result"]

    def close(self, patience: float = 5) -> None:
        with contextlib.suppress(OSError):
            if self._child.stdin is not None:
                self._child.stdin.close()
        try:
            self._child.wait(patience)
        except subprocess.TimeoutExpired:
            for leader in filter(None, (self._pid, self._child.pid)):
                kill_tree(leader)
            self._child.wait()
        self._pid = None
        shutil.rmtree(self.folder, ignore_errors=True)


_running: list[Browser] = []


def shared_browser() -> Browser:
    """The running browser, or the first on this machine that can create a WebNN context."""
    found = candidates()
    if _running and _running[0].alive and _running[0].executable in found:
        return _running[0]
    close_browser()
    _timeout()  # before anything is started
    if importlib.util.find_spec("playwright") is None:
        raise BackendError(
            f'The browser back end needs Playwright: pip install ".[browser]" in the checkout. {HOW_TO_GET}'
        )
    tried = []
    for executable in found:
        try:
            _running.append(Browser(executable))
            _running[0].call("limits", device="cpu")  # navigator.ml may exist without a back end
            return _running[0]
        except BackendError as error:
            tried.append(f" {Path(executable).name}: {str(error).removeprefix('The browser failed: ').rstrip('.')}.")
            close_browser()
    raise BackendError(f"No browser with working WebNN was found.{''.join(tried)} {HOW_TO_GET}")


@atexit.register
def close_browser() -> None:
    """End the shared browser. The next use starts another."""
    while _running:
        _running.pop().close()

"""Asks onnxruntime for the shapes of a model's tensors in a child process, because some inputs crash it.

The child is a fresh Python that runs this module. multiprocessing would run the user's script again on Windows and
macOS. Requests and answers are pickled, and go through the child's standard input and output.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from webnn_lab.backend.machine import scratch_errors
from webnn_lab.backend.native import NativeSession, OnnxRuntimeError
from webnn_lab.backend.session import Feeds
from webnn_lab.base.errors import BackendError, LabError
from webnn_lab.models.model import Model

_SHAPE_OF = "webnn-lab shape of "
_SIGNALS = {-number: number.name for number in signal.Signals}


class DoesNotRun(Exception):
    """onnxruntime failed or crashed on some feeds."""


class Killed(DoesNotRun):
    """The system ended the child, which says nothing about the model."""


class ShapeProcess:
    """The child starts when it is first needed, and again after a crash."""

    def __init__(self, model: Model, tensors: Sequence[str]) -> None:
        self._model, self._tensors = model, tensors
        self._child: subprocess.Popen[bytes] | None = None
        self._cleanup = contextlib.ExitStack()

    def shapes(self, feeds: Feeds) -> dict[str, list[int]]:
        if self._child is None:
            self._start()
            self._ask((self._model, self._tensors))
        found: dict[str, list[int]] = self._ask(dict(feeds))
        return found

    def _start(self) -> None:
        enter = self._cleanup.enter_context
        with scratch_errors():  # the child's temporary files go here too, so that a crash leaves none behind
            folder = enter(tempfile.TemporaryDirectory(prefix="webnn-lab-", ignore_cleanup_errors=True))
            log = enter(Path(folder, "log").open("w+b"))  # noqa: SIM115
        paths = [*map(os.path.abspath, sys.path), str(Path(__file__).parents[2])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "TMPDIR": folder}
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=environment)
        enter(contextlib.suppress(OSError))  # closing the pipe to a dead child fails if a request is left in it
        self._cleanup.callback(enter(self._child).kill)
        self._log = Path(log.name)

    def _ask(self, request: object) -> Any:
        child = self._child
        assert child is not None and child.stdin is not None and child.stdout is not None
        try:
            pickle.dump(request, child.stdin, pickle.HIGHEST_PROTOCOL)
            child.stdin.flush()
            answer = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            code, log = child.wait(), self._log.read_text("utf-8", "replace").strip()
            self.close()
            if code == 1:  # an exception in Python, not a crash
                raise BackendError(f"The process that runs onnxruntime failed: {log[-500:]}") from None
            if _SIGNALS.get(code) == "SIGKILL":
                raise Killed("Skipped: the system ended onnxruntime's process, probably for lack of memory.") from None
            raise DoesNotRun(f"onnxruntime crashed with {_SIGNALS.get(code, f'the exit code {code:#x}')}.") from None
        if isinstance(answer, Exception):
            raise DoesNotRun(str(answer)) if isinstance(request, dict) else answer
        return answer

    def close(self) -> None:
        self._child = None
        self._cleanup.close()


def _open(model: Model, tensors: Sequence[str]) -> NativeSession:
    """A session whose further outputs are the shapes of these tensors. Unlike the tensors, they take no memory."""
    graph = model.skeleton.graph
    graph.node.extend(onnx.helper.make_node("Shape", [name], [_SHAPE_OF + name]) for name in tensors)
    return NativeSession(model, expose=[_SHAPE_OF + name for name in tensors], optimize=False, frugal=True)


def _serve() -> None:
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what onnxruntime prints must not get among the answers

    def answer(value: object) -> None:
        pickle.dump(value, answers)
        answers.flush()

    model, tensors = pickle.load(requests)
    try:
        session = _open(model, tensors)
    except LabError as error:
        return answer(error)
    answer(None)
    while requests.peek():
        try:
            results = session.run(pickle.load(requests))
            answer({name: results[_SHAPE_OF + name].tolist() for name in tensors})
            del results
        except OnnxRuntimeError as error:
            answer(error)


if __name__ == "__main__":
    _serve()

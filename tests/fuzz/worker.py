"""A process that examines cases, so that a hang or a crash in native code is a Result and not the end of the run."""

import contextlib
import multiprocessing
import os
import signal
import traceback

from fuzz.case import Outcome, Result

WALL_SECONDS = 240
BROWSER_SECONDS = 60
MEMORY_BYTES = 4 << 30


def serve(connection, backends):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process, and then prints its counts
    os.environ["WEBNN_LAB_TIMEOUT"] = str(BROWSER_SECONDS)
    if backends == ["cpu"] and os.name == "posix":  # a browser would inherit the limit, and needs more
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    while request := connection.recv():
        function, arguments = request
        try:
            connection.send(function(*arguments))
        except Exception:
            connection.send(FuzzerError(traceback.format_exc()))


class FuzzerError(Exception):
    """What the fuzzer's own code raised. It ends the run, which would otherwise count graphs that it never checked."""


class Lost(Exception):
    def __init__(self, outcome, detail):
        self.result = Result(outcome, "infer", detail=detail)


class Worker:
    """One process, and so one browser, serves many graphs. It is replaced when it is lost."""

    def __init__(self, backends):
        self.backends, self.process = list(backends), None

    def call(self, function, *arguments, seconds=WALL_SECONDS):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(theirs, self.backends), daemon=True)
            self.process.start()
            theirs.close()
        self.connection.send((function, arguments))
        if not self.connection.poll(seconds):
            self.close(patience=0)
            raise Lost(Outcome.HUNG, f"No answer after {seconds} s")
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            raise Lost(Outcome.CRASHED, f"The process ended with status {self.close()}") from None
        if isinstance(answer, FuzzerError):
            raise answer
        return answer

    def close(self, patience=10):
        """End the process, and return its status. A browser ends by itself when its pipe closes."""
        process, self.process = self.process, None
        if process is None:
            return None
        if process.is_alive() and patience:
            with contextlib.suppress(OSError):
                self.connection.send(None)
        process.join(patience)
        process.kill()
        process.join()
        self.connection.close()
        return process.exitcode

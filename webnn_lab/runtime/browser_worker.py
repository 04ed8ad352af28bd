"""The child process that drives the browser. Playwright's sync API cannot run inside Jupyter's event loop.

It is run as a script with the folder to serve, reads one JSON request a line, and answers each with one line.
It ends, and closes the browser, when its input closes.
"""

from __future__ import annotations

import contextlib
import http.server
import json
import os
import queue
import re
import secrets
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FLAGS = [
    "--enable-features=WebMachineLearningNeuralNetwork",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
_PATIENCE = 4
_TYPES = {".html": "text/html", ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}


def serve(folder: Path) -> tuple[http.server.ThreadingHTTPServer, str]:
    """Serve the files directly in one folder, on 127.0.0.1, under a path that cannot be guessed."""
    token = secrets.token_urlsafe(16)

    class Handler(http.server.BaseHTTPRequestHandler):
        def file(self) -> Path | None:
            match = re.fullmatch(rf"/{token}/(\w[\w.-]*)", self.path)
            return folder / match[1] if match else None

        def answer(self, length: int, kind: str) -> None:
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(length))
            self.send_header("Cache-Control", "no-store")
            # An isolated page gets a finer clock.
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
            self.end_headers()

        def do_GET(self) -> None:
            if (path := self.file()) is None or not path.is_file():
                return self.send_error(404)
            self.answer(path.stat().st_size, _TYPES.get(path.suffix, "application/octet-stream"))
            with path.open("rb") as file:
                self.connection.sendfile(file)

        def do_PUT(self) -> None:
            if (path := self.file()) is None or path.suffix != ".out":
                return self.send_error(404)
            path.write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(0, "text/plain")

        def log_message(self, *args: Any) -> None:
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server, f"http://127.0.0.1:{server.server_port}/{token}/"


def requests(browser_pid: int) -> Iterator[str]:
    """The lines of our input. Once that has closed, a browser that does not end by itself is ended."""
    lines: queue.Queue[str] = queue.Queue()

    def listen() -> None:
        for line in sys.stdin:
            lines.put(line)
        lines.put("")
        time.sleep(_PATIENCE)
        kill_tree(browser_pid)

    threading.Thread(target=listen, daemon=True).start()
    return iter(lines.get, "")


def kill_tree(leader: int) -> None:
    """End a process that leads a group of its own, with all that it started."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True, check=False)
    else:
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def main(folder: Path, executable: str) -> None:
    from playwright.sync_api import Error, sync_playwright

    def reply(**message: Any) -> None:
        print(json.dumps(message), flush=True)

    shutil.copy(Path(__file__).with_name("page.js"), folder)
    (folder / "index.html").write_text("<!doctype html><title>webnn-lab</title>", "utf-8")
    _, address = serve(folder)
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)
            page = browser.new_page()
            page.goto(address + "index.html")
            processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
        except Error as error:
            return reply(error=error.message.split("\n")[0], fatal=True)
        pid = next(process["id"] for process in processes if process["type"] == "browser")
        reply(result={"version": browser.version, "pid": pid})
        for line in requests(pid):
            request = json.loads(line)
            try:
                if request["call"] == "reload":
                    page.close()
                    page = browser.new_page()
                    page.goto(address + "index.html")
                    reply(result=None)
                    continue
                # As text both ways: Playwright's own encoding loses keys such as __proto__.
                script = (
                    "async (line) => { const r = JSON.parse(line); return JSON.stringify(await "
                    "(await import(r.module))[r.call](r.args) ?? null); }"
                )
                reply(result=json.loads(page.evaluate(script, line)))
            except Error as error:
                message = error.message.removeprefix("Page.evaluate: ").split("\n    at ")[0]
                reply(error=message, fatal=not browser.is_connected() or bool(re.search("crash|closed|lost", message)))
        browser.close()


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2])
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)

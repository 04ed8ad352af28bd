"""A browser, and a JupyterLab server of the tests' own on 127.0.0.1."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time

import nbformat
from playwright.sync_api import expect, sync_playwright

from webnn_lab.backend.browser_process import shared_browser
from webnn_lab.backend.browser_worker import FLAGS


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shared_browser().executable, args=FLAGS)


@contextlib.contextmanager
def watched_page(browser, width=1024, height=1000, **options):
    """A page with the `requests` that it made. An exception in one of our scripts fails the test."""
    permissions = ["clipboard-read", "clipboard-write"]
    with browser.new_context(
        viewport={"width": width, "height": height}, permissions=permissions, **options
    ) as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(30_000)
        page.requests = []
        page.on("request", lambda request: page.requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.stack or error.message))
        yield page
        assert [error for error in errors if "blob:" in error or "file:" in error] == []


def photograph(locator, name):
    if folder := os.environ.get("WEBNN_LAB_SCREENSHOTS"):
        locator.screenshot(path=f"{folder}/{name}.png")


class Lab:
    def __init__(self, folder, address, token):
        self.folder, self.address, self.token = folder, address, token
        self.settings = folder / "lab" / "user-settings" / "@jupyterlab" / "apputils-extension"
        self.settings.mkdir(parents=True, exist_ok=True)
        (self.settings / "notification.jupyterlab-settings").write_text(
            '{"fetchNews": "false", "checkForUpdates": false}'
        )

    def open(self, page, name, cells=None, theme="Light"):
        """Open a notebook, which is made from `cells` if they are given."""
        if cells:
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
            notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=kernel)
            nbformat.write(notebook, self.folder / name)
        (self.settings / "themes.jupyterlab-settings").write_text(json.dumps({"theme": f"JupyterLab {theme}"}))
        page.goto(f"{self.address}/lab/workspaces/{secrets.token_hex(4)}/tree/{name}?token={self.token}")
        expect(page.get_by_text("(ipykernel) | Idle")).to_be_visible()
        expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")

    def run(self, page, index):
        cell = page.locator(".jp-Cell").nth(index)
        cell.locator(".cm-content").click()
        page.keyboard.press("Control+Enter")
        return cell.locator(".jp-OutputArea")

    def stop_kernels(self, page):
        headers = {"Authorization": f"token {self.token}"}
        for session in page.request.get(f"{self.address}/api/sessions", headers=headers).json():
            page.request.delete(f"{self.address}/api/sessions/{session['id']}", headers=headers)


@contextlib.contextmanager
def jupyterlab(folder, **variables):
    token = secrets.token_hex(16)
    env = os.environ | {f"JUPYTER_{kind}_DIR": str(folder) for kind in ("CONFIG", "RUNTIME", "DATA")}
    env |= {"JUPYTER_TOKEN": token, **variables}
    flags = ["--ip=127.0.0.1", "--port=0", "--no-browser", "--allow-root", "--LabApp.extension_manager=readonly"]
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *flags, "--log-level=ERROR"], cwd=folder, env=env)
    try:
        while not list(folder.glob("jpserver-*-open.html")):
            assert server.poll() is None
            time.sleep(0.2)
        port = json.loads(next(folder.glob("jpserver-*.json")).read_text())["port"]
        yield Lab(folder, f"http://127.0.0.1:{port}", token)
    finally:
        server.terminate()
        server.wait(60)

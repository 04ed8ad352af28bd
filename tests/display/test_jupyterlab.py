"""The explorer in real JupyterLab, driven as a user would. Screenshots go to WEBNN_LAB_SCREENSHOTS if that is set."""

import json
import os
import secrets
import subprocess
import sys
import time

import nbformat
import pytest

from webnn_lab.runtime.browser_process import shared_browser
from webnn_lab.runtime.browser_worker import FLAGS

CODE = 'import webnn_lab as wl\n\nwl.explore("tiny_decoder", {"batch_size": 1, "past_sequence_length": 20})'


@pytest.fixture(params=["Light", "Dark"])
def lab(request, browser, tmp_path):
    """The address of a notebook with one cell, in a server of its own."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CODE)], metadata=kernel), tmp_path / "n.ipynb"
    )
    settings = tmp_path / "lab" / "user-settings" / "@jupyterlab" / "apputils-extension"
    settings.mkdir(parents=True)
    (settings / "themes.jupyterlab-settings").write_text(json.dumps({"theme": f"JupyterLab {request.param}"}))
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    env = os.environ | {f"JUPYTER_{kind}_DIR": str(tmp_path) for kind in ("CONFIG", "RUNTIME")}
    flags = ["--ip=127.0.0.1", "--port=0", "--no-browser", "--allow-root", "--LabApp.extension_manager=readonly"]
    token = secrets.token_hex(16)
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *flags], cwd=tmp_path, env=env | {"JUPYTER_TOKEN": token}
    )
    try:
        while not list(tmp_path.glob("jpserver-*-open.html")):
            assert server.poll() is None
            time.sleep(0.2)
        port = json.loads(next(tmp_path.glob("jpserver-*.json")).read_text())["port"]
        yield request.param, f"http://127.0.0.1:{port}/doc/tree/n.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait(60)


def test_a_slider_changes_the_shapes(lab):
    from playwright.sync_api import expect, sync_playwright

    theme, address = lab
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shared_browser().executable, args=FLAGS)
        page = chromium.new_page(viewport={"width": 1300, "height": 1100})
        hosts = set()
        page.on("request", lambda request: hosts.add(request.url.split("/")[2]) if "://" in request.url[:8] else None)

        def photograph(name):
            if folder := os.environ.get("WEBNN_LAB_SCREENSHOTS"):
                page.wait_for_timeout(500)
                page.locator(".jp-OutputArea-output").screenshot(path=f"{folder}/{name}-{theme.lower()}.png")

        page.goto(address)
        expect(page.get_by_text("(ipykernel) | Idle")).to_be_visible()
        expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        page.locator(".jp-CodeCell .cm-content").click()
        page.keyboard.press("Control+Enter")
        logits, boxes = page.locator("option", has_text="logits"), page.locator(".widget-text input[type=number]")
        expect(logits).to_contain_text("[1, 5, 128]")

        handle = page.locator(".noUi-handle").nth(1)
        handle.hover()
        page.mouse.down()
        page.mouse.move(handle.bounding_box()["x"] + 40, handle.bounding_box()["y"] + 5, steps=4)
        page.mouse.up()
        expect(boxes.nth(1)).not_to_have_value("5")
        page.wait_for_timeout(1000)
        length = int(boxes.nth(1).input_value())
        expect(logits).to_contain_text(f"[1, {length}, 128]")
        expect(page.locator("option", has_text="present.0.key")).to_contain_text(f"[1, 4, {length + 20}, 8]")

        for label in ("inputs (", "layer.0 (", "attention (", "Softmax"):
            page.locator("option", has_text=label).first.click()
            page.wait_for_timeout(500)
        expect(page.locator(".jp-OutputArea-output")).to_contain_text("axis 3:")
        photograph("explorer")

        listing = page.locator(".wl-rows select")
        scrolled = listing.evaluate("(list) => list.scrollTop")
        boxes.nth(0).fill("-1")
        boxes.nth(0).press("Enter")
        expect(page.locator(".wl-error")).to_contain_text("cannot be negative")
        assert listing.evaluate("(list) => list.scrollTop") == scrolled > 0
        photograph("invalid")
        assert hosts == {address.split("/")[2]}

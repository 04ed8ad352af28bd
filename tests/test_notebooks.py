import re

import nbclient
import nbformat
import pytest
from support import MINILM, ROOT, hub

import webnn_lab as wl

QUICKSTART = ROOT / "notebooks" / "01_quickstart.ipynb"


def executed(path):
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=str(path.parent), timeout=300)
    return str([cell.get("outputs") for cell in notebook.cells])


def test_quickstart(browser, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    hub(*MINILM)
    shown = executed(QUICKSTART)
    for part in (
        "/embeddings/Add_1",
        "sequence_length <= 512",
        "negative-axis",
        "WebNN in Chromium",
        "results agree",
        "image/png",
    ):
        assert part in shown


def test_quickstart_without_network_or_browser(monkeypatch, tmp_path):
    for name, value in (
        ("HF_HUB_OFFLINE", "1"),
        ("HF_HUB_CACHE", str(tmp_path)),
        ("WEBNN_LAB_BROWSER", str(tmp_path / "absent")),
    ):
        monkeypatch.setenv(name, value)
    shown = executed(QUICKSTART)
    for part in ("Going on with tiny_transformer", "Chrome or Edge", "results agree"):
        assert part in shown


def test_committed_notebooks_are_executed_and_clean():
    for path in (ROOT / "notebooks").glob("*.ipynb"):
        notebook = nbformat.read(path, 4)
        counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
        assert counts == list(range(1, len(counts) + 1)) and "widgets" not in notebook.metadata
        assert not re.search(r"site-packages|\.cache/|/tmp/", path.read_text("utf-8"))


def test_the_slider_changes_the_shapes():
    _, length, search, table, picture = wl.explore("tiny_transformer").children
    before = bytes(picture.value)
    length.value, search.value = 77, "hidden"
    assert "[2, 77, 32]" in table.value and bytes(picture.value) != before
    length.value = 513
    assert "/embeddings/Add" in table.value


@pytest.mark.parametrize("make", [wl.load, wl.infer, wl.convert, wl.compare, lambda name: wl.infer(name).constraints])
def test_summaries_are_small(make):
    result = make("tiny_decoder")
    assert "<details" in result._repr_html_() and len(result._repr_html_()) < 20_000 and len(repr(result)) < 2_000

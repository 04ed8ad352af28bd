"""Notebooks 1, 2 and 6 with another model in their first cell."""

import nbclient
import nbformat
import pytest
from support import ROOT, fixture


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "model", "size", "until", "shows"),
    [
        ("01_quickstart", "yolo_nms_ts", "width", None, ["width = 15", "What blocks it: data-dependent-shape"]),
        ("02_explore_dimensions", "t5_decoder_merged", None, "## A decoder", ["a static preview of the explorer"]),
        ("06_latency", "lstm_vad_ts", "samples", None, ["lstm_vad_ts takes", "at `samples = 1024`"]),
    ],
)
def test_a_notebook_takes_its_model_from_the_first_cell(name, model, size, until, shows, monkeypatch, tmp_path):
    monkeypatch.setenv("WEBNN_LAB_BROWSER", str(tmp_path / "absent"))
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    assert notebook.cells[1].source.startswith("MODEL = ")
    notebook.cells[1].source = f"MODEL, SIZE = {str(fixture(f'zoo/{model}.onnx'))!r}, {size!r}"
    if until:  # the rest is about other models
        del notebook.cells[next(at for at, cell in enumerate(notebook.cells) if cell.source.startswith(until)) :]
    nbclient.execute(notebook, cwd=str(ROOT / "notebooks"), timeout=300, store_widget_state=False)
    shown = str([cell.get("outputs") for cell in notebook.cells])
    assert [part for part in [model, *shows] if part not in shown] == [] and "MiniLM" not in shown

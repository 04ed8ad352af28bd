import nbclient
import nbformat
import pytest


@pytest.mark.long
def test_a_notebook_shows_a_widget_while_it_works_and_keeps_nothing():
    cells = [
        "import webnn_lab as wl\nwl.sweep('tiny_unet', sizes={'height': [8, 16]}, repeats=1);",
        "wl.survey(['tiny_unet'], questions=[1], cache=False);",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, timeout=120)
    assert [[output.get("data") for output in cell.outputs] for cell in notebook.cells] == [[{"text/plain": ""}]] * 2
    (widgets,) = notebook.metadata.widgets.values()
    bars = [each["state"] for each in widgets["state"].values() if each["model_name"] == "FloatProgressModel"]
    assert [bar["max"] for bar in bars] == [2, 1]

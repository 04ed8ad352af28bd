import ipywidgets
import nbclient
import nbformat
import pytest
from support import ROOT, parse

import webnn_lab as wl

LLAMA = ROOT / "data" / "models" / "llama_torchscript.onnx"


def choose(table, label):
    table.list.index = next(index for index, row in enumerate(table.rows) if label in row.label)


def test_the_slider_changes_the_shapes():
    _, length, search, table, picture = wl.explore("tiny_transformer").children
    before = bytes(picture.value)
    length.value, search.value = 77, "hidden"
    assert "[2, 77, 32]" in table.value and bytes(picture.value) != before
    length.value = 513
    assert "/embeddings/Add" in table.value


def test_sliders_keep_to_the_constraints_and_boxes_do_not():
    length = wl.explore("tiny_transformer").controls["sequence_length"]
    assert (length.slider.min, length.slider.max) == (1, 512)
    explorer = wl.explore("tiny_unet")
    height = explorer.controls["height"]
    assert (height.slider.min, height.slider.step) == (8, 8)
    height.box.value = 12
    assert "/up.0/Concat" in explorer.table.problem.value and "height % 8" in explorer.table.problem.value
    height.slider.value = 16
    assert height.box.value == 16 and not explorer.table.problem.value and "[2, 8, 16, 8]" in explorer.table.value


def test_a_dependent_size_follows_and_can_be_broken():
    explorer = wl.explore(LLAMA, {"batch": 1, "seq": 1, "past": 4})
    explorer.controls["past"].slider.value = 100
    assert explorer.sizes == {"batch": 1, "seq": 1, "total": 101, "past": 100}
    explorer.controls["total"].box.value = 50
    assert "total &gt;= past + seq" in explorer.table.problem.value


def test_scopes_fold_and_tensors_explain_themselves():
    explorer = wl.explore("tiny_transformer")
    table, closed = explorer.table, len(explorer.table.rows)
    assert "Softmax" not in table.value
    for label in ("layer.1 (", "attention (", "Softmax"):
        choose(table, label)
    assert "sequence_length is axis 1 of the input input_ids" in table.explanation.value
    explorer.controls["sequence_length"].value = 9
    assert "Softmax" in table.list.value and "[2, 4, 9, 9]" in table.list.value
    choose(table, "layer.1 (")
    assert len(table.rows) == closed
    explorer.search.value = "SOFTMAX layer.0"
    assert [row.shape for row in table.rows] == ["[2, 4, 9, 9]"]
    explorer.search.value = "no such tensor"
    assert "No tensor matches" in table.value


def test_a_flag_chooses_the_branch():
    branches = "then_branch = t () => (a) { a = Concat<axis = 0>(x, x) }, else_branch = e () => (b) { b = Neg(x) }"
    explorer = wl.explore(parse("(float[n] x, bool twice) => (float y)", f"y = If<{branches}>(twice)"), {"n": 3})
    for flag, shape in ((1, "[6]"), (0, "[3]")):
        explorer.controls["twice"].value = flag
        assert [row.shape for row in explorer.table.rows if row.key == "y"] == [shape]


@pytest.mark.parametrize("signature", ["(float[2] x) => (float y)", "(float[n] x) => (int64 y)"])
def test_models_without_open_sizes_or_formulas(signature):
    body = "y = NonZero(x)" if "int64" in signature else "y = Relu(x)"
    assert ("[1, ?]" if "int64" in signature else "[2]") in wl.explore(parse(signature, body)).table.value


def test_the_picker_takes_a_listed_model_or_a_path():
    (listed, own), stage = (picker := wl.pick()).children[0].children, picker.children[1]
    listed.value = "tiny_unet"
    assert "height" in stage.children[0].controls
    own.value = "absent.onnx"
    assert "absent.onnx" in stage.children[0].value
    own.value = str(LLAMA)
    assert "past" in stage.children[0].controls


def test_stepping_through_a_chain():
    b = wl.Builder()
    x = b.input("x", "float32", ["n"])
    graph = b.build({"y": b.tileDynamic(x, b.add(b.shape(x), b.constant([2], "uint32")))})
    assert list(wl.chain_steps(graph, {"x": [5]}).result) == ["[5]", "[7]", "float32[35]"]
    slider, shown = wl.step_through(graph, {"x": [5]}).children
    assert "[5]" in shown.value and "[7]" not in shown.value
    slider.value = 1
    assert "[7]" in shown.value
    with pytest.raises(wl.LabError, match="no shape chain"):
        wl.step_through(wl.convert("tiny_unet"), {"image": [1, 3, 8, 8]})


def test_running_a_cell_again_closes_its_earlier_widgets_and_no_others():
    again = "first, second = wl.explore('tiny_unet'), wl.pick()\nprint(len(widget._instances))"
    start = "import webnn_lab as wl\nfrom ipywidgets.widgets import widget\nother = wl.explore('tiny_unet')"
    cells = [start, again, again, again, "print(all(w.comm is not None for w in (first, second, other)))"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, timeout=120)
    *counts, alive = (cell.outputs[0].text for cell in notebook.cells[1:])
    assert len(set(counts)) == 1 and alive == "True\n"
    assert isinstance(wl.pick(), ipywidgets.Widget)

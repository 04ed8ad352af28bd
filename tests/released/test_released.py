"""What was released keeps working. dfe1f01 wrote the record and the files in `saved`; never write them again."""

import json
from pathlib import Path

import onnx
import pytest
from support import assert_close, random_feeds, session

import webnn_lab as wl

from . import interface

SAVED = Path(__file__).with_name("saved")
RECORD = json.loads(Path(__file__).with_name("dfe1f01.json").read_text("utf-8"))
GRAPHS = {
    "open.webnn": "spec",
    "inline.json": "spec",
    "tensors.webnn": "spec",
    "static.webnn": "spec",
    "minimal.webnn": "proposal",
    "literal.json": "proposal",
}


@pytest.mark.parametrize("name", RECORD["names"])
def test_a_released_call_means_the_same(name):
    item, released = interface.lookup(name), RECORD["names"][name]
    if released is None:
        return
    now = interface.parameters(item)
    by_position = [p for p in released if p[1] in ("POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")]
    assert now[: len(by_position)] == by_position
    assert [p for p in released if p[1] == "KEYWORD_ONLY" and p not in now] == []
    added = [p for p in now if p[0] not in {old[0] for old in released}]
    assert [p for p in added if p[2] is None and not p[1].startswith("VAR")] == []


@pytest.mark.parametrize("command", RECORD["flags"])
def test_every_released_flag_is_taken(command):
    assert set(RECORD["flags"][command]) <= set(interface.flags(*command.split()))


def test_the_module_has_its_released_exports():
    """A function may have gained parameters at its end."""
    now = interface.exports(wl.convert("tiny_unet").to_js())
    assert [old for old in RECORD["exports"] if not any(new.startswith(old[:-1]) for new in now)] == []


def test_tables_keep_their_columns_and_attrs():
    for name, table in interface.tables().items():
        assert [column for column in RECORD["columns"][name] if column not in table.columns] == [], name
        assert [key for key in RECORD["attrs"].get(name, []) if key not in table.attrs] == [], name


@pytest.mark.parametrize("file", GRAPHS)
def test_a_saved_graph_opens_whole_and_runs(file, backend, tmp_path):
    model = onnx.parser.parse_model((SAVED / "model.onnxtxt").read_text("utf-8"))
    graph = wl.read_graph(SAVED / file)
    again = wl.read_graph(graph.save(tmp_path / "again.webnn"))
    feeds = random_feeds(model, {"batch": 2, "length": 3, "past": 2}, (0, 2))
    for opened in (graph, again):
        assert opened.target == GRAPHS[file]
        assert_close(wl.run(opened, feeds, backend), session(model)(feeds))
        assert opened.is_static or "1 <= length <= 64" in opened.constraints.summary
    text = (SAVED / file).read_text("utf-8")
    if file.endswith(".json"):
        rows = json.loads(text)["webnnLab"]["mismatches"]
    else:
        mark = "# webnn-lab mismatches:"
        rows = [json.loads(line.removeprefix(mark))[0] for line in text.splitlines() if line.startswith(mark)]
    assert graph.mismatches.to_numpy().tolist() == again.mismatches.to_numpy().tolist() == rows


@pytest.mark.parametrize("name", ["sweep", "compare", "survey", "decode", "partitions"])
def test_saved_results_open_whole(name):
    written, table = json.loads((SAVED / f"{name}.json").read_text("utf-8")), wl.load_results(SAVED / f"{name}.json")
    assert list(table.columns) == written["order"] and table.attrs == written["attrs"]
    for row, cells in zip(written["rows"], table.to_numpy().tolist(), strict=True):
        assert all(ours == cell for cell, ours in zip(row, cells) if cell is not None)


def test_saved_results_can_be_shown():
    assert wl.plot.latency(wl.load_results(SAVED / "sweep.json")).has_data()
    assert wl.plot.decoding(wl.load_results(SAVED / "decode.json")).has_data()
    assert wl.plot.partitions(wl.load_results(SAVED / "partitions.json")).has_data()
    survey = wl.load_results(SAVED / "survey.json")
    assert wl.plot.mismatches(survey).has_data() and len(wl.answer(survey, 1)) == 1


def test_a_saved_catalogue_opens():
    entries = wl.read_catalogue(SAVED / "catalogue.json")
    assert entries["hub"].label == "hub" and entries["hub"].file == "onnx/model.onnx"
    assert str(entries["cached"].infer()["flat"]) == "float32[2*length + 2*past, 5]"

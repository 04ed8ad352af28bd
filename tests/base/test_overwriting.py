"""Nothing that we save replaces an ONNX model or its external data."""

import os
import shutil
from pathlib import Path

import onnx
import pandas as pd
import pytest
from support import fault, parse

import webnn_lab as wl
from webnn_lab.cli import main

PROTO = parse("(float[N,600] x) => (float[] y)", "y = Add(x, w)", f"float[600] w = {{{', '.join(['1.5'] * 600)}}}")
TABLE = pd.DataFrame({"a": [1]})
WRITERS = {
    "report": lambda path: wl.report(PROTO, path, backends=None),
    "Report.save": lambda path: wl.Report("name", []).save(path),
    "graph": lambda path: wl.convert(PROTO).save(path),
    "weights": lambda path: wl.convert(PROTO).save("g.webnn", weights=path),
    "manifest": lambda path: wl.convert(PROTO).save("g.webnn", manifest=path),
    "save_results": lambda path: wl.save_results(TABLE, path),
    "save_csv": lambda path: wl.save_csv(TABLE, path),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_external(path, location):
    proto = onnx.ModelProto.FromString(PROTO.SerializeToString())
    (weight,) = proto.graph.initializer
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight), weight.name))
    (Path(path).parent / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, path, "protobuf", save_as_external_data=True, location=location)


def contents():
    return {path: (path.is_symlink(), path.read_bytes()) for path in Path().rglob("*") if path.is_file()}


def assert_refused(write, path, message):
    before = contents()
    with pytest.raises(wl.FormatError, match=message):
        write(path)
    assert contents() == before


@pytest.mark.parametrize("writer", WRITERS)
def test_no_writer_replaces_a_model_or_its_data(writer):
    save_external("model.onnx", "data.bin")
    assert_refused(WRITERS[writer], "model.onnx", "model.onnx: it is an ONNX model")
    assert_refused(WRITERS[writer], "data.bin", "data.bin: it holds the external data of the ONNX model .*model.onnx")


@pytest.mark.parametrize("writer", WRITERS)
def test_our_own_files_are_replaced(writer):
    save_external("model.onnx", "data.bin")
    Path("out.onnx").write_text("earlier")
    for _ in range(2):
        WRITERS[writer]("out.onnx")
    assert Path("out.onnx").read_bytes() != b"earlier"


@pytest.mark.parametrize("form", ["protobuf", "textproto", "json", "onnxtxt"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
def test_a_model_is_known_by_its_content(form):
    onnx.save(PROTO, "notes.md", form)
    assert_refused(WRITERS["report"], "notes.md", "is an ONNX model")


def test_a_model_in_utf16_or_cut_short_is_kept():
    Path("a.txt").write_text("# exported\n" + onnx.printer.to_text(fault("zero_as_batch")), "utf-16")
    Path("b.onnx").write_bytes(PROTO.SerializeToString()[:100])
    for path in ("a.txt", "b.onnx"):
        assert_refused(WRITERS["save_csv"], path, "is an ONNX model")


@pytest.mark.parametrize(
    ("model", "location"),
    [
        ("m.bin", "w"),
        ("m.onnx", "deep/er/w"),
        ("a/m.onnx", "w"),
        ("m.pb", "a/w"),
        ("m.json", "w"),
        ("m.textproto", "w"),
    ],
)
def test_data_is_found_for_a_model_of_any_name_or_in_a_folder_above(model, location):
    save_external(model, location)
    assert_refused(WRITERS["save_csv"], Path(model).parent / location, "external data")


def test_data_is_found_for_an_opened_model_that_is_elsewhere():
    save_external("m.bin", "deep/w")
    wl.load("m.bin")
    assert_refused(WRITERS["save_csv"], "deep/w", "external data")


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")
def test_links_do_not_hide_either():
    save_external("real/model.onnx", "data.bin")
    os.mkdir("other")
    os.symlink("../real/model.onnx", "other/report.md")
    os.symlink("../real/data.bin", "other/table.csv")
    os.symlink("real", "linked")
    os.link("real/model.onnx", "other/hard.md")
    os.link("real/data.bin", "real/hard.csv")
    for path in ("other/report.md", "other/table.csv", "linked/model.onnx", "linked/data.bin", "other/hard.md"):
        assert_refused(WRITERS["save_csv"], path, "ONNX model")
    assert_refused(WRITERS["save_csv"], "real/hard.csv", "external data")


def test_a_default_sidecar_does_not_replace_data_of_the_same_name():
    save_external("model.onnx", "model.weights")
    assert_refused(wl.convert("model.onnx").save, "model.webnn", r"model\.weights: it holds the external data")


def test_the_report_of_a_folder_does_not_replace_its_model():
    onnx.save(PROTO, "model.onnx")
    assert_refused(lambda path: wl.report(".", path), "model.onnx", "is an ONNX model")


@pytest.mark.parametrize("target", ["model.onnx", "data.bin"])
def test_no_command_replaces_either(target, capsys):
    save_external("model.onnx", "data.bin")
    shutil.copy("model.onnx", "copy.onnx")
    assert main(["convert-onnx", "model.onnx", "--output", "g.webnn"]) == 0
    before = contents()
    for line in (
        "report model.onnx --no-parity --output",
        "emit-js g.webnn --output",
        *[f"convert-onnx model.onnx {flag}" for flag in ("--output", "--weights", "--manifest")],
    ):
        capsys.readouterr()
        assert main([*line.split(), target]) == 1
        assert "ONNX model" in capsys.readouterr().err and contents() == before

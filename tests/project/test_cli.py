import onnx
import pytest

import webnn_lab as wl
from webnn_lab.cli import main


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(wl.load("tiny_transformer").to_proto(), "m.onnx")


def test_the_whole_way_as_webnn_graph_users_type_it(capsys, tmp_path):
    (tmp_path / "d.json").write_text('{"freeDimensionOverrides": {"batch_size": 9, "sequence_length": 8}}', "utf-16")
    flags = (
        "--input m.onnx --output out/g.webnn --weights out/w.weights --manifest out/w.json --override-dim batch_size=1"
    )
    assert main(["convert-onnx", *flags.split(), "--override-dims-file", "d.json", "--optimize"]) == 0
    assert wl.read_graph("out/g.webnn").inputs["input_ids"].shape == (1, 8)
    for line, shown in (
        ("shapes m.onnx", "sequence_length <= 512"),
        ("validate out/g.webnn --weights-manifest out/w.json", "OK"),
        ("emit-js out/g.webnn", "export async function buildGraph"),
        ("compare m.onnx out/g.webnn", "agree"),
    ):
        assert main(line.split()) == 0
        assert shown in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("shapes absent.onnx", "absent.onnx"),
        ("shapes m.onnx --dim sequence_length=513", "/embeddings/Add"),
        ("shapes", "Name a model"),
        ("convert-onnx m.onnx --override-dim batch", "NAME=VALUE"),
        ("validate m.onnx", "ONNX model"),
        ("compare m.onnx --backend tpu", "back end"),
    ],
)
def test_errors_are_short_messages(line, message, capsys):
    assert main(line.split()) == 1
    error = capsys.readouterr().err
    assert error.startswith("error: ") and message in error and len(error.splitlines()) < 5

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import assert_close, session

import webnn_lab as wl


@pytest.fixture(scope="module")
def proto():
    return wl.load("tiny_transformer").to_proto()


def test_every_source_gives_the_same_model(proto, tmp_path):
    onnx.save(proto, path := tmp_path / "modèle un.onnx")
    typed = wl.load(proto).to_proto()
    for tensor in typed.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.ravel().tolist()))
    onnx.save(
        wl.load(proto).to_proto(), tmp_path / "e.onnx", save_as_external_data=True, location="e.data", size_threshold=0
    )
    feeds = wl.make_feeds(proto)
    for source in (path, str(path), proto.SerializeToString(), typed, tmp_path / "e.onnx"):
        assert_close(wl.run(wl.convert(source), feeds), session(proto)(feeds))
    assert wl.load(path).regions.inline and wl.load(path).to_proto() == proto


def test_external_weights_may_be_absent_but_not_elsewhere(proto, tmp_path):
    onnx.save(wl.load(proto).to_proto(), path := tmp_path / "e.onnx", save_as_external_data=True, location="e.data")
    (tmp_path / "e.data").unlink()
    assert wl.infer(path)["last_hidden_state"].shape == ("batch_size", "sequence_length", 32)
    with pytest.raises(wl.FormatError, match=r"e\.data"):
        wl.run(path, wl.make_feeds(path))
    path.write_bytes(path.read_bytes().replace(b"e.data", b"../dat"))
    with pytest.raises(wl.FormatError, match="outside"):
        wl.convert(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"<!DOCTYPE html>", "HTML"),
        (None, "not a whole"),
    ],
)
def test_bad_files(content, message, proto, tmp_path):
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString()[:5000] if content is None else content)
    with pytest.raises(wl.FormatError, match=message):
        wl.load(tmp_path / "m.onnx")


def test_a_file_that_changes_after_loading_is_noticed(proto, tmp_path):
    onnx.save(proto, path := tmp_path / "m.onnx")
    model = wl.load(path)
    path.write_bytes(path.read_bytes() + bytes(8))
    with pytest.raises(wl.FormatError, match="changed"):
        wl.run(model, dict.fromkeys(model.inputs, np.ones((1, 1), np.int64)))


def test_offline_says_so_and_falls_back(tmp_path):
    code = "import webnn_lab as wl; print(wl.load('Xenova/all-MiniLM-L6-v2', fallback='tiny_transformer').name)"
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    output = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True).stdout
    assert "Cannot download" in output and output.endswith("tiny_transformer\n")


def test_import_is_light():
    code = "import sys, webnn_lab as wl; wl.convert('tiny_unet').to_js(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"sympy", "pandas", "matplotlib", "ipywidgets", "onnxruntime"} & set(loaded)

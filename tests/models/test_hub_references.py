"""Strings that name something on the Hub, and the layout of its cache. Nothing here opens a connection."""

import os
import pickle
import re
import shutil
from pathlib import Path

import onnx
import pytest
from support import assert_close, session

import webnn_lab as wl
from webnn_lab.models.hub import hub_reference

FILE = "onnx/encoder model.onnx"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("o/r", ("o/r", None, "")),
        ("o/r.v1-0/", ("o/r.v1-0", None, "")),
        (f"o/r/{FILE}", ("o/r", None, FILE)),
        (f"o/r@v2/{FILE}", ("o/r", "v2", FILE)),
        (f"hf://o/r@refs/pr/3/{FILE}", ("o/r", "refs/pr/3", FILE)),
        ("https://huggingface.co/o/r", ("o/r", None, "")),
        ("https://huggingface.co/o/r/tree/main/onnx", ("o/r", "main", "onnx")),
        (" https://huggingface.co/o/r/blob/main/onnx/encoder%20model.onnx\n", ("o/r", "main", FILE)),
        ("https://hf.co/o/r/resolve/refs%2Fpr%2F3/a.onnx?download=true#top", ("o/r", "refs/pr/3", "a.onnx")),
        ("huggingface.co/gpt2/blob/main/a.onnx", ("gpt2", "main", "a.onnx")),
        *[(path, None) for path in ("m.onnx", "models/m.onnx", "./o/r/m.onnx", "/o/r/m.onnx", "here/too/m.onnx")],
    ],
)
def test_what_a_string_names(text, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("here/too")
    assert hub_reference(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("https://huggingface.co.invalid/o/r", "outside huggingface.co"),
        ("https://huggingface.co/datasets/o/r/blob/main/a.onnx", "not a file or a model repository"),
        ("https://huggingface.co/o/r/discussions/1", "not a file or a model repository"),
        ("o/r/../a.onnx", "leads out"),
    ],
)
def test_other_strings_are_refused(text, message):
    with pytest.raises(wl.FormatError, match=message):
        hub_reference(text)


@pytest.fixture
def cached(tmp_path):
    """A model with external data, in a cache as huggingface_hub 2.8 leaves it after a Xet download."""
    if os.name == "nt":
        pytest.skip("links need a privilege on Windows")
    onnx.save(wl.load("tiny_unet").to_proto(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    repository = tmp_path / "hub" / "models--o--r"
    snapshot = repository / "snapshots" / ("a" * 40) / "onnx"
    for folder in (snapshot, repository / "blobs"):
        folder.mkdir(parents=True)
    for name, digit in (("m.onnx", "1"), ("m.data", "2")):
        stored = f"blobs/{digit * 2}/{digit * 64}"
        os.renames(tmp_path / name, tmp_path / "hub" / stored)
        (repository / "blobs" / name[2:]).symlink_to(f"../../{stored}")
        (snapshot / name).symlink_to(f"../../../blobs/{name[2:]}")
    return snapshot / "m.onnx"


def test_external_data_may_be_in_the_shared_store(cached):
    feeds = wl.make_feeds(cached)
    assert_close(wl.run(wl.convert(cached), feeds), session(wl.load("tiny_unet").to_proto())(feeds))
    for path in (cached.with_name("m.data"), cached.with_name("m.data").resolve()):
        with pytest.raises(wl.FormatError, match="external data"):
            wl.Report("name", []).save(path)


@pytest.mark.parametrize("place", ["elsewhere/data", "hub/token", "hub/models--o--other/blobs/data"])
def test_a_link_to_anywhere_else_is_refused(cached, place, tmp_path):
    stored = cached.with_name("m.data").resolve()
    os.renames(stored, tmp_path / place)
    stored.parent.mkdir(exist_ok=True)
    stored.symlink_to(tmp_path / place)
    with pytest.raises(wl.FormatError, match="outside the model's folder"):
        wl.convert(cached)


def test_a_store_that_is_itself_a_link_is_refused(cached, tmp_path):
    (tmp_path / "hub" / "blobs").rename(tmp_path / "private")
    (tmp_path / "hub" / "blobs").symlink_to(tmp_path / "private")
    with pytest.raises(wl.FormatError, match="outside the model's folder"):
        wl.convert(cached)


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """What the Hub was asked for. It has nothing, and this folder has only the empty folder `work`."""

    def ask(repository, *args, **options):
        questions.append(repository)
        raise ConnectionError

    questions = []
    monkeypatch.setattr("huggingface_hub.list_repo_files", ask)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", ask)
    monkeypatch.chdir(tmp_path)
    os.mkdir("work")
    return questions


@pytest.mark.parametrize(
    "path",
    [
        *["work/secret", "work/secret/m.onnx", "work/secret@2/m.onnx", "models/secret/m.onnx", "out/m.pt"],
        *["./o/r", "o/r/a\\m.onnx", Path("o/r/m.onnx"), "./tiny_unet", Path("tiny_unet"), "tiny_unet.onnx"],
    ],
    ids=str,
)
def test_a_path_goes_neither_to_the_hub_nor_to_another_model(path, asked, tmp_path):
    with pytest.raises(wl.FormatError, match=f"no file or folder .* in {re.escape(str(tmp_path))}"):
        wl.load(path, fallback="tiny_unet")
    assert not asked


def test_an_example_does_not_stand_in_for_a_folder_or_a_broken_link(asked):
    with pytest.raises(wl.FormatError, match="no file or folder tiny_unet"):
        wl.load("tiny_unet", file="model.onnx")
    os.symlink("unmounted/model.onnx", "tiny_unet")
    with pytest.raises(wl.FormatError, match="Cannot open"):
        wl.load("tiny_unet")


def test_a_repository_can_be_named_beside_a_folder_of_its_owners_name(asked):
    with pytest.raises(wl.FormatError, match=r"write hf://work/r\."):
        wl.load("work/r")
    assert wl.load("hf://work/r", fallback="tiny_unet").name == "tiny_unet" and asked == ["work/r"]
    assert hub_reference("hf://work/r").spelled("m.onnx") == "hf://work/r/m.onnx"


def test_external_data_is_downloaded_when_first_needed_and_from_the_same_commit(tmp_path, monkeypatch):
    def download(repository, file, revision):
        requests.append((file, revision))
        commit = revision or main
        target = tmp_path / "models--o--r" / "snapshots" / commit / file
        target.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(tmp_path / Path(file).name, target)

    requests, main, proto = [], "a" * 40, wl.load("tiny_unet").to_proto()
    original = session(proto)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    model = wl.load("hf://o/r/onnx/m.onnx", inputs={"image": [1, 3, "H", "W"]})
    shapes = pickle.loads(pickle.dumps(wl.infer(model)))
    assert "float32[1, 8, H, W]" in repr(shapes) and requests == [("onnx/m.onnx", None)]
    main, feeds = "b" * 40, wl.make_feeds(shapes)
    assert_close(wl.run(wl.convert(shapes), feeds), original(feeds))
    assert requests[1:] == [("onnx/m.data", "a" * 40)]
    model.path.with_name("m.data").unlink()
    assert model.sha256 == wl.load(tmp_path / "m.onnx").sha256

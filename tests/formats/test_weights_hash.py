"""A graph never runs with the weights of another."""

import hashlib
import json
import shutil
import subprocess

import numpy as np
import pytest
from support import unavailable

import webnn_lab as wl

PAGE = """
import { readFile } from "node:fs/promises";
import { WeightsFile, buildGraph } from "./a.mjs";
globalThis.fetch = async (name) => new Response(await readFile(name));
const outcome = (promise) => promise.then(() => "accepted", (error) => error.message);
const manifest = JSON.parse(await readFile("a.manifest.json"));
const byHand = new WeightsFile(await (await fetch("b.weights")).arrayBuffer(), manifest);
console.log(JSON.stringify([
  await outcome(WeightsFile.load("a.weights", "a.manifest.json")),
  await outcome(WeightsFile.load("b.weights", "a.manifest.json")),
  await outcome(buildGraph(null, byHand)),
]));
"""


@pytest.fixture
def folder(tmp_path):
    """Two graphs that differ only in the values of their weights."""
    for name, value in (("a", 1), ("b", 2)):
        b = wl.Builder()
        graph = b.build({"y": b.add(b.input("x", "float32", [32]), b.constant(np.full(32, value, np.float32)))})
        graph.save(tmp_path / f"{name}.webnn")
        (tmp_path / f"{name}.mjs").write_text(graph.to_js(), "utf-8")
    return tmp_path


def test_read_graph_refuses_other_weights_of_the_same_length(folder):
    manifest = json.loads((folder / "a.manifest.json").read_text())
    assert manifest["sha256"] == hashlib.sha256((folder / "a.weights").read_bytes()[8:]).hexdigest()
    with pytest.raises(wl.FormatError, match=r"b\.weights does not have the hash"):
        wl.read_graph(folder / "a.webnn", weights=folder / "b.weights")
    shutil.copy(folder / "b.weights", folder / "a.weights")
    with pytest.raises(wl.FormatError, match=r"a\.weights does not have the hash"):
        wl.read_graph(folder / "a.webnn")


def test_a_graph_knows_its_safetensors_file(folder):
    for name in "ab":
        wl.read_graph(folder / f"{name}.webnn").save(folder / f"{name}2.webnn", weights=folder / f"{name}2.safetensors")
    feeds = {"x": np.zeros(32, np.float32)}
    assert wl.run(folder / "a2.webnn", feeds)["y"].tolist() == [1] * 32
    shutil.copy(folder / "b2.safetensors", folder / "a2.safetensors")
    with pytest.raises(wl.FormatError, match=r"a2\.safetensors does not have the hash"):
        wl.read_graph(folder / "a2.webnn")
    chosen = wl.read_graph(folder / "a2.webnn", weights=folder / "a2.safetensors")
    assert wl.run(chosen, feeds)["y"].tolist() == [2] * 32


def test_other_weights_serve_with_their_own_manifest(folder):
    graph = wl.read_graph(folder / "a.webnn", weights=folder / "b.weights", manifest=folder / "b.manifest.json")
    assert wl.run(graph, {"x": np.zeros(32, np.float32)})["y"].tolist() == [2] * 32


def test_the_module_refuses_other_weights_however_they_are_loaded(folder):
    if shutil.which("node") is None:
        unavailable("Node.js", "node is not on the PATH")
    (folder / "page.mjs").write_text(PAGE)
    printed = subprocess.run(["node", "page.mjs"], cwd=folder, capture_output=True, text=True, check=True).stdout
    own, loaded, by_hand = json.loads(printed)
    assert own == "accepted" and "does not have the hash" in loaded and "does not have the hash" in by_hand

"""A graph never runs with the weights of another."""

import hashlib
import json
import shutil
import subprocess

import numpy as np
import pytest
from support import unavailable

import webnn_lab as wl
from webnn_lab.weights import Weight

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


BUILD = """
import { readFile } from "node:fs/promises";
const [module, stem] = process.argv.slice(2);
const { WeightsFile, buildGraph } = await import(`./${module}`);
globalThis.fetch = async (name) => new Response(await readFile(name));
const builder = new Proxy({}, { get: () => () => "built" });
const weights = await WeightsFile.load(`${stem}.weights`, `${stem}.manifest.json`);
console.log(await buildGraph(null, weights, {}, builder).catch((error) => error.message));
"""


def build(folder, code, stem):
    """What the module's buildGraph says to the weights and the manifest of this name."""
    if shutil.which("node") is None:
        unavailable("Node.js", "node is not on the PATH")
    (folder / "page.mjs").write_text(BUILD)
    (folder / "module.mjs").write_text(code, "utf-8")
    command = ["node", "page.mjs", "module.mjs", stem]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.parametrize("dropped", [(), ("sha256", "graphHasHashes")], ids=["manifest", "manifest without a hash"])
def test_retrained_weights_are_refused_even_with_their_own_manifest(folder, dropped):
    for name in "ab":
        manifest = json.loads((folder / f"{name}.manifest.json").read_text())
        (folder / f"{name}.manifest.json").write_text(
            json.dumps({k: v for k, v in manifest.items() if k not in dropped})
        )
    code = wl.read_graph(folder / "a.webnn").to_js()
    assert build(folder, code, "a") == "built"
    assert "does not have the hash that this module gives" in build(folder, code, "b")
    for suffix in ("weights", "manifest.json"):
        shutil.copy(folder / f"b.{suffix}", folder / f"a.{suffix}")
    with pytest.raises(wl.FormatError, match=r"another model's.*pass it as weights="):
        wl.read_graph(folder / "a.webnn")


def test_the_module_of_a_graph_takes_the_weights_that_were_chosen_for_it(folder):
    code = wl.read_graph(folder / "a.webnn", weights=folder / "b.weights", manifest=folder / "b.manifest.json").to_js()
    assert build(folder, code, "b") == "built" and "does not have the hash" in build(folder, code, "a")


def test_a_graph_whose_weights_are_absent_still_gives_a_module_that_knows_them(folder):
    (folder / "alone").mkdir()
    code = wl.read_graph(shutil.copy(folder / "a.webnn", folder / "alone")).to_js()
    assert code == (folder / "a.mjs").read_text("utf-8")


def test_a_graph_without_hashes_refuses_weights_that_were_saved_with_them(folder):
    lines = (folder / "a.webnn").read_text().splitlines()
    (folder / "a.webnn").write_text("\n".join(line for line in lines if "webnn-lab hashes" not in line))
    with pytest.raises(wl.FormatError, match="saved with another graph"):
        wl.read_graph(folder / "a.webnn")


def test_each_weight_is_computed_once_for_a_save_and_a_module(tmp_path):
    reads = []
    weight = Weight("float32", (32,), lambda: reads.append(1) or np.ones(32, np.float32))
    b = wl.Builder()
    graph = b.build({"y": b.add(b.input("x", "float32", [32]), b.add_constant(weight, "w", key="w"))})
    reads.clear()
    graph.save(tmp_path / "m.webnn")
    assert hashlib.sha256(np.ones(32, np.float32).tobytes()).hexdigest()[:16] in graph.to_js() and len(reads) == 1

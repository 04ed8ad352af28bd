"""Saving and opening graphs."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import BinaryIO, Literal, TypeAlias, get_args

from webnn_lab.base.caps import MAX_TEXT_BYTES
from webnn_lab.base.errors import FormatError, unknown_name
from webnn_lab.base.files import Content, PathLike, as_path, inside, parse_json, read_file, write_together
from webnn_lab.formats import sidecars
from webnn_lab.formats.names import Names
from webnn_lab.formats.reading import from_document
from webnn_lab.formats.text import EXTRA, read_text, write_text
from webnn_lab.formats.writing import to_document
from webnn_lab.passes.pywebnn import for_pywebnn
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Region, Weight

Dialect: TypeAlias = Literal["webnn-lab", "pywebnn"]


def save(
    graph: Graph,
    path: PathLike,
    *,
    weights: PathLike | None = None,
    manifest: PathLike | None = None,
    inline_weights: bool = False,
    dialect: Dialect = "webnn-lab",
) -> Path:
    """Write a graph, as JSON if the path ends in `.json` and else as text, and its weights beside it.

    `weights` and `manifest` override those two paths. Weights that end in `.safetensors` need no manifest.
    """
    write_together(graph_files(graph, path, weights, manifest, inline_weights, dialect))
    return as_path(path)


def graph_files(
    graph: Graph,
    path: PathLike,
    weights: PathLike | None = None,
    manifest: PathLike | None = None,
    inline_weights: bool = False,
    dialect: Dialect = "webnn-lab",
) -> dict[Path, Content]:
    """The files of a graph, for `write_together`."""
    if dialect not in get_args(Dialect):
        raise FormatError(unknown_name("dialect", dialect, get_args(Dialect)))
    if dialect == "pywebnn":
        graph = for_pywebnn(graph)
    target, names = as_path(path), Names(graph)
    if not target.name:
        raise FormatError(f"Cannot write {target}: it is a folder.")
    blob = as_path(weights or target.with_suffix(".weights"))
    index = as_path(manifest or target.with_suffix(".manifest.json"))
    if len({target, blob, index}) < 3:
        raise FormatError(
            f"The graph, its weights and its manifest need three different paths, not {target}, {blob} and {index}."
        )
    stored = {key: operand.weight for operand, key in names.keys.items() if operand.weight}
    if inline_weights and 5 * sum(weight.nbytes for weight in stored.values()) > MAX_TEXT_BYTES:
        raise FormatError("As text these weights could pass the limit for a graph file. Leave inline_weights out.")
    document = to_document(graph, names, inline_weights, labelled=dialect != "pywebnn")  # it fails on repeated ones
    stale = target.with_suffix(".safetensors")
    if dialect == "pywebnn" and stored and not inline_weights and not weights and stale.exists():
        raise FormatError(f"pywebnn would read {stale} instead of {blob.name}. Remove it, or pass it as weights=.")
    for key, sidecar in (("weights", blob), ("manifest", index)):
        if sidecar.is_relative_to(target.parent):  # so that a stale file of another name or kind is never read instead
            name = sidecar.relative_to(target.parent).as_posix()
            document[EXTRA][key] = "*" + name[len(target.stem) :] if name.startswith(target.stem + ".") else name
    files: dict[Path, Content] = {}
    safetensors = blob.suffix == ".safetensors"
    hashes: list[str] = []  # the files are written in order, so the manifest finds the hash here

    def write_graph(file: BinaryIO) -> None:
        if not inline_weights:
            document[EXTRA]["hashes"] = sidecars.hashes_of(names.keys)
        text = json.dumps(document) + "\n" if target.suffix.lower() == ".json" else write_text(document)
        file.write(text.encode(errors="backslashreplace"))

    if not inline_weights:
        files[blob] = lambda file: hashes.append(sidecars.write_weights(file, stored, safetensors))
        if not safetensors:
            files[index] = lambda file: file.write(sidecars.manifest_text(stored, hashes[0]).encode())
    files[target] = write_graph
    for weight in stored.values():
        _hold(weight, blob)
    return files


def _hold(weight: Weight, doomed: Path) -> None:
    """Read a weight into memory if its file is about to be replaced."""
    if (
        isinstance(weight.source, Region)
        and doomed.exists()
        and weight.available
        and weight.source.path.samefile(doomed)
    ):
        weight.source = Weight.of(weight.read()).source


def read_graph(path: PathLike, *, weights: PathLike | None = None, manifest: PathLike | None = None) -> Graph:
    """Open a `.webnn` file or its JSON form, and validate its operators, types and shapes.

    The weights are looked for beside it, unless their paths are given. Without them the graph can be inspected.
    """
    source = as_path(path)
    if source.suffix == ".onnx":
        raise FormatError(f"{source} is an ONNX model, not a WebNN graph. Convert it first.")
    text = read_file(source)
    start = next((line.strip() for line in text.split("\n") if line.strip()[:1] not in ("", "#", "/")), "")
    if not start:
        raise FormatError(f"{source} is empty.")
    document = parse_json(text, source) if start.startswith("{") else None
    try:
        document = read_text(text) if document is None else document
        extra = document.get(EXTRA)
        saved = extra if isinstance(extra, dict) else {}
        paths = [
            as_path(given) if given else _beside(source, saved.get(key))
            for given, key in ((weights, "weights"), (manifest, "manifest"))
        ]
        for given in filter(None, (weights, manifest)):
            if not as_path(given).is_file():
                raise FormatError(f"{given} does not exist")
        return from_document(document, sidecars.Sidecar(source, paths[0], paths[1], saved, chosen=bool(weights)))
    except FormatError as error:
        raise type(error)(f"{source}: {str(error).rstrip('.')}.") from None


def _beside(graph: Path, name: object) -> Path | None:
    """The sidecar that the graph was saved with. A `*` in its name stands for the graph's own stem."""
    if not isinstance(name, str):
        return None
    path = inside(graph.parent, name.replace("*", graph.stem))
    return path if os.path.isfile(path) else None

"""Saving and opening pipelines: a folder with the files of each step, and an index."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from webnn_lab.base.errors import FormatError, LabError
from webnn_lab.base.files import Content, PathLike, as_path, inside, read_json, write_together
from webnn_lab.base.frozen import FrozenDict
from webnn_lab.formats.files import graph_files, read_graph
from webnn_lab.inference.resolve import load
from webnn_lab.lowering.stages.pipeline import Pipeline, Step
from webnn_lab.lowering.stages.steps import Cut, Described, HostStep, Noise
from webnn_lab.symbolic.parse import parse_size
from webnn_lab.symbolic.text import to_full_text
from webnn_lab.webnn.graph import Graph

INDEX, FORMAT, VERSION = "pipeline.json", "webnn-lab-pipeline", 1


def _descriptor(x: Described) -> dict[str, object]:
    return {"dataType": x.dtype, "shape": [size if isinstance(size, int) else to_full_text(size) for size in x.shape]}


def _described(entry: dict[str, Any]) -> Described:
    return Described(entry["dataType"], tuple(n if isinstance(n, int) else parse_size(n) for n in entry["shape"]))


def _entry(step: Step, stem: Path, files: dict[Path, Content]) -> dict[str, object]:
    """A step's part of the index. Its files are added to `files`."""
    if isinstance(step, Noise):
        drawn = {"distribution": step.distribution, "parameters": step.parameters, "seed": step.seed}
        return {"kind": "noise", "name": step.name, "node": step.node, **_descriptor(step.tensor), **drawn}
    if isinstance(step, Graph):
        path, module = stem.with_suffix(".webnn"), stem.with_suffix(".js")
        files |= graph_files(step, path) | {module: step.to_js()}
        ends = {"inputs": list(step.inputs), "outputs": list(step.outputs)}
        return {"kind": "graph", "file": path.name, "module": module.name, **ends}
    # No ONNX model is ever overwritten, so a host step is named by its content.
    data = step.model.to_proto().SerializeToString(deterministic=True)
    path = stem.with_name(f"{stem.name}-{hashlib.sha256(data).hexdigest()[:8]}.onnx")
    if not path.is_file() or path.read_bytes() != data:
        files[path] = lambda file: file.write(data)
    outputs = {name: _descriptor(x) for name, x in step.outputs.items()}
    entry = {"kind": "host", "file": path.name, "inputs": list(step.model.inputs), "outputs": outputs}
    return {**entry, "sizes": step.sizes, "cuts": step.cuts}


def save_pipeline(pipeline: Pipeline, folder: PathLike) -> Path:
    place, files = as_path(folder), dict[Path, Content]()
    if place.is_file():
        raise FormatError(f"Cannot write the pipeline to {place}: it is a file, and a pipeline takes a folder.")
    index = {
        "format": FORMAT,
        "version": VERSION,
        "name": pipeline.name,
        "inputs": {name: _descriptor(x) for name, x in pipeline.inputs.items()},
        "outputs": pipeline.outputs,
        "values": pipeline.values,
        "steps": [_entry(step, place / f"step{number}", files) for number, step in enumerate(pipeline.steps)],
        "avoided": pipeline.avoided,
    }
    write_together(files | {place / INDEX: json.dumps(index, indent=1) + "\n"})
    return place


def _index_of(path: PathLike) -> Path:
    given = as_path(path)
    return given / INDEX if os.path.isdir(given) else given


def is_saved_pipeline(path: PathLike) -> bool:
    return _index_of(path).name == INDEX and os.path.isfile(_index_of(path))


def _step(entry: dict[str, Any], folder: Path) -> Step:
    match entry["kind"]:
        case "graph":
            return read_graph(inside(folder, entry["file"]))
        case "host":
            outputs = FrozenDict({name: _described(x) for name, x in entry["outputs"].items()})
            cuts = tuple(Cut(*cut) for cut in entry["cuts"])
            return HostStep(load(inside(folder, entry["file"])), cuts, outputs, tuple(entry["sizes"]))
        case "noise" if entry["distribution"] in ("normal", "uniform"):
            first, second = map(float, entry["parameters"])
            tensor = _described(entry)
            return Noise(entry["name"], entry["node"], tensor, entry["distribution"], (first, second), entry["seed"])
    raise ValueError(f"a step of the kind {entry['kind']!r}")


def read_pipeline(path: PathLike) -> Pipeline:
    """Open what `Pipeline.save` wrote: the folder, or its `pipeline.json`."""
    source = _index_of(path)
    index = read_json(source)
    if not isinstance(index, dict) or index.get("format") != FORMAT:
        raise FormatError(f"{source} is not the index of a pipeline.")
    if index.get("version") != VERSION:
        raise FormatError(f"{source} has version {index.get('version')!r}, and this release reads {VERSION}.")
    try:
        return Pipeline(
            index["name"],
            FrozenDict({name: _described(x) for name, x in index["inputs"].items()}),
            tuple(index["outputs"]),
            tuple(_step(entry, source.parent) for entry in index["steps"]),
            FrozenDict(index["values"]),
            tuple(Cut(*cut) for cut in index["avoided"]),
        )
    except LabError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FormatError(f"{source}: a field is missing or has the wrong form ({error!r}).") from None

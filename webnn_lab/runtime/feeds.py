"""Inputs: made up so that they are valid, or checked when the user gives them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from webnn_lab.base.errors import ShapeError, at_least, unknown_name
from webnn_lab.inference.inputs import named_shape
from webnn_lab.inference.resolve import infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.loading import Source
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import DTYPES
from webnn_lab.symbolic.expr import Shape, Size
from webnn_lab.symbolic.tensor import integer_range, is_float, is_integer
from webnn_lab.symbolic.text import shape_text
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.webnn.arguments import MAX_SIZE
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Array, numpy_type

_PASS_ON = {
    "reshape",
    "unsqueeze",
    "squeeze",
    "cast",
    "flatten",
    "identity",
    "expand",
    "transpose",
    "slice",
    "reshapedynamic",
}


def table_sizes(subject: Shapes | Graph) -> dict[str, list[Size]]:
    """For each input that is used as indices, the sizes of the axes that it indexes."""
    sources: dict[Any, str]
    found: dict[str, list[Size]] = {}
    if isinstance(subject, Graph):
        sources = {operand: name for name, operand in subject.inputs.items()}
        for node in subject.nodes:
            if node.op.lower() in _PASS_ON and node["input"] in sources:
                sources[node.outputs[0]] = sources[node["input"]]
            elif node.op in ("gather", "gatherElements") and node["indices"] in sources and node["input"].shape:
                found.setdefault(sources[node["indices"]], []).append(node["input"].dims[node["axis"]])
        return found
    sources = {name: name for name in subject.model.inputs}
    for step in subject.model.body.walk():
        if step.op.lower() in _PASS_ON and step.inputs[0] in sources:
            sources[step.outputs[0]] = sources[step.inputs[0]]
        lookups = [(1, 0)] if step.op in ("Gather", "GatherElements", "GatherBlockQuantized") else []
        for indices, table in [(0, 2), (1, 4)] if step.op == "EmbedLayerNormalization" else lookups:
            shape = subject[step.inputs[table]].shape if step.inputs[table] in subject else None
            if step.inputs[indices] in sources and shape:
                axis = step.attributes.get("axis", step.attributes.get("gather_axis", 0))
                found.setdefault(sources[step.inputs[indices]], []).append(shape[axis])
    return found


def make_feeds(
    subject: Source | Shapes | Graph, dims: Mapping[str, int] | None = None, *, seed: int = 0
) -> dict[str, Array]:
    """Seeded inputs that a model or graph accepts. Sizes that are left out get small valid values.

    Indices stay inside their tables. Inputs named like masks, positions and lengths agree with each other and with
    the cache. Without a cache, every row of a mask but the first ends in padding.
    """
    at_least(0, seed=seed)
    subject = subject if isinstance(subject, Shapes | Graph) else infer(subject)
    sizes = subject.constraints.example(dims)
    at, random = Evaluator(sizes), np.random.default_rng(seed)
    specs: dict[str, tuple[str | None, Shape | None]]
    if isinstance(subject, Graph):
        pinned = subject.provenance.values
        specs = {name: (dtype, subject.inputs[name].shape) for name, dtype in subject.types(subject.inputs).items()}
    else:
        pinned = subject.pinned_values
        specs = {name: (subject.tensors[name].dtype, subject[name].shape) for name in subject.model.inputs}
    for name, (dtype, shape) in specs.items():
        if (shape is None or dtype is None) and name not in pinned:
            raise ShapeError(
                f"The input {name} has no declared rank, so no feed can be made up for it. Pass your own feeds."
            )
    shapes = {name: tuple(map(at, shape or ())) for name, (_, shape) in specs.items()}
    for name, numbers in shapes.items():
        if math.prod(numbers) > MAX_SIZE:
            raise ShapeError(f"The input {name} would be {list(numbers)}, over 2^31 - 1 elements. Use smaller sizes.")
    tables = {name: min(filter(None, map(at, rows)), default=2) for name, rows in table_sizes(subject).items()}
    every = {**{name: at(size) for name, size in subject.constraints.aliases.items()}, **sizes}
    past = next((value for name, value in every.items() if "past" in name.lower() and name.isidentifier()), None)
    tokens = next((shape[1] for name, shape in shapes.items() if len(shape) == 2 and is_integer(specs[name][0])), 1)

    def values(name: str, dtype: str, shape: tuple[int, ...]) -> Any:
        word = name.lower()
        if name in pinned or (name in subject.constraints.flags and name in sizes):
            return np.reshape(pinned.get(name, sizes.get(name)), shape)
        if "mask" in word and shape and name not in tables and not is_float(dtype):
            mask = np.ones(shape)
            if past is None and len(shape) == 2:
                mask[1:, (shape[1] + 1) // 2 :] = 0
            return mask
        if is_float(dtype):  # a lone float is usually a rate or a scale
            return (
                random.uniform(0.6, 1, shape) if len(shape) < 2 and np.prod(shape) <= 4 else random.normal(size=shape)
            )
        if dtype == "bool":
            return np.full(shape, bool(past)) if "cache" in word else random.integers(0, 2, shape)
        if dtype == "string":
            return np.full(shape, "text")
        if "position" in word and shape:
            return np.broadcast_to(np.arange(shape[-1]) + (past or 0), shape) % tables.get(name, 1 << 30)
        if "len" in word and len(shape) <= 1:
            known = (past or 0) + tokens
            return np.full(
                shape,
                known - 1 if "seqlens" in word else past if "past" in word else known if "total" in word else tokens,
            )
        low, high = integer_range(dtype) if dtype.endswith(("8", "int4")) else (0, 1)
        return random.integers(0, tables[name], shape) if name in tables else random.integers(low, high + 1, shape)

    return {
        name: np.array(values(name, dtype or "", shapes[name])).astype(numpy_type(dtype or ""))
        for name, (dtype, _) in specs.items()
    }


def _typed(name: str, value: Any, dtype: str, also: str | None = None) -> Array:
    wanted = numpy_type(dtype)
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype != wanted and value.dtype.name != also and not (dtype == "string" and value.dtype.kind == "U"):
            raise ShapeError(
                f"The feed {name} is {value.dtype}, but it must be {dtype}. Convert it with .astype({dtype!r})."
            )
        return np.asarray(value, wanted, order="C")
    try:
        array = np.array(value, wanted)
    except (ValueError, TypeError, OverflowError) as error:
        raise ShapeError(f"The feed {name} is not an array of {dtype}: {error}") from None
    if not is_float(dtype) and not np.array_equal(array, value):
        raise ShapeError(f"The feed {name} has values that {dtype} cannot hold.")
    return array


def _check_names(feeds: Mapping[str, Any], known: list[str], needed: list[str]) -> None:
    if not isinstance(feeds, Mapping):
        raise ShapeError(f"Feeds are a dict from each input's name to an array: {', '.join(needed)}.")
    for name in feeds:
        if name not in known:
            raise ShapeError(unknown_name("input", name, known))
    if missing := [name for name in needed if name not in feeds]:
        raise ShapeError(f"No feed is given for {', '.join(missing[:12])}. make_feeds() makes valid ones.")


def graph_feeds(graph: Graph, feeds: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, int]]:
    """Checked feeds for every input of a graph, and the sizes that they give. Unused inputs may be left out."""
    used = {operand for node in graph.nodes for operand in node.operands}
    _check_names(feeds, list(graph.inputs), [name for name, x in graph.inputs.items() if x in used])
    types = graph.types(graph.inputs)
    arrays = {name: _typed(name, value, types[name], graph.inputs[name].dtype) for name, value in feeds.items()}
    for name, value in graph.provenance.values.items():
        if name in arrays and not np.array_equal(arrays[name], np.array(value, arrays[name].dtype)):
            raise ShapeError(f"The graph was converted with {name} pinned to {str(value)[:80]}, but the feed differs.")
    shapes = {name: array.shape for name, array in arrays.items()}
    graph.compute_shapes(shapes)
    dims = graph.sizes_of(shapes)
    for name in graph.inputs.keys() - arrays.keys():
        arrays[name] = np.zeros(tuple(map(Evaluator(dims), graph.inputs[name].dims)), numpy_type(types[name]))
    return arrays, dims


def model_feeds(model: Model, feeds: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, int]]:
    """Checked feeds for a model, and the sizes that they give."""
    types = {value.name: value.type for value in model.skeleton.graph.input}
    _check_names(feeds, list(types), [name for name, t in model.inputs.items() if not t.HasField("optional_type")])
    arrays, dims = dict(feeds), {}
    for name, value in feeds.items():
        if types[name].HasField("tensor_type"):
            arrays[name] = array = _typed(name, value, DTYPES[types[name].tensor_type.elem_type])
            declared = named_shape(name, types[name])
            if declared is not None and (
                len(declared) != array.ndim or any(isinstance(a, int) and a != b for a, b in zip(declared, array.shape))
            ):
                raise ShapeError(
                    f"The feed {name} has the shape {list(array.shape)}, but it must be {shape_text(declared)}."
                )
            dims.update(
                {a: b for a, b in zip(declared or (), array.shape) if isinstance(a, str) and name in model.inputs}
            )
    return arrays, dims


def check_agreement(model: Model, feeds: Mapping[str, Any]) -> None:
    """Raise if two feeds give one name different sizes. onnxruntime does not insist on it, so neither does `run`."""
    first: dict[str, tuple[str, int]] = {}
    for name, type_proto in model.inputs.items():
        for size, given in zip(named_shape(name, type_proto) or (), getattr(feeds.get(name), "shape", ())):
            if isinstance(size, str) and (earlier := first.setdefault(size, (name, given)))[1] != given:
                raise ShapeError(f"The feeds disagree: {size} is {earlier[1]} in {earlier[0]}, but {given} in {name}.")

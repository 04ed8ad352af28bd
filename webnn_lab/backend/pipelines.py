"""Runs the steps of a pipeline: its graphs on a back end, and its host steps on onnxruntime's CPU provider."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from webnn_lab.backend.feeds import pipeline_feeds
from webnn_lab.backend.session import Feeds, Run
from webnn_lab.base.errors import ShapeError
from webnn_lab.inference.inputs import Values
from webnn_lab.lowering.stages.pipeline import Described, HostStep, Noise, Pipeline
from webnn_lab.models.model import Model
from webnn_lab.symbolic.expr import Expr
from webnn_lab.symbolic.text import shape_text
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Array, numpy_type


def _sizes_of(described: Mapping[str, Described], arrays: Mapping[str, Array]) -> dict[str, int]:
    pairs = [pair for name, x in described.items() for pair in zip(x.shape, arrays[name].shape)]
    return {size.name: value for size, value in pairs if isinstance(size, Expr) and size.name is not None}


def _check_outputs(step: HostStep, outputs: Mapping[str, Array], sizes: Mapping[str, int]) -> None:
    """The later graphs were made for these shapes. `dims` may have fixed a size that the data does not keep to."""
    for name, x in step.outputs.items():
        found = outputs[name].shape
        if any(size not in (None, real) for size, real in zip(map(Evaluator(sizes), x.shape), found)):
            raise ShapeError(
                f"The host step at {step.cuts[0].node} gives {name} the shape {list(found)}, "
                f"but the pipeline was made for {shape_text(x.shape)}."
            )


def _drawn(noise: Noise, shape: tuple[int, ...]) -> Array:
    random = np.random.default_rng(None if noise.seed is None else abs(hash(noise.seed)))
    draw = random.normal if noise.distribution == "normal" else random.uniform
    return np.asarray(draw(*noise.parameters, shape), numpy_type(noise.tensor.dtype))


def run_pipeline(
    pipeline: Pipeline,
    feeds: Values,
    backend: str,
    execute: Callable[[Model | Graph, Feeds, str], Run],
    noise: Feeds | None = None,
) -> Run:
    """`noise` is used where it has the shape that is needed. Noise among the `feeds` must have it."""
    known = pipeline_feeds(pipeline, feeds)
    sizes, placement = _sizes_of(pipeline.inputs, known), None
    for step in pipeline.steps:
        if isinstance(step, Noise):
            shape = tuple(map(Evaluator(sizes), step.tensor.shape))
            offered = (noise or {}).get(step.name)
            if step.name not in known:
                known[step.name] = offered if offered is not None and offered.shape == shape else _drawn(step, shape)
            elif known[step.name].shape != shape:
                given = list(known[step.name].shape)
                raise ShapeError(f"The noise {step.name} has the shape {given}, but this run needs {list(shape)}.")
        elif isinstance(step, HostStep):
            outputs, place = execute(step.model, {name: known[name] for name in step.model.inputs}, "cpu")
            known.update(outputs)
            sizes = _sizes_of(step.outputs, outputs) | sizes
            _check_outputs(step, outputs, sizes)
            placement = placement or (None if pipeline.graphs else place)
        else:
            outputs, placement = execute(step, {name: known[name] for name in step.inputs if name in known}, backend)
            known.update(outputs)
    if placement is None:
        raise ShapeError(f"The pipeline {pipeline.name} only draws noise, so there is nothing to run.")
    return Run({name: known[name] for name in pipeline.outputs}, placement)

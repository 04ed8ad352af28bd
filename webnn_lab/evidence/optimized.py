"""`optimized`: the graph that onnxruntime offers to a provider such as WebNN."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path

import onnx
import onnxruntime as ort

from webnn_lab.backend.ort_model import hand_over
from webnn_lab.backend.scratch import scratch_errors
from webnn_lab.base.errors import BackendError
from webnn_lab.inference.inputs import Dims, named_shape
from webnn_lab.inference.resolve import ModelLike, infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.model import Model, declared_shape
from webnn_lab.models.redeclaring import with_inputs


def pinned_sizes(shapes: Shapes) -> dict[str, int]:
    """The sizes that the caller pinned to numbers, which a page would give as free dimension overrides."""
    return {name: size for name, size in shapes.constraints.aliases.items() if isinstance(size, int)}


def overridable(model: Model, overrides: Mapping[str, int]) -> Model:
    """onnxruntime overrides a size by its name, so an anonymous one that is pinned gets the name that we give it."""
    named = {name: named_shape(name, t) for name, t in model.inputs.items() if t.HasField("tensor_type")}
    changed = {
        name: shape
        for name, shape in named.items()
        if shape and shape != declared_shape(model.inputs[name]) and any(size in overrides for size in shape)
    }
    return with_inputs(model, changed)


def optimise(model: Model, overrides: Mapping[str, int]) -> Model:
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_prepacking", "1")  # nothing is run
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimised.data")
    for name, size in overrides.items():
        options.add_free_dimension_override_by_name(name, size)
    with scratch_errors(), tempfile.TemporaryDirectory(prefix="webnn-lab-") as folder:
        options.optimized_model_filepath = path = str(Path(folder, "optimised.onnx"))
        source = hand_over(overridable(model, overrides), (), Path(folder)).source
        try:
            ort.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base class
            raise BackendError(f"onnxruntime cannot optimise {model.name}: {str(error).strip()}") from None
        return Model(onnx.load(path), model.name)


def optimized(model: ModelLike, dims: Dims | None = None) -> Model:
    """A model after onnxruntime's basic optimisations: the graph that it offers to its WebNN provider.

    Constants are folded, equal nodes are shared, and a chain that only passes sizes on to a Reshape becomes a constant
    with a 0 in it. Sizes that `dims`, an `Entry` or a `Shapes` pin to numbers are free dimension overrides. The result
    is held in memory. Where onnxruntime's CPU provider lacks a float16 kernel, it also has that provider's casts.
    """
    shapes = infer(model, dims, strict=False)
    return optimise(shapes.model, pinned_sizes(shapes))

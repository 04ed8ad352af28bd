"""The one resolver of whatever a user gives as a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import onnx

from webnn_lab.inference.inputs import Dims
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.loading import Source, load
from webnn_lab.models.nodes import paused_collector

ModelLike: TypeAlias = Source


def infer(
    model: Source, dims: Dims | None = None, *, values: Mapping[str, Any] | None = None, strict: bool = True
) -> Shapes:
    """Give every tensor of a model a formula in its input sizes, and find the sizes that the model accepts.

    `dims` maps the name of a size to a number, a `Bounds` or a formula. `values` pins the contents of inputs.
    A model that no sizes satisfy raises ShapeError, unless `strict` is false: then see `diagnostics`.
    """
    model = model if isinstance(model, onnx.ModelProto) else load(model)  # a download runs with the collector on
    with paused_collector():
        return Shapes(load(model), {} if dims is None else dims, values or {}, strict)


def shapes_of(model: Source | Shapes) -> Shapes:
    return model if isinstance(model, Shapes) else infer(model)

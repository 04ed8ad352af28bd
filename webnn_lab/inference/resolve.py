"""The one resolver of whatever a user gives as a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from webnn_lab.inference.entries import Entry
from webnn_lab.inference.inputs import Dims, Values, dims_dict
from webnn_lab.inference.refine import shapes_under
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.loading import Source, open_model
from webnn_lab.models.model import Model
from webnn_lab.models.redeclaring import InputShapes, with_inputs

ModelLike: TypeAlias = Source | Entry | Shapes


def load(
    source: ModelLike,
    file: str | None = None,
    *,
    revision: str | None = None,
    fallback: str | None = None,
    inputs: InputShapes | None = None,
) -> Model:
    """Load an ONNX model from a path, a Hub reference, bytes, a ModelProto, or the name of a bundled example.

    A Hub reference is `owner/repo`, `owner/repo/path/file.onnx` or a huggingface.co address; `file` and `revision`
    may give its parts. If the Hub cannot supply the model and `fallback` names another source, this says so and loads
    that one instead. An `Entry` or a `Shapes` gives its model.

    `inputs` replaces the declared shapes of inputs, as in `{"x": ["N", 3, "H", "W"]}`. None leaves a size anonymous.
    """
    if isinstance(source, Entry):
        source = source.load()
    elif isinstance(source, Shapes):
        source = source.model
    return with_inputs(open_model(source, file, revision=revision, fallback=fallback), inputs)


def infer(model: ModelLike, dims: Dims | None = None, *, values: Values | None = None, strict: bool = True) -> Shapes:
    """Give every tensor of a model a formula in its input sizes, and find the sizes that the model accepts.

    `dims` maps the name of a size to a number, a `Bounds` or a formula. `values` pins the contents of inputs.
    A model that no sizes satisfy raises ShapeError, unless `strict` is false: then see `diagnostics`.

    The dims and values of an `Entry` are defaults, which these replace name by name. Those of a `Shapes` go on holding:
    these narrow them, and a contradiction is an error. With nothing new, the `Shapes` itself is returned.
    """
    if isinstance(model, Entry):
        return model.infer(dims, values=values, strict=strict)
    return shapes_under(model if isinstance(model, Shapes) else open_model(model), dims, values, strict)


def shapes_of(model: ModelLike) -> Shapes:
    """`infer` for what only shows shapes: a `Shapes` is taken as it is, with any errors that it passed over."""
    return model if isinstance(model, Shapes) else infer(model)


def shapes_around(model: ModelLike, names: Iterable[str]) -> Shapes:
    """The shapes of a model that is to be run at values for these sizes, which replace an entry's own dims for them."""
    if isinstance(model, Entry):
        given = set(names)
        kept = {name: dim for name, dim in dims_dict(model.dims).items() if name not in given}
        model = dataclasses.replace(model, dims=kept)
    return infer(model)


def typical_sizes(model: object, shapes: Shapes) -> Mapping[str, int]:
    """An entry's sizes, for figures that need numbers. Those that `shapes` pins or bounds otherwise are left out."""
    if not isinstance(model, Entry):
        return {}
    own = model.dims or {}
    changed = {name for name, given in shapes.dims.items() if given != own.get(name)}
    return {name: size for name, size in (model.sizes or {}).items() if name not in changed}

"""The columns that say what a row is about, so that tables of several models can be joined and filtered."""

from __future__ import annotations

from webnn_lab.base.text import clip
from webnn_lab.inference.shapes import Shapes


def identity(shapes: Shapes) -> dict[str, str]:
    """`model` is its name, and `dims` the dims and values that it was inferred with, or ""."""
    given = [f"{name}={dim}" for name, dim in shapes.dims.items()]
    given += [f"{name}={clip(array.tolist(), 80)}" for name, array in shapes.pinned_values.items()]
    return {"model": shapes.model.name, "dims": ", ".join(given)}

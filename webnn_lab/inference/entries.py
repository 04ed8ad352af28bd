"""`Entry` and `read_catalogue`: models with all that it takes to load and study them."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from webnn_lab.base.errors import FormatError, LabError
from webnn_lab.base.files import PathLike, as_path, read_json
from webnn_lab.inference.inputs import Dims, Values, dims_dict, read_values
from webnn_lab.inference.refine import shapes_under
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.loading import Source, open_model
from webnn_lab.models.model import Model
from webnn_lab.models.redeclaring import InputShapes, with_inputs

FORMAT, VERSION = "webnn-lab-catalogue", 1


@dataclasses.dataclass(frozen=True)
class Entry:
    """A model to study.

    `source`, `file`, `revision` and `inputs` are as for `load`; `dims` and `values` as for `infer`.
    """

    source: Source | Shapes = dataclasses.field(repr=False)
    file: str | None = None
    revision: str | None = None
    dims: Dims | None = None
    values: Values | None = None
    sizes: Mapping[str, int] | None = None
    """Typical sizes, for figures that need numbers. Those left out get small valid values."""
    name: str = ""
    task: str = ""
    weights: str = ""
    """"trained" or "random"."""
    origin: str = ""
    """Who made the file, and how."""
    inputs: InputShapes | None = None
    architecture: str = ""
    """Entries with the same architecture are variants of one model, and count once in a finding."""

    def load(self) -> Model:
        """The model, under this entry's name."""
        if isinstance(self.source, Path) and self.origin and not self.source.exists():
            raise LabError(f"{self.name} is not on this machine. Its origin: {self.origin}")
        source = self.source.model if isinstance(self.source, Shapes) else self.source
        model = with_inputs(open_model(source, self.file, revision=self.revision), self.inputs)
        return model.renamed(self.name) if self.name else model

    def infer(self, dims: Dims | None = None, *, values: Values | None = None, strict: bool = True) -> Shapes:
        """Its shapes, with its `dims` and `values` applied. Those given here replace them name by name."""
        model = self.load()
        all_dims = dims_dict(self.dims) | dims_dict(dims)
        all_values = read_values(model, self.values or {}) | read_values(model, values or {})
        if not isinstance(self.source, Shapes):
            return shapes_under(model, all_dims, all_values, strict)
        if self.inputs:
            raise LabError("A Shapes was inferred for its model's own inputs. To replace them, give shapes.model.")
        return shapes_under(self.source, all_dims, all_values, strict)

    @property
    def label(self) -> str:
        """A name that is known before the model is loaded, or ""."""
        if self.name:
            return self.name
        if isinstance(self.source, Model | Shapes):
            return self.load().name
        given = os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else ""
        return f"{given}/{self.file}" if self.file else given


def read_catalogue(path: PathLike) -> dict[str, Entry]:
    """The entries of a file such as `data/models.json`, by name. Nothing is downloaded until an entry is loaded."""
    file = as_path(path)
    document = read_json(file)
    if not isinstance(document, dict) or (document.get("format"), document.get("version")) != (FORMAT, VERSION):
        raise FormatError(f"{path} is not a {FORMAT} of version {VERSION}.")
    entries = {}
    try:
        for name, fields in document["models"].items():
            source = file.parent / fields.pop("path") if "path" in fields else fields.pop("repository")
            entries[name] = Entry(source, name=name, **fields)
    except (KeyError, TypeError, AttributeError) as error:
        raise FormatError(
            f"{path} is damaged: each model needs a path or a repository, and may have the other fields of "
            f"wl.Entry ({error!r})."
        ) from None
    return entries

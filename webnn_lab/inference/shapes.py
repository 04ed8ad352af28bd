"""`Shapes`, the result of `infer`: a formula for every tensor, with its tables and explanations."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import onnx

from webnn_lab.base.card import Section, card
from webnn_lab.base.errors import LabError
from webnn_lab.inference import declared, explanations, reports
from webnn_lab.inference.inferred import Inferred
from webnn_lab.inference.origins import Origins, Place, Step
from webnn_lab.inference.typical import Ladder, ladder, typical_point

if TYPE_CHECKING:
    import pandas as pd


class Shapes(Inferred):
    """A mapping from the name of each tensor to its `TensorInfo`. Made by `infer`."""

    def typical(self, sizes: Mapping[str, int] | None = None) -> dict[str, int]:
        """Valid sizes like those of real use, such as one image of 224 by 224 pixels. The given `sizes` are kept."""
        inputs = [self.tensors[name] for name in self.model.inputs]
        return typical_point(self.constraints, inputs, {} if sizes is None else sizes, self.evaluate)

    def ladder(self, size: str | None = None, sizes: Mapping[str, int] | None = None) -> Ladder:
        """A size's name, and a few valid points along it from small to large, with the others as in `typical`.

        By default the size is the first that is not a batch.
        """
        varying = {info.shape for info in self.values() if info.shape and info.kind != "static"}
        return ladder(self.constraints, varying, self.typical(sizes), size)

    def to_frame(self, dims: Mapping[str, int] | None = None) -> pd.DataFrame:
        """A row for each tensor. With `dims`, also its shape, elements and bytes at those sizes."""
        return reports.tensor_frame(self, dims)

    def trace(
        self, sizes: Mapping[str, Any] | Sequence[Mapping[str, int]] | None = None, tensors: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """The size of each computed tensor along the graph, at one or more sets of sizes.

        `sizes` is a list of dicts, or one dict whose values may be lists. Those left out get small valid values.
        Where a size depends on data and is not given, `elements` and `bytes` are unknown, and `most_elements` and
        `most_bytes` have an upper bound if there is one.
        """
        return reports.trace_frame(self, sizes, tensors)

    @functools.cached_property
    def _origins(self) -> Origins:
        return Origins(self)

    def origin(self, name: str, axis: int) -> list[Step]:
        """Where one size of a tensor comes from: a step for that axis, then one for each place behind it.

        A step has a `place` (`tensor`, and `axis` or `element`), its `size`, `node` and `op`, `how` it got there
        ("input", "constant", "copied" or "computed"), and the places that are its `sources`.
        """
        rank = len(self[name].shape or ())
        if not isinstance(axis, numbers.Integral) or not -rank <= axis < rank:
            raise LabError(f"{name} is {self[name]}, so it has no axis {axis!r}.")
        return self._origins.trail(Place(name, int(axis) % rank))

    def explain(self, name: str) -> explanations.Text:
        """Where each size of a tensor comes from, in words."""
        return explanations.explain(self, self._origins, name)

    def verify(
        self, sizes: Sequence[Mapping[str, int]] | None = None, feeds: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        """Run onnxruntime, at boundary sizes by default, and compare every tensor. A row for each set of sizes."""
        from webnn_lab.backend.verify import verify

        return verify(self, sizes, feeds)

    def annotate(self) -> onnx.ModelProto:
        """A copy of the model with the formulas as value_info, for viewers such as Netron."""
        types = {name: (self.tensors[name].dtype, info.shape) for name, info in self.items()}
        return declared.annotate(self.model, types)

    def __repr__(self) -> str:
        return reports.summary(self)

    def sections(self) -> list[Section]:
        return reports.sections(self)

    def _repr_html_(self) -> str:
        return card(f"Shapes of {self.model.name}", reports.headline(self), *self.sections())

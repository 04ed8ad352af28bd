"""`infer`, and its result: a formula for every tensor."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from webnn_lab.base.card import Section, card
from webnn_lab.base.errors import LabError, ShapeError, unknown_name
from webnn_lab.inference import declared, reports, rules
from webnn_lab.inference.context import Context
from webnn_lab.inference.engine import Diagnostic, Pass
from webnn_lab.inference.inputs import Dims, declare_inputs, read_values
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.constraints import Constraints
from webnn_lab.symbolic.expr import Expr, Shape, Size, symbols_of
from webnn_lab.symbolic.facts import Unknown
from webnn_lab.symbolic.logic import Truth, any_of
from webnn_lab.symbolic.tensor import Tensor
from webnn_lab.symbolic.text import definitions, shape_text
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.weights import numpy_type

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class TensorInfo:
    """What is known about one tensor."""

    shape: Shape | None
    """A number or a formula for each axis. `()` is a scalar, and None an unknown rank."""
    dtype: np.dtype[Any] | None
    value: Any
    """The elements, if they follow from shapes: one for a scalar, else nested tuples. Otherwise None."""
    kind: str
    """One of "static", "symbolic", "data-dependent", "unknown", "unknown rank", "sequence" and "optional"."""
    items: tuple[TensorInfo, ...] | None = None
    """The tensors in a sequence or an optional, if their number is known."""

    def __repr__(self) -> str:
        if self.kind in ("sequence", "optional"):
            return f"{self.kind} of {'unknown length' if self.items is None else list(self.items)}"
        value = "" if self.value is None else f" = {str(self.value)[:200]}"
        dtype = "?" if self.dtype is None else self.dtype.name
        return f"{dtype}{' of ' * (self.shape is None)}{shape_text(self.shape)}{value}"


class UnknownTensor(LabError, KeyError):
    __str__ = Exception.__str__


class Shapes(Mapping[str, TensorInfo]):
    """A mapping from the name of each tensor to its `TensorInfo`. Made by `infer`."""

    def __init__(self, model: Model, dims: Dims, values: Mapping[str, Any], strict: bool) -> None:
        self.model, self.dims, self.pinned_values = model, dims, read_values(model, values)
        self.strict = strict
        least = 1
        try:
            aliases = self._pass(strict, thorough=False, least=least)
        except ShapeError:
            if not self._walk.met_empty:
                raise
            aliases = self._pass(strict, thorough=False, least=(least := 0))
        if self._has_gaps():  # small float tables are read only if a size turns out to need them
            aliases = self._pass(strict, thorough=True, least=least)
        self.thorough = self._walk.thorough
        del self.tensors[""]
        self.facts.node = None
        self.when: dict[str, Truth] = {}
        """For a tensor inside a branch, the condition under which it exists."""
        self._shared: dict[str, str] = {}
        self._list_inner()
        self.constraints = Constraints(self.facts, aliases)
        self._infos: dict[int, TensorInfo] = {}

    def _pass(self, strict: bool, thorough: bool, least: int) -> dict[str, Size]:
        self._walk = Pass(self.model, strict, thorough)
        self.facts = Context(self._walk)
        self.input_tensors, aliases = declare_inputs(self.facts, self.model, self.dims, self.pinned_values, least)
        self.tensors: dict[str, Tensor] = self._walk.enter(self.model.body, self.input_tensors, None)
        self._walk.run(self.facts, self.model.body, self.tensors)
        return aliases

    def _list_inner(self) -> None:
        """Tensors of subgraphs keep their names. One that two branches share is also listed under each's label."""
        first: dict[str, str] = {}
        for label, _, tensors, when in self._walk.inner:
            for name, x in tensors.items():
                if name in self.tensors:
                    self.tensors[f"{label}/{name}"], self.when[f"{label}/{name}"] = x, when
                    if name not in self.when or self.when[name] is True or when is True:
                        continue
                    if name in first:
                        key = f"{first.pop(name)}/{name}"
                        self.tensors[key], self.when[key] = self.tensors[name], self.when[name]
                        self._shared[key] = name
                    self._shared[f"{label}/{name}"] = name
                    x = rules.control.either(self.facts, self.when[name], self.tensors[name], x)
                    self.tensors[name], self.when[name] = x, self.facts.simplify(any_of(self.when[name], when))
                else:
                    self.tensors[name], self.when[name], first[name] = x, when, label

    def __getitem__(self, name: str) -> TensorInfo:
        if name not in self.tensors:
            raise UnknownTensor(unknown_name("tensor", name, self.tensors))
        return self._info(self.tensors[name])

    def __contains__(self, name: object) -> bool:
        return name in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def _info(self, x: Tensor) -> TensorInfo:
        if id(x) not in self._infos:
            shape = tuple(map(self.facts.simplify, x.shape)) if x.ranked else None
            kinds = {self.facts.unknowns[s].kind if s in self.facts.unknowns else "" for s in symbols_of(*shape or ())}
            kind = (
                "unknown"
                if "unknown" in kinds
                else "data-dependent"
                if "data" in kinds
                else "symbolic"
                if kinds
                else "static"
            )
            if shape is None:
                kind = "optional" if x.container == "maybe" else x.container or "unknown rank"
            items = None if x.items is None else tuple(map(self._info, x.items))
            self._infos[id(x)] = TensorInfo(
                shape, numpy_type(x.dtype) if x.dtype else None, self._value(x), kind, items
            )
        return self._infos[id(x)]

    def _value(self, x: Tensor) -> Any:
        def nested(item: Any) -> Any:
            if isinstance(item, list):
                return tuple(map(nested, item))
            item = self.facts.simplify(item)
            return bool(item) if x.dtype == "bool" and isinstance(item, int) else item

        return nested(x.array().tolist()) if x.known else None

    @property
    def symbols(self) -> list[str]:
        """The names of the open input sizes."""
        return list(self.constraints.minimums)

    @functools.cached_property
    def unknowns(self) -> dict[str, Unknown]:
        """The symbols in the formulas that are not input sizes, each with its node, kind and bounds."""
        used = symbols_of(*{size for info in self.values() for size in info.shape or ()})
        return {name: unknown for name, unknown in self.facts.unknowns.items() if name in used}

    @property
    def definitions(self) -> dict[str, Expr]:
        """Large sub-expressions that the formulas refer to by name."""
        return definitions(dict.fromkeys(size for info in self.values() for size in info.shape or ()))

    @functools.cached_property
    def diagnostics(self) -> list[Diagnostic]:
        """Errors passed over, unknown operators, unknown ranks, and declared shapes that contradict ours."""
        return self._walk.diagnostics + declared.contradictions(self)

    @functools.cached_property
    def producers(self) -> dict[str, Node]:
        """The node that computes each tensor."""
        found: dict[str, Node] = {}
        for label, body in [("", self.model.body), *[inner[:2] for inner in self._walk.inner]]:
            for node in body.nodes:
                for name in node.outputs:
                    found.setdefault(name, node)
                    found[f"{label}/{name}" if label else name] = node
        return {name: node for name, node in found.items() if name in self.tensors}

    def evaluate(self, dims: Mapping[str, int] | None = None) -> dict[str, Any]:
        """The shape of every tensor at the given sizes, or a ShapeError if the model cannot run so.

        A size that depends on data is None, and so is a shape of unknown rank. A sequence is a list of shapes.
        The tensors of a branch that does not run are left out.
        """
        values = self.constraints.complete(dims or {})
        if self._needs_numbers(values):
            return self._at(values)._substitute(values)
        return self._substitute(self.constraints.check(values))

    def _needs_numbers(self, values: Mapping[str, int]) -> bool:
        if self.constraints.outside(values) or any(d.kind == "error" for d in self._walk.diagnostics):
            return True
        return self._has_gaps() and not self.constraints.broken(values)

    def _has_gaps(self) -> bool:
        """Whether something that does not depend on data was left without a formula."""
        gaps: list[Diagnostic | Unknown] = [*self._walk.diagnostics, *self.facts.unknowns.values()]
        return any(gap.kind in ("unresolved", "unknown") for gap in gaps)

    def _at(self, values: Mapping[str, int]) -> Shapes:
        """The pass again with numbers, for where a formula does not apply."""
        at = Evaluator(values)
        for bound in self.constraints.recorded:
            if not bound.node and at(bound.condition) is False:
                raise ShapeError(f"The sizes {dict(values)} are not valid. {bound.explain()}")
        flags = {name: value for name, value in values.items() if name in self.constraints.flags}
        sizes = {name: value for name, value in values.items() if name not in flags}
        return Shapes(self.model, sizes, {**self.pinned_values, **flags}, strict=True)

    def _substitute(self, values: Mapping[str, int]) -> dict[str, Any]:
        at = functools.cache(Evaluator(values))

        def concrete(info: TensorInfo) -> Any:
            if info.items is not None:
                return [concrete(item) for item in info.items]
            return None if info.shape is None else tuple([s if isinstance(s, int) else at(s) for s in info.shape])

        shapes = {key: concrete(info) for key, info in self._distinct.items()}
        result = dict(zip(self.tensors, map(shapes.__getitem__, map(id, self.tensors.values()))))
        for name, when in self.when.items():
            if at(when) is False:
                del result[name]
        result.update({name: result[key] for key, name in self._shared.items() if at(self.when[key]) is True})
        return result

    @functools.cached_property
    def _distinct(self) -> dict[int, TensorInfo]:
        return {id(x): self._info(x) for x in self.tensors.values()}

    def branches_taken(self, dims: Mapping[str, int] | None = None) -> dict[str, str]:
        """For each If node that these sizes decide, "then" or "else". Without sizes, those that are always decided."""
        at = Evaluator({} if dims is None else self.constraints.complete(dims))
        labels = [inner.label.rpartition("/") for inner in self._walk.inner if at(inner.when) is True]
        return {node: branch for node, _, branch in labels if branch in ("then", "else")}

    def to_frame(self, dims: Mapping[str, int] | None = None) -> pd.DataFrame:
        """A row for each tensor. With `dims`, also its shape, elements and bytes at those sizes."""
        return reports.tensor_frame(self, dims)

    def trace(
        self, sizes: Mapping[str, Any] | Sequence[Mapping[str, int]] | None = None, tensors: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """The size of each computed tensor along the graph, at one or more sets of sizes.

        `sizes` is a list of dicts, or one dict whose values may be lists. Those left out get small valid values.
        """
        return reports.trace_frame(self, sizes, tensors)

    def explain(self, name: str) -> reports.Text:
        """Where each size of a tensor comes from."""
        return reports.explain(self, name)

    def verify(
        self, sizes: Sequence[Mapping[str, int]] | None = None, feeds: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        """Run onnxruntime, at boundary sizes by default, and compare every tensor. A row for each set of sizes."""
        from webnn_lab.measure.verify import verify

        return verify(self, sizes, feeds)

    def annotate(self) -> onnx.ModelProto:
        """A copy of the model with the formulas as value_info, for viewers such as Netron."""
        return declared.annotate(self)

    def __repr__(self) -> str:
        return reports.summary(self)

    def sections(self) -> list[Section]:
        return reports.sections(self)

    def _repr_html_(self) -> str:
        return card(f"Shapes of {self.model.name}", reports.headline(self), *self.sections())

"""`Graph`: a built WebNN graph."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from webnn_lab.base.card import FEW_ROWS, Section, card
from webnn_lab.base.errors import LabError, ShapeError, unknown_name
from webnn_lab.base.text import shorten
from webnn_lab.symbolic.constraints import Constraints
from webnn_lab.symbolic.expr import Expr, Shape
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.mathml import Formula
from webnn_lab.symbolic.text import shape_text
from webnn_lab.symbolic.walk import Evaluator, whole_number
from webnn_lab.webnn import replay
from webnn_lab.webnn.builder import Builder, size_problem
from webnn_lab.webnn.nodes import Mismatch, Node, Operand, Provenance, Settings

if TYPE_CHECKING:
    import onnx
    import pandas as pd

Concrete: TypeAlias = dict[str, tuple[int, ...]]
_CACHED_SHAPES = 256


@dataclass(eq=False, repr=False)
class Graph:
    """Made by `convert`, `Builder.build` or `read_graph`. Treat it as immutable."""

    name: str
    inputs: dict[str, Operand]
    """All inputs, also those that WebNN drops because they are unused or empty."""
    nodes: list[Node]
    outputs: dict[str, Operand]
    facts: Facts
    constraints: Constraints
    settings: Settings
    provenance: Provenance

    @functools.cached_property
    def constants(self) -> list[Operand]:
        used = [*[operand for node in self.nodes for operand in node.operands], *self.outputs.values()]
        return [operand for operand in dict.fromkeys(used) if operand.weight is not None]

    @functools.cached_property
    def target(self) -> str:
        """Whether the graph is for today's "spec", or needs the "proposal" or was converted for it."""
        return "proposal" if any(node.operator.proposal for node in self.nodes) or self.facts.unknowns else "spec"

    @functools.cached_property
    def is_static(self) -> bool:
        """Whether every size is a number."""
        operands = [*self.inputs.values(), *[operand for node in self.nodes for operand in node.outputs]]
        open_sizes = any(isinstance(size, Expr) for operand in operands for size in operand.dims)
        return not open_sizes and not any(node.has_formulas or node.operator.proposal for node in self.nodes)

    @property
    def operators(self) -> dict[str, int]:
        """How often each operator occurs."""
        return dict(Counter(node.op for node in self.nodes).most_common())

    def types(self, ends: Mapping[str, Operand]) -> dict[str, str]:
        """The types in which `run` takes some inputs or gives some outputs: the model's own, where WebNN lacks it."""
        return {name: self.provenance.types.get(name, x.dtype) for name, x in ends.items()}

    @property
    def mismatches(self) -> pd.DataFrame:
        """Every bridge between ONNX and WebNN that the conversion used."""
        return mismatch_frame(self.provenance.mismatches)

    @functools.cached_property
    def with_formulas(self) -> Graph:
        """This graph with a formula for every size that has one, whichever way it was validated."""
        if self.settings.validation == "expressions":
            return self
        return replay.Replay(
            self, Builder(empty_tensors=self.settings.empty_tensors, max_bytes=self.settings.max_bytes)
        ).build()

    def specialize(self, dims: Mapping[str, int] | None = None) -> Graph:
        """A fully static graph for today's WebNN."""
        values = self._checked(dims or {})
        replay.check_chains(self, None)
        specializer = replay.Specializer(self, values)
        specializer.b.aliases = dict(values)
        return specializer.build()

    def _checked(self, dims: Mapping[str, int]) -> dict[str, int]:
        values = self.constraints.complete(dims)
        # The interpreter needs no assumptions, but formulas that a conversion put into the graph do.
        return (
            self.constraints.check(values)
            if self.provenance.converted or not self.constraints.outside(values)
            else values
        )

    def sizes_of(self, input_shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
        """The value of each named size, from the shapes of the inputs."""
        values: dict[str, int] = {}
        for name, shape in input_shapes.items():
            if name not in self.inputs:
                raise ShapeError(unknown_name("input", name, self.inputs))
            for size, given in zip(self.inputs[name].dims, shape):
                if isinstance(size, Expr) and size.name is not None:
                    values.setdefault(size.name, given)
        try:
            values = self.constraints.complete(values)
        except ShapeError as error:
            missing = [name for name in self.inputs if name not in input_shapes]
            raise ShapeError(
                f"{error} No shape is given for {', '.join(missing)}." if missing else str(error)
            ) from None
        at = functools.cache(Evaluator(values))
        for name, shape in input_shapes.items():
            declared = self.inputs[name].dims
            if tuple(shape) != (expected := tuple([size if isinstance(size, int) else at(size) for size in declared])):
                here = f", here {list(expected)}" if expected != declared and len(shape) == len(expected) else ""
                raise ShapeError(
                    f"The input {name} has the shape {list(shape)}, but it must be {shape_text(declared)}{here}."
                )
        return values

    def compute_shapes(
        self,
        input_shapes: Mapping[str, Sequence[int]],
        *,
        method: str = "formula",
        operators: Collection[str] | None = None,
    ) -> Concrete:
        """The shape of each output, or a ShapeError if the graph cannot run on such inputs. Results are cached.

        `method="interpreter"` is the proposal's concrete pass. `"formula"` substitutes into formulas, and falls back
        on that pass where they do not apply. `operators` limits what a shape chain may use.
        """
        if method not in ("formula", "interpreter"):
            raise LabError(unknown_name("method", method, ["formula", "interpreter"]))
        try:
            given = tuple(
                [(name, tuple([whole_number(name, size) for size in shape])) for name, shape in input_shapes.items()]
            )
        except (TypeError, AttributeError):
            raise ShapeError("compute_shapes takes a dict from each input's name to its list of sizes.") from None
        allowed = None if operators is None else frozenset(operators)
        cache, key = self._shape_cache, (given, method, allowed)
        if key not in cache:
            if allowed not in self._checked_chains:
                replay.check_chains(self, allowed)
                self._checked_chains.add(allowed)
            values = self._checked(self.sizes_of(dict(given)))
            shapes = self._by_formula(values) if method == "formula" else None
            if len(cache) >= _CACHED_SHAPES:
                del cache[next(iter(cache))]
            cache[key] = shapes or {name: x.dims for name, x in replay.Interpreter(self, values).run().items()}
        return dict(cache[key])

    @functools.cached_property
    def _shape_cache(self) -> dict[Any, Any]:
        return {}

    @functools.cached_property
    def _checked_chains(self) -> set[frozenset[str] | None]:
        return set()

    @functools.cached_property
    def _distinct(self) -> set[tuple[str, Shape]] | None:
        """The different types and shapes in the graph, or None if one has no formula."""
        try:
            graph = self.with_formulas
        except ShapeError:
            return None
        operands = [*graph.inputs.values(), *[x for node in graph.nodes for x in node.outputs], *graph.outputs.values()]
        return (
            None
            if graph.facts.unknowns or any(x.shape is None for x in operands)
            else {(x.dtype, x.dims) for x in operands}
        )

    def _by_formula(self, values: Mapping[str, int]) -> Concrete | None:
        """None where the interpreter must decide, or must word the error."""
        if self._distinct is None:
            return None
        graph = self.with_formulas
        if graph.constraints.outside(values) or graph.constraints.broken(values):
            return None
        at = functools.cache(Evaluator(values))
        shapes = {}
        for dtype, shape in self._distinct:
            shapes[shape] = numbers = tuple([size if isinstance(size, int) else at(size) for size in shape])
            if None in numbers or size_problem(dtype, numbers, self.settings):
                return None
        return {name: shapes[operand.dims] for name, operand in graph.outputs.items()}

    def save(self, path: str | os.PathLike[str], **options: Any) -> Path:
        """Write `m.webnn` (or `m.json`) with `m.weights` and `m.manifest.json`.

        `weights=` and `manifest=` override those paths, and `inline_weights=True` puts the weights in the graph.
        """
        from webnn_lab.formats.files import save

        return save(self, path, **options)

    def to_js(self) -> str:
        """A JavaScript module that builds this graph."""
        from webnn_lab.formats.javascript import to_js

        return to_js(self)

    def to_onnx(self) -> onnx.ModelProto:
        """One ONNX model that computes this graph at every valid size."""
        from webnn_lab.formats.onnx_export import to_onnx

        return to_onnx(self)

    def to_frame(self) -> pd.DataFrame:
        """A row for each node."""
        import pandas as pd

        rows = [
            (
                n.op,
                n.label,
                ", ".join(map(repr, n.operands)),
                n.options_text(),
                n.outputs[0].dtype,
                ", ".join(shape_text(x.shape) for x in n.outputs),
            )
            for n in self.nodes
        ]
        return pd.DataFrame(rows, columns=["op", "label", "inputs", "options", "dtype", "shape"])

    def headline(self) -> str:
        size = sum(operand.weight.nbytes for operand in self.constants if operand.weight)
        use = "static" if self.is_static else "for the proposal" if self.target == "proposal" else "with open sizes"
        results = Counter(mismatch.result for mismatch in self.provenance.mismatches)
        bridges = f"; bridges: {', '.join(f'{n} {result}' for result, n in results.most_common())}" if results else ""
        return f"{len(self.nodes)} nodes, {size / 1e6:.3g} MB of constants, {use}{bridges}"

    def __repr__(self) -> str:
        rows = [
            f"  {role} {name}: {x}"
            for role, ends in (("input", self.inputs), ("output", self.outputs))
            for name, x in ends.items()
        ]
        return "\n".join([f"Graph {self.name}: {self.headline()}", *shorten(rows)])

    def _repr_html_(self) -> str:
        ends = [
            (role, name, x.dtype, Formula(x.shape))
            for role, named in (("input", self.inputs), ("output", self.outputs))
            for name, x in named.items()
        ]
        bridges = Counter((mismatch.kind, mismatch.result) for mismatch in self.provenance.mismatches)
        limits = self.constraints.sections() if self.constraints.minimums else []
        return card(
            f"WebNN graph {self.name}",
            self.headline(),
            Section("Inputs and outputs", ["", "name", "type", "shape"], ends, len(ends) <= FEW_ROWS),
            *[part._replace(opened=False) for part in limits],
            Section("Operators", ["operator", "nodes"], list(self.operators.items())),
            Section("Mismatches", ["kind", "result", "uses"], [(*key, n) for key, n in bridges.most_common()]),
        )


def mismatch_frame(mismatches: Sequence[Mismatch]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(list(mismatches), columns=list(Mismatch._fields))

"""What the questions share about one model, computed once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from webnn_lab.base.errors import ConversionError
from webnn_lab.evidence.chains import Chain, chains_of
from webnn_lab.evidence.witnesses import Point, Witnesses
from webnn_lab.inference.branches import without_decided_branches
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.convert import Conversion
from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.expr import Size, symbols_of
from webnn_lab.symbolic.logic import Truth
from webnn_lab.symbolic.tensor import bits_of
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.webnn.arguments import MAX_SIZE
from webnn_lab.webnn.graph import Graph

Figures: TypeAlias = dict[str, Any]
Form: TypeAlias = Literal["spec", "minimal", "literal"]
"""A conversion for today's WebNN, or for the proposal in one of its two styles."""
Measure: TypeAlias = Literal["elements", "bytes"]
UINT32_MAX = 2**32 - 1


class Question(NamedTuple):
    title: str
    function: Callable[[Study], Figures]


QUESTIONS: dict[int, Question] = {}


def question(number: int, title: str) -> Callable[[Callable[[Study], Figures]], Callable[[Study], Figures]]:
    def register(function: Callable[[Study], Figures]) -> Callable[[Study], Figures]:
        QUESTIONS[number] = Question(title, function)
        return function

    return register


class Study:
    def __init__(self, shapes: Shapes, typical: Mapping[str, int] | None = None) -> None:
        self.whole, self._typical = shapes, typical
        self.shapes = without_decided_branches(shapes)
        self.nodes: list[Node] = [
            node
            for node in self.shapes.model.body.walk()
            if node.op != "Constant" and any(map(self.shapes.__contains__, node.outputs))
        ]
        """The nodes that can run."""
        self.tensors = [
            *self.shapes.model.inputs,
            *[n for node in self.nodes for n in node.outputs if n in self.shapes],
        ]
        """The inputs, and what those nodes compute."""
        self._converted: dict[str, Graph | ConversionError] = {}
        self._crossings: dict[tuple[str, str], tuple[Point, Point] | None] = {}

    def converted(self, style: Form) -> Graph | ConversionError:
        """The graph for today's "spec", or the proposal's in the "minimal" or "literal" style; or the error."""
        if style not in self._converted:
            try:
                conversion = Conversion(self.whole, None, proposal=style != "spec", literal=style == "literal")
                self._converted[style] = conversion.graph()
            except ConversionError as error:
                self._converted[style] = error
        return self._converted[style]

    def graph(self, style: Form = "minimal") -> Graph | None:
        graph = self.converted(style)
        return graph if isinstance(graph, Graph) else None

    def bridges(self) -> list[dict[Any, Any]]:
        """Each kind of mismatch in the conversion for today's WebNN, with its result, counts and first use."""
        firsts = {name: (name, "first") for name in ("node", "op", "onnx", "webnn")}
        if (frame := self.converted("spec").mismatches) is None:
            return []
        groups = frame.groupby(["kind", "result"], sort=False)
        summed = groups.agg(uses=("node", "size"), nodes_added=("nodes_added", "sum"), **firsts)
        return list(summed.reset_index().to_dict("records"))

    def blockers(self, style: Form) -> list[dict[Any, Any]]:
        """What stops a conversion, by kind and operator."""
        if (frame := getattr(self.converted(style), "blockers", None)) is None:
            return []
        groups = frame.groupby(["kind", "op"], sort=False)
        summed = groups.agg(nodes=("node", "size"), node=("node", "first"), reason=("reason", "first"))
        return list(summed.reset_index().to_dict("records"))

    @functools.cached_property
    def witnesses(self) -> Witnesses:
        return Witnesses(self.shapes.constraints, self._typical)

    @functools.cached_property
    def chains(self) -> list[Chain]:
        """The model's chains that carry an open size. Those on numbers alone fold, and those on data are no chains."""
        return [
            chain
            for chain in chains_of(self.shapes)[0]
            if not chain.from_data and any(symbols_of(*self.values(x.value)) for x in chain.values)
        ]

    def values(self, sizes: tuple[Any, ...] | None) -> list[Any]:
        return [self.shapes.facts.simplify(size) for size in sizes or ()]

    def is_open(self, name: str) -> bool:
        """Whether the elements of a tensor are not all numbers."""
        x = self.shapes.tensors.get(name)
        return x is not None and (not x.known or bool(symbols_of(*self.values(x.value))))

    def when(self, name: str) -> Truth:
        return self.shapes.when.get(name, True)

    @functools.cached_property
    def _distinct(self) -> dict[tuple[tuple[Size, ...], str, Truth], str]:
        infos = [(self.shapes[name].shape, self.shapes.tensors[name].dtype, name) for name in reversed(self.tensors)]
        return {(shape, dtype, self.when(name)): name for shape, dtype, name in infos if shape and dtype}

    def oversized(self, point: Point, limit: Measure) -> str:
        """A tensor that at these sizes has more "elements" than WebNN allows, or more "bytes" than 32 bits count."""
        at = functools.cache(Evaluator(point))
        for (shape, dtype, when), name in reversed(self._distinct.items()):
            if at(when) is True and None not in (sizes := list(map(at, shape))):
                count = math.prod(sizes)
                most = MAX_SIZE if limit == "elements" else 8 * UINT32_MAX // bits_of(dtype)
                if count > most:
                    return name
        return ""

    def crossing(self, size: str, limit: Measure) -> tuple[Point, Point] | None:
        """The sizes just before and at which a tensor becomes `oversized`, as one size grows."""
        if (size, limit) not in self._crossings:
            self._crossings[size, limit] = self.witnesses.crossing(size, lambda at: bool(self.oversized(at, limit)))
        return self._crossings[size, limit]

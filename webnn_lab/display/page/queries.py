"""What the page asks Python. A widget answers as it is asked; a saved page takes all the answers along."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from webnn_lab.analysis.chains import chains_of
from webnn_lab.base.errors import ConversionError, LabError
from webnn_lab.base.text import clip
from webnn_lab.display.page.content import Content, Json
from webnn_lab.inference.origins import OriginStep, Place
from webnn_lab.inference.reports import measure
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.convert import convert
from webnn_lab.symbolic.expr import Expr, symbols_of
from webnn_lab.symbolic.facts import Constraint
from webnn_lab.symbolic.text import shape_text
from webnn_lab.webnn.graph import Graph


class SizeSources:
    """Where each size comes from, as a table of steps that details.js walks."""

    def __init__(self, content: Content) -> None:
        self.content, self.view = content, content.view
        self._origins = content.subject.origins if isinstance(content.subject, Shapes) else None

    def _held(self, tensor: str) -> Iterator[tuple[Place, object]]:
        x, simplify = self.view.edges[tensor].tensor, self.view.facts.simplify
        yield from ((Place(tensor, axis), simplify(size)) for axis, size in enumerate(x.shape))
        if self.view.edges[tensor].role == "shape":
            yield from ((Place(tensor, None, at), simplify(value)) for at, value in enumerate(x.value or ()))

    def _in_graph(self, place: Place) -> OriginStep:
        """A WebNN call states its sizes in its options, so only formulas are followed: equal numbers prove nothing."""
        size = dict(self._held(place.tensor))[place]
        assert isinstance(size, int | Expr)
        node = self.view.producers.get(place.tensor)
        if node is None:
            return OriginStep(place, size, "input" if place.tensor in self.view.inputs else "constant", "", "")
        related = {
            source: theirs
            for name in node.inputs
            for source, theirs in self._held(name)
            if isinstance(theirs, Expr) and theirs.symbols & symbols_of(size)
        }
        if same := [source for source, theirs in related.items() if theirs == size]:
            return OriginStep(place, size, "copied", node.name, node.op, (same[0],))
        return OriginStep(place, size, "computed", node.name, node.op, tuple(related))

    def _step(self, place: Place) -> OriginStep:
        step = self._origins.step(place) if self._origins else self._in_graph(place)
        return step._replace(sources=tuple(source for source in step.sources if source.tensor in self.view.edges))

    def _trail(self, starts: Iterable[Place]) -> dict[Place, OriginStep]:
        found: dict[Place, OriginStep] = {}
        pending = list(starts)
        while pending:
            if (place := pending.pop()) not in found:
                found[place] = self._step(place)
                pending += found[place].sources
        return found

    def _axes(self, tensor: str) -> list[Place]:
        return [Place(tensor, axis) for axis in range(self.view.edges[tensor].tensor.rank)]

    def table(self, tensors: Iterable[str]) -> Json:
        """A step for each axis of these tensors and for all that is behind them, with notes on what is not known."""
        tensors = list(tensors)
        trail = self._trail(place for tensor in tensors for place in self._axes(tensor))
        at = {place: position for position, place in enumerate(trail)}
        text = functools.cache(lambda size: clip(size, 300))
        steps = []
        for place, step in trail.items():
            row: list[object] = [self.content.tensor_at[place.tensor], place.axis, [at[each] for each in step.sources]]
            if step.how != "copied":
                row += [step.how, text(step.size)]
            steps.append(row)
        notes = {self.content.tensor_at[tensor]: lines for tensor in tensors if (lines := self._notes(tensor))}
        return {"steps": steps, "notes": notes}

    def _notes(self, tensor: str) -> list[str]:
        edge, facts = self.view.edges[tensor], self.view.facts
        lines = [] if edge.when is True else [f"It exists when {edge.when}."]
        if facts.unknowns:
            names = sorted(symbols_of(*map(facts.simplify, edge.tensor.shape)) & facts.unknowns.keys())
            lines += [f"{name}: {facts.unknowns[name].reason}" for name in names]
        if not edge.tensor.ranked and not edge.tensor.container:
            lines.append("Its rank is unknown. The assumptions and notes below say why.")
        return [clip(line, 300) for line in lines]

    def behind(self, rule: Constraint) -> list[int]:
        """The tensors in which the sizes that a constraint is about are given or computed, the latest first."""
        nodes = [self.view.nodes[position] for position in self.content.nodes_named(rule.node)]
        about = symbols_of(rule.condition)
        held = [pair for node in nodes for name in node.inputs for pair in self._held(name)]
        trail = self._trail(place for place, size in held if isinstance(size, Expr) and size.symbols & about)
        making = {
            place.tensor for place, step in trail.items() if step.how != "copied" and symbols_of(step.size) & about
        }
        return sorted(self.content.positions(making), reverse=True)


SideName: TypeAlias = Literal["given", "converted"]
PageQuery: TypeAlias = Sequence[Any]
"""A topic and its arguments, as JSON."""


def evaluated_text(shape: object) -> str:
    """One result of `evaluate`, as the page writes it."""
    if isinstance(shape, list):
        return f"[{', '.join(map(evaluated_text, shape))}]"
    return shape_text(shape if isinstance(shape, tuple) else None)


def _chains(content: Content) -> Json:
    at, chains = content.node_at, chains_of(content.view)
    return {"chains": [[at[chain.consumer], chain.operand, [at[step] for step in chain.steps]] for chain in chains]}


class Answers:
    """Questions are about one of two sides: the model or graph that was "given", or a model's "converted" graph."""

    def __init__(self, subject: Shapes | Graph) -> None:
        self.content = Content(subject)
        self._given = SizeSources(self.content)

    @functools.cached_property
    def _conversion(self) -> Graph | LabError:
        subject = self.content.subject
        try:
            return subject if isinstance(subject, Graph) else convert(subject)
        except LabError as error:
            return error.with_traceback(None)

    @functools.cached_property
    def _converted(self) -> SizeSources:
        if isinstance(self._conversion, LabError):
            raise LabError(clip(self._conversion, 1500))
        return SizeSources(Content(self._conversion))

    def _side(self, name: SideName) -> SizeSources:
        return self._given if name == "given" else self._converted

    def _mismatches(self, content: Content) -> Json:
        conversion = self._conversion
        if isinstance(conversion, Graph):
            rows: Sequence[Any] = conversion.rewrites
        elif isinstance(conversion, ConversionError) and conversion.rows:
            rows = conversion.rows
        else:
            raise LabError(clip(conversion, 1500))
        view, found = content.view, []
        for row in rows:
            if row.op in ("input", "output"):
                tensors = [name for name in [view.outputs.get(row.node, row.node)] if name in view.edges]
            else:
                tensors = [view.nodes[at].outputs[0] for at in content.nodes_named(row.node)]
            words = {"onnx": clip(row.onnx, 300), "webnn": clip(row.webnn, 300)}
            found.append({"kind": row.kind, "result": row.result, "tensors": content.positions(tensors), **words})
        return {"mismatches": found}

    def _shapes(self, sizes: Mapping[str, int]) -> Json:
        shapes = self.content.subject
        assert isinstance(shapes, Shapes)
        try:
            concrete = shapes.evaluate(sizes)
        except LabError as error:
            return {"invalid": clip(error, 1500)}
        distinct: dict[tuple[str, int | None], int] = {}
        listed: list[Json] = []
        positions: list[int | None] = []
        for name, edge in self.content.view.edges.items():
            shape = concrete.get(name)
            key = text, size = evaluated_text(shape), measure(shape, edge.tensor.dtype)[1]
            if key not in distinct:
                axes = ["?" if axis is None else str(axis) for axis in shape] if isinstance(shape, tuple) else None
                distinct[key] = len(listed)
                listed.append({"text": text, "axes": axes, "bytes": size})
            positions.append(distinct[key] if name in concrete else None)
        return {"shapes": listed, "positions": positions}

    def _answer(self, question: PageQuery) -> Json:
        match question:
            case ["shapes", sizes]:
                return self._shapes(dict(sizes))
            case ["webnn"]:
                return {"subject": self._converted.content.data}
            case ["mismatches", side]:
                return self._mismatches(self._side(side).content)
            case ["chains", side]:
                return _chains(self._side(side).content)
            case ["sources", side, tensor]:
                return self._side(side).table([list(self._side(side).view.edges)[tensor]])
            case ["behind", side, rule]:
                asked = self._side(side)
                return {"tensors": asked.behind(asked.view.constraints.with_traced[rule])}
        raise LabError(f"The explorer has no answer to {question!r}.")

    def answer(self, question: PageQuery) -> Json:
        try:
            return self._answer(question)
        except LabError as error:
            return {"refusal": str(error)}

    def for_saving(self, sizes: Sequence[Sequence[object]]) -> Json:
        """Every answer that does not depend on the sizes, and the shapes at these sizes if formulas leave gaps."""
        sides: dict[SideName, SizeSources] = {"given": self._given}
        questions: list[PageQuery] = [["shapes", sizes]] if self.content.has_gaps else []
        if isinstance(self.content.subject, Shapes):
            questions.append(["webnn"])
            if isinstance(self._conversion, Graph):
                sides["converted"] = self._converted
        for name, side in sides.items():
            questions += [["mismatches", name], ["chains", name]]
            questions += [["behind", name, rule] for rule in range(len(side.view.constraints.with_traced))]
        return {
            "answers": [[question, self.answer(question)] for question in questions],
            "sources": {name: side.table(side.view.edges) for name, side in sides.items()},
        }

"""What the page asks Python. A widget answers as it is asked; a saved page takes all the answers along."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from webnn_lab.analysis.chains import chains_of
from webnn_lab.base.errors import ConversionError, LabError
from webnn_lab.base.text import clip
from webnn_lab.display.page.content import Content, Json
from webnn_lab.display.page.drawings import Drawings
from webnn_lab.inference.origins import OriginStep, Place
from webnn_lab.inference.reports import measure
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.convert import convert
from webnn_lab.symbolic.expr import Expr, symbols_of
from webnn_lab.symbolic.facts import Constraint
from webnn_lab.symbolic.text import shape_text
from webnn_lab.webnn.graph import Graph


class Sources:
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
        texts: dict[object, str] = {}
        steps = []
        for place, step in trail.items():
            row: list[object] = [self.content.tensor_at[place.tensor], place.axis, [at[each] for each in step.sources]]
            if step.how != "copied":
                row += [step.how, texts.get(step.size) or texts.setdefault(step.size, clip(step.size, 300))]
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
Question: TypeAlias = Sequence[Any]
"""A topic and its arguments, as JSON."""


def evaluated_text(shape: object) -> str:
    """One result of `evaluate`, as the page writes it."""
    if isinstance(shape, list):
        return f"[{', '.join(map(evaluated_text, shape))}]"
    return shape_text(shape if isinstance(shape, tuple) else None)


class _Side:
    """A model, or a WebNN graph."""

    def __init__(self, subject: Shapes | Graph) -> None:
        self.content = content = Content(subject)
        self.drawings, self.sources = Drawings(content), Sources(content)

    def chains(self) -> Json:
        content = self.content
        position = {node.source: at for node, at in content.node_at.items()}
        found = []
        for chain in chains_of(content.subject)[0]:
            steps = [position[step.node] for step in chain.steps if step.node in position]
            named = content.nodes_named(chain.consumer)
            consumers = [at for at in named if content.view.nodes[at].op == chain.consumer_op] or steps[-1:]
            found += [[consumer, chain.operand, steps] for consumer in consumers[:1]]
        return {"chains": found}


class Answers:
    def __init__(self, subject: Shapes | Graph) -> None:
        self.given = _Side(subject)
        self.content = self.given.content
        self.size_names = [*self.content.view.constraints.minimums, *self.content.view.constraints.flags]
        """The sizes that have a control, in the order in which the page lists their values."""

    @functools.cached_property
    def _conversion(self) -> Graph | LabError:
        subject = self.content.subject
        try:
            return subject if isinstance(subject, Graph) else convert(subject)
        except LabError as error:
            return error.with_traceback(None)

    @functools.cached_property
    def _converted(self) -> _Side:
        if isinstance(self._conversion, LabError):
            raise LabError(clip(self._conversion, 1500))
        return _Side(self._conversion)

    def _side(self, name: SideName) -> _Side:
        return self.given if name == "given" else self._converted

    def _mismatches(self, content: Content) -> Json:
        conversion = self._conversion
        frame = conversion.mismatches if isinstance(conversion, Graph | ConversionError) else None
        if frame is None:
            raise LabError(clip(conversion, 1500))
        view, found = content.view, []
        for row in frame.itertuples():
            if row.op in ("input", "output"):
                tensors = [name for name in [view.outputs.get(str(row.node), str(row.node))] if name in view.edges]
            else:
                tensors = [view.nodes[at].outputs[0] for at in content.nodes_named(str(row.node))]
            words = {"onnx": clip(row.onnx, 300), "webnn": clip(row.webnn, 300)}
            found.append({"kind": row.kind, "result": row.result, "tensors": content.positions(tensors), **words})
        return {"mismatches": found}

    def _shapes(self, values: Sequence[int]) -> Json:
        shapes = self.content.subject
        assert isinstance(shapes, Shapes)
        try:
            concrete = shapes.evaluate(dict(zip(self.size_names, values)))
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

    def _answer(self, question: Question) -> Json:
        match question:
            case ["shapes", *values]:
                return self._shapes(values)
            case ["webnn"]:
                return {"subject": self._converted.content.data}
            case ["mismatches", side]:
                return self._mismatches(self._side(side).content)
            case ["chains", side]:
                return self._side(side).chains()
            case ["drawing", side, folder, arithmetic]:
                return self._side(side).drawings.draw(folder, arithmetic)
            case ["sources", side, tensor]:
                return self._side(side).sources.table([list(self._side(side).content.view.edges)[tensor]])
            case ["behind", side, rule]:
                asked = self._side(side)
                return {"tensors": asked.sources.behind(asked.content.view.constraints.with_traced[rule])}
        raise LabError(f"The explorer has no answer to {question!r}.")

    def _or_refusal(self, question: Question) -> Json:
        try:
            return self._answer(question)
        except LabError as error:
            return {"refusal": str(error)}

    def answer(self, question: Question) -> Json:
        """For a widget, which gets each drawing with its layout."""
        found = self._or_refusal(question)
        if isinstance(layout := found.get("layout"), int):
            found["layout"] = self._side(question[1]).drawings.layouts[layout]
        return found

    def _questions(self, sides: Mapping[SideName, _Side], sizes: Sequence[int]) -> Iterator[Question]:
        if isinstance(self.content.subject, Shapes):
            yield ["webnn"]
            if self.content.has_gaps:
                yield ["shapes", *sizes]
        for name, side in sides.items():
            yield from (["mismatches", name], ["chains", name])
            yield from (["behind", name, rule] for rule in range(len(side.content.view.constraints.with_traced)))
            for folder in range(len(side.content.outline.folders)):
                yield from (["drawing", name, folder, arithmetic] for arithmetic in (True, False))

    def for_saving(self, sizes: Sequence[int]) -> Json:
        """Every answer that does not depend on the sizes, and the shapes at these sizes if formulas leave gaps."""
        sides: dict[SideName, _Side] = {"given": self.given}
        if isinstance(self.content.subject, Shapes) and isinstance(self._conversion, Graph):
            sides["converted"] = self._converted
        questions = self._questions(sides, sizes)
        return {
            "answers": {json.dumps(each, separators=(",", ":")): self._or_refusal(each) for each in questions},
            "layouts": {name: side.drawings.layouts for name, side in sides.items()},
            "sources": {name: side.sources.table(side.content.view.edges) for name, side in sides.items()},
        }

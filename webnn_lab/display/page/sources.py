"""Where sizes come from, as a table of steps that the page walks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from webnn_lab.base.text import clip
from webnn_lab.display.page.content import Content, Json
from webnn_lab.inference.origins import Origins, Place, Step
from webnn_lab.inference.shapes import Shapes
from webnn_lab.symbolic.expr import Expr, symbols_of
from webnn_lab.symbolic.facts import Constraint


class Sources:
    def __init__(self, content: Content) -> None:
        self.content, self.view = content, content.view
        self._origins = Origins(content.subject) if isinstance(content.subject, Shapes) else None

    def _held(self, tensor: str) -> Iterator[tuple[Place, object]]:
        x, simplify = self.view.edges[tensor].tensor, self.view.facts.simplify
        yield from ((Place(tensor, axis), simplify(size)) for axis, size in enumerate(x.shape))
        if self.view.edges[tensor].role == "shape":
            yield from ((Place(tensor, None, at), simplify(value)) for at, value in enumerate(x.value or ()))

    def _in_graph(self, place: Place) -> Step:
        """A WebNN call states its sizes in its options, so only formulas are followed: equal numbers prove nothing."""
        size = dict(self._held(place.tensor))[place]
        assert isinstance(size, int | Expr)
        node = self.view.producers.get(place.tensor)
        if node is None:
            return Step(place, size, "input" if place.tensor in self.view.inputs else "constant", "", "")
        related = {
            source: theirs
            for name in node.inputs
            for source, theirs in self._held(name)
            if isinstance(theirs, Expr) and theirs.symbols & symbols_of(size)
        }
        if same := [source for source, theirs in related.items() if theirs == size]:
            return Step(place, size, "copied", node.name, node.op, (same[0],))
        return Step(place, size, "computed", node.name, node.op, tuple(related))

    def _step(self, place: Place) -> Step:
        step = self._origins.step(place) if self._origins else self._in_graph(place)
        return step._replace(sources=tuple(source for source in step.sources if source.tensor in self.view.edges))

    def _trail(self, starts: Iterable[Place]) -> dict[Place, Step]:
        found: dict[Place, Step] = {}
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

"""What the page asks Python. A widget answers as it is asked; a saved page takes all the answers along."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from webnn_lab.analysis.chains import chains_of
from webnn_lab.base.errors import ConversionError, LabError
from webnn_lab.base.text import clip
from webnn_lab.display.page.content import Content, Json
from webnn_lab.display.page.drawings import Drawings
from webnn_lab.display.page.sources import Sources
from webnn_lab.inference.reports import measure
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.convert import convert
from webnn_lab.symbolic.text import shape_text
from webnn_lab.webnn.graph import Graph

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

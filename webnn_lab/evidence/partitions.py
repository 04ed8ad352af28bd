"""`partitions`: what falls back from WebNN to another back end, and what crosses between the two."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import pandas as pd

from webnn_lab.base.errors import LabError, unknown_name
from webnn_lab.evidence.identity import identity
from webnn_lab.evidence.memory import bytes_of
from webnn_lab.inference.inputs import Dims, Values
from webnn_lab.inference.resolve import ModelLike, infer, typical_sizes
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.convert import Conversion
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.expr import Expr, Size, symbols_of, total
from webnn_lab.webnn.limits import LimitsLike
from webnn_lab.webnn.mismatches import Blocker, MismatchKind

Support: TypeAlias = Literal["today", "overrides", "proposal"]
_TOTALS = ("webnn_partitions", "crossing_bytes")


class Reason(NamedTuple):
    """Why WebNN cannot take a node. `kind` is that of a mismatch."""

    kind: MismatchKind
    text: str


class Partition(NamedTuple):
    on_webnn: bool
    nodes: list[Node]


class Partitions(pd.DataFrame):
    """The table of `partitions`. The totals in its `attrs` are of the rows that it has now, however it was filtered."""

    _attrs: dict[Hashable, Any]

    @property
    def _constructor(self) -> type[Partitions]:
        return Partitions

    @property
    def attrs(self) -> dict[Hashable, Any]:
        cells = dict(zip(self.columns, self.to_numpy().T.tolist()))  # not by self[name], which asks for attrs
        for name in _TOTALS:
            self._attrs.pop(name, None)
        if "side" in cells:
            self._attrs["webnn_partitions"] = sum(isinstance(side, str) and side == "webnn" for side in cells["side"])
        if "bytes_in" in cells:
            known = all(isinstance(size, int | Expr) for size in cells["bytes_in"])
            self._attrs["crossing_bytes"] = total(cells["bytes_in"]) if known else None
        return self._attrs

    @attrs.setter
    def attrs(self, value: Mapping[Hashable, Any]) -> None:
        self._attrs = dict(value)


def _by_outer_node(model: Model, blockers: Iterable[Blocker]) -> dict[str, Reason]:
    """The first reason for each of the model's own nodes. What blocks a subgraph or a function blocks its node."""
    outer = {
        inner.name: node.name
        for node in model.body.nodes
        for body in (node.graphs or {}).values()
        for inner in body.walk()
    }
    outer |= {node.name: node.name for node in model.body.nodes}
    found: dict[str, Reason] = {}
    for blocker in blockers:
        name = blocker.node
        while name and name not in outer:  # a node of an inlined function is called "<the call>/<its own name>"
            name = name.rpartition("/")[0]
        found.setdefault(outer.get(name, ""), Reason(blocker.kind, blocker.reason))
    return found


def fallback_reasons(shapes: Shapes, support: Support, limits: LimitsLike) -> dict[Node, Reason | None]:
    """For each node that has to run, why WebNN cannot take it, if so. Nodes that fold into numbers are left out."""
    conversion = Conversion(shapes, limits, optimize=False, proposal=support == "proposal")
    lacking = _by_outer_node(shapes.model, conversion.unsupported)
    allowed = set(shapes.symbols) if support == "proposal" else set()
    reasons: dict[Node, Reason | None] = {}
    for node in shapes.model.body.nodes:
        inputs, outputs = ([shapes.tensors[n] for n in names if n] for names in (node.reads(), node.outputs))
        numbers = all(x.known and not symbols_of(*map(shapes.facts.simplify, x.value or ())) for x in outputs)
        if node.op == "Constant" or numbers:
            continue
        symbols = symbols_of(*[shapes.facts.simplify(size) for x in inputs + outputs for size in x.shape])
        own = lacking.get(node.name)
        if own or not all(x.ranked or x.container for x in inputs + outputs):
            reasons[node] = own or Reason("shape-dependent-rank", "a rank is not known")
        elif not symbols <= set(shapes.symbols):
            reasons[node] = Reason("data-dependent-shape", "a size depends on data")
        elif not symbols <= allowed:
            reasons[node] = Reason("symbolic-dim", "a size is not a number")
        elif support != "proposal" and node.op in ("Shape", "Size"):
            reasons[node] = Reason("shape-as-data", "no operator reads a shape")
        else:
            reasons[node] = None
    return reasons


def alternating(on_webnn: Mapping[Node, bool]) -> list[Partition]:
    """The fewest stages, alternating between the two sides, in which the nodes can run."""

    def stages(webnn_first: bool) -> list[Partition]:
        stage_of: dict[str, int] = {}
        found: dict[int, list[Node]] = {}
        for node, side in on_webnn.items():
            stage = max((stage_of.get(name, 0) for name in node.reads()), default=0)
            if (stage % 2 == 0) != (side == webnn_first):  # the even stages are those of the side that goes first
                stage += 1
            stage_of.update(dict.fromkeys(filter(None, node.outputs), stage))
            found.setdefault(stage, []).append(node)
        return [Partition(on_webnn[nodes[0]], nodes) for _, nodes in sorted(found.items())]

    return min(stages(True), stages(False), key=len)


def _bytes(shapes: Shapes, names: list[str]) -> Size | None:
    sizes = [size for name in names if (size := bytes_of(shapes, name)) is not None]
    return total(sizes) if len(sizes) == len(names) else None


def partitions(
    model: ModelLike,
    support: Support | Mapping[str, Any] = "today",
    dims: Dims | None = None,
    *,
    values: Values | None = None,
    limits: LimitsLike = None,
) -> pd.DataFrame:
    """A row for each partition of a model, when a framework gives WebNN all that it can take and runs the rest itself.

    `support` is "today" (static shapes only), "overrides" (the same, with `dims` pinned, and small valid numbers for
    the sizes left out), "proposal", or a result of `opSupportLimits()`, which means "today" with those `limits`.
    `fallbacks` maps each node of a partition outside WebNN to the reason. `bytes_in` is a formula for what the
    partition takes from the other side. `attrs` has the totals of the rows that the table holds: `webnn_partitions`
    and `crossing_bytes`.
    """
    if isinstance(support, Mapping):
        limits, support = support, "today"
    if support not in get_args(Support):
        raise LabError(unknown_name("support", support, get_args(Support)))
    shapes = infer(model, dims, values=values)
    if support == "overrides":
        sizes = shapes.constraints.example(typical_sizes(model, shapes))
        shapes = infer(shapes, {name: sizes[name] for name in shapes.symbols})
    reasons = fallback_reasons(shapes, support, limits)
    made_on: dict[str, bool] = {}
    rows = []
    for index, (on_webnn, nodes) in enumerate(alternating({node: not reason for node, reason in reasons.items()})):
        read = dict.fromkeys(name for node in nodes for name in node.reads())
        crossing = [name for name in read if made_on.get(name, on_webnn) != on_webnn]
        made_on.update(dict.fromkeys([*crossing, *[name for node in nodes for name in node.outputs if name]], on_webnn))
        own = {node.name: reason for node in nodes if (reason := reasons[node])}
        kinds = ", ".join(dict.fromkeys(reason.kind for reason in own.values()))
        fallbacks = {name: f"{reason.kind}: {reason.text}" for name, reason in own.items()}
        side = "webnn" if on_webnn else "fallback"
        rows.append([index, side, len(nodes), kinds, len(crossing), _bytes(shapes, crossing), fallbacks])
    types = {"partition": int, "side": str, "nodes": int, "reasons": str, "tensors_in": int}
    frame = pd.DataFrame(rows, columns=[*types, "bytes_in", "fallbacks"], dtype=object).astype(types)
    result = Partitions(frame.assign(**identity(shapes), support=support))
    result.attrs = {"support": support}
    return result

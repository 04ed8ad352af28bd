"""`partitions`: what falls back from WebNN to another back end, and what crosses between the two."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from webnn_lab.base.errors import LabError, unknown_name
from webnn_lab.evidence.memory import bytes_of
from webnn_lab.inference.inputs import Dims
from webnn_lab.inference.resolve import infer, load
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.convert import Conversion
from webnn_lab.models.loading import Source
from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.expr import Size, symbols_of, total
from webnn_lab.webnn.limits import LimitsLike

SUPPORTS = ("today", "overrides", "proposal")


class Partition(NamedTuple):
    on_webnn: bool
    nodes: list[Node]


def fallback_reasons(shapes: Shapes, support: str, limits: LimitsLike) -> dict[Node, str]:
    """For each node that has to run, why WebNN cannot take it, or "". Nodes that fold into numbers are left out."""
    conversion = Conversion(shapes, limits, optimize=False, proposal=support == "proposal")
    blockers = [*conversion.walk.blockers.values(), *filter(None, map(conversion.blocker, conversion.b.nodes))]
    lacking = {blocker.node: f"{blocker.kind}: {blocker.reason}" for blocker in blockers}
    allowed = set(shapes.symbols) if support == "proposal" else set()
    reasons: dict[Node, str] = {}
    for node in shapes.model.body.nodes:
        inputs, outputs = ([shapes.tensors[n] for n in names if n] for names in (node.reads(), node.outputs))
        numbers = all(x.known and not symbols_of(*map(shapes.facts.simplify, x.value or ())) for x in outputs)
        if node.op == "Constant" or numbers:
            continue
        symbols = symbols_of(*[shapes.facts.simplify(size) for x in inputs + outputs for size in x.shape])
        own = next((reason for name, reason in lacking.items() if f"{name}/".startswith(f"{node.name}/")), "")
        if own or not all(x.ranked or x.container for x in inputs + outputs):
            reasons[node] = own or "shape-dependent-rank: a rank is not known"
        elif not symbols <= set(shapes.symbols):
            reasons[node] = "data-dependent-shape: a size depends on data"
        elif not symbols <= allowed:
            reasons[node] = "symbolic-dim: a size is not a number"
        elif support != "proposal" and node.op in ("Shape", "Size"):
            reasons[node] = "shape-as-data: no operator reads a shape"
        else:
            reasons[node] = ""
    return reasons


def split(reasons: Mapping[Node, str]) -> list[Partition]:
    """The fewest stages, alternating between the two sides, in which the nodes can run."""

    def stages(webnn_first: bool) -> list[Partition]:
        stage_of: dict[str, int] = {}
        found: dict[int, list[Node]] = {}
        for node, reason in reasons.items():
            stage = max((stage_of.get(name, 0) for name in node.reads()), default=0)
            stage += (stage % 2 == 0) != (webnn_first == (not reason))
            stage_of.update(dict.fromkeys(filter(None, node.outputs), stage))
            found.setdefault(stage, []).append(node)
        return [Partition(not reasons[nodes[0]], nodes) for _, nodes in sorted(found.items())]

    return min(stages(True), stages(False), key=len)


def _bytes(shapes: Shapes, names: list[str]) -> Size | None:
    sizes = [size for name in names if (size := bytes_of(shapes, name)) is not None]
    return total(sizes) if len(sizes) == len(names) else None


def partitions(
    model: Source,
    support: str | Mapping[str, Any] = "today",
    dims: Dims | None = None,
    *,
    values: Mapping[str, Any] | None = None,
    limits: LimitsLike = None,
) -> pd.DataFrame:
    """A row for each partition of a model, when a framework gives WebNN all that it can take and runs the rest itself.

    `support` is "today" (static shapes only), "overrides" (the same, with `dims` pinned, and small valid numbers for
    the sizes left out), "proposal", or a result of `opSupportLimits()`, which means "today" with those `limits`.
    `fallbacks` maps each node of a partition outside WebNN to the reason. `bytes_in` is a formula for what the
    partition takes from the other side. `attrs` has the totals: `webnn_partitions` and `crossing_bytes`.
    """
    if isinstance(support, Mapping):
        support, limits = "today", support
    if support not in SUPPORTS:
        raise LabError(unknown_name("support", support, SUPPORTS))
    shapes = infer(load(model), dims, values=values)
    if support == "overrides":
        sizes = {name: size for name, size in shapes.constraints.example().items() if name in shapes.symbols}
        shapes = infer(shapes.model, {**(dims or {}), **sizes}, values=values)
    reasons = fallback_reasons(shapes, support, limits)
    made_on: dict[str, bool] = {}
    rows = []
    for index, (on_webnn, nodes) in enumerate(split(reasons)):
        crossing = list(
            dict.fromkeys(n for node in nodes for n in node.reads() if made_on.get(n, on_webnn) != on_webnn)
        )
        made_on.update(dict.fromkeys([*crossing, *[name for node in nodes for name in node.outputs if name]], on_webnn))
        fallbacks = {node.name: reasons[node] for node in nodes if reasons[node]}
        kinds = ", ".join(dict.fromkeys(reason.partition(":")[0] for reason in fallbacks.values()))
        rows.append(
            [
                index,
                "webnn" if on_webnn else "fallback",
                len(nodes),
                kinds,
                len(crossing),
                _bytes(shapes, crossing),
                fallbacks,
            ]
        )
    frame = pd.DataFrame(
        rows, columns=["partition", "side", "nodes", "reasons", "tensors_in", "bytes_in", "fallbacks"], dtype=object
    )
    frame = frame.astype({"partition": int, "side": str, "nodes": int, "reasons": str, "tensors_in": int})
    crossing_bytes = None if any(row[5] is None for row in rows) else total(row[5] for row in rows)  # type: ignore[misc]
    frame.attrs = {
        "support": support,
        "webnn_partitions": int((frame["side"] == "webnn").sum()),
        "crossing_bytes": crossing_bytes,
    }
    return frame

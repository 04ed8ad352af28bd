"""`partitions`: what falls back from WebNN to another back end, and what crosses between the two."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import pandas as pd

from webnn_lab.analysis.memory import bytes_of
from webnn_lab.analysis.opening import identity
from webnn_lab.backend.partition_table import Partitions
from webnn_lab.backend.provider_log import general_reason, provider_log
from webnn_lab.backend.results import stamp
from webnn_lab.base.errors import LabError, unknown_name
from webnn_lab.evidence.optimized import overridable, pinned_sizes
from webnn_lab.evidence.web_partitions import web_partitions
from webnn_lab.inference.inputs import Dims, Values
from webnn_lab.inference.resolve import ModelLike, infer, typical_sizes
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.convert import Conversion
from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.expr import Size, symbols_of, total
from webnn_lab.webnn.limits import LimitsLike
from webnn_lab.webnn.mismatches import MismatchKind

Support: TypeAlias = Literal["onnxruntime-web", "ideal", "today", "overrides", "proposal"]
_TYPES = {"partition": int, "side": str, "nodes": int, "reasons": str, "tensors_in": int}
_COLUMNS = [*_TYPES, "bytes_in", "fallbacks", "first_node", "first_op"]


class Reason(NamedTuple):
    """Why WebNN cannot take a node. `kind` is that of a mismatch."""

    kind: MismatchKind
    text: str


class Partition(NamedTuple):
    on_webnn: bool
    nodes: list[Node]


def fallback_reasons(shapes: Shapes, support: Support, limits: LimitsLike) -> dict[Node, Reason | None]:
    """For each node that has to run, why WebNN cannot take it, if so. Nodes that fold into numbers are left out."""
    conversion = Conversion(shapes, limits, "minimal" if support == "proposal" else "spec", optimize=False)
    lacking: dict[str, Reason] = {}
    for blocker in conversion.unsupported:  # what blocks a subgraph or a function blocks its node
        lacking.setdefault(conversion.callers.get(blocker.node, blocker.node), Reason(blocker.kind, blocker.reason))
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


def _modelled(shapes: Shapes, support: Support, limits: LimitsLike) -> pd.DataFrame:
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
        side, size = "webnn" if on_webnn else "fallback", _bytes(shapes, crossing)
        rows.append([index, side, len(nodes), kinds, len(crossing), size, fallbacks, nodes[0].name, nodes[0].op])
    return pd.DataFrame(rows, columns=_COLUMNS, dtype=object).astype(_TYPES).assign(basis="modelled")


def _measured(shapes: Shapes) -> pd.DataFrame:
    overrides = pinned_sizes(shapes)
    log = provider_log(overridable(shapes.model, overrides), overrides)
    rows: list[list[object]] = []
    unplaced = []
    for offer in log.offers:
        found, unlabelled = web_partitions(offer)
        unplaced += unlabelled
        for verdicts, inputs in found:
            fallbacks = {each.node: each.reason for each in verdicts if not each.supported}
            reasons = "; ".join(dict.fromkeys(map(general_reason, fallbacks.values())))
            sizes = [None, None] if inputs is None else [len(inputs), sum(inputs.values())]
            first = [verdicts[0].node, verdicts[0].op] if verdicts else ["", ""]
            side = "fallback" if inputs is None else "webnn"
            rows.append([len(rows), side, len(verdicts), reasons, *sizes, fallbacks, *first])
    frame = pd.DataFrame(rows, columns=_COLUMNS, dtype=object).astype(_TYPES | {"tensors_in": "Int64"})
    frame["basis"] = "measured"
    stamp(frame, shapes.model, overrides=overrides, unplaced_nodes=unplaced)
    frame.attrs["versions"] |= log.versions
    return frame


def partitions(
    model: ModelLike,
    support: Support | Mapping[str, Any] = "today",
    dims: Dims | None = None,
    *,
    values: Values | None = None,
    limits: LimitsLike = None,
) -> pd.DataFrame:
    """A row for each partition of a model, when a framework gives WebNN all that it can take and runs the rest itself.

    With the `support` "onnxruntime-web" they are measured: its WebNN provider takes the model in a browser, with the
    numbers in `dims` as free dimension overrides. The others are modelled, for an ideal framework on the graph as
    given: "ideal" or "today" (static shapes only), "overrides" (the same, with `dims` pinned, and small valid numbers
    for the sizes left out), "proposal", or a result of `opSupportLimits()`, which means "ideal" with those `limits`.

    `fallbacks` maps each node of a partition outside WebNN to the reason. `bytes_in` is a formula for what the
    partition takes from the other side; when measured, it is all inputs of a WebNN graph, and unknown for other rows.
    `attrs` has the totals of the rows that the table holds: `webnn_partitions` and `crossing_bytes`.
    """
    if isinstance(support, Mapping):
        limits, support = support, "today"
    if support not in get_args(Support):
        raise LabError(unknown_name("support", support, get_args(Support)))
    if support == "onnxruntime-web" and (limits is not None or values):
        raise LabError("onnxruntime-web asks the browser for its limits, and cannot pin the values of an input.")
    shapes = infer(model, dims, values=values)
    if support == "overrides":
        sizes = shapes.constraints.example(typical_sizes(model, shapes))
        shapes = infer(shapes, {name: sizes[name] for name in shapes.symbols})
    frame = _measured(shapes) if support == "onnxruntime-web" else _modelled(shapes, support, limits)
    result = Partitions(frame.assign(**identity(shapes), support=support))
    result.attrs = {**frame.attrs, "support": support}
    return result

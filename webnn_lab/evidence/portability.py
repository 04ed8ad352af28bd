"""`portability`: what converting one model takes under the limits of each WebNN implementation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import get_args

import pandas as pd

from webnn_lab.analysis.opening import identity
from webnn_lab.backend.results import stamp
from webnn_lab.base.errors import FormatError
from webnn_lab.formats import sidecars
from webnn_lab.formats.names import Names
from webnn_lab.inference.inputs import Dims, Values
from webnn_lab.inference.resolve import ModelLike, infer
from webnn_lab.lowering.convert import Conversion
from webnn_lab.symbolic.tensor import bits_of, is_float
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.limits import LimitsLike, LimitsName, all_of_webnn, read_limits
from webnn_lab.webnn.mismatches import Blocker

_COLUMNS = {
    "limits": "str",
    "converts": "bool",
    "blockers": "str",
    "blocked_nodes": "int64",
    "nodes": "Int64",
    "extra_nodes": "Int64",
    "narrowed_types": "string",
    "weights_bytes": "Int64",
    "download_bytes": "Int64",
    "evidence": "str",
    "source": "str",
}


def _blocking(blockers: list[Blocker]) -> str:
    """Each different reason, with its first node and the number of others."""
    reasons = [f"{blocker.kind}: {blocker.op}: {blocker.reason}" for blocker in blockers]
    first = {reason: blocker.node for reason, blocker in zip(reversed(reasons), reversed(blockers))}
    parts = []
    for reason, count in Counter(reasons).items():
        others = f" and {count - 1} more" if count > 1 else ""
        parts.append(f"{reason} ({first[reason]}{others})")
    return "; ".join(parts)


def _types(graph: Graph) -> set[str]:
    return {x.dtype for x in [*graph.inputs.values(), *[x for node in graph.nodes for x in node.outputs]]}


def _narrowed(graph: Graph, unlimited: Graph | None) -> str:
    """The types that the limits make the graph hold in one with less room, throughout or for some operators."""
    pairs = set()
    if unlimited is not None and "int64" in _types(unlimited) - _types(graph):
        pairs.add(("int64", "int32"))
    for node in graph.nodes:
        bridge = node.stamp.mismatch
        if node.op == "cast" and bridge and bridge.kind == "optional-type" and bridge.result != "exact":
            wide, narrow = node["input"].dtype, node.outputs[0].dtype
            if not is_float(wide) and bits_of(wide) >= max(32, bits_of(narrow)):
                pairs.add((wide, narrow))
    return ", ".join(f"{wide} as {narrow}" for wide, narrow in sorted(pairs))


def _download(graph: Graph) -> dict[str, int | None]:
    stored = {key: operand.weight for operand, key in Names(graph).keys.items() if operand.weight}
    weights = len(sidecars.HEADER) + sum(weight.nbytes for weight in stored.values())
    try:
        code = graph.to_js() + sidecars.manifest_text(stored, "0" * 64)  # any hash has that length
    except FormatError:  # the module holds small constants, and their data is in a file that is absent
        return {"weights_bytes": weights, "download_bytes": None}
    return {"weights_bytes": weights, "download_bytes": weights + len(code.encode())}


def _figures(conversion: Conversion, unlimited: Graph | None) -> dict[str, object]:
    blockers = list(dict.fromkeys(conversion.blockers))
    row: dict[str, object] = {"converts": not blockers, "blockers": _blocking(blockers), "blocked_nodes": len(blockers)}
    if blockers:
        return row
    graph = conversion.graph()
    extra = None if unlimited is None else len(graph.nodes) - len(unlimited.nodes)
    narrowed = _narrowed(graph, unlimited)
    return row | {"nodes": len(graph.nodes), "extra_nodes": extra, "narrowed_types": narrowed} | _download(graph)


def _chosen(limits: LimitsLike | Iterable[LimitsLike]) -> list[LimitsLike]:
    if limits is None:
        return list(get_args(LimitsName))
    if isinstance(limits, str | Mapping) or not isinstance(limits, Iterable):
        return [limits]
    return list(limits)


def portability(
    model: ModelLike,
    dims: Dims | None = None,
    *,
    values: Values | None = None,
    limits: LimitsLike | Iterable[LimitsLike] = None,
) -> pd.DataFrame:
    """A row for each set of `limits`, by default all that `convert` knows by name: whether the model `converts` for it.

    If not, `blockers` says why. `extra_nodes` are those beyond what an implementation of all of WebNN would need, and
    `narrowed_types` the types that it must hold in less room. `download_bytes` is the size of the JavaScript module,
    the manifest and the weights, uncompressed. `evidence` says whether the limits were "run" or only "read" in their
    `source`. Nothing is run here, and a back end may refuse more than its limits say.
    """
    chosen = [(each, read_limits(each)) for each in _chosen(limits)]
    shapes = infer(model, dims, values=values)
    baseline = Conversion(shapes, all_of_webnn())
    unlimited = None if baseline.blockers else baseline.graph()
    rows = []
    for each, known in chosen:
        about = {
            "limits": each if isinstance(each, str) else "given",
            "evidence": known.evidence,
            "source": known.source,
        }
        rows.append(about | _figures(Conversion(shapes, each), unlimited))
    frame = pd.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS).assign(**identity(shapes))
    stamp(frame, shapes.model)
    return frame

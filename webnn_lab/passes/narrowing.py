"""A graph with int32 in place of int64 throughout, for an implementation that cannot even hold the wider type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from webnn_lab.base.frozen import FrozenDict
from webnn_lab.passes.rewrite import Rewrite
from webnn_lab.symbolic.expr import Size
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Arguments, Operand, reachable
from webnn_lab.webnn.replay import Replay

_TYPE_OPTIONS = ("dataType", "outputDataType")


class _Narrow(Rewrite):
    def add_input(self, name: str, dtype: str, shape: Sequence[Size]) -> Operand:
        return super().add_input(name, "int32" if dtype == "int64" else dtype, shape)

    def emit(self, op: str, args: Arguments, label: str = "") -> list[Operand]:
        types = {name: "int32" for name in _TYPE_OPTIONS if args.get(name) == "int64"}
        return super().emit(op, {**args, **types}, label)


def without_int64(graph: Graph) -> Graph:
    """Constants saturate, as in a conversion. `run` still takes and gives int64, and refuses feeds that do not fit."""
    b = _Narrow(graph)
    b.inputs = {}
    b.note("optional-type", "int64", "int32, so values must fit 32 bits", "conditional")
    copy = Replay(graph, b)
    for x in graph.constants:
        if x.weight is not None and x.dtype == "int64":
            copy.new[x] = b.array(x.weight, "int32", x.name)
    outputs = b.as_outputs(copy.run())
    wide = {name: "int64" for name, x in [*graph.inputs.items(), *graph.outputs.items()] if x.dtype == "int64"}
    types = FrozenDict({**wide, **graph.provenance.types})
    provenance = replace(graph.provenance, ledger=tuple(b.ledger.rows), types=types)
    nodes = reachable(b.nodes, outputs.values())
    return replace(graph, inputs=b.inputs, nodes=nodes, outputs=outputs, provenance=provenance)

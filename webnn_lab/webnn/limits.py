"""What a WebNN implementation supports: types and ranks for each operand of each operator."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from webnn_lab.base.errors import LabError, unknown_name
from webnn_lab.webnn.nodes import Node, Operand, leaves
from webnn_lab.webnn.operators import OPERATORS, TYPE_SETS

LimitsLike: TypeAlias = str | Mapping[str, Any] | None
_FLOATS = ("float32", "float16")
_WITH_INT32 = """
    abs add argMax argMin concat cumulativeSum div equal expand gatherElements greater greaterOrEqual identity lesser
    lesserOrEqual max min mul neg notEqual pow reduceL1 reduceMax reduceMin reduceSum reduceSumSquare reverse
    scatterElements scatterND sign split sub tile transpose where
"""
_WITH_BYTES = "cast reshape slice gather gatherND input constant output"


class Support(NamedTuple):
    types: tuple[str, ...]
    ranks: tuple[int, int]


class Limits:
    def __init__(self, name: str, table: Mapping[str, Mapping[str, Support]], max_bytes: int | None = None) -> None:
        self.name, self.table, self.max_bytes = name, table, max_bytes

    def of(self, op: str, parameter: str) -> Support:
        """The graph's own "input", "constant" and "output" have the parameter ""."""
        if op in OPERATORS and OPERATORS[op].proposal:
            twin = OPERATORS[op].twin or ("div" if op.startswith("modulus") else "reshape")
            return self.table.get(twin, {}).get(parameter) or Support(TYPE_SETS["any"], (0, 8))
        return self.table.get(op, {}).get(parameter) or Support((), (0, 0))

    def refusal(self, op: str, parameter: str, x: Operand) -> tuple[str, str] | None:
        types, (low, high) = self.of(op, parameter)
        subject = f"{self.name} has no {op}" + (f" whose {parameter}" if parameter else " that")
        if x.dtype not in types:
            return "optional-type", f"{subject} is {x.dtype}"
        return (
            ("rank-limit", f"{subject} has rank {x.rank}")
            if x.shape is not None and not low <= x.rank <= high
            else None
        )

    def objection(self, node: Node) -> tuple[str, str] | None:
        """The kind of mismatch and the reason, if the node is beyond these limits."""
        if node.op == "constant":
            return self.refusal("constant", "", node.outputs[0])
        pairs = [(name, x) for name, value in node.args.items() for x in leaves([value]) if isinstance(x, Operand)]
        pairs += [("output", node.outputs[0])] if "output" in self.table.get(node.op, {}) else []
        return next(filter(None, (self.refusal(node.op, name, x) for name, x in pairs)), None)


def _reported(name: str, reported: Mapping[str, Any]) -> Limits:
    def support(entry: Mapping[str, Any]) -> Support:
        ranks = entry.get("rankRange", {})
        return Support(tuple(entry["dataTypes"]), (ranks.get("min", 0), ranks.get("max", 8)))

    reported = reported.get("opSupportLimits", reported)
    try:
        table = {
            op: {"": support(entry)} if "dataTypes" in entry else {key: support(value) for key, value in entry.items()}
            for op, entry in reported.items()
            if isinstance(entry, Mapping)
        }
    except (KeyError, TypeError, AttributeError):
        table = {}
    if not {"input", "constant", "output"} <= table.keys():
        raise LabError('limits must be "chromium", "spec", or the whole result of context.opSupportLimits() as a dict.')
    most = reported.get("maxTensorByteLength")
    return Limits(name, table, int(most) if isinstance(most, float) else most)


def _required() -> Limits:
    """The minimum that the specification asks of every implementation."""
    integers, bytes_ = (*_FLOATS, "int32"), (*_FLOATS, "int32", "int8", "uint8")
    table = {op: {"": Support(bytes_, (0, 5))} for op in ("input", "constant", "output")}
    for op, operator in OPERATORS.items():
        if op in table or operator.proposal:
            continue
        usual = bytes_ if op in _WITH_BYTES.split() else integers if op in _WITH_INT32.split() else _FLOATS
        row = table[op] = {}
        for name, p in operator.parameters.items():
            if p.kind == "operand":
                special = {
                    TYPE_SETS["flag"]: ("uint8",),
                    TYPE_SETS["index"]: ("int32",),
                    TYPE_SETS["quantized"]: ("uint8", "int8"),
                }
                low = 3 if (op, name) == ("batchNormalization", "input") else p.ranks[0]
                row[name] = Support(
                    row[p.like].types if p.like else special.get(p.types, usual), (low, min(p.ranks[1], 5))
                )
    for op in ("cast", "reshape", "expand", "gather", "gatherND"):
        table[op]["output"] = Support(table[op]["input"].types, (int(op == "gather"), 5))
    for op in ("argMax", "argMin"):
        table[op]["output"] = Support(("int32",), (0, 5))
    return Limits("the specification's minimum", table)


@functools.cache
def _named(name: str) -> Limits:
    if name == "spec":
        return _required()
    if name != "chromium":
        raise LabError(unknown_name("limits", name, ["chromium", "spec"]))
    return _reported("Chromium 158", json.loads(Path(__file__).with_name("chromium_158.json").read_text("utf-8")))


def read_limits(limits: LimitsLike) -> Limits:
    if isinstance(limits, Mapping):
        return _reported("the target", limits)
    return _named("chromium" if limits is None else str(limits))

"""Computing integers in a narrower type than the model's, with a proof or a check that no value changes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from webnn_lab.base.errors import ShapeError
from webnn_lab.base.frozen import FrozenDict
from webnn_lab.passes.ranges import SELECT, one_step_back, operator_of, value_operands, within
from webnn_lab.passes.rewrite import Replacement, Rewrite, Rule
from webnn_lab.symbolic.tensor import Tensor, integer_range, is_float
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.mismatches import Blocked
from webnn_lab.webnn.nodes import BlockedNode, Check, LosslessCast, Node, Operand, map_arguments

_LOW, _HIGH = integer_range("int32")
_GROW = frozenset({
    "add", "sub", "mul", "div", "pow", "neg", "abs", "prelu", "reduceSum", "reduceProduct", "reduceL1",
    "reduceSumSquare", "cumulativeSum", "matmul", "gemm", "conv2d", "convTranspose2d",
})  # fmt: skip
"""The result can be larger than every operand."""


def whole_numbers(dtype: str) -> tuple[int, int]:
    """The range in which a type holds every whole number."""
    return (-(2**24), 2**24) if is_float(dtype) else integer_range(dtype)


def require_result_fits(b: Rewrite, node: Node, wide: Tensor, dtype: str, reason: str) -> None:
    """For an operator on integers that is computed in `dtype`, which holds its operands. `wide` is its true result."""
    result, (low, high) = node.outputs[0], whole_numbers(dtype)
    if node.op not in _GROW or within(b.ranges.exact(result), (low, high)):
        return
    if node.op in ("div", "abs"):  # only the negation of the lowest value does not fit
        b.require_range(node.operands[0], -high, high, "narrowed", reason)
    elif earlier := one_step_back(b.facts, Check(result, low, high, "narrowed", b.subject().node, reason)):
        b.add_check(earlier)
    elif not b.assume_range(wide, low, high, reason):
        # A result that has wrapped around looks innocent, so the check is on an estimate in float32. It adds up
        # magnitudes where many terms could cancel, and its margin is for its own rounding.
        args = map_arguments(node.args, lambda x: b.cast(x, "float32"))
        if not node.operator.elementwise:
            args = map_arguments(args, b.abs)
        room = high if is_float(dtype) else high - (high >> 8)
        b.require_range(b.emit(node.op, args)[0], max(low, -room), room, "narrowed", reason)


class _Narrow(Rewrite):
    """Each int32 operand equals the model's int64 one, except that those in `clipped` may hold int32's lowest or
    highest value in place of one beyond it. Exporters use such constants for "no limit", in Min, Where and the like.
    """

    REASON = "the target has no int64, so the graph computes in int32"

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.clipped: set[Operand] = set()
        for name, x in graph.inputs.items():
            if x.dtype == "int64":
                self.inputs[name] = replace(x, tensor=_as_int32(x.tensor))
                self.substitute(x, self.inputs[name])
        for x in graph.constants:
            if x.weight is not None and x.dtype == "int64":
                narrow = self.array(x.weight, "int32", "" if x.computed else x.name)
                if x.weight.available and 0 not in x.dims and not within(self.ranges.of(x), (_LOW, _HIGH)):
                    self.clipped.add(narrow)
                self.substitute(x, narrow)

    def require_unclipped(self, x: Operand) -> None:
        if x in self.clipped:
            if x.weight is not None:
                raise Blocked("optional-type", "the target has no int64, and a constant does not fit int32")
            self.require_range(x, _LOW + 1, _HIGH - 1, "narrowed", self.REASON)

    def _visit(self, old: Node, rule: Rule) -> None:
        if isinstance(old, BlockedNode):  # the nodes after it are still examined, and need its results as int32
            results = [(_as_int32(x.tensor), x.name) for x in old.outputs]
            args = old.mapped(self.replacement)
            self.nodes.append(BlockedNode.make(old.op, args, old.stamp, results, self.owner, blocker=old.blocker))
            for before, after in zip(old.outputs, self.nodes[-1].outputs):
                self.substitute(before, after)
        else:
            super()._visit(old, rule)


def _as_int32(x: Tensor) -> Tensor:
    return x._replace(dtype="int32") if x.dtype == "int64" else x


def _narrow_or_refuse(b: Rewrite, node: Node) -> Replacement:
    assert isinstance(b, _Narrow)
    if all(x.dtype != "int64" for x in (*b.original.operands, *b.original.outputs)):
        return None
    checks, first = len(b.checks), len(b.nodes)
    try:
        results = _narrowed(b, node)
    except ShapeError as error:
        why = error if isinstance(error, Blocked) else Blocked("optional-type", str(error))
        return b.blocked(why, node.operands, [_as_int32(x.tensor) for x in node.outputs])
    if len(b.checks) > checks:
        b.note("optional-type", "int64", "int32, with a check that the values fit", "conditional")
    elif len(b.nodes) > first:
        b.note("optional-type", "int64", "int32, which holds the values", "exact")
    return results


def _narrowed(b: _Narrow, node: Node) -> list[Operand]:
    op, given, wide = operator_of(node), value_operands(node), b.original.outputs[0]
    args: dict[str, Any] = {
        name: "int32" if value == "int64" and name.lower().endswith("datatype") else value
        for name, value in node.args.items()
    }
    is_clipped = op in SELECT and not b.clipped.isdisjoint(given)
    if node.operator.gives_flags:  # a comparison is right as long as one side is neither of the two extremes
        if not b.clipped.isdisjoint(given):
            b.require_range(min(given, key=b.clipped.__contains__), _LOW + 1, _HIGH - 1, "narrowed", b.REASON)
    elif op not in SELECT:
        for x in given:
            b.require_unclipped(x)
    if op == "pad" and not _LOW <= args.get("value", 0) <= _HIGH:
        args["value"], is_clipped = max(_LOW, min(args["value"], _HIGH)), True
    if wide.dtype == "int64" and op == "constant" and not b.assume_range(wide.tensor, _LOW, _HIGH, b.REASON):
        raise Blocked(
            "optional-type", "the target has no int64, and a value that follows from sizes does not fit int32"
        )
    if wide.dtype == "int64" and op == "cast":
        args["input"] = _fitting_int32(b, node["input"], wide, is_whole=isinstance(node, LosslessCast))
    results = b.emit(node.op, args)
    if wide.dtype == "int64" and results[0].node is not None and results[0] not in node.operands:
        require_result_fits(b, results[0].node, wide.tensor, "int32", b.REASON)
    if is_clipped:
        b.clipped.update(results)
    return results


def _fitting_int32(b: _Narrow, x: Operand, result: Operand, is_whole: bool) -> Operand:
    """The operand of a cast to int64."""
    if b.assume_range(result.tensor, _LOW, _HIGH, b.REASON):
        return x
    if is_float(x.dtype) and not is_whole:
        # ONNX leaves the cast undefined beyond int64. T5 casts log(0) and then discards it, so that is no error.
        x = b.cast(x, "float32")
        x = b.where(b.lesser(b.abs(x), 2.0**63), x, 0)
    b.require_range(x, _LOW, _HIGH, "narrowed", b.REASON)
    return x


def without_int64(graph: Graph) -> Graph:
    """For an implementation that cannot even hold int64. `run` still takes and gives that type."""
    b = _Narrow(graph)
    narrow = b.run(_narrow_or_refuse)
    for name, x in narrow.outputs.items():
        if x in b.clipped:
            b.checks.append(Check(x, _LOW + 1, _HIGH - 1, "narrowed", name, b.REASON))
    ends, narrow_ends = graph.inputs | graph.outputs, b.inputs | narrow.outputs
    types = FrozenDict({name: dtype for name, dtype in graph.types(ends).items() if dtype != narrow_ends[name].dtype})
    checks = tuple(check._replace(operand=b.replacement(check.operand)) for check in b.checks)
    return replace(narrow, inputs=b.inputs, checks=checks, provenance=replace(narrow.provenance, types=types))

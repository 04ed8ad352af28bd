"""Computes an operator in another type, where WebNN or an implementation lacks the one that it is given."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from webnn_lab.passes.narrowing import require_result_fits, whole_numbers
from webnn_lab.passes.ranges import within
from webnn_lab.passes.rewrite import Rewrite
from webnn_lab.symbolic.tensor import integer_range
from webnn_lab.webnn.limits import Limits
from webnn_lab.webnn.mismatches import Blocked, MismatchKind
from webnn_lab.webnn.nodes import Node, Operand, map_arguments, operands_in
from webnn_lab.webnn.operators import TYPE_SETS, Parameter

_SUBSTITUTES = {
    "float16": ("float32",),
    "int8": ("int32", "float32"),
    "uint8": ("int32", "float32"),
    "int32": ("int64", "float32"),
    "uint32": ("int64", "int32", "float32"),
    "int64": ("int32", "float32"),
    "uint64": ("int64", "int32"),
}
_KEEP_THEIR_RESULT = ("argMax", "argMin", "dequantizeLinear")


def retyped(b: Rewrite, node: Node, limits: Limits, anywhere: bool = False) -> list[Operand] | None:
    """The node in types that the limits have. With `anywhere`, any type that WebNN has for it will do."""
    if node.op in ("cast", "shape"):
        return None
    for parameter in node.operator.parameters.values():
        if parameter.kind != "operand" or parameter.like or parameter.name not in node.args:
            continue
        given = node[parameter.name]
        dtype = (given[0] if parameter.many else given).dtype
        supported = limits.of(node.op, parameter.name).types
        if dtype in parameter.types and (anywhere or dtype in supported):
            continue
        for other in _SUBSTITUTES.get(dtype, ()):
            if other in parameter.types and other in supported:
                return _computed_as(b, node, parameter, dtype, other, limits)
        return None
    return None


def _computed_as(b: Rewrite, node: Node, parameter: Parameter, dtype: str, other: str, limits: Limits) -> list[Operand]:
    kind: MismatchKind = "optional-type" if dtype in parameter.types else "operator-type"
    typed = [name for name in node.args if parameter.name in (name, node.operator.parameters[name].like)]
    operands = operands_in({name: node[name] for name in typed})
    is_narrower = dtype != "float16" and not within(integer_range(dtype), whole_numbers(other))
    if is_narrower and dtype == "int64" and node.op in _EXACT_FORMS and not _all_fit(b, operands, other):
        b.note(kind, f"{dtype} values", f"{node.op} from other operators on int64", "exact")
        return [_EXACT_FORMS[node.op](b, node)]
    checks, reason = len(b.checks), f"{limits.name} has no {node.op} for {dtype}, so the graph computes it in {other}"
    narrowed = {x: _fitting(b, node.op, x, other, reason) if is_narrower else x for x in operands}
    keeps_result = parameter.types == TYPE_SETS["index"] or node.operator.gives_flags or node.op in _KEEP_THEIR_RESULT
    if not keeps_result and dtype != "float16" and (is_narrower or other == "float32"):
        require_result_fits(b, node, node.outputs[0].tensor, other, reason)
    if len(b.checks) > checks:
        b.note(kind, f"{dtype} values", f"{node.op} in {other}, with a check that the values fit", "conditional")
    else:
        b.note(kind, f"{dtype} values", f"{node.op} in {other}, which holds the values", "exact")
    args = node.args | map_arguments({name: node[name] for name in typed}, lambda x: b.cast(narrowed[x], other))
    outputs = b.emit(node.op, args)
    if keeps_result:
        return outputs
    if dtype in ("int8", "uint8") and other == "float32":  # only between integers does a cast wrap around
        outputs = [b.cast(x, "int32") for x in outputs]
    return [b.cast(x, dtype) for x in outputs]


def _all_fit(b: Rewrite, operands: Sequence[Operand], dtype: str) -> bool:
    """Whether that is proved, or can be asked of the sizes. Without the lowest value, no result overflows either."""
    high = whole_numbers(dtype)[1]
    return all(
        within(b.ranges.of(x), (-high, high)) or b.assume_range(x.tensor, -high, high, f"it is computed in {dtype}")
        for x in operands
    )


def _fitting(b: Rewrite, op: str, x: Operand, dtype: str, reason: str) -> Operand:
    """An operand whose values the type holds. A constant must fit, except that a bound may be clipped."""
    low, high = whole_numbers(dtype)
    if x.weight is None or not x.weight.available:
        b.require_range(x, low, high, "narrowed", reason)
    elif 0 not in x.dims and not within(b.ranges.of(x), (low, high)):
        least, most = b.ranges.of(x)
        if not ((op == "min" and least >= low) or (op == "max" and most <= high)):  # else it could be the result
            raise Blocked("optional-type", f"{reason}, and a constant does not fit that type")
        return b.array(x.weight.read().clip(max(low, integer_range(x.dtype)[0]), high), x.dtype)
    return x


def _negative_size(b: Rewrite, x: Operand) -> Operand:
    """-|x|, which unlike |x| exists for the lowest int64 too."""
    return b.min(x, b.neg(x))


def _quotient(b: Rewrite, node: Node) -> Operand:
    """Long division. Each float32 estimate is a little too small and settles 19 bits, so four leave at most 1 over."""
    x, y = node["a"], node["b"]
    divisor, rest, parts = b.mul(b.cast(y, "float32"), 1 + 2.0**-20), x, []
    for _ in range(4):
        parts.append(b.cast(b.div(b.cast(rest, "float32"), divisor), "int64"))
        rest = b.sub(rest, b.mul(parts[-1], y))
    one_more = b.cast(b.lesserOrEqual(_negative_size(b, rest), _negative_size(b, y)), "int64")
    last = b.where(b.logicalXor(b.lesser(x, 0), b.lesser(y, 0)), b.neg(one_more), one_more)
    return functools.reduce(b.add, parts, last)


def _reversed(b: Rewrite, node: Node) -> Operand:
    x: Operand = node["input"]
    for axis in range(x.rank) if node["axes"] is None else node["axes"]:
        x = b.gather(x, b.iota(x.dims[axis], x.dims[axis] - 1, -1), axis=axis)
    return x


_EXACT_FORMS: dict[str, Callable[[Rewrite, Node], Operand]] = {
    "div": _quotient,
    "abs": lambda b, node: b.max(node["input"], b.neg(node["input"])),
    "sign": lambda b, node: b.max(b.min(node["input"], 1), -1),
    "reverse": _reversed,
    "reduceL1": lambda b, node: b.emit("reduceSum", node.args | {"input": b.abs(node["input"])})[0],
    "reduceSumSquare": lambda b, node: b.emit("reduceSum", node.args | {"input": b.mul(*[node["input"]] * 2)})[0],
}
"""For an implementation that has int64, but not for these operators."""

"""Computes an operator in another type, where WebNN or an implementation lacks the one that it is given."""

from __future__ import annotations

from webnn_lab.passes.rewrite import Rewrite
from webnn_lab.symbolic.tensor import integer_range, is_float
from webnn_lab.webnn.limits import Limits
from webnn_lab.webnn.mismatches import Blocked, MismatchKind
from webnn_lab.webnn.nodes import Node, Operand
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
    if dtype in ("float16", "int8", "uint8") or (other == "int64" and dtype != "uint64"):
        b.note(kind, f"{dtype} values", f"{node.op} in {other}", "exact")
    else:
        room = "2^24" if is_float(other) else other
        b.note(kind, f"{dtype} values", f"{node.op} in {other}, so values must stay within {room}", "conditional")
    args = dict(node.args)
    for name, value in node.args.items():
        if parameter.name in (name, node.operator.parameters[name].like):
            narrowed = [_narrowed(b, node.op, x, other, limits) for x in (value if parameter.many else [value])]
            args[name] = narrowed if parameter.many else narrowed[0]
    outputs = b.emit(node.op, args)
    if parameter.types == TYPE_SETS["index"] or node.operator.gives_flags or node.op in _KEEP_THEIR_RESULT:
        return outputs
    if dtype in ("int8", "uint8") and other == "float32":  # only between integers does a cast wrap around
        outputs = [b.cast(x, "int32") for x in outputs]
    return [b.cast(x, dtype) for x in outputs]


def _narrowed(b: Rewrite, op: str, x: Operand, dtype: str, limits: Limits) -> Operand:
    """An operand in the other type. A constant must fit, except that a bound may saturate."""
    if x.weight is None or not x.weight.available or x.dtype not in ("int64", "uint64", "uint32") or dtype == "int64":
        return b.cast(x, dtype)
    data = x.weight.read()
    low, high = (-(2**24), 2**24) if is_float(dtype) else integer_range(dtype)
    if not data.size or low <= int(data.min()) <= int(data.max()) <= high:
        return b.cast(x, dtype)
    if op not in ("min", "max"):
        raise Blocked("optional-type", f"{limits.name} has no {op} for {x.dtype}, and a constant does not fit {dtype}")
    return b.array(data.clip(max(low, integer_range(x.dtype)[0]), high), dtype)

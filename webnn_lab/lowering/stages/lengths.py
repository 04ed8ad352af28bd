"""Lengths: small integer tensors that come from data, and that later nodes take as sizes."""

from __future__ import annotations

import math

from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.expr import Expr
from webnn_lab.symbolic.tensor import is_float, is_integer, small_count

_MOST_ELEMENTS = 8
_MAX_DEPTH = 64
_SIZE_INPUTS = {
    "Range": (0, 1), "Reshape": (1,), "Slice": (1, 2), "Pad": (1,), "Expand": (1,), "ConstantOfShape": (0,),
    "Tile": (1,), "TopK": (1,), "Split": (1,), "Resize": (3,), "OneHot": (1,),
}  # fmt: skip
_NEVER_NEGATIVE_INPUT = {"Expand", "ConstantOfShape", "Tile", "TopK", "Split", "Resize", "OneHot"}
_REARRANGING = {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten"}
_PICKING = {*_REARRANGING, "Gather", "GatherElements", "GatherND", "Slice", "Transpose", "Expand", "Tile", "Split"}
_NEVER_NEGATIVE = {"Exp", "Sigmoid", "Abs", "Relu", "Softplus", "Sqrt", "Softmax", "ArgMax", "ArgMin", "NonZero"}


def lengths_of(shapes: Shapes, node: Node) -> dict[str, int] | None:
    """The tensors from which a node takes sizes, each with its least value. None if one may be negative, since no
    size could then stand for it, or if the node's shape depends on data in another way.
    """
    found: dict[str, int] = {}
    floor = 0 if node.op in _NEVER_NEGATIVE_INPUT else -math.inf
    pending = [node.inputs[i] for i in _SIZE_INPUTS.get(node.op, ()) if i < len(node.inputs) and node.inputs[i]]
    while pending:
        name = pending.pop()
        x, producer = shapes.tensors[name], shapes.producers.get(name)
        if x.known:
            continue
        if producer is not None and _only_moves_integers(shapes, producer):
            pending += producer.inputs if producer.op == "Concat" else producer.inputs[:1]
            continue
        count = small_count(x.shape) if x.ranked else None
        least = max(least_value(shapes, name), floor)
        if not is_integer(x.dtype) or not count or count > _MOST_ELEMENTS or least < 0:
            return None
        found[name] = math.ceil(least)
    return None if node.domain else found or None


def _only_moves_integers(shapes: Shapes, node: Node) -> bool:
    if node.op == "Cast":
        target = shapes.tensors[node.outputs[0]].dtype
        return is_integer(shapes.tensors[node.inputs[0]].dtype) and (target == "int64" or is_float(target))
    return node.op in _REARRANGING or node.op == "Concat"


def least_value(shapes: Shapes, name: str) -> float:
    """A number that no element of a tensor is below, leaving overflow and NaN aside. It may be -inf."""
    known: dict[str, float] = {}

    def least(name: str, depth: int) -> float:
        if name not in known:
            x, node = shapes.tensors[name], shapes.producers.get(name)
            values = [shapes.facts.intervals.tight(v)[0] if isinstance(v, Expr) else v for v in x.value or ()]
            if values and all(isinstance(value, int | float) for value in values):
                known[name] = min(values)
            elif x.dtype in ("bool", "uint8", "uint16", "uint32"):
                known[name] = 0
            elif node is None or node.domain or depth > _MAX_DEPTH:
                known[name] = -math.inf
            else:
                inputs = [least(each, depth + 1) if each else None for each in node.inputs]
                known[name] = _least_result(shapes, node, name, inputs)
        return known[name]

    return least(name, 0)


def _least_result(shapes: Shapes, node: Node, name: str, inputs: list[float | None]) -> float:
    given, op = [value for value in inputs if value is not None], node.op
    if op in _NEVER_NEGATIVE:
        return 0
    if not given:
        return -math.inf
    first = given[0]
    shape = shapes[node.inputs[0]].shape
    has_elements = shape is not None and all(shapes.facts.at_least(size, 1) for size in shape)
    if op in _PICKING or (op in ("ReduceMax", "ReduceMin") and has_elements):
        return first
    if op in ("Floor", "Round", "Ceil", "Cast"):
        wraps = op == "Cast" and shapes.tensors[name].dtype in ("int8", "int16")
        return math.floor(first) if math.isfinite(first) and not wraps else -math.inf
    if op in ("ReduceSum", "CumSum") and first >= 0:
        return first if has_elements and not node.attributes.get("exclusive") else 0
    if op == "Clip":
        low, high = [*inputs[1:], None, None][:2]
        low, high = node.attributes.get("min", low), node.attributes.get("max", high)
        return min(first if low is None else max(first, low), math.inf if high is None else high)
    if op in ("Mul", "Div") and min(given) >= 0:
        return math.prod(given) if op == "Mul" else 0
    combine = {"Add": sum, "Max": max, "Min": min, "Concat": min, "Where": lambda values: min(values[1:])}.get(op)
    return -math.inf if combine is None else float(combine(given))  # type: ignore[operator]

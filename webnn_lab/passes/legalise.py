"""Rewrites an operator whose types or ranks WebNN, or the target, does not take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from webnn_lab.lowering.blockers import Blocked
from webnn_lab.symbolic.expr import Size, product
from webnn_lab.symbolic.tensor import integer_range, is_float
from webnn_lab.webnn.nodes import Node, Operand, leaves
from webnn_lab.webnn.operators import OPERATORS, TYPE_SETS

if TYPE_CHECKING:
    from webnn_lab.lowering.builder import Lowering

_SUBSTITUTES = {
    "float16": ("float32",),
    "int8": ("int32", "float32"),
    "uint8": ("int32", "float32"),
    "int32": ("int64", "float32"),
    "uint32": ("int64", "int32", "float32"),
    "int64": ("int32", "float32"),
    "uint64": ("int64", "int32"),
}
_FLAG_RESULTS = ("equal", "notEqual", "greater", "lesser", "is", "arg")
_ON_ONE_AXIS = ("softmax", "cumulativeSum", "concat")


def _narrowed(b: Lowering, op: str, x: Operand, dtype: str) -> Operand:
    if x.weight is not None and x.dtype in ("int64", "uint64", "uint32") and x.weight.available and dtype != "int64":
        data, (low, high) = x.weight.read(), (-(2**24), 2**24) if is_float(dtype) else integer_range(dtype)
        if data.size and not low <= int(data.min()) <= int(data.max()) <= high:
            if op not in ("min", "max"):
                raise Blocked(
                    "optional-type", f"{b.limits.name} has no {op} for {x.dtype}, and a constant does not fit {dtype}"
                )
            return b.array(data.clip(max(low, integer_range(x.dtype)[0]), high), dtype)
    return b.cast(x, dtype)


def retyped(b: Lowering, op: str, args: Mapping[str, Any], fallback: bool) -> list[Operand] | None:
    """The operator computed in another type. First WebNN's own types count; with `fallback`, the target's."""
    parameters = OPERATORS[op].parameters
    for name, parameter in parameters.items():
        if parameter.kind != "operand" or parameter.like or args.get(name) is None or op in ("cast", "shape"):
            continue
        dtype = (args[name][0] if parameter.many else args[name]).dtype
        supported = [t for t in parameter.types if t in b.limits.of(op, name).types]
        if dtype in (supported if fallback else parameter.types):
            continue
        other = next((t for t in _SUBSTITUTES.get(dtype, ()) if t in supported), None)
        if other is None:
            return None
        exact = dtype in ("float16", "int8", "uint8") or (other == "int64" and dtype != "uint64")
        limit = "" if exact else ", so values must stay within " + ("2^24" if is_float(other) else other)
        b.note(
            "optional-type" if fallback else "operator-type",
            f"{dtype} values",
            f"{op} in {other}{limit}",
            "exact" if exact else "conditional",
        )
        changed = dict(args)
        for key, p in parameters.items():
            if name in (key, p.like) and args.get(key) is not None:
                changed[key] = (
                    [_narrowed(b, op, x, other) for x in args[key]] if p.many else _narrowed(b, op, args[key], other)
                )
        outputs = b.emit(op, changed)
        if parameter.types == TYPE_SETS["index"] or op.startswith(_FLAG_RESULTS) or op == "dequantizeLinear":
            return outputs
        if dtype in ("int8", "uint8") and other == "float32":  # only between integers does a cast wrap around
            outputs = [b.cast(x, "int32") for x in outputs]
        return [b.cast(x, dtype) for x in outputs]
    return None


def _groups(keys: Sequence[Any]) -> list[list[int]]:
    """Runs of neighbouring axes with equal keys. An axis whose key is None joins any run."""
    groups: list[list[int]] = []
    last = None
    for axis, key in enumerate(keys):
        if not groups or (key is not None and last is not None and key != last):
            groups.append([])
        groups[-1].append(axis)
        last = last if key is None else key
    return groups


def _merged(shape: Sequence[Size], groups: list[list[int]]) -> list[Size]:
    return [product(shape[axis] for axis in group) for group in groups]


def _around(b: Lowering, x: Operand, axis: int) -> Operand:
    return b.reshape(x, [product(x.dims[:axis]), x.dims[axis], product(x.dims[axis + 1 :])])


def _broadcasting(b: Lowering, node: Node, most: int, kept: int) -> Operand:
    """Merge the axes that broadcast alike, all but the last `kept`."""
    result = node.outputs[0].dims
    lead = len(result) - kept
    shapes = [(1,) * (len(result) - x.rank) + x.dims for x in node.operands]
    keys = [
        None
        if result[axis] == 1
        else tuple(0 if s[axis] == 1 else 1 if b.facts.same(s[axis], result[axis]) else 2 + axis for s in shapes)
        for axis in range(lead)
    ]
    groups, operands = _groups(keys), node.operands
    if len(groups) + kept > most:
        shapes = [result[:lead] + shape[lead:] for shape in shapes]
        groups, operands = [list(range(lead))], [b.expand(x, shape) for x, shape in zip(operands, shapes)]
    flat = {
        old: b.reshape(x, [*_merged(shape, groups), *shape[lead:]])
        for old, x, shape in zip(node.operands, operands, shapes)
    }
    return b.emit(node.op, node.mapped(flat.__getitem__))[0]


def _transposed(b: Lowering, x: Operand, order: Sequence[int], most: int) -> Operand:
    order = [axis for axis in order if x.dims[axis] != 1]
    ranks = [sorted(order).index(axis) for axis in order]
    runs = [[order[i] for i in run] for run in _groups([rank - i for i, rank in enumerate(ranks)])]
    present = sorted(runs)
    if len(runs) <= most:
        return b.transpose(b.reshape(x, _merged(x.dims, present)), permutation=[present.index(run) for run in runs])
    dims = x.dims
    for place, run in enumerate(runs):  # bring one axis forward at a time
        at, sizes = present.index(run), _merged(dims, present)
        blocks = [product(sizes[:place]), product(sizes[place:at]), sizes[at], product(sizes[at + 1 :])]
        x = b.transpose(b.reshape(x, blocks), permutation=[0, 2, 1, 3])
        present.insert(place, present.pop(at))
    return x


def _axis_by_axis(b: Lowering, node: Node) -> Operand:
    x, result = node.operands[0], node.outputs[0].dims
    neutral = {"starts": 0, "strides": 1, "beginningPadding": 0, "endingPadding": 0, "repetitions": 1}
    for axis in range(x.rank):
        flat = _around(b, x, axis)
        lists: dict[str, Any] = {
            name: (value, node[name][axis], value) for name, value in neutral.items() if name in node.args
        }
        if node.op == "slice":
            lists["sizes"] = (flat.dims[0], node["sizes"][axis], flat.dims[2])
        x = b.reshape(b.emit(node.op, node.args | lists | {"input": flat})[0], result[: axis + 1] + x.dims[axis + 1 :])
    return x


def reranked(b: Lowering, node: Node) -> list[Operand] | None:
    """The operator computed at a rank that the target takes."""
    first = next((name for name, value in node.args.items() if isinstance(next(leaves([value]), None), Operand)), None)
    if first is None or node.outputs[0].shape is None or (objection := b.limits.objection(node)) is None:
        return None
    x, result = node.operands[0], node.outputs[0].dims
    least, most = b.limits.of(node.op, first).ranks
    if objection[0] != "rank-limit" or most < 4:
        return None
    if node.op == "gather" and not result:
        b.note("scalar-or-vector", "a scalar result", "a vector of one, reshaped")
        return [b.reshape(b.gather(x, b.reshape(node["indices"], [1])), [])]
    if max(x.rank, len(result)) <= most or x.rank < least:
        return None
    b.note("rank-limit", f"rank {max(x.rank, len(result))}", f"{node.op} at rank {most} or less")
    if node.op == "matmul" or node.operator.elementwise:
        merged = _broadcasting(b, node, most, 2 * (node.op == "matmul"))
    elif node.op == "transpose":
        merged = _transposed(b, x, node["permutation"], most)
    elif node.op in ("slice", "pad", "tile"):
        merged = _axis_by_axis(b, node)
    elif node.op in _ON_ONE_AXIS:
        merged = b.emit(node.op, node.mapped(lambda operand: _around(b, operand, node["axis"])) | {"axis": 1})[0]
    else:
        return None
    return [b.reshape(merged, result)]

"""Keeps Chromium from fusing quantised operators that it gets wrong.

It looks for dequantizeLinear before an operator and quantizeLinear after it, and moves its own layout transposes across
both. That works for the usual pattern: activations with one scale, and a conv2d filter with one for each output
channel. Anywhere else a product with 1 keeps the two apart.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from webnn_lab.passes.rewrite import Replacement, Rewrite
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand

RELAID = (
    "conv2d", "convTranspose2d", "averagePool2d", "l2Pool2d", "maxPool2d", "resample2d", "resample2dDynamic",
    "instanceNormalization",
)  # fmt: skip
"""The operators round which Chromium puts transposes."""
CANNOT_READ = ("reduceProduct", "clamp", "equal", "notEqual", "greater", "greaterOrEqual", "lesser", "lesserOrEqual")
"""The operators that may not build on what is dequantised."""
_KEEP_THEIR_SCALE = ("transpose", "slice", "sliceDynamic", "reduceMax", "reduceMin")
_MOVES = (
    "reshape", "transpose", "slice", "split", "gather", "pad", "tile", "expand", "reverse",
    "reshapeDynamic", "sliceDynamic", "splitDynamic", "padDynamic", "tileDynamic", "expandDynamic",
    "squeeze", "unsqueeze", "reshapeTo2d",
)  # fmt: skip


def is_depthwise(node: Node) -> bool:
    return bool(node["groups"] > 1 and node["filter"].dims[node["filterLayout"].index("i")] == 1)


def _before_moves(x: Operand) -> Operand:
    while node := x.made_by(*_MOVES):
        x = node["input"]
    return x


def _scaled_axes(node: Node | None) -> list[int]:
    return [] if node is None else [axis for axis, size in enumerate(node["scale"].dims) if size != 1]


def _dequantised_axes(x: Operand) -> list[int]:
    return _scaled_axes(x.made_by("dequantizeLinear"))


def _apart(b: Rewrite, node: Node, names: list[str], fault: str) -> Replacement:
    b.note_fault(fault)
    return b.emit(node.op, node.args | {name: b.mul(node[name], 1) for name in names})


def after_dequantising(b: Rewrite, node: Node) -> Replacement:
    """For a reshape, a transpose or one of `RELAID`."""
    axes = _dequantised_axes(node["input"])
    if node.op not in RELAID:
        return _apart(b, node, ["input"], "moved-dequantised") if len(axes) == 1 else None
    names = ["input"] if axes else []
    if "filter" in node.args and (axes := _dequantised_axes(node["filter"])):
        if node.op == "conv2d" and is_depthwise(node):
            return _apart(b, node, [*names, "filter"], "depthwise-dequantised")
        if node.op != "conv2d" or axes != [node["filterLayout"].index("o")] or node["filter"].tensor.data:
            names.append("filter")
    return _apart(b, node, names, "relaid-scales") if names else None


def before_gemm(b: Rewrite, node: Node) -> Replacement:
    """Chromium's kernel takes `a` as it is and `b` transposed, and a transpose is added for the other forms."""
    is_turned = {"a": node["aTranspose"], "b": not node["bTranspose"]}
    names = [name for name in "ab" if is_turned[name] and len(_dequantised_axes(node[name])) == 1]
    return _apart(b, node, names, "moved-dequantised") if names else None


def before_reading(b: Rewrite, node: Node) -> Replacement:
    """For one of `CANNOT_READ`."""
    sources = {name: _before_moves(x) for name, x in node.args.items() if isinstance(x, Operand)}
    if node.op == "reduceProduct":
        names = [name for name, x in sources.items() if x.made_by("dequantizeLinear")]
    else:
        names = [name for name, x in sources.items() if _dequantised_axes(x)]
    return _apart(b, node, names, "read-dequantised") if names else None


def _loses_its_zero(b: Rewrite, node: Node) -> bool:
    """Whether Chromium would fuse a softmax into an integer kernel that ignores this quantizeLinear's zero point."""
    softmax, zero = _before_moves(node["input"]).made_by("softmax"), node["zeroPoint"]
    if softmax is None or not _before_moves(softmax["input"]).made_by("dequantizeLinear"):
        return False
    return zero.dtype == "uint8" and b.number(zero) != 0


def _may_follow_a_transposed_input(transpose: Node) -> bool:
    """Chromium looks two nodes further back for a transpose, and crashes if that reads an input or a constant."""
    first = transpose["input"].made_by("dequantizeLinear")
    if first is None:
        return transpose["input"].node is not None
    return first["input"].made_by(*_MOVES) is not None


def _spelled_out(b: Rewrite, node: Node) -> Operand:
    b.note_fault("quantised-per-axis")
    x, scale, zero = (b.cast(operand, "float32") for operand in node.operands)
    dtype = node.outputs[0].dtype
    return b.cast(b.quantised_floats(x, scale, zero, dtype), dtype)


def before_quantising(b: Rewrite, node: Node) -> Replacement:
    """For a quantizeLinear."""
    axes = _scaled_axes(node)
    has_blocks = any(node["scale"].dims[axis] != node["input"].dims[axis] for axis in axes)
    if axes and not has_blocks and node.outputs[0].dtype in ("int8", "uint8"):
        return _spelled_out(b, node)
    source = node["input"].node
    if source is None or (source.op == "mul" and b.number(source["b"]) == 1):
        return None
    if axes:
        return _apart(b, node, ["input"], "relaid-scales")
    if b.is_output(node["input"]):
        return _apart(b, node, ["input"], "quantised-output")
    if source.op == "transpose" and _may_follow_a_transposed_input(source):
        return _apart(b, node, ["input"], "quantised-transposes")
    if _loses_its_zero(b, node):
        return _apart(b, node, ["input"], "quantised-softmax")
    if source.op in _KEEP_THEIR_SCALE and (first := source["input"].made_by("dequantizeLinear")):
        before, after = ([b.number(each[name]) for name in ("scale", "zeroPoint")] for each in (first, node))
        is_same = before == after and None not in before
        return None if is_same else _apart(b, node, ["input"], "changed-scale")
    while source is not None and source.op in ("relu", "clamp"):
        source = source["input"].node
    if source is None or source.op not in RELAID:
        return None
    operands = [source[name] for name in ("input", "filter") if name in source.args]
    if all(x.made_by("dequantizeLinear") for x in operands):
        return None
    return _apart(b, node, ["input"], "half-quantised")


_BYTES = ("int8", "uint8")


def _scaling_nodes(graph: Graph, start: Operand, without: Node | None = None) -> Iterator[Node]:
    """The nodes that quantise or dequantise these bytes, or any that operators on bytes connect them with."""
    seen, waiting = {start}, [start]
    while waiting:
        x = waiting.pop()
        for node in (x.node, *graph.consumers.get(x, ())):
            if node is None or node is without:
                continue
            if node.op == "quantizeLinear" or node.op == "dequantizeLinear":
                if x is node["input"] or x is node.outputs[0]:
                    yield node
            elif node.outputs[0].dtype == x.dtype:
                new = {y for y in (*node.operands, *node.outputs) if y.dtype == x.dtype and y.weight is None} - seen
                seen |= new
                waiting += new


def _reading(b: Rewrite, node: Node) -> tuple[Hashable, ...]:
    """What a dequantizeLinear reads, with equal numbers as the same."""
    return tuple(x if (number := b.number(x)) is None else number for x in node.operands)


def _dequantised_apart(b: Rewrite, node: Node) -> Replacement:
    x = b.original["input"]
    if x.dtype not in _BYTES or x.weight is not None:
        return None
    own = _reading(b, b.original)
    if all(_reading(b, each) == own for each in _scaling_nodes(b.graph, x) if each.op == node.op):
        return None
    b.note_fault("twice-dequantised")
    return b.dequantizeLinear(b.cast(node["input"], "int32"), node["scale"], b.cast(node["zeroPoint"], "int32"))


def _in_wider_integers(b: Rewrite, node: Node) -> Replacement:
    dtype = node.outputs[0].dtype
    scaling = (each for x in b.original.operands for each in _scaling_nodes(b.graph, x, b.original))
    if dtype not in _BYTES or next(scaling, None) is None:
        return None
    b.note_fault("joined-quantised" if node.op == "concat" else "reflected-quantised")
    return b.cast(b.emit(node.op, node.mapped(lambda x: b.cast(x, "int32")))[0], dtype)


def untie_scales(b: Rewrite, node: Node) -> Replacement:
    """Keep Chromium from tying a scale to bytes that are also used in another way.

    It stores the scale of a quantizeLinear or dequantizeLinear with the bytes themselves, and passes it on through
    reshapes and transposes, so every other reader of them sees it too. Bytes that were cast to int32 have no scale.
    """
    if node.op == "concat" or (node.op == "pad" and node["mode"] == "reflection"):
        return _in_wider_integers(b, node)
    return _dequantised_apart(b, node) if node.op == "dequantizeLinear" else None

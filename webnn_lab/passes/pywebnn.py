"""A graph in the calls that pywebnn 0.5.12 reads and computes rightly. Each gap here was seen by running it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from webnn_lab.base.errors import FormatError
from webnn_lab.base.text import shorten
from webnn_lab.passes.builder_helpers import padding_for_floor
from webnn_lab.passes.rewrite import Replacement, Rewrite, rewrite
from webnn_lab.symbolic.tensor import integer_range, is_float, static
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand
from webnn_lab.webnn.operators import OPERATORS, PACKED_TYPES
from webnn_lab.webnn.rules import relaid

_SHAPE_IS_INFERRED = frozenset(
    """abs add cast ceil cos div equal erf exp floor gelu greater identity lesser log max min mul neg pow reciprocal
    relu reshape sigmoid sign sin softmax sqrt sub tan tanh where""".split()  # noqa: SIM905
)
_POOLS = ("averagePool2d", "l2Pool2d", "maxPool2d")
_INTEGERS = ("int8", "uint8", "int32", "uint32", "int64", "uint64")
_BEYOND_FLOAT32 = ("int32", "uint32", "int64")
"""pywebnn takes these through float32 for sub, div, pow, prelu, triangular, and the reductions of uint32."""
_LACKING_TYPES = {
    "isNaN": _INTEGERS,
    "sub": ("uint64",),
    "div": ("uint64",),
    "pow": (*_BEYOND_FLOAT32, "uint64"),
    "cumulativeSum": ("uint32", "uint64"),
    "maxPool2d": ("int32", "uint32", "int64", "uint64"),
    "quantizeLinear": ("uint32",),
    "where": ("uint64",),
    "resample2d": ("int8", "uint8"),
}


def for_pywebnn(graph: Graph) -> Graph:
    """The same function in other calls, or a FormatError that lists what pywebnn cannot do."""
    if dynamic := [name for name, x in graph.inputs.items() if static(x.dims) is None]:
        raise FormatError(
            f"pywebnn needs every size to be a number, but {dynamic[0]} is {graph.inputs[dynamic[0]]}. "
            "Save graph.specialize(sizes), or fix the sizes with dims= when converting."
        )
    graph = graph if graph.is_static else graph.specialize()
    widened = {x: _as_bytes(x) for x in graph.constants if x.dtype in PACKED_TYPES and _only_dequantised(graph, x)}
    graph = rewrite(graph, _plainer, then=[_plainer], constants=widened)
    graph = replace(graph, inputs={name: x for name, x in graph.inputs.items() if 0 not in x.dims})
    if gaps := _gaps(graph):
        raise FormatError("\n  ".join(["pywebnn 0.5.12 cannot run this graph, so it was not saved.", *shorten(gaps)]))
    return rewrite(graph, _described)


def _gaps(graph: Graph) -> list[str]:
    gaps = [f"The output {name} is empty." for name, x in graph.outputs.items() if 0 in x.dims]
    gaps += [f"The input {name} is {x.dtype}." for name, x in graph.inputs.items() if x.dtype in PACKED_TYPES]
    for node in graph.nodes:
        if gap := _gap(node):
            where = f" (from {node.origin.node})" if node.origin else ""
            gaps.append(f"It has no {gap}{where}.")
    return list(dict.fromkeys(gaps))


def _gap(node: Node) -> str | None:
    if node.op == "constant":
        return "constant that is computed when the graph is built"
    if node.op == "averagePool2d" and max(node["dilations"] or [1]) > 1:
        return "averagePool2d with dilations"
    if node.op in _POOLS and node["windowDimensions"] and node["padding"]:
        if any(amount >= node["windowDimensions"][i // 2] for i, amount in enumerate(node["padding"])):
            return f"{node.op} whose padding is as large as its window"
    lacking = [*PACKED_TYPES, *_LACKING_TYPES.get(node.op, ())]
    if node.operator.reduces:
        lacking.append("uint64")
    for x in (*node.operands, *node.outputs):
        if 0 in x.dims:
            return f"{node.op} with an empty tensor"
        if x.dtype in lacking and not (node.op == "isNaN" and x in node.outputs):
            return f"{node.op} for {x.dtype}"
    return None


def _only_dequantised(graph: Graph, x: Operand) -> bool:
    """Whether a constant is read only together with another constant, so that both can become bytes."""
    return all(
        node.op == "dequantizeLinear" and node["input"].weight is not None and node["zeroPoint"].weight is not None
        for node in graph.consumers.get(x, ())
    )


def _as_bytes(x: Operand) -> Operand:
    """pywebnn takes the length of four-bit data for that of its elements."""
    assert x.weight is not None
    dtype = "int8" if x.dtype == "int4" else "uint8"
    weight = x.weight.map(np.asarray, dtype, x.weight.shape)
    return replace(x, tensor=x.tensor._replace(dtype=dtype), weight=weight)


def _plainer(b: Rewrite, node: Node) -> Replacement:
    rule = _RULES.get(node.op)
    return rule(b, node) if rule else None


def _without(node: Node, *names: str) -> dict[str, object]:
    return {name: value for name, value in node.args.items() if name not in names}


def _gemm(b: Rewrite, node: Node) -> Operand | None:
    """pywebnn drops all the options of a node that names an operand among them."""
    if "c" not in node.args:
        return None
    (product,) = b.emit("gemm", _without(node, "c", "beta"))
    return b.add(product, node["c"] if node["beta"] == 1 else b.mul(node["c"], node["beta"]))


def _scaled_afterwards(b: Rewrite, node: Node) -> Operand | None:
    """For the same reason as `_gemm`."""
    if not node.args.keys() & {"scale", "bias"}:
        return None
    (y,) = b.emit(node.op, _without(node, "scale", "bias"))
    axes = _parameter_axes(node)
    shape = [size if axis in axes else 1 for axis, size in enumerate(y.dims)]
    for op, name in (("mul", "scale"), ("add", "bias")):
        if name in node.args:
            in_order = b.transpose(node[name], permutation=sorted(range(len(axes)), key=axes.__getitem__))
            (y,) = b.emit(op, {"a": y, "b": b.reshape(in_order, shape)})
    return y


def _parameter_axes(node: Node) -> list[int]:
    """The axes of the result that a scale and a bias lie along."""
    if node.op == "layerNormalization":
        return list(range(1, node["input"].rank) if node["axes"] is None else node["axes"])
    if node.op == "batchNormalization":
        return [node["axis"]]
    return [node["layout" if node.op == "instanceNormalization" else "inputLayout"].index("c")]


def _batch_normalisation(b: Rewrite, node: Node) -> Operand | None:
    """onnxruntime's kernel scales before it subtracts, which misses WebNN's tolerance."""
    if scaled := _scaled_afterwards(b, node):
        return scaled
    x = node["input"]
    mean, variance = (b.on_axis(b.cast(node[name], "float32"), node["axis"], x.rank) for name in ("mean", "variance"))
    unit = b.div(b.sub(b.cast(x, "float32"), mean), b.sqrt(b.add(variance, node["epsilon"])))
    return b.cast(unit, x.dtype)


def _sigmoid(b: Rewrite, node: Node) -> Operand:
    """onnxruntime's kernel is too coarse near 0 for WebNN's tolerance."""
    x = node["input"]
    return b.cast(b.reciprocal(b.add(b.exp(b.neg(b.cast(x, "float32"))), 1)), x.dtype)


def _clamp(b: Rewrite, node: Node) -> Operand | None:
    """Only finite bounds can be written, and pywebnn's clamp is right only for floats."""
    x: Operand = node["input"]
    bounds = {"max": node["minValue"], "min": node["maxValue"]}
    if is_float(x.dtype) and all(bound is not None and math.isfinite(bound) for bound in bounds.values()):
        return None
    for op, bound in bounds.items():
        if bound is not None and not math.isnan(bound):
            (x,) = b.emit(op, {"a": x, "b": _number(b, bound, x.dtype)})
    return x


def _number(b: Rewrite, value: float, dtype: str) -> Operand:
    """A number as WebNN casts it, which saturates for integers."""
    if is_float(dtype):
        return b.scalar(value, dtype)
    low, high = integer_range(dtype)
    return b.scalar(0 if math.isnan(value) else round(min(max(value, low), high)), dtype)


def _pad(b: Rewrite, node: Node) -> Operand | None:
    """A value that is not finite cannot be written, and a large integer would pass through a float."""
    x: Operand = node["input"]
    value = node["value"]
    if node["mode"] != "constant" or abs(value) <= 127:
        return None
    for axis, amounts in enumerate(zip(node["beginningPadding"], node["endingPadding"])):
        before, after = (
            [b.full([*x.dims[:axis], count, *x.dims[axis + 1 :]], _number(b, value, x.dtype), x.dtype)] if count else []
            for count in amounts
        )
        x = b.concat([*before, x, *after], axis)
    return x


def _resample(b: Rewrite, node: Node) -> Operand | None:
    """pywebnn picks other neighbours than WebNN does, and interpolates only on the last two axes."""
    x: Operand = node["input"]
    axes, before, after = node["axes"] or (2, 3), static(x.dims) or (), static(node.outputs[0].dims) or ()
    sizes = [after[axis] for axis in axes]
    if node["mode"] == "linear":
        if tuple(axes) == (2, 3) and node["sizes"] is not None:
            return None
        order = [*[axis for axis in range(4) if axis not in axes], *axes]
        resampled = b.resample2d(b.transpose(x, permutation=order), mode="linear", sizes=sizes)
        return b.transpose(resampled, permutation=[order.index(axis) for axis in range(4)])
    for axis, size in zip(axes, sizes):
        if size != before[axis]:  # the nearest to each centre, and of two the first
            nearest = -((2 * size - (2 * np.arange(size) + 1) * before[axis]) // (2 * size))
            x = b.gather(x, b.array(nearest.clip(0, before[axis] - 1), "int32"), axis=axis)
    return x


def _prelu(b: Rewrite, node: Node) -> Operand | None:
    x, shape = node["input"], node.outputs[0].dims
    if not is_float(x.dtype):
        return b.add(b.max(x, 0), b.mul(b.min(x, 0), node["slope"]))
    return None if x.dims == shape else b.prelu(b.expand(x, shape), node["slope"])


def _triangular(b: Rewrite, node: Node) -> Operand | None:
    x = node["input"]
    if is_float(x.dtype):
        return None
    rows, columns = x.dims[-2:]
    edge = b.array(np.arange(rows)[:, None] + node["diagonal"], "int64")
    compare = b.greaterOrEqual if node["upper"] else b.lesserOrEqual
    return b.where(compare(b.array(np.arange(columns), "int64"), edge), x, 0)


def _in_type(b: Rewrite, node: Node, dtype: str) -> Operand:
    def widened(x: Operand) -> Operand:
        """An extreme is not rounded and widened again, since onnxruntime may not have rounded its candidates."""
        cast = x.made_by("cast")
        if cast and cast in b.made and cast["input"].dtype == dtype and cast["input"].made_by("reduceMax", "reduceMin"):
            x = cast["input"]
        return b.cast(x, dtype)

    wide = node.mapped(widened)
    return b.cast(b.emit(node.op, wide)[0], node.outputs[0].dtype)


def _comparing(b: Rewrite, node: Node) -> Operand | None:
    """In float16, argMax picks wrong elements, and equal may see a rounded value on only one side."""
    return _in_type(b, node, "float32") if node.operands[0].dtype == "float16" else None


def _reduction(b: Rewrite, node: Node) -> Operand | None:
    return _in_type(b, node, "int64") if node["input"].dtype == "uint32" else _comparing(b, node)


def _sub(b: Rewrite, node: Node) -> Operand | None:
    if node["a"].dtype == "uint32":
        return _in_type(b, node, "int64")
    return b.add(node["a"], b.neg(node["b"])) if node["a"].dtype in _BEYOND_FLOAT32 else None


def _div(b: Rewrite, node: Node) -> Operand | None:
    """Each quotient in float32 gets some 23 more bits right, so the remainder is divided again."""
    if node["a"].dtype not in _BEYOND_FLOAT32:
        return None
    dividend, divisor = (b.cast(node[name], "int64") for name in "ab")
    quotient, rest = b.scalar(0, "int64"), dividend
    for _ in range(3):
        step = b.cast(b.div(b.cast(rest, "float32"), b.cast(divisor, "float32")), "int64")
        quotient, rest = b.add(quotient, step), b.sub(rest, b.mul(step, divisor))
    too_far = b.lesser(b.mul(b.sign(rest), b.sign(dividend)), 0)
    excess = b.where(too_far, b.mul(b.sign(dividend), b.sign(divisor)), 0)
    return b.cast(b.sub(quotient, excess), node["a"].dtype)


def _pow(b: Rewrite, node: Node) -> Operand | None:
    x, exponent = node["a"], b.number(node["b"])
    if x.dtype not in _BEYOND_FLOAT32 or exponent is None or not 0 <= exponent < 64:
        return None
    return functools.reduce(b.mul, [x] * int(exponent), b.full(node.outputs[0].dims, 1, x.dtype))


def _pool(b: Rewrite, node: Node) -> Operand | None:
    """Round down, with the padding at the end that gives the same windows."""
    if node["outputShapeRounding"] == "floor" and node["outputSizes"] is None:
        return None
    window = node["windowDimensions"] or relaid(node["input"].dims, node["layout"], "hw")
    padding = padding_for_floor(b.facts, node)
    args = _without(node, "outputShapeRounding", "outputSizes") | {"windowDimensions": window, "padding": padding}
    return b.emit(node.op, args)[0]


_PER_DIRECTION = ("weight", "recurrentWeight", "bias", "recurrentBias", "peepholeWeight")


def unrolled(b: Rewrite, node: Node) -> list[Operand]:
    """gru, lstm and their cells, one time step at a time. https://www.w3.org/TR/webnn/#api-mlgraphbuilder-gru"""
    is_lstm = node.op in ("lstm", "lstmCell")
    if node.op in ("gruCell", "lstmCell"):
        given = [node["hiddenState"], node["cellState"]] if is_lstm else [node["hiddenState"]]
        return _step(b, node, node.args, node["input"], given)
    finals, sequences = [], []
    for way in range(2 if node["direction"] == "both" else 1):
        weights = {name: _row(b, node[name], way) for name in _PER_DIRECTION if name in node.args}
        states = [
            _row(b, node[name], way) if name in node.args else b.full(node.outputs[0].dims[1:], 0, node["input"].dtype)
            for name in (("initialHiddenState", "initialCellState") if is_lstm else ("initialHiddenState",))
        ]
        steps, hidden = range(node["steps"]), {}
        for step in reversed(steps) if way == 1 or node["direction"] == "backward" else steps:
            states = _step(b, node, weights, _row(b, node["input"], step), states)
            hidden[step] = states[0]
        finals.append(states)
        if node["returnSequence"]:
            sequences.append(_stacked(b, [hidden[step] for step in steps], 0))
    results = [_stacked(b, list(states), 0) for states in zip(*finals)]
    return [*results, _stacked(b, sequences, 1)] if sequences else results


def _row(b: Rewrite, x: Operand, index: int) -> Operand:
    return b.reshape(b.cut(x, 0, index, 1), x.dims[1:])


def _stacked(b: Rewrite, parts: list[Operand], axis: int) -> Operand:
    return b.concat([b.reshape(x, (*x.dims[:axis], 1, *x.dims[axis:])) for x in parts], axis)


def _step(b: Rewrite, node: Node, weights: Mapping[str, Operand], x: Operand, states: list[Operand]) -> list[Operand]:
    size, activations = node["hiddenSize"], node["activations"] or ("sigmoid", "tanh", "tanh")

    def activate(which: int, value: Operand) -> Operand:
        return b.emit(activations[which], {"input": value})[0]

    def term(gate: str, value: Operand, weight: str, bias: str) -> Operand:
        first = node["layout"].index(gate) * size
        product = b.gemm(value, b.cut(weights[weight], 0, first, size), bTranspose=True)
        return b.add(product, b.cut(weights[bias], 0, first, size)) if bias in weights else product

    def from_input(gate: str) -> Operand:
        return term(gate, x, "weight", "bias")

    def from_state(gate: str, state: Operand) -> Operand:
        return term(gate, state, "recurrentWeight", "recurrentBias")

    def opened(gate: str) -> Operand:
        total = b.add(from_input(gate), from_state(gate, states[0]))
        if "peepholeWeight" in weights:
            total = b.add(total, b.mul(states[1], b.cut(weights["peepholeWeight"], 0, "iof".index(gate) * size, size)))
        return activate(0, total)

    if len(states) == 2:
        candidate = activate(1, b.add(from_input("g"), from_state("g", states[0])))
        cell = b.add(b.mul(opened("f"), states[1]), b.mul(opened("i"), candidate))
        states = [states[0], cell]  # as in ONNX, the output gate's peephole sees the new cell
        return [b.mul(opened("o"), activate(2, cell)), cell]
    update, reset = opened("z"), opened("r")
    if node["resetAfter"]:
        remembered = b.mul(reset, from_state("n", states[0]))
    else:
        remembered = from_state("n", b.mul(reset, states[0]))
    candidate = activate(1, b.add(from_input("n"), remembered))
    return [b.add(b.mul(update, states[0]), b.mul(b.sub(1, update), candidate))]


_RULES: dict[str, Callable[[Rewrite, Node], Replacement]] = {
    **dict.fromkeys(["gru", "gruCell", "lstm", "lstmCell"], unrolled),
    **dict.fromkeys(_POOLS, _pool),
    **{name: _reduction for name, operator in OPERATORS.items() if operator.reduces},
    **dict.fromkeys(["argMax", "argMin", "equal", "notEqual"], _comparing),
    "prelu": _prelu,
    "triangular": _triangular,
    "sub": _sub,
    "div": _div,
    "pow": _pow,
    "gemm": _gemm,
    "conv2d": _scaled_afterwards,
    "convTranspose2d": _scaled_afterwards,
    "batchNormalization": _batch_normalisation,
    "sigmoid": _sigmoid,
    "instanceNormalization": _scaled_afterwards,
    "layerNormalization": _scaled_afterwards,
    "clamp": _clamp,
    "pad": _pad,
    "resample2d": _resample,
}


def _described(b: Rewrite, node: Node) -> Replacement:
    """The loader takes a result that it cannot infer for a scalar of float32, and later nodes then go wrong.

    A cast and a reshape that change nothing tell it the type and the shape.
    """
    if node.op in _SHAPE_IS_INFERRED:
        return None
    results = []
    for x in b.add_as_it_is(node):
        if x.dtype != "float32":
            (x,) = b.add_as_it_is(b.check("cast", {"input": x, "dataType": x.dtype}))
        results += b.add_as_it_is(b.check("reshape", {"input": x, "newShape": x.dims}))
    return results

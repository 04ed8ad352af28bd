"""Works around the faults in Chromium's floating-point arithmetic.

It may turn NaN, an infinity or a huge value into a plausible number. Most workarounds compute a witness that is NaN
wherever the result must be, and choose NaN there. Each form is recognised when the pass runs again, and is left alone.

Its roots and means may also be a unit in the last place off, which only shows where a result is rounded or compared.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from webnn_lab.passes.ranges import SELECT, operator_of, value_operands
from webnn_lab.passes.rewrite import Rewrite, Rule, rewrite
from webnn_lab.symbolic.expr import Expr, product
from webnn_lab.symbolic.tensor import is_float
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand

LARGEST_ANGLE = 2**23
"""Up to here sin, cos and tan are within about 1e-5. Beyond it, neighbouring floats are a whole radian apart."""
HUGE = 2.0**125
"""Above about this, sqrt and log go wrong."""
LARGEST = float(np.finfo(np.float32).max)
_KEEP_MODERATE = ("abs", "neg", "floor", "ceil", "roundEven", "clamp", "cast", "averagePool2d", "dequantizeLinear")


def _is_moderate_constant(x: Operand) -> bool:
    """Large weights are not read for this."""
    if x.weight is None or x.weight.nbytes > 1 << 16 or not x.weight.available:
        return False
    return bool((np.abs(x.weight.read().astype(np.float64)) < 2.0**40).all())


def _keeps_moderate(graph: Graph, node: Node) -> bool:
    op = operator_of(node)
    if op in SELECT:
        return math.isfinite(node.args.get("value", 0))
    if op == "mul" and node["b"].tensor.value == (1,):  # other workarounds add these
        return True
    if node.outputs[0].dtype == "float16":  # it overflows too easily
        return False
    if op in _KEEP_MODERATE:
        return True
    if node.outputs[0].tensor.data:
        return False
    if op == "div":
        divisors = node["b"].tensor.value or [None]
        return all(graph.facts.at_least(v, 1) if isinstance(v, Expr) else v not in (None, 0) for v in divisors)
    return op in ("add", "sub", "mul", "linear", "range", "constant")  # of sizes and small constants


def _moderate(graph: Graph) -> set[Operand]:
    """The operands that hold neither NaN nor anything huge, whatever the inputs are."""
    found = {x for x in graph.inputs.values() if not is_float(x.dtype)}
    found.update(x for x in graph.constants if not is_float(x.dtype) or _is_moderate_constant(x))
    for node in graph.nodes:
        is_whole = not is_float(node.outputs[0].dtype)
        if is_whole or (found.issuperset(value_operands(node)) and _keeps_moderate(graph, node)):
            found.update(node.outputs)
    return found


def is_nan_test(node: Node | None) -> bool:
    return node is not None and node.op == "notEqual" and node["a"] is node["b"]


def _chooses_nan(node: Node) -> bool:
    if node.op != "where" or not is_nan_test(node["condition"].node):
        return False
    chosen = node["trueValue"]
    return chosen.weight is not None and chosen.dims == () and bool(np.isnan(chosen.weight.read()))


def _already_guarded(graph: Graph) -> set[Operand]:
    """The results that are read only by a choice of NaN, or on the way to its witness."""
    witnesses: set[Node] = set()
    guarded, outputs = set(), set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if len(node.outputs) == 1 and node.outputs[0] not in outputs:
            readers = [reader for reader in graph.consumers.get(node.outputs[0], ()) if reader not in witnesses]
            if node.outputs[0] in graph.consumers and all(map(_chooses_nan, readers)):
                guarded.add(node.outputs[0])
                if not readers or is_nan_test(node):
                    witnesses.add(node)
    return guarded


def _or_nan(b: Rewrite, result: Operand, witness: Operand) -> Operand:
    return b.where(b.notEqual(witness, witness), b.scalar(math.nan, result.dtype), result)


def _exp(b: Rewrite, node: Node) -> Operand:
    b.note_fault("exp-of-nan")
    return _or_nan(b, b.exp(node["input"]), node["input"])


def _log(b: Rewrite, node: Node) -> Operand:
    b.note_fault("log-of-non-finite")
    x = node["input"]
    wide = b.cast(x, "float32")
    if node.op == "reduceLogSum":
        (wide,) = b.emit("reduceSum", node.args | {"input": wide})
    is_huge = b.greater(wide, HUGE)
    scaled = b.where(is_huge, b.mul(wide, 1 / 16), wide)
    result = _or_nan(b, b.log(scaled), scaled)
    kept = b.where(b.greater(wide, LARGEST), wide, b.add(result, math.log(16)))
    return b.cast(b.where(is_huge, kept, result), x.dtype)


def _root(b: Rewrite, node: Node) -> Operand | None:
    x = node["input"]
    scaling = x.made_by("where") if node.op == "sqrt" else None
    test = scaling and scaling["condition"].made_by("greater")
    is_scaled = scaling and test and test["a"] is scaling["falseValue"] and b.number(test["b"]) == HUGE
    if x.dtype == "float16" or is_scaled:
        return None
    b.note_fault("large-root")
    if node.op == "l2Pool2d":  # its sum of squares is out of reach
        (result,) = b.add_as_it_is(node)
        return _or_nan(b, result, b.sqrt(b.sub(math.sqrt(HUGE), result)))
    if node.op == "reduceL2":
        (x,) = b.emit("reduceSumSquare", node.args)
    is_huge = b.greater(x, HUGE)
    return b.mul(b.sqrt(b.where(is_huge, b.mul(x, 1 / 16), x)), b.where(is_huge, b.scalar(4, x.dtype), 1))


def _overflowed(b: Rewrite, x: Operand) -> Operand:
    """For a kernel that clamps its results to the finite floats."""
    return b.where(b.greaterOrEqual(b.abs(x), LARGEST), b.mul(x, 2), x)


def _angle(b: Rewrite, node: Node) -> Operand | None:
    x = node["input"]
    if x.dtype == "float16":
        return None
    b.note_fault("large-angle", "conditional")
    return _or_nan(b, b.add_as_it_is(node)[0], b.sqrt(b.sub(LARGEST_ANGLE, b.abs(x))))


def _power(b: Rewrite, node: Node) -> Operand | None:
    """The fault needs an exponent with one element, which is a whole number from 2. A constant 2 is spared."""
    x, exponent = node["a"], b.number(node["b"])
    is_harmless = exponent is not None and (exponent <= 2 or not float(exponent).is_integer())
    if x.dtype == "float16" or is_harmless or b.facts.at_least(product(node["b"].dims), 2):
        return None
    if exponent in (3, 4):  # as in the tanh form of GELU, where a choice would cost far more
        b.note_fault("power-of-infinity")
        return b.reshape(functools.reduce(b.mul, [x] * int(exponent or 0)), node.outputs[0].dims)
    tests = [
        test for size in b.consumers(b.original.outputs[0]) if size.op == "abs" for test in b.consumers(size.outputs[0])
    ]
    if any(test.op == "greaterOrEqual" and b.number(test["b"]) == LARGEST for test in tests):
        return None
    b.note_fault("power-of-infinity")
    return _overflowed(b, b.add_as_it_is(node)[0])


def _extreme(b: Rewrite, node: Node, doubtful: Sequence[Operand]) -> Operand:
    b.note_fault("extreme-of-nan")
    if node.operator.reduces:
        return _or_nan(b, b.add_as_it_is(node)[0], b.emit("reduceSumSquare", node.args)[0])
    for x, other in (node.operands, node.operands[::-1]):
        bound = b.number(other)
        if bound is not None and not math.isnan(bound) and x.rank >= other.rank:  # clamp keeps a NaN
            return b.clamp(x, **{"minValue" if node.op == "max" else "maxValue": bound})
    witness = doubtful[0] if len(doubtful) == 1 else b.add(*map(b.abs, doubtful))
    return _or_nan(b, b.add_as_it_is(node)[0], witness)


def _pooling(b: Rewrite, node: Node) -> Operand:
    """Where an average should be NaN, Chromium gives -inf whatever the sign of the input. That gives it away."""
    b.note_fault("pooled-nan")
    x, (result,) = node["input"], b.add_as_it_is(node)
    if node.op == "maxPool2d":
        result = _or_nan(b, result, b.sqrt(b.emit("averagePool2d", node.args | {"input": b.abs(x)})[0]))
    else:
        result = _or_nan(b, result, b.sub(result, b.emit(node.op, node.args | {"input": b.neg(x)})[0]))
    steps = zip(node["strides"] or (), node["windowDimensions"] or ())
    if x.dtype == "float32" and not all(b.facts.at_least(window, stride) for stride, window in steps):
        b.note_fault("pooled-infinity")
        return _overflowed(b, result)
    return result


_WORKAROUNDS: dict[str, Callable[[Rewrite, Node], Operand | None]] = {
    "exp": _exp,
    "log": _log,
    "reduceLogSum": _log,
    "sqrt": _root,
    "reduceL2": _root,
    "l2Pool2d": _root,
    "averagePool2d": _pooling,
    "maxPool2d": _pooling,
}
_ANGLES = ("sin", "cos", "tan")
_EXTREMES = ("max", "min", "reduceMax", "reduceMin")
_AT_RISK = {*_WORKAROUNDS, *_ANGLES, *_EXTREMES, "pow"}


def keep_non_finite(graph: Graph, then: Sequence[Rule]) -> Graph:
    if _AT_RISK.isdisjoint(graph.operators):
        return graph
    moderate, guarded = _moderate(graph), _already_guarded(graph)

    def rule(b: Rewrite, node: Node) -> Operand | None:
        result = b.original.outputs[0]
        if not is_float(result.dtype) or result in guarded or result.tensor.known or result.shape is None:
            return None
        if node.op in _ANGLES:
            return _angle(b, node)
        if node.op == "pow":
            return _power(b, node)
        doubtful = [new for old, new in zip(b.original.operands, node.operands) if old not in moderate]
        if doubtful and node.op in _EXTREMES:
            return _extreme(b, node, doubtful)
        return _WORKAROUNDS[node.op](b, node) if doubtful and node.op in _WORKAROUNDS else None

    return rewrite(graph, rule, then=then)


_ROOTS = ("sqrt", "reduceL2")
_MEANS = ("reduceMean", "averagePool2d", "l2Pool2d")
_CUTS = ("floor", "ceil", "sign", "equal", "notEqual", "greater", "greaterOrEqual", "lesser", "lesserOrEqual")
_HIDE_THE_ERROR = (
    "roundEven", "quantizeLinear", "matmul", "gemm", "conv2d", "convTranspose2d", "gru", "gruCell", "lstm", "lstmCell",
    "batchNormalization", "instanceNormalization", "layerNormalization", "softmax", "exp", "log", "sin", "cos", "tan",
    "sigmoid", "tanh", "erf", "gelu", "softplus", "reciprocal",
)  # fmt: skip
"""These round to the nearest, or hardly ever give a whole number. So an ordinary model's norms are left alone."""
_LAST_PLACES = 2**-22


def _cuts(node: Node) -> bool:
    if is_nan_test(node) or (node.op.startswith("greater") and node["b"].tensor.value in [(HUGE,), (LARGEST,)]):
        return False  # these guard against other faults
    return node.op in _CUTS or (node.op == "cast" and not is_float(node["dataType"]))


def _passed_on(node: Node) -> Sequence[Operand]:
    """The operands whose last place may decide whether the result is a whole number."""
    if node.op in _HIDE_THE_ERROR or not is_float(node.outputs[0].dtype):
        return []
    if node.op == "div" and node["a"].tensor.data:  # the divisor would take in every norm's root, and this its mean
        return [] if node["b"].made_by("sqrt") else [node["a"]]
    return node.operands


def _is_corrected(graph: Graph, x: Operand) -> bool:
    """Whether a `where` already chooses between it and the nearest whole number."""
    wholes = [node.outputs[0] for node in graph.consumers.get(x, ()) if node.op == "roundEven"]
    return any(node.op == "where" for whole in wholes for node in graph.consumers.get(whole, ()))


def _inexact_and_cut(graph: Graph) -> set[Node]:
    cut: set[Operand] = set()
    found = set()
    for node in reversed(graph.nodes):
        if _cuts(node):
            cut.update(node.operands)
        elif not cut.isdisjoint(node.outputs):
            cut.update(_passed_on(node))
            result = node.outputs[0]
            is_inexact = node.op in _ROOTS or (node.op in _MEANS and result.dtype == "float32")
            if is_inexact and not result.tensor.known and not _is_corrected(graph, result):
                found.add(node)
    return found


def _whole_root(b: Rewrite, node: Node) -> Operand:
    """The root, on the right side of the nearest whole number."""
    b.note_fault("inexact-root")
    x = b.cast(node["input"], "float32")
    square = x if node.op == "sqrt" else b.emit("reduceSumSquare", node.args | {"input": x})[0]
    root = b.sqrt(square)
    whole = b.roundEven(root)
    product = b.mul(whole, whole)
    just_below = b.mul(whole, 1 - 2**-24)
    below = b.where(b.greater(root, just_below), just_below, root)
    near = b.where(b.greater(product, square), below, b.where(b.lesser(root, whole), whole, root))
    return b.cast(b.where(b.equal(product, square), whole, near), node["input"].dtype)


def _mean(b: Rewrite, node: Node) -> Operand:
    """The order of its sum is open, so no mean is right to the last place, and one that near is taken as whole."""
    b.note_fault("inexact-mean")
    (mean,) = b.add_as_it_is(node)
    whole = b.roundEven(mean)
    is_near = b.lesser(b.abs(b.sub(mean, whole)), b.mul(b.abs(whole), _LAST_PLACES))
    return b.where(is_near, whole, mean)


def keep_whole_numbers(graph: Graph, then: Sequence[Rule]) -> Graph:
    chosen = _inexact_and_cut(graph)

    def corrected(b: Rewrite, node: Node) -> Operand | None:
        if b.original not in chosen:
            return None
        return _whole_root(b, node) if node.op in _ROOTS else _mean(b, node)

    return rewrite(graph, corrected, then=then) if chosen else graph

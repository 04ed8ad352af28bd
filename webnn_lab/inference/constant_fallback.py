"""Computes operators on small constants, for the few models that take a size from one that no rule follows.

`onnx.reference` does the arithmetic, for the operators on which it is known to agree with onnxruntime. A function such
as Log differs between them in the last bits, which decide ceil(log(8) / log(2)). Its result therefore gets no value,
but a few estimates on both sides of the true one. A later tensor has a value once all its estimates are equal.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from webnn_lab.models.model import Node
from webnn_lab.symbolic.tensor import MAX_VALUES, Tensor, of_constant, small_count, worth_reading
from webnn_lab.weights import Array, numpy_type

_OPERATORS = {
    "exact": """
        Abs Add And ArgMax ArgMin BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Clip Concat
        DepthToSpace Div Equal Expand EyeLike Flatten Floor Gather GatherElements GatherND Greater GreaterOrEqual
        Identity Less LessOrEqual Max Min Mul Neg Not OneHot Or Pad ReduceMax ReduceMin Relu Reshape
        ReverseSequence Round ScatterElements ScatterND Sign Slice SpaceToDepth Split Squeeze Sub Tile TopK Transpose
        Trilu Unsqueeze Where Xor
    """,
    "selects": "Compress NonZero Unique",
    "sums": "CumSum Einsum MatMul ReduceL1 ReduceMean ReduceProd ReduceSum ReduceSumSquare Sum",
    "approximates": """
        Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Pow Reciprocal ReduceL2 Sigmoid Sin Sinh Softplus Sqrt
        Tan Tanh
    """,
}
_KINDS = {op: kind for kind, names in _OPERATORS.items() for op in names.split()}
_ESTIMATES = 4
_ROUNDING = 64
"""Estimates lie up to this many units in the last place from the reference's result."""
_MOST_PRODUCTS = 1 << 24


def _is_numbers(x: Tensor) -> bool:
    return x.estimates is not None or (x.known and all(isinstance(value, int | float) for value in x.value or ()))


def is_foldable(node: Node, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> bool:
    """Whether all inputs are numbers, the rule gave outputs without values, and computing them is little work."""
    given = [x for x in inputs if x is not None]
    if node.domain or node.op not in _KINDS or all(x.known for x in outputs) or not all(map(_is_numbers, given)):
        return False
    if node.op == "Einsum" and math.prod(small_count(x.shape) or 1 for x in given) > _MOST_PRODUCTS:
        return False
    return _KINDS[node.op] == "selects" or all(x.ranked and small_count(x.shape) for x in outputs)


def _evaluate(node: Node, feeds: Mapping[str, Array], opset: int) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="raise"):
        results = list(map(np.asarray, ReferenceEvaluator(node.proto, opsets={"": opset}).run(None, dict(feeds))))
    if not all(np.isfinite(x).all() for x in [*feeds.values(), *results]):
        raise ArithmeticError("runtimes differ on NaN and infinities")
    source = feeds[node.inputs[0]]
    if node.op in ("Cast", "CastLike") and results[0].dtype.kind in "iu" and (np.trunc(source) != results[0]).any():
        raise ArithmeticError("a cast beyond the type's range differs between machines")
    return results


def _margin(node: Node, feeds: Mapping[str, Array], result: Array, opset: int) -> Array | int:
    """How far another runtime's result may lie from the reference's."""
    kind = _KINDS[node.op]
    if kind in ("exact", "selects") or (kind == "sums" and result.dtype.kind != "f"):
        return 0
    unit = float(np.finfo(result.dtype).eps)  # this raises for the integer result of an approximation
    if kind == "approximates":
        return _ROUNDING * unit * np.maximum(np.abs(result), 1)
    floats = {name: np.abs(x) for name, x in feeds.items() if x.dtype.kind == "f"}
    scale = _evaluate(node, {**feeds, **floats}, opset)[0]  # without the terms that cancel
    if node.op != "ReduceMean" and scale.max() * unit < 1 and not any((x % 1).any() for x in floats.values()):
        return 0
    return (_ROUNDING + max(x.size for x in floats.values())) * unit * scale


def _estimate(node: Node, inputs: Sequence[Tensor | None], opset: int, index: int) -> list[Array]:
    """The outputs for one estimate of the inputs. Those with an even `index` and the next lie on opposite sides."""
    feeds = {
        name: (x._replace(value=x.estimates[index]) if x.estimates else x).array().astype(numpy_type(x.dtype or ""))
        for name, x in zip(node.inputs, inputs)
        if x is not None
    }
    first, *others = _evaluate(node, feeds, opset)
    if np.any(margin := _margin(node, feeds, first, opset)):
        random = np.random.default_rng([zlib.crc32(node.outputs[0].encode()), index // 2])
        share = random.uniform(0.5, 1, first.shape) * random.choice([-1, 1], first.shape) * (-1) ** index
        first = np.asarray(first + share * margin, first.dtype)
    return [first, *others]


def folded(node: Node, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], opset: int) -> Sequence[Tensor]:
    """The rule's `outputs`, with their values or estimates if the reference can compute them."""
    try:
        runs = [_estimate(node, inputs, opset, index) for index in range(_ESTIMATES)]
    except Exception:  # the reference's errors have no common base, and each of them just leaves the values unknown
        return outputs
    results = list(outputs)
    for position, (x, arrays) in enumerate(zip(outputs, zip(*runs))):
        dtype, shape = arrays[0].dtype.name, arrays[0].shape
        fits = len(shape) == x.rank and all(a == b for a, b in zip(x.shape, shape) if isinstance(a, int))
        if dtype != x.dtype or not fits or not worth_reading(dtype, shape, MAX_VALUES):
            return outputs
        if all(np.array_equal(array, arrays[0]) for array in arrays):
            results[position] = of_constant(dtype, arrays[0])
        elif arrays[0].dtype.kind == "f" and _KINDS[node.op] != "selects":
            results[position] = x._replace(estimates=tuple(tuple(array.ravel().tolist()) for array in arrays))
    return results

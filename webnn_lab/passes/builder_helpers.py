"""`Composer`: a Builder with the shorthand that lowerings and passes use. Also remainders, which WebNN lacks today."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from webnn_lab.passes.constants import evaluate
from webnn_lab.symbolic.expr import Expr, Size, product, symbols_of
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.tensor import Tensor, bits_of, integer_range, is_float, static
from webnn_lab.webnn import arguments
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.draft import Settings
from webnn_lab.webnn.mismatches import Blocked, Blocker, Mismatch, MismatchKind, MismatchLog, Result
from webnn_lab.webnn.nodes import Arguments, BlockedNode, Check, CheckKind, LosslessCast, Node, OnnxNode, Operand, Stamp
from webnn_lab.webnn.operators import OPERATORS, Operator
from webnn_lab.webnn.rules import relaid
from webnn_lab.weights import Array, Weight, numpy_type

SMALL_BYTES = 4096
"""A constant of up to this size is held in memory, and shared with equal ones."""


def permutation_of(node: Node) -> Sequence[int]:
    order: Sequence[int] | None = node["permutation"]
    return range(node["input"].rank - 1, -1, -1) if order is None else order


def padding_for_floor(facts: Facts, node: Node) -> list[Size]:
    """For a pooling, the `padding` with which rounding down gives as many windows as the node has."""
    sides, counts = (relaid(x.dims, node["layout"], "hw") for x in (node["input"], node.outputs[0]))
    window, padding = node["windowDimensions"] or sides, list(node["padding"] or (0, 0, 0, 0))
    if node["outputShapeRounding"] == "ceil" or node["outputSizes"] is not None:
        for i, (stride, dilation) in enumerate(zip(node["strides"] or (1, 1), node["dilations"] or (1, 1))):
            covered = (counts[i] - 1) * stride + (window[i] - 1) * dilation + 1
            padding[2 * i + 1] = facts.max(covered - sides[i] - padding[2 * i], 0)
    return padding


def does_nothing(node: Node) -> bool:
    """Whether the node's result is its one operand."""
    if len(node.operands) != 1 or node.operands[0].shape is None:
        return False
    x, result = node.operands[0], node.outputs[0]
    if node.op in ("reshape", "expand", "slice", "pad", "tile", "concat"):
        return x.shape == result.shape
    if node.op == "transpose":
        return list(permutation_of(node)) == list(range(x.rank))
    return node.op == "cast" and x.dtype == result.dtype


class Composer(Builder):
    """It differs from a Builder in three ways. A number or a formula may stand for a scalar operand. A call that
    does nothing returns its operand. And any operator takes any type, until legalising picks one that WebNN has.
    """

    def __init__(self, settings: Settings, mismatches: Iterable[Mismatch] = ()) -> None:
        super().__init__(settings.validation, empty_tensors=settings.empty_tensors, max_bytes=settings.max_bytes)
        self.mismatches = MismatchLog(mismatches)
        self._folded: dict[Operand, Operand] = {}

    def check_operands(self, operator: Operator, args: Arguments) -> None:
        arguments.check_agreement(operator, args)

    def _call(self, op: str, *positional: object, **keywords: object) -> Any:
        parameters = OPERATORS[op].required
        typed = [x for p, x in zip(parameters, positional) if isinstance(x, Operand) and p.name != "condition"]
        args = [
            self.scalar(x, typed[0].dtype) if p.kind == "operand" and isinstance(x, int | float | Expr) else x
            for p, x in zip(parameters, positional)
        ]
        return super()._call(op, *args, **keywords)

    def emit(self, op: str, args: Arguments, label: str = "") -> list[Operand]:
        node = self.check(op, args, label)
        return [node.operands[0]] if does_nothing(node) else self.add_node(node)

    def cast(self, input: Operand, dataType: str, label: str = "") -> Operand:
        if input.dtype == dataType:  # the commonest call of all, so it is not validated
            return input
        return self.emit("cast", {"input": input, "dataType": dataType}, label)[0]

    def lossless_cast(self, x: Operand, dtype: str) -> Operand:
        """A cast of floats that are whole numbers within the new type. A later cast back to floats can skip it."""
        node = self.check("cast", {"input": x, "dataType": dtype})
        results = [(result.tensor, result.name) for result in node.outputs]
        return self.add_node(LosslessCast.make("cast", node.args, node.stamp, results, self.owner))[0]

    def onnx_node(self) -> OnnxNode:
        return self.stamp.origin or OnnxNode(self.stamp.label, "")

    def note(self, kind: MismatchKind, onnx: object, webnn: object, result: Result) -> None:
        """Record a mismatch and its rewrite. The nodes that follow count as its cost."""
        row = self.mismatches.record(Mismatch(kind, *self.onnx_node(), str(onnx), str(webnn), 0, result))
        self.stamp = self.stamp._replace(mismatch=row)

    def require_range(self, x: Operand, low: Size, high: Size, kind: CheckKind, reason: str) -> None:
        """Make a run fail unless every element of x is from `low` to `high`, which NaN never is.

        The `reason` follows "because" in the error. A check that can be proved costs nothing.
        """
        if x.dtype not in ("int32", "int64", "float32"):  # the tensor may have to be read back
            x = self.cast(x, "int32" if bits_of(x.dtype) <= 8 else "float32")
        self.add_check(Check(x, low, high, kind, self.onnx_node().node, reason))

    def add_check(self, check: Check) -> None:
        self.checks.append(check)

    def blocked(self, why: Blocked | None, operands: Sequence[Operand], results: Iterable[Tensor]) -> list[Operand]:
        """Stand-ins for results that WebNN cannot compute. There is no `why` if the cause lies in an earlier node."""
        blocker = why and Blocker(why.kind, *self.onnx_node(), why.reason.rstrip("."), why.advice, why.cause)
        named = [(Tensor(x.dtype, x.shape, ranked=x.ranked), "blocked") for x in results]
        args = {"inputs": tuple(operands)}
        node = BlockedNode.make("blocked", args, self.stamp._replace(mismatch=None), named, self.owner, blocker=blocker)
        self.nodes.append(node)
        return list(node.outputs)

    def as_outputs(self, results: Mapping[str, Operand]) -> dict[str, Operand]:
        """WebNN wants each output to be the result of an operator, and no two to be the same."""
        outputs: dict[str, Operand] = {}
        taken: set[Operand] = set()
        for name, x in results.items():
            bare = x.node is None or x.node.op == "constant"
            if (bare or x in taken) and 0 not in x.dims and not isinstance(x.node, BlockedNode):
                self.stamp = Stamp(name, OnnxNode(name, "output"))
                self.note("passthrough-output", "an input, a constant or another output", "an identity", "exact")
                x = self.identity(x)
            outputs[name] = x
            taken.add(x)
        return outputs

    def array(self, values: Weight | Array | Sequence[float], dtype: str | None = None, name: str = "") -> Operand:
        """A constant, with the `name` that it has in the model if it is not computed."""
        weight = values if isinstance(values, Weight) else Weight.of(np.asarray(values))
        if dtype is not None and dtype != weight.dtype:
            if weight.dtype == "int64" and not is_float(dtype):
                weight = weight.map(lambda data: np.clip(data, *integer_range(dtype)), dtype, weight.shape)
            else:
                weight = weight.map(np.asarray, dtype, weight.shape)
        if weight.nbytes <= SMALL_BYTES and weight.available:
            with np.errstate(over="ignore"):
                weight = Weight.of(weight.read())
        return self.add_constant(weight, name or "folded", computed=not name)

    def scalar(self, value: float | Size, dtype: str) -> Operand:
        if isinstance(value, Expr):
            return self.sizes([value], (), dtype)
        with np.errstate(over="ignore"):
            return self.array(np.array(value).astype(numpy_type(dtype)), name="scalar")

    def sizes(self, values: Sequence[Size | float], shape: Sequence[Size], dtype: str) -> Operand:
        """A constant whose elements may be formulas."""
        if not symbols_of(*values):
            return self.array(np.array(values).reshape(static(shape) or ()), dtype)
        self.check_known(values)
        (x,) = self.emit("constant", {"dataType": _carrier(dtype), "shape": shape, "values": values})
        return self.cast(x, dtype)

    def iota(self, count: Size, start: Size = 0, step: Size = 1, dtype: str = "int32", after: int = 0) -> Operand:
        """`start + step*i` for i below `count`, with `after` further axes of size 1."""
        (numbers,) = self.emit(
            "constant", {"dataType": _carrier(dtype), "shape": [count], "start": start, "step": step}
        )
        return self.reshape(self.cast(numbers, dtype), (count,) + (1,) * after)

    def full(self, shape: Sequence[Size], value: float | Operand, dtype: str) -> Operand:
        return self.expand(value if isinstance(value, Operand) else self.scalar(value, dtype), shape)

    def check_known(self, sizes: Sequence[Size | float | None]) -> None:
        """These must be numbers, or formulas in the sizes of the inputs."""
        if None in sizes or not symbols_of(*sizes) <= self.facts.declared.keys():
            raise Blocked("operand-to-option", "a value that WebNN needs at build time is only known at run time")

    def folded(self, x: Operand) -> Operand:
        """The constant that folding will make of an operand, or else the operand."""
        if x.node is None or x.tensor.data:
            return x
        done, pending = self._folded, [x]
        while x not in done:  # a chain of constants may be too long for recursion
            top = pending.pop()
            if top.node is None or top.tensor.data or top in done:
                done.setdefault(top, top)
            elif missing := [operand for operand in top.node.operands if operand not in done]:
                pending += [top, *missing]
            else:
                weight = evaluate(top.node.with_args(top.node.mapped(done.__getitem__)))
                done[top] = top if weight is None else self.array(weight)
        return done[x]

    def number(self, x: Operand | float | None) -> float | None:
        """The value of a constant with one element, else None."""
        if not isinstance(x, Operand):
            return x
        weight = self.folded(x).weight if product(x.dims) == 1 else None
        return weight.read().item() if weight is not None and weight.available else None

    def cut(self, x: Operand, axis: int, start: Size, count: Size, step: int = 1) -> Operand:
        """`count` elements along one axis."""
        starts: list[Size] = [0] * x.rank
        sizes, strides = list(x.dims), [1] * x.rank
        spans = self.facts.max((count - 1) * step + 1, 0) if step > 1 else count
        starts[axis], sizes[axis], strides[axis] = start, spans, step
        return self.slice(x, starts, sizes, strides=strides if step > 1 else None)

    def parts(self, x: Operand, axis: int, count: int) -> list[Operand]:
        size = x.dims[axis] // count
        return [self.cut(x, axis, size * i, size) for i in range(count)]

    def padded(self, x: Operand, amounts: Mapping[int, tuple[Size, Size]], value: float = 0) -> Operand:
        """Constant padding before and after on some axes. A negative amount crops."""
        pairs = [amounts.get(axis, (0, 0)) for axis in range(x.rank)]
        before, after = ([self.facts.max(pair[side], 0) for pair in pairs] for side in (0, 1))
        x = self.pad(x, before, after, value=value or None)
        starts = [grown - pair[0] for grown, pair in zip(before, pairs)]
        sizes = [size - start - grown + pair[1] for size, start, grown, pair in zip(x.dims, starts, after, pairs)]
        return self.slice(x, starts, sizes)

    def on_axis(self, x: Operand, axis: int, rank: int) -> Operand:
        """A vector or a scalar, shaped to broadcast along one axis of a tensor of this rank."""
        return self.reshape(x, [product(x.dims) if i == axis else 1 for i in range(rank)])

    def moved(self, x: Operand, source: int, target: int) -> Operand:
        order = [axis for axis in range(x.rank) if axis != source]
        order.insert(target, source)
        return self.transpose(x, permutation=order)

    def quantised_floats(self, x: Operand, scale: Operand, zero: Operand, dtype: str) -> Operand:
        """quantizeLinear spelled out, up to its last cast: floats that are whole numbers within `dtype`."""
        low, high = integer_range(dtype)
        return self.clamp(self.add(self.roundEven(self.div(x, scale)), zero), minValue=low, maxValue=high)

    def lowest(self, dtype: str) -> float:
        return -math.inf if is_float(dtype) else integer_range(dtype)[0]

    def highest(self, dtype: str) -> float:
        return math.inf if is_float(dtype) else integer_range(dtype)[1]


def _carrier(dtype: str) -> str:
    """The type in which a module computes a constant. Not every JavaScript engine has Float16Array."""
    return "float32" if dtype == "float16" else dtype


_DIGIT_BITS = 11
"""A digit of the quotient times half of a float32 has fewer than 24 bits, even if the digit is one too large."""
_QUOTIENT_BITS = {"float16": 40, "float32": 128}


def remainder(b: Builder, x: Operand, y: Operand, floor: bool) -> Operand:
    """With `floor` it has the divisor's sign, otherwise the dividend's."""
    dtype = x.dtype
    if not is_float(dtype):
        rest = b.sub(x, b.mul(b.div(x, y), y))
        return _with_sign_of(b, rest, y) if floor and integer_range(dtype)[0] < 0 else rest
    x, y = b.cast(x, "float32"), b.cast(y, "float32")
    rest = _of_floats(b, x, y, _QUOTIENT_BITS[dtype])
    return b.cast(_with_sign_of(b, rest, y) if floor else rest, dtype)


def _with_sign_of(b: Builder, rest: Operand, y: Operand) -> Operand:
    zero = b.constant(0, y.dtype)
    opposite = b.logicalAnd(b.notEqual(rest, zero), b.logicalXor(b.lesser(rest, zero), b.lesser(y, zero)))
    return b.where(opposite, b.add(rest, y), rest)


def _halves(b: Builder, x: Operand) -> tuple[Operand, Operand]:
    """Two floats of 12 bits each that add up to x (Veltkamp's split), so that their products are exact."""
    spread = b.mul(x, b.constant(2**12 + 1, "float32"))
    high = b.sub(spread, b.sub(spread, x))
    return high, b.sub(x, high)


def _of_floats(b: Builder, x: Operand, y: Operand, quotient_bits: int) -> Operand:
    """A long division, in which no product or difference rounds. It gives NaN if the quotient overflows float32.

    `x - y * trunc(x / y)` does round: it gives 0 for 1 and 0.1, and nonsense once the quotient passes 2^24.
    """

    def number(value: float) -> Operand:
        return b.constant(value, "float32")

    # A power of two changes no digit, and keeps the divisor's halves clear of overflow and of subnormal numbers.
    scale = b.where(b.lesser(b.abs(y), number(2.0**-64)), number(2.0**48), number(2.0**-14))
    rest, divisor = b.mul(b.abs(x), scale), b.mul(b.abs(y), scale)
    high, low = _halves(b, divisor)
    for shift in reversed(range(0, quotient_bits, _DIGIT_BITS)):
        digit = b.floor(b.div(rest, b.mul(divisor, number(2.0**shift))))
        times = b.mul(digit, number(2.0**shift))
        rest = b.sub(b.sub(rest, b.mul(times, high)), b.mul(times, low))
    # The last digit is one off if its division rounded across a whole number.
    rest = b.where(b.lesser(rest, number(0)), b.add(rest, divisor), rest)
    rest = b.div(b.where(b.lesser(rest, divisor), rest, b.sub(rest, divisor)), scale)
    return b.where(b.lesser(b.abs(x), b.abs(y)), x, b.where(b.lesser(x, number(0)), b.neg(rest), rest))

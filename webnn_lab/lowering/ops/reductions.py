"""Reductions, arg-extremes, running sums and softmax."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.inference.context import Ints
from webnn_lab.lowering.builder import Lowering, lowers
from webnn_lab.symbolic.expr import Size, product
from webnn_lab.symbolic.tensor import Tensor, bits_of, is_float
from webnn_lab.webnn.nodes import Operand
from webnn_lab.webnn.operators import OPERATORS

_REDUCTIONS = {operator.onnx or "": name for name, operator in OPERATORS.items() if operator.reduces}


def _shifted(b: Lowering, x: Operand, axes: Sequence[int]) -> tuple[Operand, Operand]:
    """x less its largest finite value, so that exp cannot overflow; and that value."""
    peak = b.reduceMax(x, axes=axes, keepDimensions=True)
    peak = b.where(b.isInfinite(peak), 0, peak)
    return b.sub(x, peak), peak


def _whole_log_sum_exp(b: Lowering, x: Operand, axes: Sequence[int]) -> Operand:
    """onnxruntime truncates each exp(x - largest) to 0 or 1, so only the largest values count."""
    b.note("operator-type", f"ReduceLogSumExp of {x.dtype}", "the largest value, plus the log of its count", "exact")
    peak = b.reduceMax(x, axes=axes, keepDimensions=True)
    log_count = b.reduceLogSum(b.cast(b.equal(x, peak), "float32"), axes=axes, keepDimensions=True)
    floor = b.add(peak, b.cast(log_count, x.dtype))
    rounds_up = b.logicalAnd(b.lesser(floor, 0), b.greater(log_count, 0.5))  # the sum is truncated towards 0
    return b.add(floor, b.cast(rounds_up, x.dtype))


def _whole_mean(b: Lowering, x: Operand, axes: Sequence[int]) -> Operand:
    """The sum is int64, because it may overflow a type that holds the mean."""
    b.note("operator-type", f"the mean of {x.dtype}", "a sum and a division", "exact")
    if bits_of(x.dtype) == 64 and x.tensor.data:
        estimate = b.reduceL1(b.cast(x, "float32"), axes=axes)
        b.require_range(estimate, 0, 2**62, "narrowed", "it is the sum for a mean of integers, which must fit int64")
    total = b.reduceSum(b.cast(x, "int64"), axes=axes)
    return b.div(total, b.facts.max(product(x.dims[axis] for axis in axes), 1))


def _whole_norm(b: Lowering, x: Operand, axes: Sequence[int]) -> Operand:
    """The root of a sum of squares, rounded down. float32 gives a first guess, and one step of Newton's the rest."""
    b.note("operator-type", f"the norm of {x.dtype}", "a corrected root, with a check that the sum of squares fits")
    estimate = b.reduceL2(b.cast(x, "float32"), axes=axes)
    b.require_range(estimate, 0, 2**31, "narrowed", "it is a norm of integers, whose square must fit int64")
    x = b.cast(x, "int64")
    total = b.reduceSum(b.mul(x, x), axes=axes)
    near = b.roundEven(b.sqrt(b.cast(total, "float32")))
    guess = b.cast(near, "int64")
    rest = b.cast(b.sub(total, b.mul(guess, guess)), "float32")
    root = b.add(guess, b.cast(b.roundEven(b.div(rest, b.max(b.mul(near, 2), 1))), "int64"))
    return b.sub(root, b.cast(b.greater(b.mul(root, root), total), "int64"))


@lowers(*_REDUCTIONS)
def reduce(
    b: Lowering, x: Operand, axes: Ints = (), *, keepdims: int | None = None, noop_with_empty_axes: int = 0
) -> Operand:
    gone = sorted({b.axis(axis, x) for axis in b.numbers(axes)})
    if keepdims is None:
        b.note("default-differs", "keepdims is 1 by default", "keepDimensions: true")
    if not gone:
        gone = [] if noop_with_empty_axes else list(range(x.rank))
        b.note("empty-axes", "no axes", f"axes {gone}")
    if not gone:  # each element is reduced alone
        x, gone = b.reshape(x, (product(x.dims), 1)), [1]
    keep = keepdims != 0
    if b.step.op == "ReduceMean" and not is_float(x.dtype):
        result = _whole_mean(b, x, gone)
    elif b.step.op == "ReduceLogSumExp" and not is_float(x.dtype):
        result = _whole_log_sum_exp(b, x, gone)
    elif b.step.op == "ReduceL2" and not is_float(x.dtype):
        result = _whole_norm(b, x, gone)
    elif b.step.op == "ReduceMin" and b.step.outputs[0].dtype == "bool":  # an empty set gives 255 otherwise
        result = b.min(b.reduceMin(x, axes=gone, keepDimensions=keep), 1)
    else:
        result = getattr(b, _REDUCTIONS[b.step.op])(x, axes=gone, keepDimensions=keep)
    return b.reshape(result, b.step.shape)


def comparable(b: Lowering, x: Operand, largest: bool) -> Operand:
    """Values that have an order. NaN becomes the best one, as for NumPy's argmax, so that a choice never hides it."""
    if not is_float(x.dtype):
        return x
    x = b.cast(x, "float32")  # onnxruntime may round a float16 for one reader and not for the other
    return b.where(b.isNaN(x), b.highest(x.dtype) if largest else b.lowest(x.dtype), x)


def first_extreme(b: Lowering, x: Operand, axis: int, largest: bool = True, last: bool = False) -> Operand:
    """The index of the extreme, with the axis kept. WebNN's argMax may pick any of several equal ones."""
    b.note(
        "arg-tie", f"the {'last' if last else 'first'} of equal extremes", "positions that match the extreme, reduced"
    )
    x = comparable(b, x, largest)
    extreme = (b.reduceMax if largest else b.reduceMin)(x, axes=[axis], keepDimensions=True)
    size = x.dims[axis]
    places = b.where(b.equal(x, extreme), b.iota(size, after=x.rank - axis - 1), 0 if last else size - 1)
    return (b.reduceMax if last else b.reduceMin)(places, axes=[axis], keepDimensions=True)


@lowers("ArgMax", "ArgMin")
def arg_extreme(b: Lowering, x: Operand, *, axis: int = 0, select_last_index: int = 0) -> Operand:
    return b.reshape(first_extreme(b, x, b.axis(axis, x), b.step.op == "ArgMax", bool(select_last_index)), b.step.shape)


@lowers("Softmax", "LogSoftmax", "Hardmax", since=13)
def softmax(b: Lowering, x: Operand, *, axis: int = -1) -> Operand:
    axis = b.axis(axis, x)
    if b.step.op == "Softmax":
        return b.softmax(x, axis)
    if b.step.op == "Hardmax":
        return b.equal(first_extreme(b, x, axis), b.iota(x.dims[axis], after=x.rank - axis - 1))
    b.note("composite")
    shifted, _ = _shifted(b, x, [axis])
    return b.sub(shifted, b.reduceLogSum(b.exp(shifted), axes=[axis], keepDimensions=True))


@lowers("Softmax", "LogSoftmax", "Hardmax")
def flattened_softmax(b: Lowering, x: Operand, *, axis: int = 1) -> Operand:
    axis = b.axis(axis, x)
    if axis == x.rank - 1:
        return softmax(b, x, axis=axis)
    b.note("softmax-flatten", f"axes {axis} to {x.rank - 1} together", "reshaped to one axis and back")
    return b.reshape(softmax(b, b.reshape(x, (*x.dims[:axis], product(x.dims[axis:]))), axis=axis), x.dims)


@lowers("CumSum")
def cumulative_sum(b: Lowering, x: Operand, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Operand:
    return b.cumulativeSum(x, b.axis(b.numbers(axis)[0], x), exclusive=bool(exclusive), reversed=bool(reverse))


@lowers("CumProd")
def cumulative_product(b: Lowering, x: Operand, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Operand:
    b.note("composite", b.step.op, "products of shifted copies, doubling the distance each time")
    along = b.axis(b.numbers(axis)[0], x)
    longest = min(b.facts.intervals.tight(x.dims[along])[1], 2**31)

    def shifted(v: Operand, distance: Size) -> Operand:
        return b.padded(v, {along: (-distance, distance) if reverse else (distance, -distance)}, 1)

    x = shifted(x, 1) if exclusive else x
    for doubling in range(max(int(longest) - 1, 0).bit_length()):
        x = b.mul(x, shifted(x, b.facts.min(2**doubling, x.dims[along])))
    return x

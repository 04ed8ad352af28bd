"""How far rounding alone can move each element of a model's outputs.

One tolerance for all graphs would hide wrong values, or fail right ones after a cancellation or a Floor. So the model
is run again and again with each inexact node a few units in the last place off, and every element is allowed a small
multiple of the most that it moved. An element that never moved, such as most integers, must be equal.
"""

from functools import partial

import numpy as np

from fuzz.case import attribute, from_data, subgraphs
from fuzz.reference import Rejected, Undefined
from fuzz.undefined import MOVES, floats, names, takes_nan

TRIALS, ZEROING_TRIALS, TIE_TRIALS = 24, 12, 12
MARGIN, HALF_MARGIN = 4, 2
"""Kernels compute float16 in float32 and round once, so their errors vary less."""
UNIT = {"float16": 2.0**-10, "float32": 4 * 2.0**-23, "float64": 4 * 2.0**-23}
"""The relative error of one step. Doubles are only ever converted as float32."""
FLUSHED = 1e-37
"""Kernels for exp and softmax give 0 from a little above the least normal float32."""
APPROXIMATE_UNIT = 2.0**-13
"""The same for a node whose rewrite says that it is approximate."""

EXACT = MOVES | names("""Neg Abs Floor Ceil Round Sign Relu Max Min Clip ReduceMax ReduceMin MaxPool GlobalMaxPool
    ArgMax ArgMin TopK Hardmax Equal Less Greater LessOrEqual GreaterOrEqual IsNaN IsInf ThresholdedRelu NonZero""")
ROUNDED_ONCE = names("Add Sub Mul Div Cast CastLike Range")
ABSOLUTE_ERROR = names("""Sigmoid Tanh Erf Softplus Mish Gelu FastGelu QuickGelu BiasGelu Swish Elu Selu Celu Sin Cos
    Tan Sinh Asin Acos Atan Asinh Acosh Atanh Log LogSoftmax ReduceLogSum ReduceLogSumExp HardSigmoid HardSwish
    LayerNormalization GroupNormalization If Loop Scan HannWindow HammingWindow BlackmanWindow AffineGrid""")
"""Near a result of 0, kernels for these are accurate relative to 1."""
OVERFLOWS = names("Add Sub Mul Sum MatMul Exp ReduceSum CumSum Pow")
ROOT_OF_SQUARES = names("ReduceL2 LpPool GlobalLpPool")
FINDS_AN_INDEX = names("ArgMax ArgMin")
NEVER_ZERO = names("Softmax Exp Sigmoid")
INTERPOLATES = names("Resize Upsample GridSample")
"""These round a position, so the error is relative to the neighbours."""
SUMMING = ("Reduce", "Global", "Normalization", "Softmax", "CumSum", "MatMul", "Gemm", "Einsum")
"""Parts of the names of operators that add up many terms, in an order of the kernel's choosing."""
TERMS_A_UNIT = 128
"""Their error grows with the count. This allows a sum of n terms n / 8 last places, where WebNN's tests allow n."""
FIRST_INPUT_ONLY = INTERPOLATES | {"Pow"}


def distance(a, b):
    """Infinite where only one of two floats is finite, or where they are different infinities."""
    if a.dtype.kind != "f":
        return np.where(a == b, 0, np.maximum(np.abs(a.astype(float) - b.astype(float)), 1))
    with np.errstate(invalid="ignore", over="ignore"):
        apart = np.nan_to_num(np.abs(a.astype(float) - b.astype(float)), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, apart)


def last_place(expected):
    """What any float may be off by without a second look."""
    if expected.dtype.kind != "f":
        return np.zeros(expected.shape)
    size = np.abs(np.nan_to_num(expected.astype(float), posinf=0, neginf=0))
    tiny = np.finfo(np.float16).smallest_subnormal if expected.dtype == np.float16 else FLUSHED
    return UNIT[expected.dtype.name] * size + float(tiny)


def is_float(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def without_residues(y, undisturbed, zero):
    """An element whose allowance reaches zero may be a zero of either sign, which noise alone would never hit."""
    if not is_float(y) or y.shape != undisturbed.shape:
        return y
    is_residue = np.isfinite(y) & np.isfinite(undisturbed) & (MARGIN * distance(y, undisturbed) >= np.abs(undisturbed))
    return np.where(is_residue, zero, y).astype(y.dtype)


def has_few_digits(x):
    digits = min(np.finfo(x.dtype).nmant // 2, 11)
    return np.frexp(np.nan_to_num(x.astype(float), posinf=0, neginf=0))[0] * 2**digits % 1 == 0


def interpolates_inside(node):
    inner = [each for graph in subgraphs(node) for each in graph.node]
    return any(each.op_type in INTERPOLATES or interpolates_inside(each) for each in inner)


def near_ties(x, undisturbed, axes):
    """All that are tied with the largest but for rounding. No number of trials would meet each."""
    slack = MARGIN * distance(x, undisturbed)
    return (slack > 0) & (undisturbed + slack >= (undisturbed - slack).max(axes, keepdims=True, initial=-np.inf))


def possible_winners(node, opset, x, undisturbed):
    """Of a Hardmax."""
    axis = attribute(node, "axis", -1 if opset >= 13 else 1) % x.ndim
    return near_ties(x, undisturbed, axis if opset >= 13 else tuple(range(axis, x.ndim)))


def another_winner(tensors, share, node, x, y):
    """Of an ArgMax or ArgMin: the near tie that lies this share of the way from the first to the last."""
    undisturbed = tensors[node.input[0]]
    if not is_float(x) or x.shape != undisturbed.shape:
        return y
    axis, sign = attribute(node, "axis", 0), 1 if node.op_type == "ArgMax" else -1
    counted = near_ties(sign * x, sign * undisturbed, axis).cumsum(axis)
    ties = counted.max(axis, keepdims=True, initial=0)
    chosen = (counted <= np.round(share * (ties - 1))).sum(axis)
    return np.where(ties.reshape(y.shape) > 1, chosen.reshape(y.shape), y)


def may_be_equal(node, inputs, undisturbed):
    """Where two operands differ by less than their rounding. Noise alone would never make them meet."""
    slack = MARGIN * sum(distance(inputs[name], undisturbed[name]) for name in node.input)
    return np.isfinite(slack) & (distance(*(undisturbed[name] for name in node.input)) <= slack)


def may_stay_finite(op, y, inputs):
    """Whether an overflow may be avoided: a kernel may keep float16 as float32, and a fusion may reorder factors."""
    is_widened = op in OVERFLOWS and y.dtype == np.float16 and all(np.isfinite(x).all() for x in inputs)
    return is_widened or (op == "Mul" and any((np.abs(x) == np.finfo(y.dtype).max).any() for x in inputs))


def may_be_a_pole(x, undisturbed):
    """Where the tangent of an angle is unbounded within the angle's rounding."""
    return np.isfinite(undisturbed) & (np.abs(np.cos(undisturbed.astype(float))) <= MARGIN * distance(x, undisturbed))


def largest_gate(node, inputs):
    """Of a recurrent layer. A gate that is no sigmoid or tanh magnifies the error of what it multiplies."""
    if set(attribute(node, "activations", ())) <= {b"Sigmoid", b"Tanh"}:
        return 1
    x, weights = (inputs[name].astype(float) for name in node.input[:2])
    return np.abs(np.inner(x, weights)).max(initial=1)


class Jitter:
    """Runs of a reference with rounding errors. `approximate` names the nodes that get larger ones."""

    def __init__(self, reference, approximate=()):
        self.reference, self.approximate = reference, approximate
        self.from_data, self.random = from_data(reference.model), np.random.default_rng(0)
        self.resized = set()
        """The outputs whose shape rounding has changed, such as what a mask on the edge selects."""

    def noise(self, node, x):
        unit = max(UNIT[x.dtype.name], APPROXIMATE_UNIT if node.name in self.approximate else 0)
        return unit * self.random.choice([-1, -0.6, 0.6, 1], x.shape)

    def before(self, node, x):
        """A backward error, which stands for what cancels inside the node."""
        if node.op_type in ROOT_OF_SQUARES and self.random.random() < 0.5:  # a kernel may flush a subnormal square
            x = np.where(np.square(x.astype(float)) < np.finfo(np.float32).tiny, 0, x).astype(x.dtype)
        return np.asarray(x * (1 + self.noise(node, x))).astype(x.dtype)

    def after(self, node, y, inputs):
        op, first = node.op_type, next(iter(inputs.values()), None)
        if not is_float(y):
            if node.name in self.approximate and op.startswith("QLinear"):  # a tie may round the other way
                limits = np.iinfo(y.dtype)
                return np.clip(y + self.random.integers(-1, 2, y.shape), limits.min, limits.max).astype(y.dtype)
            return y
        coin, limits = self.random.random(y.shape) < 0.5, np.finfo(y.dtype)
        if op in ("MaxPool", "GlobalMaxPool"):  # kernels start from either
            y = np.where(y <= limits.min, np.where(coin, limits.min, -np.inf), y).astype(y.dtype)
        if op not in MOVES:  # kernels may flush a subnormal number, and differ in the sign of a zero
            vanishes = np.abs(y) < float(np.finfo(np.float32).tiny)
            y = np.where(coin & (vanishes | (y == 0)), np.where(np.signbit(y), 0.0, -0.0), y).astype(y.dtype)
        if op in EXACT:
            return y
        if op in NEVER_ZERO and y.dtype == np.float16:  # a kernel may keep in float32 what underflows here
            y = np.where(coin & (y == 0), limits.smallest_subnormal, y).astype(y.dtype)
        if op in NEVER_ZERO:  # a kernel may flush a subnormal term of its result
            term = np.minimum(y.astype(float), 2 * float(np.finfo(np.float32).tiny))
            y = (y + np.where(coin, term, -term)).astype(y.dtype)
        if may_stay_finite(op, y, inputs.values()):
            y = np.where(coin, np.clip(y, limits.min, limits.max), y)
        scale = np.abs(np.nan_to_num(y.astype(float), posinf=0, neginf=0))
        if op in ROUNDED_ONCE and node.name not in self.approximate:
            if node.output[0] not in self.from_data and y.dtype != np.float16:  # sizes must come out the same
                return y
            exact = has_few_digits(y)
            if y.dtype == np.float16 and op in ("Add", "Sub", "Mul", "Div"):  # a half is often that short by chance
                exact = exact & all(has_few_digits(x).all() for x in inputs.values())
            scale = np.where(exact, 0, scale)
        elif op == "InstanceNormalization" and y.size:  # onnxruntime scales the input and the mean, then subtracts
            spread = np.sqrt(first.astype(float).var(tuple(range(2, y.ndim)), keepdims=True) + 1e-5)
            scale = np.maximum(scale, 1) + np.abs(first) / spread
        elif op == "MeanVarianceNormalization" and y.size:  # onnxruntime's kernel leaves out the 1e-9 that ONNX adds
            spread = first.astype(float).std(tuple(attribute(node, "axes", (0, 2, 3))), keepdims=True)
            scale = np.maximum(scale, 1) * (1 + 1e-9 / (spread + 1e-9) / UNIT[y.dtype.name])
        elif op == "Mish":  # the input times a softplus, whose error is absolute
            scale = np.maximum(np.abs(first), 1)
        elif op in ("RNN", "GRU", "LSTM"):  # the absolute error of a gate or a state, times what multiplies it
            scale = np.maximum(scale, max(np.abs(inputs[node.input[2]]).max(initial=1), largest_gate(node, inputs)))
        elif interpolates_inside(node):
            scale = np.maximum(scale, max([1, *(np.abs(x).max(initial=0) for x in floats(inputs.values()))]))
        elif op in ABSOLUTE_ERROR:
            scale = np.maximum(scale, 1)
        elif op in INTERPOLATES or op in ("LRN", "DFT", "STFT"):  # onnxruntime's kernels carry sums across elements
            scale = np.maximum(scale, np.abs(first).max(initial=0))
        if any(part in op for part in SUMMING) and y.size and y.dtype != np.float16:
            scale = scale * max(1, max(first.size // y.size, *first.shape, 1) / TERMS_A_UNIT)
        return np.where(scale == 0, y, y + scale * self.noise(node, y)).astype(y.dtype)

    def a_step_off(self, y):
        """A subnormal float16 has so few digits that a relative error never moves it."""
        if not is_float(y) or y.dtype != np.float16:
            return y
        limits = np.finfo(y.dtype)
        step = self.random.choice([-1, 1], y.shape) * limits.smallest_subnormal
        return np.where((y != 0) & (np.abs(y) < limits.tiny), y + step, y).astype(y.dtype)

    def trial(self, feeds, undisturbed=None, zero=0.0, chooser=None):
        """Given the tensors of the `undisturbed` run, a residue becomes zero, a near tie wins and a near pole is hit.

        A `chooser` has the last word on the result of an ArgMax or ArgMin.
        Where rounding alone brings NaN to an operator that has no defined result for it, any result is allowed.
        """
        tensors = self.reference.constants | feeds
        for step in self.reference.steps.values():
            node = step.node
            inputs = {name: tensors[name] for name in step.reads}
            if node.op_type not in EXACT and node.op_type not in ROUNDED_ONCE:
                for name in step.reads[:1] if node.op_type in FIRST_INPUT_ONLY else step.reads:
                    if is_float(inputs[name]):
                        inputs[name] = self.before(node, inputs[name])
            if node.op_type in ("Div", "Mod") and not is_float(inputs[node.input[1]]):
                if not inputs[node.input[1]].all():
                    raise Undefined
            first = inputs[step.reads[0]] if step.reads else None
            is_open = not takes_nan(node) and any(np.isnan(x).any() for x in floats(inputs.values()))
            for name, y in zip(node.output, step.run(inputs)):
                tensors[name] = np.full_like(y, np.nan) if is_open and is_float(y) else self.after(node, y, inputs)
                if undisturbed and node.op_type == "Hardmax" and y.shape == undisturbed[name].shape:
                    tied = possible_winners(node, self.reference.opset, first, undisturbed[node.input[0]])
                    tensors[name] = np.where(tied, 1, y).astype(y.dtype)
                elif chooser and node.op_type in FINDS_AN_INDEX:
                    tensors[name] = chooser(node, first, y)
                elif undisturbed and node.op_type == "Equal" and is_float(first) and y.shape == undisturbed[name].shape:
                    tensors[name] = y | may_be_equal(node, inputs, undisturbed)
                elif undisturbed and node.op_type not in EXACT:
                    if node.op_type == "Tan" and y.shape == undisturbed[name].shape:
                        tensors[name] = np.where(
                            may_be_a_pole(first, undisturbed[node.input[0]]), np.inf, tensors[name]
                        )
                    tensors[name] = without_residues(tensors[name], undisturbed[name], zero)
                elif node.op_type not in EXACT:  # not where residues vanish, or every small number would count as one
                    tensors[name] = self.a_step_off(tensors[name])
        return tensors

    def allowance(self, feeds, tensors, expected):
        """For each output, how far each element may be from the expected one."""
        moved = {name: distance(tensors[name], want) for name, want in expected.items()}
        indices = {node.output[0] for node in self.reference.model.graph.node if node.op_type in FINDS_AN_INDEX}
        kinds = [{}] * TRIALS + [{"undisturbed": tensors, "zero": zero} for zero in (0.0, -0.0)] * (ZEROING_TRIALS // 2)
        if indices:
            kinds += [{"chooser": partial(another_winner, tensors, share)} for share in np.linspace(0, 1, TIE_TRIALS)]
        for kind in kinds:
            try:
                with np.errstate(all="ignore"):
                    trial = self.trial(feeds, **kind)
            except (Rejected, Undefined):
                continue
            for name, want in expected.items():
                if trial[name].shape == want.shape:
                    moved[name] = np.maximum(moved[name], distance(trial[name], want))
                else:
                    self.resized.add(name)
        margins = {name: HALF_MARGIN if want.dtype == np.float16 else MARGIN for name, want in expected.items()}
        margins |= dict.fromkeys(indices, 1)  # the first and last ties were tried
        return {name: margins[name] * moved[name] + last_place(want) for name, want in expected.items()}

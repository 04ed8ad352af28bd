"""Operators that work on each element alone."""

import numpy as np

from fuzz.draft import FLOATS, INTEGERS, NUMBERS, Unfit

PLAIN = """Exp Sigmoid Tanh Erf Softplus Softsign Sin Cos Tan Atan Sinh Cosh Asinh Floor Ceil Round Reciprocal HardSwish
    Mish Log Sqrt Relu""".split()  # noqa: SIM905
WITH_ATTRIBUTES = {
    "LeakyRelu": {"alpha": [None, 0.2, -0.5, 2.0]},
    "Elu": {"alpha": [None, 0.5, 2.0]},
    "Celu": {"alpha": [None, 0.5, 2.0]},
    "Selu": {"alpha": [None, 1.5], "gamma": [None, 2.0]},
    "HardSigmoid": {"alpha": [None, 1 / 6, 0.5], "beta": [None, 0.25]},
    "ThresholdedRelu": {"alpha": [None, 0.5, -1.0]},
    "Shrink": {"lambd": [None, 1.0], "bias": [None, 0.5]},
    "Gelu": {"approximate": [None, "tanh", "none"]},
}


def number(x, value):
    return np.array(value, x.dtype)


def binary(g):
    x = g.pick(NUMBERS)
    operands = [x, g.partner(x)]
    g.random.shuffle(operands)
    g.node(g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Div"]), *operands)


def with_a_number(g):
    """0 and 1 tempt an optimiser."""
    x = g.pick(NUMBERS)
    g.node(g.choice(["Add", "Sub", "Mul", "Div"]), x, np.full([1] * g.choice([0, 0, 1, 3]), g.between(0, 3), x.dtype))


def legacy_broadcast(g):
    if g.opset > 6:
        return binary(g)
    # With equal sizes, the new meaning fits too, and gives other values.
    x = g.pick(FLOATS, range(2, 6)) if g.chance(0.5) else g.input(["n", 3, 3], "float32")
    axis = g.between(0, x.rank - 1)
    if g.chance(0.4):
        return g.node("PRelu", x, g.array([x.need_fixed(1)], x.dtype), per_channel=True)
    other = g.array([x.need_fixed(axis)], x.dtype)
    return g.node(g.choice(["Add", "Sub", "Mul", "Div"]), x, other, broadcast=1, axis=axis)


def variadic(g):
    x = g.pick(NUMBERS)
    g.node(g.choice(["Sum", "Mean", "Max", "Min", "Max", "Min"]), x, *[g.partner(x) for _ in range(g.between(0, 2))])


def signs(g):
    g.node(g.choice(["Neg", "Abs", "Sign", "Relu", "Identity", "Dropout"]), g.pick(NUMBERS))


def modulus(g):
    x = g.pick(NUMBERS)
    divisor = g.partner(x) if g.chance(0.4) else np.array(g.choice([2, 3, 5, -3, 0.3, 1.5])).astype(x.dtype)
    g.node("Mod", x, divisor, fmod=1 if x.dtype in FLOATS else g.choice([0, 1]))


def power(g):
    x = g.pick((*FLOATS, "int32", "int64"))
    exponent = np.array(g.choice([2, 2, 3, 1, 0, 0.5, -1, -0.5]), g.choice([x.dtype, x.dtype, "float32", "int64"]))
    g.node("Pow", x, g.partner(x) if g.chance(0.2) else exponent)


def clip(g):
    x = g.pick(NUMBERS if g.opset >= 11 else FLOATS)
    low, high = (np.array(g.choice(bounds)).astype(x.dtype) for bounds in ([-1, 0, 0, 0.5, 3], [1, 2, 6, 6]))
    if g.opset >= 11 and g.chance(0.2):
        high = g.node("ReduceMean", x, keepdims=0)
    g.node("Clip", x, min=g.choice([low, low, None]), max=g.choice([high, high, None]))


def cast(g):
    x = g.pick()
    if g.chance(0.15):
        g.node("CastLike", x, g.pick())
    elif g.chance(0.1):
        g.cast(g.cast(x, g.choice(NUMBERS), keep=False), x.dtype)
    else:
        g.cast(x, g.choice([g.dtype, "float32", "float32", "int32", "int32", "int64", "float16", "bool", "uint8"]))


def function(g):
    g.node(g.choice(PLAIN), g.pick(FLOATS))


def activation(g):
    op = g.choice(list(WITH_ATTRIBUTES))
    g.node(op, g.pick(FLOATS), **{name: g.choice(values) for name, values in WITH_ATTRIBUTES[op].items()})


def within_its_domain(g):
    x, op = g.pick(FLOATS), g.choice(["Asin", "Acos", "Atanh", "Acosh", "Log", "Sqrt"])
    if op in ("Asin", "Acos", "Atanh"):
        g.node(op, g.node(g.choice(["Softsign", "Sin"]), x))
    else:
        g.node(op, g.node("Add", g.node("Abs", x), number(x, 1)))


def prelu(g):
    x = g.pick(NUMBERS)
    g.node("PRelu", x, g.partner(x))


def contrib_activation(g):
    op = g.choice(["Gelu", "FastGelu", "QuickGelu", "BiasGelu"])
    x = g.pick(["float32"], range(1, 5))
    bias = [g.array([x.need_fixed(-1)], x.dtype)] if op == "BiasGelu" else []
    g.node(op, x, *bias, domain="com.microsoft")


def compare(g):
    x = g.pick()
    return g.node(g.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]), x, g.partner(x))


def logical(g):
    x = g.pick(["bool"])
    if g.chance(0.3):
        g.node("Not", x)
    else:
        g.node(g.choice(["And", "Or", "Xor"]), x, g.partner(x))


def where(g):
    x = g.pick()
    g.node("Where", compare(g) if g.chance(0.3) else g.partner(x, "bool"), x, g.partner(x))


def bitwise(g):
    x, op = g.pick(INTEGERS), g.choice(["BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift"])
    if op == "BitShift":
        g.node(op, x, number(x, g.between(0, 3)), direction=g.choice(["LEFT", "RIGHT"]))
    elif op == "BitwiseNot":
        g.node(op, x)
    else:
        g.node(op, x, g.partner(x))


def classify(g):
    x = g.pick(FLOATS)
    if g.chance(0.5):
        g.node("IsNaN", x)
    else:
        g.node("IsInf", x, detect_negative=g.choice([None, 0]), detect_positive=g.choice([None, None, 0]))


def masked(g):
    """Minus infinity, put there in the ways that models do, and often read by what should ignore it."""
    x = g.pick(FLOATS, range(1, 6))
    lowest, way = number(x, g.choice([-np.inf, -np.inf, -1e4])), g.choice(["causal", "where", "all"])
    if way == "causal":
        mask = g.node("Trilu", g.node("Expand", lowest, g.node("Shape", x, keep=False)), np.array(1), upper=1)
        x = g.node("Add", x, mask)
    elif way == "where":
        x = g.node("Where", g.node("Less", x, number(x, -0.5)), lowest, x)
    else:
        x = g.node("Add", x, lowest)
    reader = g.choice(["Softmax", "Exp", "Sigmoid", "ReduceMax", "MaxPool", "Trilu", None])
    if reader == "MaxPool":
        if x.rank < 3:
            raise Unfit
        g.node(reader, x, kernel_shape=[2] * (x.rank - 2), pads=[1] * (2 * x.rank - 4))
    elif reader:
        g.node(reader, x)


def leaves_the_domain(g):
    x = g.node(g.choice(["Log", "Sqrt", "Reciprocal"]), g.pick(FLOATS))
    g.node(g.choice(["Log", "Exp", "Neg", "IsNaN", "Abs", "Floor"]), x)


ARITHMETIC = (binary, binary, binary, binary, with_a_number, legacy_broadcast, variadic, signs, signs, modulus, power)
ARITHMETIC += (clip, cast, cast)
FUNCTIONS = (*[function] * 8, *[activation] * 4, within_its_domain, within_its_domain, prelu, contrib_activation)
LOGIC = (compare, compare, logical, logical, where, where, bitwise, classify, cast)
NOT_FINITE = (masked, masked, leaves_the_domain, classify)

"""Quantisation, and the operators that work on quantised tensors."""

import numpy as np

BYTES = ("uint8", "int8")


def scales(g, shape):
    return g.numpy.uniform(0.02, 0.2, shape).astype(np.float32)


def round_trip(g, x, dtype):
    axis = g.axis(x.rank) if x.rank and g.opset >= 13 and g.chance(0.25) else None
    shape = [] if axis is None else [x.need_fixed(axis)]
    scale, zero = g.constant(scales(g, shape)), g.constant(g.array(shape, dtype, 0, 9))
    return g.node("DequantizeLinear", g.node("QuantizeLinear", x, scale, zero, axis=axis), scale, zero, axis=axis)


def fake_quantise(g):
    round_trip(g, g.pick(["float32"]), g.choice(BYTES))


def dequantise(g):
    x = g.pick([*BYTES, "int32"])
    zero = g.array([], x.dtype) if x.dtype in BYTES and g.chance(0.7) else None
    g.node("DequantizeLinear", x, scales(g, []) * np.float32(g.choice([1, 1, -1])), x_zero_point=zero)


def simple_step(g, x, ops):
    match op := g.choice(ops):
        case "Transpose":
            return g.node(op, x, perm=g.random.sample(range(x.rank), x.rank))
        case "Concat":
            return g.node(op, x, x, axis=g.axis(x.rank))
        case "Add" | "Mul":
            return g.node(op, x, x)
        case "MaxPool" | "AveragePool":
            return g.node(op, x, kernel_shape=[1] * (x.rank - 2))
    return g.node(op, x)


def shared_bytes(g):
    """Bytes and rearrangements of them, read with one scale or two, and sometimes quantised again after one step."""
    related = [g.pick(BYTES, range(1, 5))]
    zero = g.constant(g.array([], related[0].dtype, 0, 9))
    choices = [g.constant(scales(g, [])) for _ in range(2)]
    moves = ["Transpose", "Transpose", "Flatten", "Concat", "MaxPool"]
    for _ in range(g.between(0, 2)):
        related.append(simple_step(g, g.choice(related), moves))
    for _ in range(g.between(1, 2)):
        real = g.node("DequantizeLinear", g.choice(related), g.choice(choices), zero)
        if g.chance(0.6):
            result = simple_step(g, real, [*moves, "Add", "Mul", "AveragePool", "Relu", "Tanh", "Softmax"])
            g.node("QuantizeLinear", result, g.choice(choices), zero)


def stored_weights(g):
    x = g.pick(["float32"], range(2, 4))
    rows, columns = x.need_fixed(-1), g.choice([2, 4])
    dtype = g.choice([*BYTES, "int4", "uint4"] if g.opset >= 21 else BYTES)
    weights = g.constant(g.array([rows, columns], "int8", 0 if dtype[0] == "u" else -7, 7), dtype)
    if g.opset >= 21 and g.chance(0.5):
        real = g.node("DequantizeLinear", weights, scales(g, [-(-rows // 2), columns]), axis=0, block_size=2)
    else:
        real = g.node("DequantizeLinear", weights, scales(g, [columns] if g.opset >= 13 else []), axis=1)
    g.node("MatMul", x, real)


def quantised_convolution(g):
    """As a quantiser leaves it: between round trips, with a scale for each channel or for all."""
    x, dtype = g.pick(["float32"], [4]), g.choice(BYTES)
    channels, size = x.need_fixed(1), g.choice([1, 2, 3])
    groups = g.choice([1, channels, channels])
    each = [channels] if g.opset >= 13 and g.chance(0.7) else []
    outer, inner, zero = g.constant(scales(g, [])), scales(g, each), g.constant(0, dtype)
    stored = g.array([channels, channels // groups, size, size], "int8", -60, 60)
    weights = g.node("DequantizeLinear", stored, inner, np.zeros(each, np.int8), axis=0, keep=False)
    bias = None
    if g.chance(0.7):
        stored = g.array([channels], "int32", -99, 99)
        bias = g.node("DequantizeLinear", stored, inner * outer.arrays[0], axis=0, keep=False)
    real = g.node("DequantizeLinear", g.node("QuantizeLinear", x, outer, zero, keep=False), outer, zero, keep=False)
    round_trip(g, g.node("Conv", real, weights, B=bias, group=groups, keep=False), dtype)


def dynamic_product(g):
    x = g.pick(["float32"], range(2, 4))
    quantised, scale, zero = g.node("DynamicQuantizeLinear", x, outputs=3)
    product = g.node("MatMulInteger", quantised, g.array([x.need_fixed(-1), 3], g.choice(BYTES), -9, 9), zero)
    g.node("Mul", g.cast(product, "float32"), scale)


def integer_kernel(g):
    op = g.choice(["ConvInteger", "QLinearConv", "QLinearMatMul"])
    x = g.pick(["uint8"], [2, 3] if op == "QLinearMatMul" else [4])
    shape = [x.need_fixed(-1), 2] if op == "QLinearMatMul" else [2, x.need_fixed(1), 1, g.between(1, 2)]
    weights, zeros = g.array(shape, "uint8", 0, 20), [g.array([], "uint8", 0, 9) for _ in range(3)]
    if op == "ConvInteger":
        g.node(op, x, weights, *zeros[:2], pads=[0, g.between(0, 1), 0, 0])
    else:
        g.node(op, x, scales(g, []), zeros[0], weights, scales(g, []), zeros[1], scales(g, []), zeros[2])


def quantised_arithmetic(g):
    x, op = g.pick(BYTES), g.choice(["QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearLeakyRelu"])
    given = [x, g.partner(x)] if op in ("QLinearAdd", "QLinearMul") else [x]
    inputs = [item for value in given for item in (value, scales(g, []), g.array([], x.dtype))]
    g.node(op, *inputs, scales(g, []), g.array([], x.dtype), domain="com.microsoft")


QUANTISED = (fake_quantise, dequantise, stored_weights, quantised_convolution, quantised_convolution, dynamic_product)
QUANTISED += (integer_kernel, quantised_arithmetic, shared_bytes)

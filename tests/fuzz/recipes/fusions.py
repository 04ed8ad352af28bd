"""Patterns that get fused, often with one thing changed so that they must not be."""

import numpy as np

SINGLE = ("float32", "float16")


def mostly(g, right, *wrong):
    return right if g.chance(0.88) else g.choice(wrong)


def number(g, x, value):
    """A constant that is sometimes a little off, or has axes that broadcast."""
    return np.full(mostly(g, [], [1], [1] * (x.rank + 1)), mostly(g, value, value * 1.02, value + 1, -value), x.dtype)


def either_way(g, op, a, b):
    return g.node(op, a, b) if g.chance(0.6) else g.node(op, b, a)


def same_again(g, x):
    return x if g.chance(0.92) else g.partner(x)


def gelu(g):
    x = g.pick(SINGLE)
    if g.chance(0.7):
        scaled = g.node("Div", x, number(g, x, 2**0.5))
    else:
        scaled = either_way(g, "Mul", x, number(g, x, 2**-0.5))
    gate = either_way(g, mostly(g, "Add", "Sub"), g.node(mostly(g, "Erf", "Tanh"), scaled), number(g, x, 1))
    first, second, third = g.random.sample([same_again(g, x), gate, g.constant(number(g, x, 0.5))], 3)
    either_way(g, "Mul", g.node("Mul", first, second), third)


def layer_normalisation(g):
    x = g.pick(SINGLE, range(1, 5))
    axes = g.choice([[x.rank - 1], [x.rank - 1], g.axes(x.rank)])

    def mean(y):
        op = mostly(g, "ReduceMean", "ReduceSum")
        return g.node(op, y, axes=mostly(g, axes, g.axes(x.rank)), keepdims=mostly(g, 1, 1, 0))

    operands = [same_again(g, x), mean(x)]
    centred = g.node("Sub", *mostly(g, operands, operands[::-1])) if g.chance(0.85) else x
    square = g.node("Pow", centred, number(g, x, 2)) if g.chance(0.6) else g.node("Mul", centred, centred)
    spread = g.node("Sqrt", either_way(g, "Add", mean(square), number(g, x, g.choice([1e-5, 1e-2, 0.5]))))
    y = g.node("Div", mostly(g, centred, x), spread)
    for op in g.choice([(), ("Mul",), ("Mul", "Add"), ("Mul", "Add"), ("Add", "Mul"), ("Add",)]):
        y = either_way(g, op, y, g.array([y.fixed(-1) or 1], x.dtype) if y.rank and g.chance(0.7) else g.partner(y))


def dense(g):
    x = g.pick(SINGLE, range(1, 5))
    columns = g.between(1, 4)
    if g.chance(0.3):
        weights = g.node("Transpose", g.array([columns, x.need_fixed(-1)], x.dtype))
    else:
        weights = g.array([x.need_fixed(-1), columns], x.dtype)
    y = g.node("MatMul", x, weights)
    if g.chance(0.2):
        y = either_way(g, "Mul", y, number(g, x, 0.25))
    bias = g.array(mostly(g, [columns], [], [1, 1, columns], [2, 1, 1]), x.dtype) if g.chance(0.7) else g.partner(y)
    either_way(g, mostly(g, "Add", "Sub"), y, bias)


def gated(g):
    x = g.pick(SINGLE)
    gate = g.node("Sigmoid", x) if g.chance(0.6) else g.node("HardSigmoid", x, alpha=mostly(g, 1 / 6, 0.2))
    either_way(g, "Mul", same_again(g, x), gate)


def twins(g):
    """Two nodes that may be shared only if their attributes agree too."""
    x = g.pick(SINGLE, range(1, 5))
    op = g.choice(["Softmax", "LeakyRelu", "Transpose"])
    for _ in range(2):
        g.node(op, x, axis=g.axis(x.rank), alpha=g.choice([0.1, 0.2]), perm=g.random.sample(range(x.rank), x.rank))


def moved_constant(g):
    x = g.pick(ranks=range(1, 4))
    turned = g.node("Transpose", g.array([x.need_fixed(-1), g.between(2, 3)], x.dtype))
    g.node(g.choice(["Add", "Max"]), g.node("Reshape", turned, np.array([-1, *[1] * (x.rank - 1), x.fixed(-1)])), x)


NEAR_MISSES = (gelu, gelu, layer_normalisation, layer_normalisation, dense, dense, gated, twins, moved_constant)

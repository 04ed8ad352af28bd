"""Windows, products, normalisation and recurrence."""

import numpy as np

from fuzz.draft import FLOATS, NUMBERS

IMAGES = (4, 4, 4, 3, 5)
SINGLE = ("float32", "float16")


def image(g):
    return g.pick(SINGLE, [g.choice(IMAGES)] if g.chance(0.5) else [4, 3])


def window(g, x, dilated=True):
    """The attributes that convolutions and pools share."""
    count = x.rank - 2
    kernel = [g.choice([1, 2, 2, 3, 3]) for _ in range(count)]
    attributes = {"kernel_shape": kernel, "strides": [g.choice([1, 1, 2, 3]) for _ in range(count)]}
    if g.chance(0.25):
        attributes["auto_pad"] = g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        attributes["pads"] = [g.between(0, size - 1) for size in kernel * 2] if g.chance(0.7) else None
        attributes["dilations"] = [g.between(1, 2) for _ in range(count)] if dilated and g.chance(0.2) else None
    return attributes


def groups_of(g, channels):
    return g.choice([1, 1, channels, 2 if channels % 2 == 0 else 1])


def convolution(g):
    x = image(g)
    channels, attributes = x.need_fixed(1), window(g, x)
    groups = groups_of(g, channels)
    filters = groups * g.between(1, 2)
    weights = g.array([filters, channels // groups, *attributes["kernel_shape"]], x.dtype)
    return g.node("Conv", x, weights, B=g.choice([g.array([filters], x.dtype), None]), group=groups, **attributes)


def transposed_convolution(g):
    x = image(g)
    channels, attributes = x.need_fixed(1), window(g, x)
    groups, each = groups_of(g, channels), g.between(1, 2)
    if g.chance(0.3):
        attributes["output_padding"] = [g.between(0, stride - 1) for stride in attributes["strides"]]
    weights = g.array([channels, each, *attributes["kernel_shape"]], x.dtype)
    bias = g.choice([g.array([groups * each], x.dtype), None])
    g.node("ConvTranspose", x, weights, B=bias, group=groups, **attributes)


def pool(g, x=None):
    x, op = x or image(g), g.choice(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"])
    own = {"ceil_mode": g.choice([None, None, 1]), "count_include_pad": g.between(0, 1), "p": g.choice([2, 2, 1, 3])}
    outputs = 2 if op == "MaxPool" and g.chance(0.1) else 1
    g.node(op, x, outputs=outputs, **window(g, x), **own)


def global_pool(g, x=None):
    g.node(g.choice(["GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"]), x or image(g))


def padded_window(g):
    """A Pad that a runtime would like to fold into the window after it."""
    x = image(g)
    before, after = ([0, 0, *[g.between(0, 2) for _ in range(x.rank - 2)]] for _ in range(2))
    pool(g, g.node("Pad", x, pads=before + after))


def resize(g):
    x = image(g)
    scales = np.float32([1, 1, *[g.choice([2, 2, 0.5, 0.7, 1.5, 1, 3]) for _ in range(x.rank - 2)]])
    mode = g.choice(["nearest", "nearest", "linear", "linear", "cubic"])
    attributes = {
        "coordinate_transformation_mode": g.choice([None, "asymmetric", "align_corners", "pytorch_half_pixel"]),
        "nearest_mode": g.choice([None, "floor", "ceil", "round_prefer_ceil"]),
        "roi": np.float32([]) if g.opset < 13 else None,
    }
    y = g.node("Resize" if g.opset >= 10 else "Upsample", x, scales=scales, mode=mode, **attributes)
    if g.chance(0.3):
        g.choice([pool, global_pool])(g, y)


def grid_sample(g):
    x = g.pick(["float32"], [4])
    grid = g.array([x.need_fixed(0), 2, 3, 2], x.dtype) * np.float32(0.61)
    padding = g.choice(["zeros", "border", "reflection"])
    mode = g.choice(["linear", "cubic"] if g.opset >= 20 else ["bilinear", "bicubic"])
    g.node("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=g.between(0, 1))


def spectrum(g):
    x = g.pick(["float32"], [2])
    signal = g.node("Reshape", x, np.array([0, 0, 1]), keep=False)
    if g.chance(0.5):
        g.node("DFT", signal, dft_length=g.choice([None, np.array(g.between(2, 6))]), onesided=g.between(0, 1))
    else:
        window = g.array([g.between(2, x.least(1))], x.dtype)
        g.node("STFT", signal, np.array(g.between(1, 3)), window, onesided=g.between(0, 1))


def fused_convolution(g):
    x = g.pick(["float32"], [4])
    activation, parameters = g.choice([("Relu", None), ("Clip", [0.0, 6.0]), ("LeakyRelu", [0.1])])
    weights, bias = g.array([2, x.need_fixed(1), 1, g.between(1, 2)], x.dtype), g.array([2], x.dtype)
    g.node("FusedConv", x, weights, bias, domain="com.microsoft", activation=activation, activation_params=parameters)


def matmul(g):
    x = g.pick(NUMBERS, range(1, 6))
    if x.rank > 1 and (not x.fixed(-1) or g.chance(0.3)):
        g.node("MatMul", x, g.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    elif x.fixed(-1):
        g.node("MatMul", x, g.array([x.fixed(-1), *g.choice([[], [1], [3], [4]])], x.dtype))
    else:
        g.node("MatMul", x, x)


def gemm(g):
    x, (flip_a, flip_b) = g.pick(FLOATS, [2]), (g.between(0, 1), g.between(0, 1))
    inner, columns = x.need_fixed(1 - flip_a), g.between(1, 4)
    weights = g.array([columns, inner] if flip_b else [inner, columns], x.dtype)
    c = g.choice([None, *[g.array(shape, x.dtype) for shape in ([], [columns], [1, columns], [1, 1])]])
    factors = {"alpha": g.choice([None, 0.5]), "beta": g.choice([None, 2.0, 0.0])}
    g.node("Gemm", x, weights, C=c, transA=flip_a, transB=flip_b, **factors)


def einsum(g):
    equation = g.choice(["ij,kj->ik", "ij,ij->i", "bij,bkj->bik", "...j,...j->...", "i,j->ij", "ij->ji", "ijk->ik"])
    terms = equation.partition("->")[0].split(",")
    x = g.pick(NUMBERS, range(1, 5) if "." in equation else [len(terms[0])])
    g.node("Einsum", *[x] * len(terms), equation=equation)


def channel_normalisation(g):
    x, op = image(g), g.choice(["BatchNormalization", "InstanceNormalization", "GroupNormalization", "LRN"])
    channels, epsilon = x.need_fixed(1), g.choice([None, 1e-3, 0.1])
    scale, bias, mean, spread = (g.array([channels], x.dtype) for _ in range(4))
    if op == "BatchNormalization":
        g.node(op, x, scale, bias, mean, np.abs(spread) + np.array(0.1, x.dtype), epsilon=epsilon)
    elif op == "LRN":
        g.node(op, x, size=g.choice([1, 3, 5]), alpha=g.choice([None, 0.5]))
    else:
        g.node(op, x, scale, bias, epsilon=epsilon, num_groups=groups_of(g, channels))


def normalisation(g):
    x = g.pick(SINGLE, range(1, 5))
    op = g.choice(["LayerNormalization", "LayerNormalization", "RMSNormalization", "LpNormalization"])
    if op == "LpNormalization":
        g.node(op, x, axis=g.axis(x.rank), p=g.between(1, 2))
    else:
        axis = g.choice([-1, -1, -g.between(1, x.rank)])
        scale, bias = (g.array([x.need_fixed(index) for index in range(axis, 0)], x.dtype) for _ in range(2))
        outputs = 3 if op == "LayerNormalization" and g.chance(0.1) else 1
        g.node(op, x, scale, B=g.choice([bias, None]), axis=axis, epsilon=g.choice([None, 0.01]), outputs=outputs)


def recurrent(g):
    x = g.pick(["float32"], [3], lambda x: x.fixed(0) and x.fixed(0) <= 4 and x.fixed(2))
    op, gates = g.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, hidden = g.choice(["forward", "reverse", "bidirectional"]), g.between(1, 3)
    ways = 2 if direction == "bidirectional" else 1
    weights = [g.array([ways, gates * hidden, width], x.dtype) for width in (x.fixed(2), hidden)]
    bias = g.choice([g.array([ways, 2 * gates * hidden], x.dtype), None])
    attributes = {"hidden_size": hidden, "direction": direction, "linear_before_reset": g.between(0, 1)}
    g.node(op, x, *weights, B=bias, outputs=g.between(1, 2), **attributes)


WINDOWS = (*[convolution, pool, resize] * 4, *[transposed_convolution, global_pool] * 2, padded_window, grid_sample)
WINDOWS += (spectrum, fused_convolution)
DENSE = (matmul, matmul, matmul, gemm, gemm, einsum, *[channel_normalisation, normalisation] * 2, recurrent)

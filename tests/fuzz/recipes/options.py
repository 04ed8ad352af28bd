"""Common operators with their rarer options, and with computed tensors where models mostly have constants."""

import numpy as np

from fuzz.draft import FLOATS, NUMBERS, Unfit
from fuzz.recipes.chains import read_size, scalar, size, vector
from fuzz.recipes.layers import groups_of, window

COORDINATES = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize"]
ACTIVATIONS = ["Sigmoid", "Tanh", "Relu", "Softsign"]


def weights(g, shape, dtype="float32"):
    return g.input(shape, dtype) if g.chance(0.3) else g.array(shape, dtype)


def resize(g):
    x = g.pick(["float32", "uint8", "int32"], range(2, 6))
    if g.opset < 11:
        raise Unfit
    axes = g.choice([[*range(x.rank)][-2:], [x.rank - 1], [1, x.rank - 2] if x.rank == 4 else [0]])
    named = g.opset >= 18 and g.chance(0.5)
    listed = axes if named else range(x.rank)
    mode = g.choice(["nearest", "linear", "cubic"]) if x.dtype in FLOATS else "nearest"
    coordinates = g.choice(COORDINATES)
    if g.opset >= 19 and mode != "nearest" and g.chance(0.2):  # for the nearest, a row says that ties may differ
        coordinates = "half_pixel_symmetric"
    given = dict.fromkeys(["roi", "scales"], np.float32([]) if g.opset < 13 else None)
    if coordinates == "tf_crop_and_resize":
        bounds = [(g.choice([0, 0.21, -0.3]), g.choice([1, 0.83, 1.2])) if axis in axes else (0, 1) for axis in listed]
        given |= {"roi": np.float32(bounds).T.ravel(), "extrapolation_value": g.choice([None, 2.0])}
    if g.chance(0.5):
        given["scales"] = np.float32([g.choice([2, 0.5, 0.6, 1.3, 1, 4]) if axis in axes else 1 for axis in listed])
    else:
        given["sizes"] = vector(g, *[g.between(1, 7) if axis in axes else read_size(g, x, axis) for axis in listed])
        given["keep_aspect_ratio_policy"] = g.choice([None, "not_larger", "not_smaller"]) if named else None
    if mode == "nearest":
        given["nearest_mode"] = g.choice([None, "floor", "ceil", "round_prefer_ceil"])
    else:
        given |= {"antialias": g.choice([None, None, 1]), "cubic_coeff_a": g.choice([None, -0.5])}
        given["exclude_outside"] = g.choice([None, 1]) if mode == "cubic" else None
    g.node("Resize", x, mode=mode, coordinate_transformation_mode=coordinates, axes=axes if named else None, **given)


def convolution(g):
    x = g.pick(["float32"], [3, 4])
    channels, attributes = x.need_fixed(1), window(g, x)
    groups, kernel = groups_of(g, channels), attributes.pop("kernel_shape")
    if g.chance(0.5):
        if "auto_pad" not in attributes:
            attributes["pads"] = [g.between(0, 4) for _ in kernel * 2]
        filters = g.input([groups * 2, channels // groups, *kernel], x.dtype)
        return g.node("Conv", x, filters, B=weights(g, [groups * 2]), group=groups, **attributes)
    if g.chance(0.5):
        spans = zip(range(2, x.rank), attributes["strides"], kernel)
        wanted = [(x.need_fixed(axis) - 1) * stride + taps - g.between(0, 1) for axis, stride, taps in spans]
        attributes |= {"pads": None, "dilations": None, "output_shape": wanted}
    return g.node("ConvTranspose", x, weights(g, [channels, 2, *kernel]), group=groups, **attributes)


def product(g):
    x = g.pick(NUMBERS, range(1, 5))
    inner = x.need_fixed(-1)
    if x.rank == 2 and x.dtype in FLOATS and g.chance(0.5):
        c = g.input(g.choice([["m"], [1, "m"], [1], []]), x.dtype)
        return g.node("Gemm", x, g.input([inner, "m"], x.dtype), c, beta=g.choice([None, -1.0]))
    other = g.input([*g.choice([[], [1], [2, 1], ["k", 1, 1]]), inner, g.choice([1, 2, "m"])], x.dtype)
    equation = g.choice([None, None, "...ij,...jk->...ik", "...ij,...jk->...ki", "...ij,...jk"])
    if equation and x.rank == other.rank:
        return g.node("Einsum", x, other, equation=equation)
    return g.node("MatMul", x, other)


def with_itself(g):
    """One tensor as several operands, which a back end's rewrites may take for different ones."""
    x = g.input([g.choice([2, 3, "n"])] * g.between(2, 4), g.dtype) if g.chance(0.7) else g.pick(NUMBERS, range(2, 5))
    for _ in range(g.between(0, 2)):
        way = g.choice(["Transpose", "Transpose", "MaxPool", "Reshape", "Neg"])
        options = {"perm": g.random.sample(range(x.rank), x.rank), "kernel_shape": [1] * (x.rank - 2)}
        x = g.node(way, x, g.node("Shape", x, keep=False)) if way == "Reshape" else g.node(way, x, **options)
    op = g.choice(["MatMul", "MatMul", "MatMul", "Gemm", "Conv", "ConvTranspose", "PRelu", "LayerNormalization"])
    g.node(op, x, x, axis=0, transA=g.between(0, 1), transB=g.between(0, 1), C=g.choice([None, x]))


def among_transposes(g):
    """Transposes that may cancel, with element-wise work between them."""
    side = g.choice([2, 3, "n"])
    made, order = [g.input([side] * 4, "float32")], g.choice([[0, 2, 3, 1], [0, 1, 3, 2], g.random.sample(range(4), 4)])
    for _ in range(g.between(3, 9)):
        op = g.choice(["Transpose"] * 5 + ["Neg", "Sub", "Mul", "Softmax", "MaxPool"])
        inputs = [g.choice(made[-2:]), g.choice(made)][: 2 if op in ("Sub", "Mul") else 1]
        perm = g.choice([order, np.argsort(order).tolist()])
        made.append(g.node(op, *inputs, perm=perm, axis=1, kernel_shape=[1, 1]))


def recurrent(g):
    x = g.pick(["float32"], [3], lambda x: x.least(0) <= 6 and x.fixed(2))
    op, gates, functions = g.choice([("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)])
    direction, hidden = g.choice(["forward", "reverse", "bidirectional"]), g.between(1, 3)
    ways = 2 if direction == "bidirectional" else 1
    matrices = [weights(g, [ways, gates * hidden, width]) for width in (x.fixed(2), hidden)]
    batch = read_size(g, x, 1)
    options = {
        "B": weights(g, [ways, 2 * gates * hidden]),
        "P": g.array([ways, 3 * hidden], x.dtype),
        "clip": 0.8,
        "input_forget": 1,
        "linear_before_reset": 1,
        "activations": [g.choice(ACTIVATIONS) for _ in range(functions)] * ways,
    }
    options = {name: value for name, value in options.items() if g.chance(0.35)}
    for name in ["initial_h", "initial_c"][: g.between(0, 2 if op == "LSTM" else 1)]:
        options[name] = g.node("Expand", g.array([ways, 1, hidden], x.dtype), vector(g, 1, batch, 1), keep=False)
    if x.fixed(1) and g.chance(0.3):
        options["sequence_lens"] = g.choice([g.input, g.array])([x.fixed(1)], "int32", 1, g.between(1, x.least(0)))
    outputs = g.between(1, 3 if op == "LSTM" else 2)
    g.node(op, x, *matrices, outputs=outputs, hidden_size=hidden, direction=direction, **options)


def pad(g):
    x = g.pick(ranks=range(1, 5))
    if g.opset < 19:
        raise Unfit
    axes, mode = g.axes(x.rank), g.choice(["constant", "reflect", "edge", "wrap"])
    value = g.input([], x.dtype) if g.chance(0.5) else None
    g.node("Pad", x, pads=[g.between(0, 5) for _ in axes * 2], axes=axes, mode=mode, constant_value=value)


def part_of_a_shape(g):
    x = g.pick(ranks=range(1, 5))
    shape = g.node("Shape", x, start=g.between(-5, 3), end=g.choice([None, -1, 2, 9]), keep=False)
    way = g.choice(["ReduceProd", "ReduceMax", "ReduceMin", "ReduceSum", "CumSum", "reversed"])
    if way == "reversed":
        sizes = g.node("Slice", shape, starts=[-1], ends=[-9], axes=[0], steps=[-1], keep=False)
    elif way == "CumSum":
        sizes = g.node(way, shape, np.array(0), reverse=g.between(0, 1), keep=False)
    else:
        sizes = g.node(way, shape, keep=False)
    if any(not 0 <= each.astype(float).prod() < 3000 or (each < 0).any() for each in sizes.arrays):
        raise Unfit
    if way == "reversed" or way == "ReduceProd":
        g.node("Reshape", x, vector(g, sizes, -1), allowzero=g.choice([None, 1]))
    else:
        g.node("Expand", g.array([], g.dtype), sizes)


def open_count(g):
    x = g.pick(NUMBERS, range(1, 4))
    if x.dtype == "int64" and g.chance(0.6):
        g.node("OneHot", x, scalar(g, size(g)), np.float32([0, 1]), axis=g.axis(x.rank + 1))
    else:
        g.node("TopK", x, outputs=2, K=size(g), k=1, axis=g.axis(x.rank), largest=g.between(0, 1))


def chosen_by_positions(g):
    """Rows that a Range picks, as a table of positions is read."""
    x = g.pick(ranks=range(1, 4))
    bounds = np.array(g.choice([0, 0, 1, -2])), scalar(g, size(g)), np.array(g.between(1, 2))
    rows = g.node("Range", *bounds, keep=False)
    if g.chance(0.4):
        rows = g.node(g.choice(["Add", "Mul", "Div", "Mod", "Sub"]), rows, np.array(g.between(1, 3)), keep=False)
    g.node("Gather", x, rows, axis=g.axis(x.rank))


OPTIONS = (resize, resize, resize, convolution, convolution, product, recurrent, recurrent, pad, part_of_a_shape)
OPTIONS += (open_count, chosen_by_positions, with_itself, with_itself, among_transposes, among_transposes)

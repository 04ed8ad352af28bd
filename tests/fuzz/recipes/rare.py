"""Operators of the standard that few models have."""

import numpy as np

from fuzz.draft import FLOATS, NUMBERS, Unfit
from fuzz.recipes.chains import read_size, scalar, size, vector


def columns_to_image(g):
    block, image = ([g.between(low, high) for _ in range(2)] for low, high in ((1, 2), (3, 5)))
    strides, dilations = ([g.between(1, 2) for _ in range(2)] for _ in range(2))
    pads, count = [g.between(0, 1) for _ in range(4)], 1
    for axis in range(2):
        span = dilations[axis] * (block[axis] - 1) + 1
        count *= (image[axis] + pads[axis] + pads[axis + 2] - span) // strides[axis] + 1
    x = g.input([g.choice([1, "k"]), g.between(1, 2) * block[0] * block[1], count], "float32")
    g.node("Col2Im", x, np.array(image), np.array(block), strides=strides, dilations=dilations, pads=pads)


def unpool(g):
    x = g.pick(["float32"], [3, 4])
    kernel = [g.between(1, 2) for _ in range(x.rank - 2)]
    attributes = {"kernel_shape": kernel, "strides": kernel}
    pooled, places = g.node("MaxPool", x, outputs=2, **attributes)
    g.node("MaxUnpool", pooled, places, output_shape=g.node("Shape", x) if g.chance(0.2) else None, **attributes)


def deformed_convolution(g):
    x = g.pick(["float32"], [4])
    channels, taps = x.need_fixed(1), g.between(1, 2)
    offsets = g.node("Conv", x, g.array([2 * taps, channels, 1, taps], x.dtype))
    mask = g.choice([None, g.node("Conv", x, g.array([taps, channels, 1, taps], x.dtype))])
    g.node("DeformConv", x, g.array([2, channels, 1, taps], x.dtype), offsets, B=g.array([2], x.dtype), mask=mask)


def warp(g):
    x, corners = g.pick(["float32"], [4]), g.between(0, 1)
    shape = vector(g, read_size(g, x, 0), 1, size(g, 2), g.between(2, 4))
    grid = g.node("AffineGrid", g.array([x.need_fixed(0), 2, 3], x.dtype), shape, align_corners=corners)
    g.node("GridSample", x, grid, align_corners=corners, padding_mode=g.choice(["zeros", "border", "reflection"]))


def window(g):
    op = g.choice(["HannWindow", "HammingWindow", "BlackmanWindow"])
    g.node(op, scalar(g, size(g, 2)), periodic=g.between(0, 1))


def complex_spectrum(g):
    x = g.input([g.choice([1, "k"]), g.choice([2, 3, 4, "n"]), g.choice([3, 4, "m"]), g.between(1, 2)], "float32")
    axis = g.choice([1, 2, -2])
    length = g.choice([None, np.array(g.between(2, 6))])
    g.node("DFT", x, dft_length=length, axis=np.array(axis), inverse=g.between(0, 1))


def loss(g):
    x = g.pick(["float32"], range(2, 5))
    classes = x.need_fixed(1)
    labels = g.node("ArgMin", x, axis=1, keepdims=0)
    given = [np.abs(g.array([classes], x.dtype)) + np.float32(0.1)] if g.chance(0.5) else []
    options = {"reduction": g.choice(["none", "sum", "mean"]), "ignore_index": g.choice([None, 0])}
    g.node(g.choice(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]), x, labels, *given, **options)


def standardise(g):
    x = g.pick(["float32"], range(2, 5))
    g.node("MeanVarianceNormalization", x, axes=sorted(axis % x.rank for axis in g.axes(x.rank)))


def swish(g):
    g.node("Swish", g.pick(FLOATS), alpha=g.choice([None, 1.7]))


def running_product(g):
    x = g.pick(NUMBERS, range(1, 4))
    g.node("CumProd", x, np.array(g.axis(x.rank)), exclusive=g.between(0, 1), reverse=g.between(0, 1))


def write_into_a_cache(g):
    x = g.pick(ranks=range(2, 5))
    axis, mode = g.between(1, x.rank - 1), g.choice(["linear", "circular"])
    update = g.node("Slice", x, starts=[-g.between(1, 2)], ends=[99], axes=[axis])
    places = g.input([x.need_fixed(0)], "int64", 0, 9 if mode == "circular" else g.between(0, x.least(axis) - 2))
    g.node("TensorScatter", x, update, write_indices=g.choice([places, None]), axis=axis, mode=mode)


def optional(g):
    if g.opset < 18:
        raise Unfit
    g.node(g.choice(["OptionalGetElement", "OptionalHasElement"]), g.pick())


RARE = (columns_to_image, unpool, deformed_convolution, warp, window, complex_spectrum, loss, standardise, swish)
RARE += (running_product, write_into_a_cache, optional)

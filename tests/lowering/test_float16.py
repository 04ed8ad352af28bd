"""A bridge of several steps overflows float16 only where the operator does."""

import numpy as np
import pytest
from fuzz.reference import Reference
from support import assert_close, parse, session

import webnn_lab as wl

LARGE = {"x": np.linspace(30000, 60000, 64).astype(np.float16).reshape(1, 4, 4, 4)}
CONSTANTS = "int64[1] first = {0}, float[4] tiny = {1e-5, 5e-6, 1e-5, 1e-5}, float[1, 1, 3, 1, 1] taps = {2, 1, -2}"


@pytest.mark.parametrize("body", ["y = Clip(x)", "y = LpPool<kernel_shape=[2], p=3>(x)", "y = GlobalLpPool<p=3>(x)"])
@pytest.mark.parametrize("opset", [11, 13])
def test_float16_overflows_only_where_it_does_in_onnxruntime(body, opset):
    model = parse("(float16[1, 2, 2] x) => (float16 y)", body, opset=opset)
    feeds = {"x": np.array([[[50, -60], [np.inf, 1]]], np.float16)}
    assert_close(wl.run(wl.convert(model), feeds), session(model)(feeds), 2e-3)


@pytest.mark.parametrize(
    "body",
    [
        "y = LpNormalization<p=1>(x)",
        "y = LpNormalization(x)",
        "y = Mean(x, x)",
        "n = Neg(x) y = Sum(x, x, n)",
        "y = AveragePool<kernel_shape=[2, 2], dilations=[2, 2], pads=[1, 1, 1, 1]>(x)",
        "u = Unsqueeze(x, first) y = AveragePool<kernel_shape=[2, 2, 2]>(u)",
        "u = Unsqueeze(x, first) w = Cast<to=10>(taps) y = Conv(u, w)",
        'w = Cast<to=10>(tiny) y = Einsum<equation="abcd,abcd,d->abcd">(x, x, w)',
        'w = Cast<to=10>(tiny) y = Einsum<equation="abcd,d->d">(x, w)',
        "y = com.microsoft.FusedMatMul<alpha=1e-6>(x, x)",
    ],
)
def test_large_steps_on_the_way_to_a_result_that_fits(body, backend):
    model = parse("(float16[1, 4, 4, 4] x) => (float16 y)", body, CONSTANTS)
    graph, expected = wl.convert(model), session(model)(LARGE)
    assert np.isfinite(expected["y"]).all()
    assert_close(wl.run(graph, LARGE, backend), expected, 2e-3)
    # Both back ends may keep float32 from node to node, which a GPU does not.
    exported = graph.to_onnx()
    for index, node in enumerate(exported.graph.node):
        node.name = str(index)
    assert_close({"y": Reference(exported).fill({}, LARGE)["y"]}, expected, 2e-3)

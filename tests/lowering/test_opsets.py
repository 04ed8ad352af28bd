"""Forms of operators from older opsets, which ONNX's node tests no longer have."""

import pytest
from support import assert_close, assert_shapes, parse, random_feeds, session

import webnn_lab as wl

CHANNELS = "float[2] p = {1.5, 0.5}"
FORMS = [
    (7, "y = Unsqueeze<axes=[4, 0]>(x)", ""),
    (7, "u = Unsqueeze<axes=[1]>(x) y = Squeeze<axes=[1]>(u)", ""),
    (7, "y = Slice<starts=[1, -3], ends=[9, 1000]>(x)", ""),
    (7, "y = Pad<pads=[0, 0, 1, 2, 0, 0, -1, 0], value=1.5>(x)", ""),
    (7, 'y = Pad<pads=[0, 0, 1, 2, 0, 0, 0, 1], mode="edge">(x)', ""),
    (7, "y = Clip<min=-0.5>(x)", ""),
    (7, "a, y = Split<axis=3, split=[1, 3]>(x)", ""),
    (7, "y = ReduceSum<axes=[-2], keepdims=0>(x)", ""),
    (7, "y = LogSoftmax(x)", ""),
    (7, "y = Hardmax<axis=2>(x)", ""),
    (7, "y, i = TopK<k=2>(x)", ""),
    (7, "y = Dropout<ratio=0.3>(x)", ""),
    (7, "y = BatchNormalization(x, p, p, p, p)", CHANNELS),
    (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)", ""),
    (7, 'y = Upsample<scales=[1.0, 1.0, 1.5, 2.0], mode="linear">(x)', ""),
    (7, "y = AveragePool<kernel_shape=[2, 3], pads=[1, 1, 0, 1], count_include_pad=1>(x)", ""),
    (9, "y = MeanVarianceNormalization(x)", ""),
    (9, "y = Upsample(x, s)", "float[4] s = {1, 1, 1.7, 2}"),
    (9, "a = ArgMax<axis=1>(x) v = ReduceMin<axes=[1]>(x) y = Scatter<axis=1>(x, a, v)", ""),
    (10, "y = Resize(x, s)", "float[4] s = {1, 1, 0.7, 0.5}"),
    (10, 'y = Resize<mode="linear">(x, s)', "float[4] s = {1, 1, 0.7, 0.5}"),
    (11, "y = Resize(x, r, r, s)", "float[0] r = {}, int64[4] s = {1, 2, 7, 3}"),
    (11, "y = Softmax<axis=-3>(x)", ""),
    (
        12,
        "c = Constant<value_floats=[1.0, 2.0, 3.0, 4.0]>() e = Constant<value_int=2>() m = Mul(x, c) y = Pow(m, e)",
        "",
    ),
    (13, "y = Unsqueeze(x, a)", "int64[2] a = {-1, 1}"),
    (15, "s = Shape<start=-2>(x) n = Concat<axis=-1>(a, s) y = Reshape<allowzero=1>(x, n)", "int64[1] a = {-1}"),
    (18, "y = ReduceMean<noop_with_empty_axes=1>(x)", ""),
    (18, "y = ReduceMean<keepdims=0>(x, a)", "int64[2] a = {-1, 0}"),
]


@pytest.mark.parametrize(("opset", "body", "constants"), FORMS)
def test_form(opset, body, constants, backend):
    model = parse("(float[B, 2, S, 4] x) => (float[] y)", body, constants, opset)
    shapes, graph, real = wl.infer(model), wl.convert(model), session(model)
    for dims in ({"B": 2, "S": 10}, {"B": 3, "S": 3}):
        feeds = random_feeds(model, dims)
        assert_shapes(shapes, dims, expected := real(feeds))
        assert_close(wl.run(graph, feeds, backend), expected, 1e-5)

"""Products of full bytes, which onnxruntime's own kernels saturate on x86 processors without VNNI."""

import numpy as np
import onnx
import pytest
from support import fixture, parse, session

import webnn_lab as wl
from webnn_lab.backend.ort_model import unsign_weights

DEPTH = 16
SUM = DEPTH * 255 * 127
CONSTANTS = {
    "w": np.full((DEPTH, 4), 127, "int8"),
    "turned": np.full((4, DEPTH), 127, "int8"),
    "filter": np.full((4, DEPTH, 1, 1), 127, "int8"),
    "one": np.float32(1),
    "step": np.float32(SUM / 200),
    "u": np.uint8(0),
    "s": np.int8(0),
    "each": np.zeros(4, "int8"),
    "yes": np.array(True),
}
ROWS, IMAGE, FLOATS = f"uint8[N, {DEPTH}] x", f"uint8[N, {DEPTH}, 2, 2] x", f"float[N, {DEPTH}] x"
BRANCH = "g () => (int32[N, 4] y1) { y1 = MatMulInteger(x, w) }"


def model_of(inputs, body, constants=CONSTANTS):
    model = parse(f"({inputs}) => (y)", body.replace("@", "com.microsoft."))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        (ROWS, "y = MatMulInteger(x, w)", SUM),
        (ROWS, "t = Transpose(turned) y = MatMulInteger(x, t, u, each)", SUM),
        (ROWS, f"y = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(yes)", SUM),
        (ROWS, "y = QLinearMatMul(x, one, u, w, one, s, step, u)", 200),
        (ROWS, "y = @QGemm(x, one, u, w, one, s)", SUM),
        (ROWS, "y = @MatMulIntegerToFloat(x, w, one, one)", SUM),
        (IMAGE, "y = ConvInteger(x, filter)", SUM),
        (IMAGE, "y = QLinearConv(x, one, u, filter, one, s, step, u)", 200),
        (FLOATS, "y = @DynamicQuantizeMatMul(x, w, one)", SUM),
        (FLOATS, "q, scale, zero = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, zero, s)", SUM),
    ],
)
def test_a_model_gives_the_exact_sum(inputs, body, expected):
    model = model_of(inputs, body)
    feeds = {"x": np.full_like(wl.make_feeds(model, {"N": 3})["x"], 255)}
    assert np.unique(wl.run(model, feeds)["y"]).tolist() == [expected]


def test_signed_data_keeps_its_signed_weights():
    model = model_of(f"int8[N, {DEPTH}] x", "y = MatMulInteger(x, w)")
    assert np.unique(wl.run(model, {"x": np.full((3, DEPTH), 127, "int8")})["y"]).tolist() == [DEPTH * 127 * 127]


@pytest.mark.parametrize(
    ("inputs", "body", "shapes"),
    [
        (
            "uint8[N, 3, 8] x",
            "y = @QAttention<num_heads = 2>(x, w, bias, scale, scale)",
            {"w": (8, 24), "bias": (24,)},
        ),
        (
            "float[N, 3, 6] x",
            "y = @DynamicQuantizeLSTM<hidden_size = 5>(x, w, r, , , , , , scale, zero, scale, zero)",
            {"w": (1, 6, 20), "r": (1, 5, 20)},
        ),
    ],
)
def test_fused_layers_mean_the_same(inputs, body, shapes):
    """These weights have seven bits, so onnxruntime is exact on them as they are."""
    random = np.random.default_rng(0)
    constants = {
        name: random.integers(-60, 60, shape).astype("float32" if name == "bias" else "int8")
        for name, shape in shapes.items()
    }
    model = model_of(inputs, body, constants | {"scale": np.float32([0.005]), "zero": np.int8([0])})
    feeds = wl.make_feeds(model, {"N": 2})
    expected = session(model)(feeds)["y"]
    unsign_weights(model)
    assert not {"w", "r"} & set(model.graph.node[-1].input)
    np.testing.assert_allclose(session(model)(feeds)["y"], expected, rtol=1e-6)


def test_compare_finds_no_error_in_a_quantised_network():
    assert wl.compare(fixture("zoo/mobilenetv2_ts_qop.onnx")).cosine.min() > 0.9999

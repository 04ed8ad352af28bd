"""The operators that onnxruntime's quantiser and optimiser write, against its own kernels."""

import numpy as np
import onnx
import pytest
from support import parse, random_feeds, session

import webnn_lab as wl
from lowering.agreement import assert_agrees

RANDOM = np.random.default_rng(0)
SIZES = [{"N": 1, "H": 3, "W": 4}, {"N": 3, "H": 7, "W": 6}]
IMAGE = "T[N, 4, H, W] x"


def model_of(inputs, body, **arrays):
    model = parse(f"({inputs}) => (y)", body.replace("@", "com.microsoft."))
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(arrays[n]), n) for n in used & set(arrays))
    return model


def floats(low, high, *shape):
    return RANDOM.uniform(low, high, shape).astype(np.float32)


def weights(dtype, *shape):
    """Seven bits, because some of onnxruntime's kernels saturate a sum of two products of full bytes."""
    return RANDOM.integers(0 if dtype == "uint8" else -60, 60, shape).astype(dtype)


def constants(dtype):
    scales = {"s": np.float32(0.047), "t": np.float32(0.081), "fine": np.float32(1 / 250.5), "big": np.float32(1.3)}
    zeros = {"z": np.array(120 if dtype == "uint8" else -3, dtype), "u": np.array(17, dtype), "z4": np.zeros(4, "int8")}
    stored = {"w": weights("int8", 4, 4, 2, 2), "m": weights("int8", 4, 4), "c": weights("int32", 4) * 9}
    return scales | zeros | stored | {"s4": floats(0.01, 0.05, 4)}


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        (f"{IMAGE}, T[W] v", "@QLinearAdd(x, s, z, v, t, u, t, z)"),
        (f"{IMAGE}, T[N, 4, H, W] v", "@QLinearAdd(x, s, z, v, t, u, t)"),
        (f"{IMAGE}, T[N, 4, 1, 1] v", "@QLinearMul(x, s, z, v, fine, u, t, z)"),
        (f"{IMAGE}, T[N, 2, H, W] v", "@QLinearConcat<axis = -3>(t, u, x, s, z, v, t, u)"),
        (f"{IMAGE}, T[W] v, bool[H, 1] f", "@QLinearWhere(f, x, s, z, v, t, u, t, z)"),
        (IMAGE, "@QLinearSigmoid(x, s, z, fine, u)"),
        (IMAGE, "@QLinearLeakyRelu<alpha = 0.2>(x, s, z, t, u)"),
        (IMAGE, "@QLinearSoftmax<opset = 13, axis = 1>(x, s, z, fine, u)"),
        (IMAGE, "@QLinearSoftmax<opset = 11, axis = 2>(x, s, z, fine, u)"),
        (IMAGE, "@QLinearGlobalAveragePool(x, s, z, t, u)"),
        (IMAGE, "@QLinearGlobalAveragePool<channels_last = 1>(x, s, z, t, u)"),
        (IMAGE, "@QLinearAveragePool<kernel_shape = [3, 2], pads = [1, 0, 1, 1], strides = [2, 1]>(x, s, z, t, u)"),
        (IMAGE, "@QLinearAveragePool<kernel_shape = [2, 2], channels_last = 1>(x, s, z, t, u)"),
        (
            IMAGE,
            "@QLinearAveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(x, s, z, t, u)",
        ),
        (IMAGE, "@NhwcMaxPool<kernel_shape = [3, 2]>(x)"),
        (IMAGE, "@NhwcMaxPool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(x)"),
        ("T[N, H, W, 4] x", "@QLinearConv<channels_last = 1, pads = [1, 0, 0, 0]>(x, s, z, w, s4, z4, big, u, c)"),
        ("T[N, 4] x", "@QGemm<transB = 1>(x, s, z, m, s4, z4, c, big, u)"),
        ("T[4, N] x", "@QGemm<transA = 1, alpha = 0.5>(x, s, z, m, s4, z4, c)"),
    ],
)
def test_within_a_step(inputs, node, dtype, backend):
    """A result may differ only where it lies next to a tie, which is rare."""
    model = model_of(inputs.replace("T[", f"{dtype}["), f"y = {node}", **constants(dtype))
    for target, dims in zip(["proposal", "spec"], SIZES):
        feeds = random_feeds(model, dims, (0, 255) if dtype == "uint8" else (-128, 127))
        ours, expected = wl.run(wl.convert(model, target=target), feeds, backend)["y"], session(model)(feeds)["y"]
        assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
        gaps = np.abs(ours.astype(np.float64) - expected)
        assert gaps.max() <= (1e-4 if ours.dtype.kind == "f" else 1) and (gaps > 1e-4).mean() < 0.03


@pytest.mark.parametrize(
    "node",
    [
        '@FusedConv<activation = "Relu", pads = [1, 1, 0, 0]>(x, w, c, x)',
        '@FusedConv<activation = "Clip", activation_params = [0.0, 0.6], strides = [2, 1]>(x, w, c)',
        '@FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4]>(x, w)',
        '@FusedConv<activation = "LeakyRelu", activation_params = [0.3]>(x, w)',
        '@FusedConv<activation = "Tanh">(x, w)',
        '@FusedGemm<activation = "Sigmoid", transB = 1>(v, m, c)',
        '@FusedGemm<activation = "Elu", activation_alpha = 0.5, alpha = 2.0>(v, m)',
        '@FusedGemm<activation = "LeakyRelu", activation_alpha = 0.5>(v, m, c)',
    ],
)
def test_a_layer_with_its_activation(node, backend):
    arrays = {"w": floats(-1, 1, 4, 4, 2, 2), "m": floats(-1, 1, 4, 4), "c": floats(-1, 1, 4)}
    assert_agrees(model_of("float[N, 4, H, W] x, float[N, 4] v", f"y = {node}", **arrays), backend, SIZES)


def test_quantised_attention(backend):
    arrays = constants("uint8") | {"w": weights("int8", 8, 24), "c": floats(-1, 1, 24), "zero": np.int8(0)}
    body = "y = @QAttention<num_heads = 2>(x, w, c, fine, t, mask, z, zero)"
    model = model_of("uint8[N, H, 8] x, int32[N, H] mask", body, **arrays)

    def padded(feeds):
        feeds["mask"][:] = 1
        feeds["mask"][-1, -2:] = 0
        return feeds

    assert_agrees(model, backend, SIZES, feeds=padded, ranges=(0, 255))


def lstm(direction, channels, outputs):
    count = 2 if direction == "bidirectional" else 1
    each = (count, 20) if channels else (count,)
    arrays = {"w": weights("int8", count, 6, 20), "r": weights("int8", count, 5, 20), "c": floats(-1, 1, count, 40)}
    arrays |= {"s": floats(0.004, 0.008, *each), "t": floats(0.004, 0.008, *each), "z": np.zeros(each, "int8")}
    body = (
        f'{outputs} = @DynamicQuantizeLSTM<hidden_size = 5, direction = "{direction}">(x, w, r, c, , , , , s, z, t, z)'
    )
    return model_of("float[H, N, 6] x", body, **arrays)


@pytest.mark.parametrize(
    ("direction", "channels", "outputs"),
    [("forward", False, "y"), ("bidirectional", True, "y"), ("reverse", True, "a, h, y")],
)
def test_a_quantised_lstm_differs_only_by_the_rounding_of_its_state(direction, channels, outputs, backend):
    """The state lies in -1 to 1, so a step of it is below 1/127. The first turn starts from zeros, which are exact."""
    model = lstm(direction, channels, outputs)
    assert_agrees(model, backend, [{"H": 1, "N": 2}], 1e-5, targets=["spec"])
    assert_agrees(model, backend, [{"H": 30, "N": 2}], 1 / 255, targets=["spec"])
    assert "approximate" in set(wl.mismatches(model).result)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    "body",
    [
        "e = Abs(d) q = QuantizeLinear(e, t, u) y = Concat<axis = 1>(q, x)",
        "e = Abs(d) q = QuantizeLinear(e, t, u) r = Transpose(q) y = Concat<axis = 0>(r, r)",
        "e = Transpose(d) y = QuantizeLinear(e, t, u)",
        "e = Slice(d, zero, one, one) y = QuantizeLinear(e, t, u)",
        "e = ReduceMax(d, one) y = QuantizeLinear(e, t, u)",
        "e = ReduceMin(d, one) y = QuantizeLinear(e, t, u)",
        "e = Softmax(d) y = QuantizeLinear(e, fine, u)",
    ],
)
def test_what_chromium_would_fuse_wrongly(body, dtype, backend):
    arrays = constants(dtype) | {"zero": [0], "one": [1]}
    model = model_of(IMAGE.replace("T[", f"{dtype}["), f"d = DequantizeLinear(x, s, z) {body}", **arrays)
    assert_agrees(model, backend, SIZES[:1], targets=["spec"], ranges=(0, 127))

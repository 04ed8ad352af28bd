"""Fourier transforms and windows, against onnxruntime and NumPy."""

import numpy as np
import pytest
from support import assert_close, fault, parse

import webnn_lab as wl
from lowering.agreement import assert_agrees

SIZES = [{"B": 1, "L": 8, "W": 8}, {"B": 2, "L": 21, "W": 5}]


def test_a_front_end_with_an_open_length(backend):
    assert_agrees(fault("stft_front"), backend, [{"L": 20}, {"L": 60}, {"L": 1003}])


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        ("float[B, L, 1] x", "STFT(x, hop, , n)"),
        ("float[B, L, 1] x, float[6] w", "STFT<onesided = 0>(x, hop, w)"),
        ("float[B, L, 1] x, float[W] w", "STFT(x, hop, w)"),
        ("float[B, L] x", "STFT(x, hop, , n)"),
        ("float[B, L, 2] x", "STFT<onesided = 0>(x, hop, , n)"),
        ("float[B, L, 1] x", "DFT(x)"),
        ("float[B, L, 1] x", "DFT<onesided = 1>(x)"),
        ("float[B, L, 2] x", "DFT<inverse = 1>(x)"),
        ("float[B, L, 2] x", "DFT(x, n)"),
        ("float[B, 4, L, 2] x", "DFT<inverse = 1>(x, n, one)"),
        ("float[B, 5, L, 1] x", "DFT<onesided = 1>(x, , one)"),
        ("float[B, L, 2] x", "DFT<inverse = 1, onesided = 1>(x)"),
        ("float[B, 4, 2] x", "DFT<inverse = 1, onesided = 1>(x, odd)"),
    ],
)
def test_transforms(inputs, node, backend):
    model = parse(
        f"({inputs}) => (float[] y)", f"y = {node}", "int64 hop={3}, int64 n={6}, int64 one={1}, int64 odd={7}"
    )
    assert_agrees(model, backend, SIZES)


@pytest.mark.parametrize("length", [400, "L"])
def test_a_long_transform_is_as_exact_as_float32(length, backend):
    x = np.random.default_rng(0).normal(size=(1, 400, 1)).astype(np.float32)
    exact = np.fft.rfft(x[..., 0].astype(np.float64))
    graph = wl.convert(parse(f"(float[1, {length}, 1] x) => (float[] y)", "y = DFT<onesided = 1>(x)", opset=17))
    expected = np.stack([exact.real, exact.imag], -1).astype(np.float32)
    assert_close(wl.run(graph, {"x": x}, backend), {"y": expected}, 2e-6)


@pytest.mark.parametrize("window", ["HannWindow", "HammingWindow<periodic = 0>", "BlackmanWindow"])
def test_windows_of_an_open_length(window, backend):
    model = parse("(float[L] x) => (float[] y)", f"n = Size(x) w = {window}(n) y = Mul(x, w)")
    assert_agrees(model, backend, SIZES)


@pytest.mark.parametrize(("bands", "length", "low", "high"), [(80, 400, 0, 8000), (8, 64, 300, 3400)])
def test_a_mel_filter_bank(bands, length, low, high, backend):
    constants = f"int64 n={{{bands}}}, int64 d={{{length}}}, int64 r={{16000}}, float a={{{low}}}, float z={{{high}}}"
    body = "w = MelWeightMatrix(n, d, r, a, z) y = MatMul(x, w)"
    assert_agrees(parse(f"(float[L, {length // 2 + 1}] x) => (y)", body, constants), backend, SIZES)

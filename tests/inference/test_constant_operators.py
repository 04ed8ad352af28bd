"""Operators on small constants are computed without onnxruntime, and only where its result is certain."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import parse, session

import webnn_lab as wl

CONSTANTS = """float[1] eight = {8}, float[1] two = {2}, float[1] five = {5}, float[1] big = {300}, int64 depth = {3},
    float[5] row = {3, 1, 3, 2, 1}, bool[5] picks = {0, 1, 1, 0, 1}, int64[1] k = {3}, int64[3] classes = {-1, 3, -4},
    float[2] marks = {0, 1}, float[3] tenths = {0.1, 0.2, 0.7}, float[3] ones = {1, 1, 1}, int64[2] at = {1, 1}"""


def model_of(body):
    """The elements of `v` become the sizes of `y`."""
    tail = "c = Cast<to=7>(v) flat = Constant<value_ints=[-1]>() s = Reshape(c, flat) y = Expand(x, s)"
    return parse("(float x) => (float[] y)", f"{body} {tail}", CONSTANTS)


@pytest.mark.parametrize(
    "body",
    [
        "a = Log(five) b = Log(two) d = Div(a, b) v = Ceil(d)",
        "a = Exp(two) v = Mul(a, two)",
        "a = Sin(row) v = ArgMax(a)",
        "v = Unique<sorted=0>(row)",
        "u, v = Unique<sorted=0>(row)",
        "u, i, v = Unique<sorted=0>(row)",
        "u, i, j, v = Unique<sorted=0>(row)",
        "u, i, j, v = Unique(row)",
        "v = Compress(row, picks)",
        "v = NonZero(picks)",
        "t, v = TopK(row, k)",
        "t, v = TopK<largest=0>(row, k)",
        "v = ArgMax<select_last_index=1>(row)",
        "v = OneHot(classes, depth, marks)",
        "v = ScatterElements(row, at, marks)",
        'v = Einsum<equation="i,i">(row, row)',
    ],
)
def test_the_size_is_that_of_onnxruntime(body):
    model = model_of(body)
    assert wl.infer(model)["y"].shape == session(model)({"x": np.ones((), np.float32)})["y"].shape


@pytest.mark.parametrize(
    "body",
    [
        "a = Log(eight) b = Log(two) d = Div(a, b) v = Ceil(d)",
        "a = Log(five) v = Exp(a)",
        "v = MatMul(tenths, ones)",
        "v = Cast<to=3>(big)",
        "z = Sub(two, two) a = Log(z) v = Sign(a)",
    ],
)
def test_a_size_that_the_runtime_decides_stays_unknown(body):
    assert wl.infer(model_of(body))["y"].kind == "unknown"


def test_an_einsum_of_many_constants_is_not_worked_out():
    letters = "abcdefghijklmnopqrstuvwxyz"
    body = f'v = Einsum<equation="{",".join(letters)}->">({", ".join(["row"] * len(letters))})'
    assert wl.infer(model_of(body))["y"].kind == "unknown"


def test_infer_does_not_import_onnxruntime(tmp_path):
    onnx.save(model_of("a = Log(five) v = Ceil(a)"), tmp_path / "m.onnx")
    code = """import sys, webnn_lab as wl
shapes = wl.infer(sys.argv[1])
assert shapes.evaluate()["y"] == (2,) and repr(shapes) and repr(wl.infer("tiny_decoder"))
assert "onnxruntime" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "m.onnx"], check=True)

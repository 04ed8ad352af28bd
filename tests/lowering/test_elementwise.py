"""Element-wise operators and types that WebNN lacks, against onnxruntime."""

import numpy as np
import pytest
from support import fault, parse

import webnn_lab as wl
from lowering.agreement import assert_agrees


def test_image_scaler(backend):
    assert_agrees(fault("image_scaler"), backend, [{"N": 1, "H": 5, "W": 4}, {"N": 2, "H": 3, "W": 3}])


def test_a_detour_through_doubles_is_approximate(backend):
    assert_agrees(fault("double_detour"), backend, [{"N": 2}], 1e-6)
    rows = wl.mismatches(fault("double_detour"))
    assert set(rows[rows.kind == "missing-type"].result) == {"approximate"}


def test_a_detour_may_end_in_doubles(backend):
    model = parse("(float[N] x) => (double[] y)", "d = Cast<to = 11>(x) y = Mul(d, d)")
    assert_agrees(model, backend, [{"N": 3}], 1e-6)


def test_an_input_of_doubles_is_the_one_blocker():
    with pytest.raises(wl.ConversionError, match="float64") as caught:
        wl.convert(parse("(double[N] x) => (y)", "a = Abs(x) y = Mul(a, x)"))
    assert list(caught.value.blockers.node) == ["x"]


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_shifts_by_every_count(dtype, direction, backend):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.min + 1, limits.max, 0, 1, limits.max // 3, limits.min // 5], dtype)
    counts = np.array([*range(35), limits.min, limits.max], dtype)[:, None]
    model = parse(f"({dtype}[N] x, {dtype}[M, 1] n) => (y)", f'y = BitShift<direction = "{direction}">(x, n)', opset=28)
    assert_agrees(model, backend, [{"N": 7, "M": 37}], feeds=lambda _: {"x": x, "n": counts}, targets=["spec"])


def test_an_input_of_doubles_may_lend_its_shape(backend):
    model = parse("(double[N] x, float[1] z) => (y)", "s = Shape(x) y = Expand(z, s)")
    assert_agrees(model, backend, [{"N": 3}], targets=["spec"])

"""Element-wise operators and types that WebNN lacks, against onnxruntime."""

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

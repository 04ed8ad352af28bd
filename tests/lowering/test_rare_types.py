"""Types, ranks and empty tensors that few models have, but that an operator allows."""

import numpy as np
import pytest
from support import assert_close, parse, random_feeds, session

import webnn_lab as wl


@pytest.mark.parametrize("reduction", ["add", "mul"])
def test_flags_that_are_scattered_onto_one_place_stay_flags(reduction, backend):
    body = f't = ScatterND<reduction = "{reduction}">(x, at, u) y = Cast<to = 1>(t)'
    model = parse("(bool[2] x, bool[3] u) => (float[] y)", body, "int64[3, 1] at = {0, 0, 1}")
    feeds = {"x": np.array([True, True]), "u": np.array([True, True, False])}
    assert_close(wl.run(wl.convert(model), feeds, backend), session(model)(feeds))


def test_scattered_elements_of_uint32_in_a_built_graph(browser):
    b = wl.Builder()
    x, updates = b.input("x", "uint32", [3]), b.input("updates", "uint32", [1])
    graph = b.build({"y": b.scatterElements(x, b.constant(np.int32([1])), updates)})
    assert wl.run(graph, {"x": np.uint32([1, 2, 3]), "updates": np.uint32([7])}, browser)["y"].tolist() == [1, 7, 3]


def test_a_type_and_a_rank_that_the_limits_both_lack():
    body = "t = Gather<axis = 1>(x, at) y = Reshape(t, flat)"
    constants = "int32[2, 2] at = {0, -1, -2, 0}, int64[1] flat = {-1}"
    model = parse("(uint32[n, 3, 3, 2, 4] x) => (uint32[] y)", body, constants)
    with pytest.raises(wl.ConversionError, match=r"has no (input|output) that is uint32"):
        wl.convert(model, limits="spec")


def test_an_empty_tensor_of_a_rank_that_the_limits_lack():
    body = "none = Slice(x, zero, zero, two) y = Add(none, one)"
    constants = "int64[1] zero = {0}, int64[1] two = {2}, float[1, 1, 1, 1, 1, 1] one = {1}"
    model = parse("(float[2, n, 3, 2, n] x) => (float[] y)", body, constants)
    feeds = random_feeds(model, {"n": 3})
    assert_close(wl.run(wl.convert(model, limits="spec"), feeds), session(model)(feeds))


def test_an_empty_instance_is_refused_before_onnxruntime_can_crash_on_it():
    model = parse(
        "(float[1, 2, n] x) => (float[] y)", "t = Neg(x) y = InstanceNormalization(t, s, s)", "float[2] s = {1, 2}"
    )
    graph = wl.convert(model, {"n": wl.Bounds(min=0)}, "proposal")
    with pytest.raises(wl.ShapeError, match="instance without elements"):
        wl.run(graph, {"x": np.ones((1, 2, 0), np.float32)})


def test_a_normalisation_that_is_spelled_out_takes_an_empty_axis():
    body = "m = ReduceMean(x, last) c = Sub(x, m) q = Mul(c, c) v = ReduceMean(q, last) "
    body += "w = Add(v, e) s = Sqrt(w) y = Div(c, s)"
    model = parse("(float[n, n] x) => (float[] y)", body, "int64[1] last = {1}, float e = {0.01}")
    feeds = random_feeds(model, {"n": 0})
    assert "layerNormalization" in wl.convert(model).operators
    assert_close(wl.run(wl.convert(model, {"n": wl.Bounds(min=0)}, "proposal"), feeds), session(model)(feeds))

"""Inputs whose declared shapes say too little, or the wrong thing."""

import pickle

import numpy as np
import onnx
import pytest
from support import assert_close, fault, fixture, parse, session

import webnn_lab as wl
from webnn_lab.cli import main


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_a_size_named_none_is_anonymous():
    proto, feeds = fault("none_named_dims"), {"x": normal(2, 3, 9, 7)}
    shapes = wl.infer(proto)
    assert shapes.symbols == ["x_axis0", "x_axis2", "x_axis3"] and shapes.diagnostics == []
    assert shapes.evaluate({"x_axis0": 2, "x_axis2": 9, "x_axis3": 7})["y"] == (2, 2, 7, 5)
    for subject in (proto, wl.convert(proto), wl.convert(proto, target="proposal")):
        assert_close(wl.run(subject, feeds), session(proto)(feeds))


@pytest.mark.parametrize(("name", "doubt"), [("input_without_shape", "no shape"), ("zero_as_batch", "always empty")])
def test_a_doubtful_input_is_pointed_out_and_converts_once_it_is_given(name, doubt):
    proto, x = fault(name), normal(2, 3)
    before = proto.SerializeToString()
    (found,) = [d.message for d in wl.infer(proto).diagnostics if doubt in d.message]
    assert 'inputs={"x": [' in found and doubt in repr(wl.infer(proto))
    model = wl.load(proto, inputs={"x": ["N", 3]})
    shapes = wl.infer(model)
    assert shapes["y"].shape == ("N", 2) and shapes.diagnostics == []
    expected = {"y": x @ onnx.numpy_helper.to_array(proto.graph.initializer[0])}
    for subject in (model, wl.convert(model), pickle.loads(pickle.dumps(model))):
        assert_close(wl.run(subject, {"x": x}), expected)
    assert proto.SerializeToString() == before


def test_one_name_for_two_sizes_is_taken_apart():
    proto = parse("(float[n,2] a, float[n,2] b) => (float[] y)", "y = Concat<axis=0>(a, b)")
    model = wl.load(proto, inputs={"b": ["m", 2]})
    assert wl.infer(model).evaluate({"n": 1, "m": 4})["y"] == (5, 2)
    assert wl.compare(model, dims={"n": 1, "m": 4}).ok


def test_a_static_export_is_opened_and_loses_its_stale_sizes():
    static = onnx.shape_inference.infer_shapes(parse("(float[1,4] x) => (float[] y)", "t = Relu(x) y = Add(t, t)"))
    model = wl.load(static, inputs={"x": [None, "2*k"]})
    assert wl.infer(model).diagnostics == [] and model.replaced_inputs == {"x": [None, "2*k"]}
    onnx.checker.check_model(model.to_proto(), full_check=True)
    assert wl.run(model, {"x": normal(3, 6)})["y"].shape == (3, 6)
    assert wl.infer(wl.load(static, inputs={"x": []}))["y"].shape == ()


def test_large_weights_stay_in_their_file(tmp_path):
    onnx.save(wl.load("tiny_transformer").to_proto(), path := tmp_path / "m.onnx")
    entry = wl.Entry(path, inputs=dict.fromkeys(["input_ids", "attention_mask"], (1, "L")))
    assert entry.load().regions.inline and entry.infer()["last_hidden_state"].shape == (1, "L", 32)
    assert wl.compare(entry.load(), dims={"L": 5}).ok


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"X": [1]}, "Did you mean 'x'"),
        ({"w": [1]}, "Unknown input"),
        ({"x": "N,3"}, "list of numbers and names"),
        ({"x": 3}, "list of numbers and names"),
        ({"x": [1.5]}, "whole number"),
        ({"x": [-2]}, "whole number"),
        ({"x": [2**63]}, "does not fit int64"),
        ({"x": [1] * 300}, "limit"),
        ([1, 3], "dict from name to shape"),
    ],
)
def test_bad_shapes_are_named(inputs, message):
    with pytest.raises(wl.ShapeError, match=message):
        wl.load(fault("input_without_shape"), inputs=inputs)


@pytest.mark.parametrize(
    ("shape", "shown"),
    [("N,3", "[N, 2]"), ('["N", 3]', "[N, 2]"), ("?,3", "[x_axis0, 2]"), ("-1, 3", "[x_axis0, 2]"), ("5,3", "[5, 2]")],
)
def test_the_command_line_takes_shapes(shape, shown, capsys):
    assert main(["shapes", str(fixture("faults/input_without_shape.onnxtxt")), "--input-shape", f"x={shape}"]) == 0
    assert f"y: float32{shown}" in capsys.readouterr().out


@pytest.mark.parametrize("shape", ["2x3", "2 3", "(2, 3)", "2,,3", "2.5,3"])
def test_a_shape_in_another_notation_is_not_read_as_one_name(shape, capsys):
    assert main(["shapes", str(fixture("faults/input_without_shape.onnxtxt")), "--input-shape", f"x={shape}"]) == 1
    assert "between commas" in capsys.readouterr().err

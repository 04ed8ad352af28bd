"""The whole rule for a size, and what is said of sizes that break it."""

import pickle

import pytest
from support import fixture, parse

import webnn_lab as wl


def test_an_error_gives_the_whole_rule_its_node_and_the_nearest_size():
    shapes, sizes = wl.infer("tiny_unet"), {"batch": 1, "height": 30, "width": 16}
    with pytest.raises(wl.ShapeError) as caught:
        shapes.evaluate(sizes)
    message, rejection = str(caught.value), pickle.loads(pickle.dumps(caught.value)).rejection
    assert "a multiple of 8" in message and "%" not in message and "nearest valid size is height = 32" in message
    assert rejection == shapes.constraints.rejection(sizes)
    assert rejection.constraint.node in message and "Concat" in rejection.constraint.node
    assert (rejection.sizes, rejection.nearest) == ({"height": 30}, {"batch": 1, "height": 32, "width": 16})
    assert [(rule.low, rule.high, rule.step) for rule in rejection.rules] == [(8, None, 8)]
    assert shapes.constraints.rejection(rejection.nearest) is None


def test_a_size_that_follows_others_is_the_one_to_change():
    constraints = wl.infer(fixture("models/llama_torchscript.onnx")).constraints
    assert constraints.rejection({"batch": 1, "seq": 2, "past": 3, "total": 2}).changed == {"total": 5}


def test_a_rule_lists_its_values_when_they_are_few():
    body = "h = Slice(x, zero, end, zero, two) y = Add(h, table)"
    constants = "int64[1] zero = {0}, int64[1] end = {999}, int64[1] two = {2}, float[5] table = {1,2,3,4,5}"
    constraints = wl.infer(parse("(float[n] x) => (float[] y)", body, constants)).constraints
    rule = constraints.rule("n")
    assert (rule.values, str(rule)) == ((1, 2, 9, 10), "n is one of 1, 2, 9, 10")
    assert [constraint.node for constraint in rule.constraints] == ["Add(y)"]
    assert constraints.rejection({"n": 7}).nearest == {"n": 9}

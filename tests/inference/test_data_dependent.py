"""Sizes that depend on data can be bounded or given a value."""

import numpy as np
import pytest
from support import assert_shapes, fault, parse, random_feeds, session

import webnn_lab as wl

DURATIONS = fault("duration_expand")
(FRAMES,) = wl.infer(DURATIONS).unknowns
FILTER = parse("(float[n, 3] x) => (int64[] y)", "y = NonZero(x)")


def test_with_the_size_that_a_run_gave_every_shape_is_that_of_the_run():
    real = session(DURATIONS, everything=True)(random_feeds(DURATIONS, {"T": 5}))
    frames = len(real["r0"])
    assert_shapes(wl.infer(DURATIONS), {"T": 5, FRAMES: frames}, real)
    assert wl.infer(DURATIONS).evaluate({"T": 5})["r0"] == (None,)
    assert wl.infer(DURATIONS, {FRAMES: frames})["y"].shape == real["y"].shape
    assert wl.infer(DURATIONS, {FRAMES: "4*T"}).evaluate({"T": 5})["r0"] == (20,)


def test_a_value_that_no_data_gives_is_refused():
    shapes = wl.infer(FILTER)
    (count,) = shapes.unknowns
    assert shapes.evaluate({"n": 2, count: 6})["y"] == (2, 6)
    with pytest.raises(wl.ShapeError, match="NonZero"):
        shapes.evaluate({"n": 2, count: 7})
    with pytest.raises(wl.ShapeError, match="bounds that you gave"):
        wl.infer(FILTER, {count: wl.Bounds(max=3)}).evaluate({"n": 2, count: 4})
    with pytest.raises(wl.ShapeError, match=f"Did you mean '{count}'"):
        wl.infer(FILTER, {"nonzero": 3})


def test_a_trace_tells_a_bound_from_a_size():
    def last(shapes, sizes):
        return shapes.trace(sizes)[["elements", "most_elements"]].fillna(-1).iloc[-1].tolist()

    assert last(wl.infer(FILTER), {"n": 2}) == [-1, 12]
    assert last(wl.infer(DURATIONS), {"T": 5}) == [-1, -1]
    assert last(wl.infer(DURATIONS, {FRAMES: wl.Bounds(max="10*T")}), {"T": 5}) == [-1, 200]
    assert last(wl.infer(DURATIONS), {"T": 5, FRAMES: 7}) == [28, 28]


def test_no_graph_rests_on_a_supposed_size():
    with pytest.raises(wl.ConversionError):
        wl.convert(DURATIONS, {FRAMES: 7})
    feeds = {"dur": np.zeros((1, 5), np.float32), "h": np.ones((1, 5, 4), np.float32)}
    assert wl.run(wl.split(DURATIONS, {FRAMES: 5}), feeds)["y"].shape == (1, 5, 4)
    for dim in (7, wl.Bounds(max=4)):
        with pytest.raises(wl.ShapeError, match=FRAMES):
            wl.run(wl.split(DURATIONS, {FRAMES: dim}), feeds)

"""A size beyond int64 is refused, wherever it is given or arises."""

import pytest
from support import parse

import webnn_lab as wl

PLAIN = parse("(float[n, k] x) => (float[] y)", "y = Relu(x)")
SQUARE = parse("(float[n] x) => (float[] y)", "s = Shape(x) y = Tile(x, s)")
GIVEN = {
    "dims": lambda n: wl.infer(PLAIN, {"n": n}),
    "bounds": lambda n: wl.infer(PLAIN, {"n": wl.Bounds(max=n)}),
    "inputs": lambda n: wl.load(PLAIN, inputs={"x": [n, 2]}),
    "evaluate": lambda n: wl.infer(PLAIN).evaluate({"n": n, "k": 2}),
    "trace": lambda n: wl.infer(PLAIN).trace({"n": range(n)}),
    "verify": lambda n: wl.infer(PLAIN).verify([{"n": n}]),
    "specialize": lambda n: wl.convert(PLAIN).specialize({"n": n, "k": 2}),
    "make_feeds": lambda n: wl.make_feeds(PLAIN, {"n": n}),
    "compare": lambda n: wl.compare(PLAIN, sizes={"n": n}),
    "sweep": lambda n: wl.sweep(PLAIN, sizes={"n": [2, n]}),
    "decode": lambda n: wl.decode("tiny_decoder", maximum=n),
}
ARISING = {
    "text": lambda: wl.infer(PLAIN, {"n": str(2**63)}),
    "long text": lambda: wl.load(PLAIN, inputs={"x": ["9" * 5000, 2]}),
    "formula": lambda: wl.infer(PLAIN, {"n": "k * k", "k": 2**40}),
    "factor": lambda: wl.infer(PLAIN, {"n": f"k * {2**63}"}),
    "infer": lambda: wl.infer(SQUARE, {"n": 2**40}),
    "evaluate": lambda: wl.infer(SQUARE).evaluate({"n": 2**40}),
    "elements": lambda: wl.infer(PLAIN).to_frame({"n": 2**40, "k": 2**40}),
}


@pytest.mark.parametrize("size", [2**63, 10**5000], ids=["just", "far"])
@pytest.mark.parametrize("place", GIVEN)
def test_a_given_size_is_refused(place, size):
    with pytest.raises(wl.ShapeError, match="does not fit int64"):
        GIVEN[place](size)


@pytest.mark.parametrize("place", ARISING)
def test_a_size_that_arises_is_refused(place):
    with pytest.raises(wl.ShapeError, match="does not fit int64"):
        ARISING[place]()


def test_the_largest_size_is_accepted():
    shapes = wl.infer(PLAIN, {"n": wl.Bounds(max=2**63 - 1)})
    assert shapes.evaluate({"n": 2**63 - 1, "k": 1})["y"] == (2**63 - 1, 1)
    assert shapes.verify().agrees.all()

"""Whatever stands for a model keeps its dims and values."""

import pytest
from support import parse

import webnn_lab as wl

MODEL = parse(
    "(float[N,M] x, int64[1] k) => (float[] y, float[] z)", "y = Relu(x) z = Tile(v, k)", "float[2] v = {1,2}"
)


def test_a_shapes_with_nothing_new_is_returned_itself():
    shapes = wl.infer(MODEL, {"N": 2, "M": wl.Bounds(max=8)}, values={"k": [3]})
    assert wl.infer(shapes) is shapes and wl.load(shapes) is shapes.model
    assert wl.infer(shapes, {"N": 2, "M": wl.Bounds(max=8)}, values={"k": 3}) is shapes
    assert wl.Entry(shapes).infer() is shapes


def test_further_dims_and_values_narrow_a_shapes():
    shapes = wl.infer(MODEL, {"N": 2, "M": wl.Bounds(max=20, multiple_of=2)})
    assert wl.infer(shapes, {"M": 6})["y"].shape == (2, 6)
    assert wl.infer(shapes, values={"k": [3]})["z"].shape == (6,)
    assert wl.infer(shapes, {"M": wl.Bounds(min=7, multiple_of=3)}).constraints.range("M") == (12, 18, 6)
    assert wl.infer(shapes, {"M": "3*N"})["y"].shape == (2, 6)
    assert shapes["y"].shape == (2, "M")


@pytest.mark.parametrize(
    "dims", [{"N": 3}, {"M": 22}, {"M": 7}, {"M": wl.Bounds(min=21)}, {"M": "11*N"}, {"N": "M + 2"}]
)
def test_a_contradiction_of_a_shapes_is_an_error(dims):
    with pytest.raises(wl.ShapeError):
        wl.infer(wl.infer(MODEL, {"N": 2, "M": wl.Bounds(max=20, multiple_of=2)}), dims)


def test_a_contradiction_says_how_to_start_afresh():
    with pytest.raises(wl.ShapeError, match=r"k = \[3\], not \[4\].*shapes\.model"):
        wl.infer(wl.infer(MODEL, values={"k": [3]}), values={"k": [4]})


def test_an_entry_gives_defaults():
    entry = wl.Entry(MODEL, dims={"N": 2, "M": 5}, values={"k": [3]}, name="named")
    shapes = wl.infer(entry, {"M": 7})
    assert (shapes["y"].shape, shapes["z"].shape, shapes.model.name) == ((2, 7), (6,), "named")


def test_errors_that_a_shapes_passed_over_are_raised_where_they_matter():
    lenient = wl.infer(parse("(float[2] a, float[3] b) => (float[] y)", "y = Add(a, b)"), strict=False)
    assert wl.infer(lenient, strict=False) is lenient
    with pytest.raises(wl.ShapeError, match="broadcast"):
        wl.convert(lenient)


def test_a_result_does_not_change_with_the_dict_that_it_was_given():
    dims = {"N": 2}
    shapes = wl.infer(MODEL, dims)
    dims["N"] = 3
    assert wl.infer(shapes, {"M": 1})["y"].shape == (2, 1)

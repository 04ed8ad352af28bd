"""Indices that follow from sizes bound those sizes exactly where onnxruntime finds an index outside its axis."""

import pytest
from support import assert_shapes, parse, random_feeds, session

import webnn_lab as wl

NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "five": 5, "seven": 7, "back": -1, "before": -4}
CONSTANTS = ", ".join(f"int64 {name} = {{{value}}}" for name, value in NUMBERS.items()) + ", int64[1] last = {-1}"
RANGES = {
    "from 0": "r = Range(zero, n, one)",
    "from below 0": "e = Add(n, before) r = Range(before, e, one)",
    "by 3": "e = Mul(n, three) r = Range(one, e, three)",
    "down": "r = Range(n, zero, back)",
    "level": "c = Unsqueeze(n, last) r = Expand(n, c)",
}
INDICES = {
    "divided": "i = Div(r, three)",
    "wrapped": "i = Mod(r, five)",
    "wrapped, then shifted": "w = Mod(r, seven) i = Sub(two, w)",
    "clamped": "i = Clip(r, before, three)",
    "divided and mirrored": "d = Div(r, two) w = Mul(d, back) i = Min(two, w)",
    "narrowed": "d = Max(r, back) w = Cast<to=6>(d) i = Neg(w)",
}


def assert_same_sizes_run(body):
    model = parse("(float[n] x, float[m] table) => (float[] y)", f"n = Size(x) {body}", CONSTANTS)
    shapes, real, outcomes = wl.infer(model), session(model), set()
    for sizes in [{"n": n, "m": m} for n in range(1, 14) for m in range(1, 9)]:
        try:
            expected = real(random_feeds(model, sizes))
        except Exception:
            expected = None
            assert shapes.constraints.rejection(sizes), sizes
        else:
            assert_shapes(shapes, sizes, expected)
        outcomes.add(expected is None)
    assert outcomes == {False, True}


@pytest.mark.parametrize("indices", INDICES)
@pytest.mark.parametrize("positions", RANGES)
def test_a_lookup_by_a_changed_range(positions, indices):
    assert_same_sizes_run(f"{RANGES[positions]} {INDICES[indices]} y = Gather(table, i)")


@pytest.mark.parametrize(
    "lookup",
    [
        "i = Mod<fmod=1>(r, five) y = Gather(table, i)",
        "h = Add(n, one) k = Div(h, two) i = Mod(r, k) y = Gather(table, i)",
        "d = Div(r, two) i = Unsqueeze(d, last) t = Unsqueeze(table, last) y = GatherND(t, i)",
        "d = Div(r, two) u = Unsqueeze(d, last) w = Expand(u, pair) i = Transpose(w) y = Gather(table, i)",
    ],
)
def test_other_lookups(lookup):
    assert_same_sizes_run(f"pair = Constant<value_ints=[2]>() {RANGES['from 0']} {lookup}")


@pytest.mark.parametrize("indices, checked", [("Add(d, w)", False), ("Add(d, one)", True)])
def test_indices_without_a_formula_are_said_to_be_unchecked(indices, checked):
    body = f"n = Size(x) {RANGES['from 0']} d = Div(r, two) w = Mod(r, two) i = {indices} [lookup] y = Gather(table, i)"
    shapes = wl.infer(parse("(float[n] x, float[4] table) => (float[] y)", body, CONSTANTS))
    assert shapes.unchecked_indices == ([] if checked else ["lookup"])
    assert ("Not checked: whether the indices of lookup fit" in repr(shapes)) != checked


@pytest.mark.parametrize(
    "lookup",
    [
        "u = Unsqueeze(d, last) p = Expand(u, pair) [lookup] y = GatherND(table, p)",
        "u = Unsqueeze(i, last) t = Reshape(table, last) [lookup] y = GatherND(t, u)",
        "p = Unsqueeze(i, first) t = Unsqueeze(x, first) "
        "[lookup] y = com.microsoft.RotaryEmbedding(t, p, table, table)",
    ],
)
def test_every_kind_of_lookup_says_when_it_is_unchecked(lookup):
    indices = f"s = Shape(x) n = Gather(s, zero) {RANGES['from 0']} d = Div(r, two) w = Mod(r, two) i = Add(d, w)"
    constants = f"{CONSTANTS}, int64[1] first = {{0}}, int64[1] pair = {{2}}"
    model = parse("(float[n, 4] x, float[3, 2] table) => (float[] y)", f"{indices} {lookup}", constants)
    assert wl.infer(model).unchecked_indices == ["lookup"]
    session(model)(random_feeds(model, {"n": 2}))
    with pytest.raises(Exception, match=r"bounds|invalid index|cos_cache"):
        session(model)(random_feeds(model, {"n": 20}))


def test_equal_lookups_are_each_unchecked_and_those_by_data_are_not():
    indices = f"n = Size(x) {RANGES['from 0']} d = Div(r, two) i = Add(d, d) j = Cast<to=7>(x)"
    lookups = "[a] a = Gather(table, i) [b] b = Gather(table, i) [c] c = Gather(table, j) y = Sum(a, b, c)"
    model = parse("(float[n] x, float[4] table) => (float[] y)", f"{indices} {lookups}", CONSTANTS)
    assert wl.infer(model).unchecked_indices == ["a", "b"]


@pytest.mark.parametrize("lookup", ["GatherND(table, i)", "ScatterND(table, i, u)"])
def test_coordinates_from_data_need_an_axis_that_is_not_empty(lookup):
    model = parse("(float[2, n] table, int64[1, 2] i, float[1] u) => (float[] y)", f"y = {lookup}")
    assert wl.infer(model, {"n": wl.Bounds(min=0)}).constraints.range("n") == (1, None, 1)
    session(model)(random_feeds(model, {"n": 1}, ranges=(0, 1)))
    with pytest.raises(Exception, match=r"invalid index|size 0"):
        session(model)(random_feeds(model, {"n": 0}, ranges=(0, 1)))


def test_an_unpooling_needs_room_for_its_indices():
    body = "s = Shape(x) i = ConstantOfShape<value=int64[1] {5}>(s) y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i)"
    model = parse("(float[1, 1, n] x) => (float[] y)", body)
    assert wl.infer(model).constraints.range("n") == (3, None, 1)
    session(model)(random_feeds(model, {"n": 3}))
    with pytest.raises(Exception, match="out of bounds"):
        session(model)(random_feeds(model, {"n": 2}))

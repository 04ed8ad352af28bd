"""Generated integers cover the tables that they select from."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import parse, session, shared

import webnn_lab as wl

CONSTANTS = (
    "float[9] table = {1,2,3,4,5,6,7,8,9}, float[5] short = {1,2,3,4,5}, int64[6] classes = {2,3,4,5,6,7}, "
    "int64 zero = {0}, int64 two = {2}, int64 nine = {9}, float[2] marks = {0,1}, int64[1] flat = {-1}"
)


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("y = Gather(table, i)", range(9)),
        ("y = GatherND(table, i)", range(9)),
        ("j = Add(i, two) y = Gather(table, j)", range(7)),
        ("j = Sub(i, two) y = Gather(table, j)", range(2, 11)),
        ("j = Mul(two, i) y = Gather(table, j)", range(5)),
        ("j = Div(i, two) y = Gather(table, j)", range(18)),
        ("a = Add(i, two) m = Mul(a, two) d = Div(m, nine) j = Add(d, two) y = Gather(short, j)", range(12)),
        ("d = Div(i, two) j = Concat<axis=0>(i, d) y = Gather(table, j)", range(9)),
        ("j = Concat<axis=0>(i, i) y = Gather(table, j)", range(9)),
        ("c = Less(i, zero) w = Add(i, nine) j = Where(c, w, i) y = Gather(table, j)", range(9)),
        ("a = Gather(table, i) b = Gather(short, i) y = Add(a, b)", range(5)),
        ("u = Cast<to=1>(i) v = Reshape(u, flat) y = ScatterND(table, i, v)", range(9)),
        ("y = OneHot(i, nine, marks)", range(9)),
        ("e = Equal(i, classes) y = Cast<to=1>(e)", range(2, 8)),
        ("e = Equal(i, nine) y = Cast<to=1>(e)", range(2)),
    ],
)
def test_integers_cover_their_table(body, values):
    model = parse("(int64[n,1] i) => (float[] y)", body, CONSTANTS)
    for subject in (model, wl.convert(model)):
        feeds = wl.make_feeds(subject, {"n": 300})
        assert set(feeds["i"].ravel()) == set(values)
        session(model)(feeds)


def test_divided_integers_still_fit_a_narrowed_input():
    constants = f"{CONSTANTS}, int64 billion = {{1000000000}}"
    model = parse("(int64[n] i) => (float[] y)", "j = Div(i, billion) y = Gather(table, j)", constants)
    feeds = wl.make_feeds(model, {"n": 300})
    np.testing.assert_array_equal(wl.run(wl.convert(model, limits="spec"), feeds)["y"], session(model)(feeds)["y"])


def test_hashed_integers_reach_every_row():
    model = parse("(int64[n] i) => (float[] y)", "m = Mul(i, two) j = Mod(m, nine) y = Gather(table, j)", CONSTANTS)
    assert set(session(model)(wl.make_feeds(model, {"n": 300}))["y"]) == set(range(1, 10))


@pytest.mark.parametrize("name", ["calendar_day", "silence"])
def test_a_name_that_only_holds_the_letters_is_no_length(name):
    model = parse(f"(int64[n] {name}) => (float[] y)", f"y = Gather(table, {name})", CONSTANTS)
    assert set(wl.make_feeds(model, {"n": 300})[name]) == set(range(9))


def test_integers_cover_a_table_that_a_function_reads():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "own": 1]>
        g (float[4, 9] table, int64[n] i) => (float[] y) { y = own.Pick<along = 1>(table, i) }
        <domain: "own", opset_import: ["": 21]>
        Pick <along> (rows, at) => (picked) { same = Identity(at) picked = Gather<axis: int = @along>(rows, same) }""")
    assert set(wl.make_feeds(model, {"n": 300})["i"]) == set(range(9))


def test_magika_gets_every_byte():
    path = shared("real/magika_standard_v3_3.onnx")
    for subject in (path, wl.convert(path)):
        assert set(wl.make_feeds(subject)["bytes"].ravel()) == set(range(257))


def test_a_model_takes_and_gives_types_that_numpy_lacks():
    body = "f = DequantizeLinear(x, half) y = QuantizeLinear(f, one, zero) b = Cast<to=16>(f)"
    model = parse(
        "(int4[n] x) => (int4[] y, bfloat16[] b)", body, "float half = {0.5}, float one = {1}, int4 zero = {0}"
    )
    outputs = wl.run(model, {"x": np.array([-8, 2, 6], ml_dtypes.int4)})
    assert (outputs["y"].dtype, outputs["y"].tolist()) == (ml_dtypes.int4, [-4, 1, 3])
    assert (outputs["b"].dtype, outputs["b"].tolist()) == (ml_dtypes.bfloat16, [-4, 1, 3])

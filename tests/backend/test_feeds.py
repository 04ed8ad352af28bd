"""Made-up inputs are valid, and varied enough to show a wrong conversion."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import fault, fixture, parse, session, shared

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


@pytest.mark.parametrize("dtype", ["bool", "int64", "uint8", "float"])
@pytest.mark.parametrize("name", ["mask", "attention_mask"])
@pytest.mark.parametrize("shape", ["2", "1, 5", "2, 5", "1, 1, 3, 3"])
def test_a_mask_has_both_values_and_no_empty_row(dtype, name, shape):
    model = parse(f"({dtype}[{shape}] {name}) => ({dtype}[] y)", f"y = Identity({name})")
    for seed in range(5):
        mask = wl.make_feeds(model, seed=seed)[name]
        assert set(mask.ravel().tolist()) == {0, 1} and mask[..., 0].all()


@pytest.mark.parametrize("name", ["llama_gqa_int4", "llama_torchscript"])
def test_a_decoder_gets_a_mask_with_both_values_that_it_accepts(name):
    shapes = wl.infer(fixture(f"models/{name}.onnx"))
    assert set(wl.make_feeds(shapes)["attention_mask"].ravel()) == {0, 1} and wl.compare(shapes).ok


@pytest.mark.parametrize("shape", [(2,), (1, 3), (2, 3), (4, 2), (3, 1)])
def test_indices_repeat_along_each_axis(shape):
    model = parse(f"(float[99999] table, int64{list(shape)} i) => (float[] y)", "y = Gather(table, i)")
    indices = wl.make_feeds(model)["i"]
    for axis in range(indices.ndim):
        assert (indices.take(0, axis) == indices.take(-1, axis)).any()
    assert len(np.unique(indices, axis=0)) < len(indices) or len(indices) < 3


@pytest.mark.parametrize("sizes", [{"S": 3, "K": 3}, {"S": 5, "K": 7}])
def test_made_up_inputs_tell_a_masked_scatter_from_a_where(sizes):
    body = "n = Shape(x) u = Slice(src, z, n) y = Where(mask, u, x)"
    wrong = parse("(float[S] x, bool[S] mask, float[K] src) => (float[] y)", body, "int64[1] z = {0}")
    for seed in range(5):
        assert not wl.compare(fault("masked_scatter"), wl.convert(wrong, sizes), seed=seed).ok


def test_made_up_inputs_tell_a_scatter_that_sums_repeated_updates():
    body = """a = GatherElements<axis=1>(logits, ids) b = Div(a, p) d = Sub(b, a)
        y = ScatterElements<axis=1, reduction="add">(logits, ids, d)"""
    wrong = parse("(float[1, V] logits, int64[1, T] ids) => (float[] y)", body, "float p = {1.25}")
    assert not wl.compare(fault("scatter_repeats"), wl.convert(wrong), sizes={"V": 5000, "T": 3}).ok


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("int64[4] s", 'y = Resize<mode="linear">(x, , , s)'),
        ("float[4] s", 'y = Resize<mode="linear">(x, , s)'),
        ("int64[1] h, int64[1] w", 's = Concat<axis=0>(lead, h, w) y = Resize<mode="cubic">(x, , , s)'),
        ("int64[2] s", "y = Reshape(x, s)"),
        ("int64[5] s", "y = Reshape(x, s)"),
        ("int64[4] s", "y = Expand(x, s)"),
        ("int64[4] s", "y = Tile(x, s)"),
        ("int64[2] s", "y = ConstantOfShape(s)"),
        ("int64[1] k", "y, i = TopK<axis=1>(x, k)"),
        ("int64[1] a, int64[1] b", "y = Slice(x, a, b, last)"),
        ("int64[2] s", "y, z = Split<axis=3>(x, s)"),
        ("float a, float b, float c", "y = Range(a, b, c)"),
    ],
)
def test_inputs_that_set_sizes_get_valid_values(inputs, body):
    constants = "int64[2] lead = {1, 2}, int64[1] last = {3}"
    model = parse(f"(float[1, 2, 6, n] x, {inputs}) => (float[] y)", body, constants)
    assert session(model)(wl.make_feeds(model))["y"].size > 1


def test_a_size_that_is_given_as_floats():
    model = fault("made_feeds_size")
    pipeline = wl.split(model)
    assert wl.compare(model, pipeline).ok and wl.run(pipeline, wl.make_feeds(pipeline))["y"].size > 1


def test_a_pipeline_gets_the_inputs_of_all_its_steps():
    body = "r = Relu(x) i = NonZero(r) f = Cast<to=1>(i) s = ReduceSum(f) y = Add(s, late)"
    pipeline = wl.split(parse("(float[n] x, float[m] late) => (float[] y)", body))
    feeds = wl.make_feeds(pipeline, {"m": 4})
    assert wl.run(pipeline, feeds)["y"].shape == (1, 4)
    with pytest.raises(wl.ShapeError, match="Unknown size 'k'"):
        wl.make_feeds(pipeline, {"k": 4})


def test_compare_asks_for_feeds_when_its_own_do_not_run():
    model = parse("(int64[n] i) => (float[] y)", "a = Mul(i, i) j = Add(a, nine) y = Gather(table, j)", CONSTANTS)
    with pytest.raises(wl.BackendError, match="feeds="):
        wl.compare(model)

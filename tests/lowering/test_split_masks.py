"""`split` computes every element of a masked tensor only where that is right. The right values are onnxruntime's."""

import numpy as np
import onnx
import pytest
from support import assert_close, fault, parse, session

import webnn_lab as wl

NUMBERS = """
    float zero = {0}, float one = {1}, int64 i0 = {0}, int64 i1 = {1}, int64 i9 = {900}, int64[1] a0 = {0},
    int64[1] a1 = {1}, int64[1] a2 = {2}, int64[1] flat = {-1}, int64[1] end = {99999}, int64[2] wide = {-1, 4},
    int64[3] image = {-1, 2, 2}, int64[2] twice = {1, 2}, int64[4] around = {0, 1, 0, 1}, int64[4] down = {1, 0, -1, 0},
    float[4] v = {1, -2, 3, 5}, float[2, 1, 2] kernel = {1, 2, 3, 4}, float[2] pair = {2, 3},
    float[4, 4] w = {1, 2, 3, -4, 5, 6, 7, -8, 9, 1, 0, 2, -3, 1, 1, 4}
"""
SIGNATURE = "(float[n, 4] x, bool[n] m, bool[n] m2, int64[n, 4] k, float[s, 4] more) => (float[] y)"
SELECT = "z = NonZero(m) t = Transpose(z) r = GatherND(x, t) j = GatherND(k, t) c = Shape<end=1>(t) "
NUMBER = "l = Squeeze(c) g = Range(i0, l, i1) u = Unsqueeze(g, a1) "
OTHER_MASK = "z2 = NonZero(m2) t2 = Transpose(z2) r2 = GatherND(x, t2) "
BACK = " y = ScatterND(x, t, q)"

# Each computes q from the selected rows r of x, and j of k.
ROW_BY_ROW = {
    "functions": "a = Log(r) b = Sqrt(r) d = Div(a, b) q = Max(d, v)",
    "a sum across a row": "a = ReduceSum(r, a1) q = Div(r, a)",
    "a running sum across a row": "q = CumSum(r, i1)",
    "a product from the left": "a = Transpose(r) b = MatMul(w, a) q = Transpose(b)",
    "a normalisation": "q = LayerNormalization(r, v)",
    "the largest of a row": "a, i = TopK(r, a2) q = Tile(a, twice)",
    "padding and slicing a row": "a = Pad(r, around) q = Slice(a, a2, end, a1)",
    "halves of a row": "a, b = Split<axis=1, num_outputs=2>(r) q = Concat<axis=1>(b, a)",
    "a depthwise convolution": "a = Reshape(r, image) b = Conv<group=2, pads=[0, 1]>(a, kernel) q = Reshape(b, wide)",
    "pooling": "a = Reshape(r, image) b = MaxPool<kernel_shape=[2], pads=[0, 1]>(a) q = Reshape(b, wide)",
    "a lookup in a table": "q = Gather(v, j)",
    "a lookup in its own row": "q = GatherElements<axis=1>(r, j)",
    "a lookup by tuples": "a = Unsqueeze(j, a2) q = GatherND(v, a)",
    "a lookup in each column": "q = GatherElements(w, j)",
    "a lookup by rounded values": "a = Cast<to=7>(r) q = Gather(v, a)",
    "a scatter within a row": 'q = ScatterElements<axis=1, reduction="add">(r, j, r)',
    "a division of integers": "a = Div(i9, j) b = Mod(a, j) d = Add(a, b) q = Cast<to=1>(d)",
    "a division by the number of true elements": (
        "a = Cast<to=7>(m) b = ReduceSum(a) d = Mul(j, i9) e = Div(d, b) q = Cast<to=1>(e)"
    ),
    "a power of integers": "a = Mul(j, j) b = Mul(a, a) q = Cast<to=1>(b)",
    "a fill": "h = Shape(r) q = Expand(v, h)",
    "a write to a column": (
        NUMBER + "a = Mul(u, i0) b = Concat<axis=1>(u, a) d = ReduceSum<keepdims=0>(r, a1) q = ScatterND(r, b, d)"
    ),
}
MIXING = {
    "the first rows of the same tensor": "q = Slice(x, a0, c)",
    "the first rows of a longer tensor": "a = Concat<axis=0>(x, more) q = Slice(a, a0, c)",
    "the first rows, added": "a = Slice(x, a0, c) q = Add(r, a)",
    "the first half of twice as many": "a = Concat<axis=0>(r, r) b = Neg(a) q = Slice(b, a0, c)",
    "a tensor as long as the selection": "q = Identity(more)",
    "a tensor that broadcasts with the selection": "q = Add(r, more)",
    "a tensor that is expanded to the selection": "h = Shape(r) q = Expand(more, h)",
    "the rows of another mask": OTHER_MASK + "q = Neg(r2)",
    "the rows of two masks": OTHER_MASK + "q = Add(r, r2)",
    "rows that move down": "q = Pad(r, down)",
    "a mean of the rows": "a = ReduceMean(r, a0) q = Sub(r, a)",
    "a product of the rows": "a = Transpose(r) b = MatMul(a, r) q = MatMul(r, b)",
    "a normalisation of all rows": "h = Shape(r) a = Expand(one, h) q = LayerNormalization<axis=0>(r, a)",
    "sorted rows": "q, i = TopK<axis=0>(r, c)",
    "columns read as rows": "a = Transpose(r) q = Reshape(a, wide)",
    "a lookup by the number of a row": NUMBER + "q = Gather(x, g)",
    "the indices of a pooling": (
        "a = Reshape(r, image) b, i = MaxPool<kernel_shape=[1]>(a) d = Cast<to=1>(i) q = Reshape(d, wide)"
    ),
    "a function with the name of an operator": "q = custom.Relu(r)",
}
SCATTERS = {
    "rows that add up": 'a = Slice(j, a0, a1, a1) y = ScatterND<reduction="add">(w, a, r)',
    "elements that add up": 'y = ScatterElements<reduction="add">(w, j, r)',
    "the largest of those that meet": 'y = ScatterElements<reduction="max">(w, j, r)',
    "pairs of coordinates": (
        'a = Slice(j, a0, a2, a1) b = ReduceSum<keepdims=0>(r, a1) y = ScatterND<reduction="mul">(w, a, b)'
    ),
}
MASKS = [[0, 1, 0, 1, 1], [1, 1, 0, 0, 0], [0, 0, 0, 0, 1], [1, 1, 1, 1, 1], [0, 0, 0, 0, 0]]
FUNCTION = """
    <domain: "custom", opset_import: ["": 21]>
    Relu (a) => (b) { b = Softmax<axis=0>(a) }
"""


def feeds_for(mask):
    """The rows that are not selected hold NaN and infinities, zeros, and indices that are out of range."""
    random, mask = np.random.default_rng(0), np.array(mask, bool)
    x = random.uniform(0.5, 3.5, (len(mask), 4)).astype(np.float32)
    k = random.choice([-4, -1, 1, 1, 3], x.shape)
    x[~mask], k[~mask] = [np.nan, np.inf, -1e30, 0], [0, 99999, -5, 0]
    more = random.normal(size=(max(mask.sum(), 1), 4)).astype(np.float32)
    return {"x": x, "m": mask, "m2": mask[::-1].copy(), "k": k, "more": more}


def check(body, is_cut, backend):
    model = parse(SIGNATURE, SELECT + body, NUMBERS)
    if "custom" in body:
        model.functions.append(onnx.parser.parse_function(FUNCTION))
    pipeline, real = wl.split(model), session(model)
    assert ("host" in list(pipeline.to_frame().kind)) == is_cut, pipeline
    for mask in MASKS if backend == "cpu" else MASKS[:1]:
        feeds = feeds_for(mask)
        if is_cut:
            feeds["x"] = np.arange(20, dtype=np.float32).reshape(5, 4) % 7
        try:
            right = real(feeds)
        except Exception:  # some of onnxruntime's kernels need an element
            assert not any(mask)
            continue
        ours = wl.run(pipeline, feeds, backend)
        for name, y in right.items():
            np.testing.assert_allclose(ours[name], y, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ROW_BY_ROW)
def test_work_on_single_rows_needs_no_cut(name, backend):
    check(ROW_BY_ROW[name] + BACK, False, backend)


@pytest.mark.parametrize("name", SCATTERS)
def test_a_scatter_whose_indices_repeat_needs_no_cut(name, backend):
    check(SCATTERS[name], False, backend)


@pytest.mark.parametrize("name", MIXING)
def test_work_that_depends_on_the_other_rows_is_cut(name):
    check(MIXING[name] + BACK, True, "cpu")


def test_masked_scatter_takes_the_first_elements_of_its_source(backend):
    feeds = {"x": np.zeros(4, np.float32), "mask": np.array([0, 1, 0, 1], bool), "src": np.float32([10, 20, 30, 40])}
    assert wl.run(wl.split(fault("masked_scatter")), feeds, backend)["y"].tolist() == [0, 10, 0, 20]


@pytest.mark.parametrize("rows", [2, 4])
def test_masked_scatter_of_whole_rows(rows, backend):
    body = """
        u = Unsqueeze(m, a1) h = Shape(x) e = Expand(u, h) z = NonZero(e) t = Transpose(z) c = Shape<end=1>(t)
        f = Reshape(src, flat) q = Slice(f, a0, c) y = ScatterND(x, t, q)
    """
    model = parse("(float[n, 3] x, bool[n] m, float[s, 3] src) => (float[] y)", body, NUMBERS)
    source = np.arange(1, 1 + 3 * rows, dtype=np.float32).reshape(rows, 3)
    feeds = {"x": np.zeros((4, 3), np.float32), "m": np.array([0, 1, 0, 1], bool), "src": source}
    assert_close(wl.run(wl.split(model), feeds, backend), session(model)(feeds), 0)


@pytest.mark.parametrize("index", [4, -5])
def test_a_selected_row_that_is_scattered_out_of_range_is_an_error(index, backend):
    pipeline = wl.split(parse(SIGNATURE, SELECT + SCATTERS["elements that add up"], NUMBERS))
    feeds = feeds_for([0, 1, 1])
    feeds["k"][1, 2] = index
    with pytest.raises(wl.ShapeError, match="-4 to 3"):
        wl.run(pipeline, feeds, backend)


def test_a_model_that_needs_every_element_fails_without_them(backend):
    model = parse(SIGNATURE, SELECT + "y = Concat<axis=1>(r, x)", NUMBERS)
    pipeline, feeds = wl.split(model), feeds_for([1, 1, 1])
    assert len(pipeline.steps) == 1
    assert_close(wl.run(pipeline, feeds, backend), session(model)(feeds), 0)
    with pytest.raises(wl.ShapeError, match="needs_every_element_true"):
        wl.run(pipeline, feeds_for([1, 0, 1]), backend)

"""A lowering that is right only for some values gives the right result or an error, never a plausible number."""

import numpy as np
import pytest
from support import assert_close, parse, random_feeds, session

import webnn_lab as wl
from lowering.test_attention import embedding, feeds_of, grouped, rotary

LIMITS = pytest.mark.parametrize("limits", ["chromium", "coreml"])


def large_bytes(*shape):
    return np.random.default_rng(len(shape)).integers(200, 256, shape, np.uint8)


@LIMITS
@pytest.mark.parametrize(("declared", "terms"), [("257", 257), ("4001", 4001), ("20001", 20001), ("K", 30001)])
def test_long_sums_of_products_of_bytes_are_exact(declared, terms, limits, backend):
    signature = f"(uint8[2, {declared}] x, uint8[{declared}, 3] w) => (y, negative)"
    model = parse(signature, "y = MatMulInteger(x, w) negative = MatMulInteger(x, w, top)", "uint8 top = {255}")
    x, w = large_bytes(2, terms), large_bytes(terms, 3)
    x[1] = 255 - x[1]
    right = {"y": x.astype(np.int32) @ w, "negative": (x.astype(np.int32) - 255) @ w}
    assert_close(wl.run(wl.convert(model, limits=limits), {"x": x, "w": w}, backend), right)


@LIMITS
def test_a_convolution_of_bytes_is_exact(limits, backend):
    model = parse("(uint8[1, 121, 4, 4] x, uint8[2, 121, 3, 3] w) => (y)", "y = ConvInteger<pads=[1, 1, 0, 0]>(x, w)")
    feeds = {"x": large_bytes(1, 121, 4, 4), "w": large_bytes(2, 121, 3, 3)}
    assert_close(wl.run(wl.convert(model, limits=limits), feeds, backend), session(model)(feeds))


def test_a_product_that_is_only_cast_to_floats_is_computed_once():
    model = parse("(uint8[N, 4096] x, uint8[4096, 3] w) => (y)", "p = MatMulInteger(x, w) y = Cast<to=1>(p)")
    assert [node.op for node in wl.convert(model).nodes].count("matmul") == 1


@LIMITS
def test_overlapping_windows_unpool_their_shared_maximum_once(limits, backend):
    window = "kernel_shape=[3], strides=[1]"
    model = parse("(float[1, 1, 6] x) => (y)", f"p, i = MaxPool<{window}>(x) y = MaxUnpool<{window}>(p, i)")
    result = wl.run(wl.convert(model, limits=limits), {"x": np.float32([[[1, 2, 9, 3, 4, 5]]])}, backend)
    assert result["y"].ravel().tolist() == [0, 0, 9, 0, 0, 5]


def case(signature, body, constants="", opset=21, **feeds):
    model = parse(f"({signature}) => (y)", body, constants, opset)
    return model, with_values(model, **feeds)


def with_values(model, **values):
    feeds = random_feeds(model, {}, (0, 0))
    return feeds | {name: np.array(value, feeds[name].dtype) for name, value in values.items()}


LAYER = "float[2, 1, 1] x, float[1, 3, 1] w, int32[1] lengths", 'y = GRU<hidden_size=1>(x, w, w, "", lengths)'
UNPOOL = "float[1, 1, 2] x, int64[1, 1, 2] ids", "y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, ids)"
TABLE = "int64[1] ids, uint8[2, 16] q, float[2, 1] s", "y = com.microsoft.GatherBlockQuantized<bits=8, block_size=16>"
ROTATING, POSITIONED = (
    grouped(options=", do_rotary=1", rest=", cos, sin"),
    grouped("S", ", do_rotary=1", ", cos, sin, ids"),
)
STEP = {"S": 1, "past": 3, "T": 4}
OUT_OF_RANGE = {
    "a sequence that is too long": (*case(*LAYER, lengths=[3]), "input lengths holds 3"),
    "a negative length": (*case(*LAYER, lengths=[-1]), "input lengths holds -1"),
    "a place beyond the unpooled result": (*case(*UNPOOL, ids=[[[0, 4]]]), "input ids holds 4"),
    "a row of a quantised table": (*case(TABLE[0], f"{TABLE[1]}(q, ids, s)", ids=[2]), "input ids holds 2"),
    "a target of a loss": (
        *case("float[1, 3] x, int64[1] ids", "y = SoftmaxCrossEntropyLoss<ignore_index=-100>(x, ids)", ids=[3]),
        "ids holds 3",
    ),
    "a token id": (embedding(), with_values(embedding(), ids=[[0, 5, 1]]), "input ids holds 5"),
    "a negative token id": (embedding(), with_values(embedding(), ids=[[0, -1, 1]]), "input ids holds -1"),
    "a rotary position": (rotary(), with_values(rotary(), ids=[[0, 1, 5, 1, 1]]), "input ids holds 5"),
    "more keys than the cache holds": (grouped(), feeds_of(grouped(), [4], **STEP), "input last holds 4"),
    "fewer keys than queries": (grouped(), feeds_of(grouped(), [0], S=2, past=3, T=5), "input last holds 0"),
    "a key beyond the rotary table": (ROTATING, feeds_of(ROTATING, [12], S=1, past=20, T=4), "input last holds 12"),
    "a given position": (POSITIONED, feeds_of(POSITIONED, [3], [[12]], **STEP), "ids.* holds 12"),
}


@LIMITS
@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_what_onnxruntime_rejects_is_an_error_that_names_the_input(name, limits, backend):
    model, feeds, message = OUT_OF_RANGE[name]
    if "quantised" not in name:  # recent releases of that kernel give zeros instead
        real = session(model)
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            real(feeds)
    with pytest.raises(wl.LabError, match=message):
        wl.run(wl.convert(model, limits=limits), feeds, backend)


BEYOND_FLOAT32 = {
    "Pow of integers": (*case("int32[1] x, float[1] p", "y = Pow(x, p)", x=[4097], p=[2]), 4097**2),
    "the parity of an exponent": (*case("float[1] x, int64[1] p", "y = Pow(x, p)", x=[-1], p=[2**24 + 1]), -1),
    "a wide exponent": (*case("int32[1] x, int64[1] p", "y = Pow(x, p)", x=[0], p=[2**32]), 0),
    "Shrink": (*case("int32[1] x", "y = Shrink<bias=2.0>(x)", x=[2**24 + 3]), 2**24 + 1),
    "a norm": (*case("int64[2] x", "y = ReduceL2(x)", x=[3 * 2**31, 4 * 2**31]), 5 * 2**31),
    "a norm of int32": (*case("int32[2] x", "y = ReduceL2(x)", x=[30_000_003, 40_000_004]), 50_000_005),
    "a mean": (*case("int32[2] x", "y = ReduceMean(x)", x=[2**25 + 1, 2**25 + 5]), 2**25 + 3),
    "a mean whose sum overflows": (*case("int32[2] x", "y = ReduceMean(x)", x=[2**31 - 1, 2**31 - 3]), 2**31 - 2),
    "a mean of int64": (*case("int64[2] x", "y = ReduceMean(x)", x=[2**62, 2**62]), 2**62),
    "a product": (*case("int32[1, 1] x", "y = MatMul(x, x)", x=[[4097]]), 4097**2),
    "a remainder": (*case("int64[1] x", "y = Mod(x, k)", "int64 k = {7}", x=[-(2**40) - 1]), (-(2**40) - 1) % 7),
    "a cast to 16 bits": (*case("int64[1] x", "a = Cast<to=5>(x) y = Cast<to=6>(a)", x=[2**40 + 70_000]), 4464),
    "ArgMax": (*case("int64[2] x", "y = ArgMax(x)", x=[2**40, 2**40 + 1]), 1),
    "TopK": (
        *case("int32[3] x", "v, i = TopK(x, k) y = ReduceMin(v)", "int64[1] k = {2}", x=[2**30, 2**30 + 2, 2**30 + 1]),
        2**30 + 1,
    ),
    "a running product": (
        *case("int32[2] x", "p = CumProd(x, a) y = ReduceMax(p)", "int64 a = {0}", 26, x=[4097, 4099]),
        4097 * 4099,
    ),
    "padding": (*case("int32[1] x", "p = Pad(x, a) y = ReduceMax(p)", "int64[2] a = {1, 1}", x=[2**30 + 1]), 2**30 + 1),
}


@LIMITS
@pytest.mark.parametrize("name", BEYOND_FLOAT32)
def test_large_integers_are_right_or_an_error(name, limits, backend):
    model, feeds, right = BEYOND_FLOAT32[name]
    graph = wl.convert(model, limits=limits)
    try:
        outcome = wl.run(graph, feeds, backend)["y"].item()
    except wl.LabError as error:
        outcome = right if "must stay from" in str(error) else error
    assert outcome == right

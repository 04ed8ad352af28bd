"""TopK: the values and the order of ties are onnxruntime's, in memory near linear in the axis."""

import math

import numpy as np
import pytest
from support import assert_close, fault, parse

import webnn_lab as wl
from lowering.agreement import assert_agrees


def with_ties(feeds):
    return {name: np.round(x * 3).astype(x.dtype) for name, x in feeds.items()}


def top(signature, k, options=""):
    return parse(f"({signature}) => (y, j)", f"y, j = TopK{options}(x, k)", f"int64[1] k = {{{k}}}")


@pytest.mark.parametrize(
    ("signature", "k", "options"),
    [
        ("float[B, N] x", 5, ""),
        ("float[N, B, 2] x", 7, "<axis = 0, largest = 0>"),
        ("float[B, N] x", 1, "<largest = 0>"),
        ("float[B, 7] x", 7, ""),
        ("float16[B, 333] x", 9, ""),
        ("int32[B, N] x", 6, ""),
        ("int64[B, 131] x", 30, "<largest = 0>"),
    ],
)
def test_ties_keep_their_order(signature, k, options, backend):
    sizes = [{"B": 1, "N": 7}, {"B": 2, "N": 70001}, {"B": 3, "N": 257}]
    assert_agrees(top(signature, k, options), backend, sizes, 0, with_ties)


@pytest.mark.parametrize("count", ["Shape(z)", "Shape<start = 1>(x)", "Min(n, most)"])
def test_k_may_be_open(count, backend):
    body = f"n = Shape<start = 1>(x) k = {count} y, j = TopK(x, k)"
    model = parse("(float[2, N] x, float[K] z) => (y, j)", body, "int64[1] most = {20}")
    assert_agrees(model, backend, [{"N": 1, "K": 1}, {"N": 18, "K": 17}, {"N": 301, "K": 6}], 0, with_ties)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", ["float", "int32"])
def test_the_worst_values_still_beat_the_filling(dtype, largest, backend):
    def extremes(feeds):
        worst = np.full(feeds["x"].shape, -math.inf if dtype == "float" else -(2**31), feeds["x"].dtype)
        worst[:, -2] = np.finfo(np.float32).min if dtype == "float" else 1 - 2**31
        return {"x": worst if largest else -1 - worst}

    model = top(f"{dtype}[B, 201] x", 3, f"<largest = {largest}>")
    assert_agrees(model, backend, [{"B": 2}], 0, extremes, ["spec"])


@pytest.mark.long
def test_a_long_axis_is_sorted_whole(backend):
    assert_agrees(top("float[B, 3000] x", 3000), backend, [{"B": 2}], 0, with_ties, ["spec"])


@pytest.mark.long
def test_the_sizes_of_real_models(backend):
    assert_agrees(fault("topk_logits"), backend, [{"n": 2}], 0, targets=["spec"])
    assert_agrees(top("float[1, N] x", 300), backend, [{"N": 672_000}], 0, targets=["spec"])


@pytest.mark.parametrize(("size", "k"), [(49_152, 50), (672_000, 300), (20_000_000, 300), (4096, 4096)])
def test_no_tensor_is_much_larger_than_the_axis(size, k):
    graphs = [wl.convert(top(f"float[1, {size}] x", k))]
    if k < size:
        graphs.append(wl.convert(top("float[1, N] x", k)).specialize({"N": size}))
    for graph in graphs:
        assert max(math.prod(x.shape) for node in graph.nodes for x in node.outputs) <= 2.2 * size


def test_the_reported_case_of_nan(backend):
    result = wl.run(wl.convert(fault("topk_nan")), {"x": np.float32([1, np.nan, 3, 2])}, backend)
    np.testing.assert_array_equal(result["y"], [np.nan, 3])
    assert result["i"].tolist() == [1, 2]


@pytest.mark.parametrize("limits", ["chromium", "coreml"])
@pytest.mark.parametrize(
    ("dtype", "size", "k", "largest"),
    [
        ("float", 9, 1, 0),
        ("float16", 9, 9, 1),
        ("float", 301, 6, 1),
        ("float", 301, 6, 0),
        pytest.param("float", 2100, 600, 0, marks=pytest.mark.long),
    ],
)
def test_nan_comes_first_in_every_method(dtype, size, k, largest, limits, backend):
    x = np.random.default_rng(0).normal(size=(3, size)).astype("float16" if dtype == "float16" else "float32")
    x[0, [2, 3, size - 1]], x[1] = np.nan, np.nan
    graph = wl.convert(top(f"{dtype}[3, {size}] x", k, f"<largest = {largest}>"), limits=limits)
    result = wl.run(graph, {"x": x}, backend)
    order = np.argsort(np.nan_to_num(-x if largest else x, nan=-np.inf), axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(result["j"], order)
    np.testing.assert_array_equal(result["y"], np.take_along_axis(x, order, 1))


@pytest.mark.parametrize("limits", ["chromium", "coreml"])
def test_the_extreme_of_a_row_with_nan_is_that_of_numpy(limits, backend):
    body = "a = ArgMax<axis=1, keepdims=0>(x) i = ArgMin<axis=1, keepdims=0>(x) h = Hardmax(x)"
    x = np.float32([[1, np.nan, 3, 2], [np.nan] * 4, [4, 0, np.nan, np.nan], [-np.inf] * 4, [0, 5, -1, 2]])
    right = {"a": x.argmax(1), "i": x.argmin(1), "h": np.eye(4, dtype=np.float32)[x.argmax(1)]}
    graph = wl.convert(parse("(float[N, 4] x) => (a, i, h)", body), limits=limits)
    assert_close(wl.run(graph, {"x": x}, backend), right, 0)

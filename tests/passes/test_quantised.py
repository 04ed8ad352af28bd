"""Quantised weights take the form that each back end runs fast, and are stored once."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import assert_close, fixture, parse, random_feeds, session

import webnn_lab as wl
from webnn_lab.webnn.limits import read_limits

RANDOM = np.random.default_rng(0)
DIMS = {"B": 2, "S": 3}
ROWS, WIDTH = 300, 64
PACKED = RANDOM.integers(0, 256, (ROWS, 2, 16), np.uint8)
SCALES = RANDOM.normal(size=(ROWS, 2)).astype(np.float32)
PRODUCT = f"com.microsoft.MatMulNBits<K={WIDTH}, N={ROWS}, bits=4, block_size=32{{}}>"


def model_of(inputs, body, **constants):
    model = parse(f"({inputs}) => (float y)", body)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
    return model


def tied(attributes=""):
    """As onnxruntime-genai's builder writes a tied embedding."""
    body = f"""
        table = Reshape(q, rows)
        embedded = com.microsoft.GatherBlockQuantized<block_size=32>(table, x, s)
        h = Tanh(embedded)
        y = {PRODUCT.format(attributes)}(h, q, s)
    """
    return model_of("int64[B, S] x", body, q=PACKED, s=SCALES, rows=np.array([ROWS, 32]))


def stored_bytes(graph):
    return sum(x.weight.nbytes for x in graph.constants)


def optimised_operators(proto, folder):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    ort.InferenceSession(proto.SerializeToString(), options)
    return [node.op_type for node in onnx.load(folder / "optimised.onnx").graph.node]


@pytest.mark.parametrize("limits", ["chromium", "windows-ml", "coreml"])
def test_a_tied_quantised_embedding_is_stored_once(limits, backend):
    model = tied()
    graph, feeds = wl.convert(model, limits=limits), random_feeds(model, DIMS, (0, ROWS - 1))
    assert stored_bytes(graph) < 1.1 * (PACKED.nbytes + SCALES.nbytes)
    assert_close(wl.run(graph, feeds, backend), session(model)(feeds), 2e-5)


def test_a_tied_float_embedding_is_stored_once(backend):
    table = RANDOM.normal(size=(ROWS, WIDTH)).astype(np.float32)
    model = model_of("int64[B, S] x", "h = Gather(w, x) t = Transpose(w) y = MatMul(h, t)", w=table)
    graph, feeds = wl.convert(model), random_feeds(model, DIMS, (0, ROWS - 1))
    assert stored_bytes(graph) == table.nbytes
    assert_close(wl.run(graph, feeds, backend), session(model)(feeds), 2e-5)


@pytest.mark.parametrize("limits", ["windows-ml", "coreml", "spec"])
def test_other_limits_get_a_dequantisation_straight_into_matmul(limits):
    graph = wl.convert(tied(), limits=limits)
    (product,) = [node for node in graph.nodes if node.op in ("matmul", "gemm")]
    assert product.op == "matmul" and product["b"].node.op == "dequantizeLinear"
    assert [x.dims for x in product["b"].node.operands] == [(WIDTH, ROWS), (2, ROWS), (2, ROWS)]


@pytest.mark.parametrize("limits", ["chromium", "windows-ml"])
@pytest.mark.parametrize("target", ["spec", "proposal"])
def test_onnxruntime_fuses_every_product_of_a_saved_graph(limits, target, tmp_path):
    for model, count in ((tied(), 1), (fixture("models/llama_gqa_int4.onnx"), 7)):  # its other four reach no output
        graph = wl.read_graph(wl.convert(model, target=target, limits=limits).save(tmp_path / "m.webnn"))
        fused = optimised_operators(graph.to_onnx(), tmp_path).count("MatMulNBits")
        assert fused == count


@pytest.mark.parametrize(("attributes", "rounds"), [("", False), (", accuracy_level=4", True)])
def test_a_timed_run_rounds_activations_only_if_the_model_does(attributes, rounds, tmp_path):
    from webnn_lab.backend.native import NativeSession

    graph = wl.read_graph(wl.convert(tied(attributes)).save(tmp_path / "m.webnn"))
    feeds = random_feeds(tied(), DIMS, (0, ROWS - 1))
    assert graph.provenance.rounds_activations == rounds
    with NativeSession(graph, optimize=True) as timed:
        assert_close(timed.run(feeds), session(tied())(feeds), 2e-2 if rounds else 2e-5)


def test_zero_points_that_are_floats(backend):
    zeros = RANDOM.uniform(0, 15, (ROWS, 2)).astype(np.float32)
    body = f"y = {PRODUCT.format('')}(x, q, s, z)"
    model = model_of(f"float[B, S, {WIDTH}] x", body, q=PACKED, s=SCALES, z=zeros)
    feeds = random_feeds(model, DIMS)
    assert_close(wl.run(wl.convert(model), feeds, backend), session(model)(feeds), 2e-5)


def dequantised(dtype, attributes, scales):
    low, high = (0, 256) if dtype == "uint8" else (-128, 128)
    shape = (6, 5, 8)
    body = f"w = DequantizeLinear<{attributes}>(q, s, z) y = MatMul(x, w)"
    q, z = (RANDOM.integers(low, high, size).astype(dtype) for size in (shape, scales))
    return model_of("float[S, 5] x", body, q=q, z=z, s=RANDOM.uniform(0.5, 1, scales).astype(np.float32))


@pytest.mark.parametrize("budget", [0, 1 << 30])
@pytest.mark.parametrize(
    "model",
    [
        tied(),
        dequantised("int8", "axis=0", ()),
        dequantised("uint8", "axis=2", (8,)),
        dequantised("int8", "axis=1", (5,)),
        dequantised("uint8", "axis=0, block_size=3", (2, 5, 8)),
        dequantised("int8", "axis=2, block_size=4", (6, 5, 2)),
    ],
)
def test_weights_are_right_within_the_budget_and_beyond_it(model, budget, browser, monkeypatch):
    monkeypatch.setattr("webnn_lab.passes.chromium.expansion.EXPANSION_BUDGET", budget)
    graph, feeds = wl.convert(model), random_feeds(model, DIMS, (0, ROWS - 1))
    said = graph.mismatches.webnn.str.contains("expanded to floats once" if budget else "unpacked at every dispatch")
    assert said.sum() == 1 and "$dequantized(builder" in graph.to_js()
    assert_close(wl.run(graph, feeds, browser), session(model)(feeds), 2e-5)


def test_weights_for_integer_kernels_are_not_expanded():
    body = "i = QuantizeLinear(x, s) f = DequantizeLinear(i, s) w = DequantizeLinear(q, s) y = MatMul(f, w)"
    module = wl.convert(model_of("float[S, 300] x", body, q=PACKED[:, 0], s=np.float32(0.5))).to_js()
    assert module.count("builder.dequantizeLinear(") == 2 and "$dequantized" not in module


def test_the_export_has_the_workarounds_unless_the_limits_leave_them_out():
    model = parse("(float[N] x) => (float y)", "y = Softplus(x)")
    graph, feeds = wl.convert(model), random_feeds(model, {"N": 3})
    for form in (graph, graph.specialize({"N": 3}), wl.convert(model, target="proposal")):
        assert "Abs" in [node.op_type for node in form.to_onnx().graph.node]
        assert_close(wl.run(form, feeds), session(model)(feeds))
    timed = wl.convert(model, limits=read_limits("chromium").without_workarounds())
    assert [node.op_type for node in timed.to_onnx().graph.node] == ["Softplus"]


@pytest.mark.parametrize("product", ["Gemm(x, w)", "Gemm<transA=1, transB=1>(w, x)"])
@pytest.mark.parametrize("axis", [0, 1])
def test_gemm_of_weights_with_a_scale_for_each_row_or_column(product, axis, backend):
    q = RANDOM.integers(-9, 9, (2, 4), np.int8)
    scales = RANDOM.uniform(0.1, 1, q.shape[axis]).astype(np.float32)
    model = model_of("float[3, 2] x", f"w = DequantizeLinear<axis={axis}>(q, s) y = {product}", q=q, s=scales)
    feeds = random_feeds(model, {})
    assert_close(wl.run(wl.convert(model), feeds, backend), session(model)(feeds), 2e-5)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_weight_that_layers_share_is_stored_once(optimize):
    matrix = RANDOM.normal(size=(WIDTH, WIDTH)).astype(np.float32)
    body = "p = MatMul(x, w) h = Add(p, bias) v = Identity(w) q = MatMul(h, v) y = Add(q, bias)"
    model = model_of("float[B, S, 64] x", body, w=matrix, bias=matrix[0])
    graph, feeds = wl.convert(model, optimize=optimize), random_feeds(model, DIMS)
    assert stored_bytes(graph) == matrix.nbytes + matrix[0].nbytes
    assert_close(wl.run(graph, feeds), session(model)(feeds), 2e-5)

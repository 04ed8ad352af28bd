"""Interchange with pywebnn 0.5.12, in both directions. The long tests run that release itself."""

import json
import re

import conformance
import numpy as np
import pytest
from support import MINILM, assert_close, fixture, fixture_index, hub, parse, random_feeds, session, shared, shared_json

import webnn_lab as wl
from webnn_lab.formats.names import Names

X = np.random.default_rng(0).normal(size=(1, 2, 4, 4)).astype(np.float32)


def saved_by_pywebnn(name):
    return fixture(f"pywebnn/pywebnn_saved_{name}.webnn")


def test_empty_options_mean_the_default():
    x = np.arange(72, dtype=np.float32).reshape(1, 2, 6, 6)
    for path in (saved_by_pywebnn("maxpool"), fixture("pywebnn/rustnn_empty_options.webnn")):
        assert_close(wl.run(path, {"x": x}), {"y": x[:, :, 1::2, 1::2]})
    x = x.ravel()[:12].reshape(3, 4)
    assert_close(wl.run(saved_by_pywebnn("transpose"), {"x": x}), {"y": x.T})
    assert_close(wl.run(saved_by_pywebnn("squeeze"), {"x": x[:1]}), {"y": x[0]})


def test_an_operand_by_the_builders_index():
    constants = json.loads(saved_by_pywebnn("gemm_c").read_text())["consts"]
    w, c = (np.frombuffer(bytes(constants[f"operand_{i}"]["init"]["bytes"]), np.float32) for i in (1, 2))
    x = X.ravel()[:12].reshape(3, 4)
    assert_close(wl.run(saved_by_pywebnn("gemm_c"), {"x": x}), {"y": x @ w.reshape(4, 2) + c})


def test_an_operand_by_the_loaders_index(tmp_path):
    text = """webnn_graph "g" v2 { inputs { x: f32[1, 1]; } consts { w: f32[1, 1] @scalar(2); c: f32[] @scalar(5); }
        nodes { [t] = gemm(x, w, c=1); [y] = reduceSum(t, axes=[]); } outputs { y; } }"""
    (tmp_path / "g.webnn").write_text(text)
    assert wl.run(tmp_path / "g.webnn", {"x": [[3]]})["y"].tolist() == [[11]]
    (tmp_path / "g.webnn").write_text(text.replace("c=1", "c=9"))
    with pytest.raises(wl.FormatError, match="index 9, but the graph has none"):
        wl.read_graph(tmp_path / "g.webnn")


def test_a_value_that_pywebnn_does_not_save_is_called_its_gap(tmp_path):
    (tmp_path / "g.webnn").write_text(saved_by_pywebnn("squeeze").read_text().replace('"squeeze"', '"reshape"'))
    with pytest.raises(wl.FormatError, match=r"reshape lacks its newShape.*gap in pywebnn"):
        wl.read_graph(tmp_path / "g.webnn")


def test_the_dialect_computes_the_same_and_leaves_the_default_alone(tmp_path):
    graph = wl.convert("tiny_transformer", {"batch_size": 2, "sequence_length": 5})
    plain = graph.save(tmp_path / "plain.webnn").read_text()
    text = graph.save(tmp_path / "g.webnn", dialect="pywebnn").read_text()
    named = r'\b(label|c|scale|bias)="'
    assert re.search(named, plain) and not re.search(named, text)
    assert wl.compare("tiny_transformer", wl.read_graph(tmp_path / "g.webnn")).ok
    assert graph.save(tmp_path / "plain.webnn").read_text() == plain


def test_what_pywebnn_cannot_run_is_refused_and_nothing_is_written(tmp_path):
    b = wl.Builder()
    wide = b.build({"y": b.reduceSum(b.input("x", "uint64", [2]))})
    for graph, dialect, message in [
        (wl.convert("tiny_transformer"), "pywebnn", r"input_ids is .*specialize"),
        (wide, "pywebnn", "no reduceSum for uint64"),
        (wide, "pywebn", "Did you mean 'pywebnn'"),
    ]:
        with pytest.raises(wl.FormatError, match=message):
            graph.save(tmp_path / "g.webnn", dialect=dialect)
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "g.safetensors").touch()
    with pytest.raises(wl.FormatError, match=r"would read .*g\.safetensors"):
        wl.convert("tiny_unet", {"batch": 1, "height": 8, "width": 8}).save(tmp_path / "g.webnn", dialect="pywebnn")


def run_there(pywebnn, graph, feeds, path, **options):
    """pywebnn knows inputs and outputs by their identifiers in the file, and has no empty inputs."""
    graph.save(path, dialect="pywebnn", **options)
    names = Names(graph).operands
    given = {names[x]: feeds[name].astype(x.dtype) for name, x in graph.inputs.items() if feeds[name].size}
    outputs, types = pywebnn(given, run=path), graph.types(graph.outputs)
    return {name: outputs[names[x]].astype(types[name]) for name, x in graph.outputs.items()}


@pytest.mark.long
def test_minilm_runs_in_pywebnn(pywebnn, tmp_path):
    model, dims = hub(*MINILM), {"batch_size": 2, "sequence_length": 16}
    feeds = wl.make_feeds(model, dims)
    outputs = run_there(pywebnn, wl.convert(model, dims), feeds, tmp_path / "m.webnn")
    assert_close(outputs, session(model.path)(feeds), 1e-5)


@pytest.mark.long
@pytest.mark.parametrize(
    "name, file, options",
    [
        ("tiny_unet", "m.json", {}),
        ("tiny_decoder", "m.webnn", {"inline_weights": True}),
        ("models/resnet_torchscript.onnx", "m.webnn", {"weights": "m.safetensors"}),
        ("models/llama_gqa_int4.onnx", "m.webnn", {}),
        ("models/swin_dynamo.onnx", "m.webnn", {}),
    ],
)
def test_models_run_in_pywebnn(name, file, options, pywebnn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = wl.load(fixture(name) if "/" in name else name)
    dims = wl.infer(model).constraints.example({"past_sequence_length": 0} if name == "tiny_decoder" else None)
    feeds = wl.make_feeds(model, dims)
    outputs = run_there(pywebnn, wl.convert(model).specialize(dims), feeds, tmp_path / file, **options)
    tolerance = fixture_index("models")["llama_gqa_int4"]["tolerance"] if "int4" in name else 1e-4
    assert_close(outputs, session(model.to_proto())(feeds), tolerance)


@pytest.mark.long
@pytest.mark.parametrize(
    "signature, body, constants",
    [
        ("(int64[99] x, int64[99] z) => (int64 y)", "t = Mul(x, x) y = Div(t, z)", ""),
        ("(int32[99] x, int32[99] z) => (int32 y)", "t = Mul(x, x) y = Sub(t, z)", ""),
        ("(float16[9, 9] x) => (int64 y)", "t = Tanh(x) y = ArgMax<axis = 0>(t)", ""),
        ("(float16[9, 9] x) => (int64 y)", "t = Pow(x, k) y = ArgMin<axis = 1>(t)", "float16 k = {16384}"),
        ("(int32[99] x, int32[99] z) => (int32 y)", "y = BitwiseXor(x, z)", ""),
        ("(int32[3, 4] x) => (int32 y)", "t = Pow(x, k) y = Trilu<upper = 0>(t)", "int32 k = {2}"),
        ("(float[1, 2, 4, 6] x) => (float y)", "y = Resize(x, , s)", "float[4] s = {1, 1, 1.25, 0.5}"),
        ("(float[2, 3] x) => (float y)", "t = Pad(x, p, v) y = Softmax(t)", "int64[4] p={0,1,0,2}, float v={-inf}"),
    ],
)  # fmt: skip
def test_what_pywebnn_would_get_wrong(signature, body, constants, pywebnn, tmp_path):
    model = parse(signature, body, constants)
    feeds = random_feeds(model, {}, (-40000, 40000))
    assert_close(run_there(pywebnn, wl.convert(model), feeds, tmp_path / "g.webnn"), session(model)(feeds), 1e-6)


NOT_HELD = {
    "it is refused": ("", r"pywebnn 0\.5\.12 cannot run this graph"),
    "the specification forbids the vector": ("uantizeLinear.*uint4", "scale must have the input's rank"),
    "onnxruntime and Chromium miss the value too": ("l2Pool2d.*(roundingType=ceil|ignores options.round)", "wrong"),
    "rounding leaves it 38 units off, as on our cpu back end": (r"options.axis=0 \+ gelu", "off by 38 ULP"),
}


@pytest.mark.long
def test_the_conformance_vectors_in_pywebnn(pywebnn, tmp_path, monkeypatch):
    monkeypatch.setattr(wl, "run", lambda graph, feeds, _: run_there(pywebnn, graph, feeds, tmp_path / "g.webnn"))
    files = sorted(shared("conformance").glob("*.json"))
    vectors = [vector for file in files for vector in shared_json(f"conformance/{file.name}")["tests"]]
    failures = [(vector["name"], why) for vector in vectors if (why := conformance.failure(vector, "pywebnn"))]
    print("pywebnn", len(vectors) - len(failures), "of", len(vectors))
    known = NOT_HELD.values()
    assert [(n, why) for n, why in failures if not any(re.search(a, n) and re.search(b, why) for a, b in known)] == []
    assert len(failures) <= 0.01 * len(vectors)


def weights(*shape):
    return f"b.constant(np.linspace(0.5, 2, {int(np.prod(shape))}, dtype='float32').reshape({shape}))"


@pytest.mark.long
@pytest.mark.parametrize(
    "call",
    [
        f"b.conv2d(b.relu(x), {weights(2, 2, 3, 3)}, pads=[1, 0, 1, 0], bias={weights(2)})",
        f"b.conv_transpose2d(x, {weights(2, 1, 2, 2)}, strides=[2, 2], bias={weights(1)})",
        f"b.batch_normalization(x, {weights(2)}, {weights(2)}, scale={weights(2)}, bias=b.neg({weights(2)}))",
        f"b.layer_normalization(x, bias={weights(4, 4)}, scale=b.exp({weights(4, 4)}), axes=[2, 3])",
        f"b.instance_normalization(x, scale={weights(2)})",
        "b.layer_normalization(x, scale=v, axes=[3])",
        "b.global_average_pool(b.max_pool2d(x, [2, 2]))",
        "b.unsqueeze(b.squeeze(b.transpose(x)), [0])",
        "b.add(b.reduce_sum(x, axes=[]), b.reduce_max(x))",
        "b.where_(b.greater(x, b.clamp(x, 0, 1)), b.elu(x), b.hard_sigmoid(b.clamp(x)))",
        "b.gather(b.triangular(x, True, 1), b.constant(np.int32([3, 0])), axis=2)",
    ],
)
def test_we_compute_what_pywebnn_saved(call, pywebnn, tmp_path):
    feeds = {"x": X, "v": X[0, 0, 0]} if "=v" in call else {"x": X}
    expected = pywebnn(feeds, build=call, save=tmp_path / "g.webnn")["y"].astype(np.float32)
    assert_close(wl.run(tmp_path / "g.webnn", feeds), {"y": expected}, 1e-5)


@pytest.mark.long
@pytest.mark.parametrize(
    "call, message",
    [
        ("b.reshape(x, [32])", "newShape.*gap in pywebnn"),
        ("b.softmax(x, 1)", "axis.*gap in pywebnn"),
        ("b.concat([x, x], 1)", "axis.*gap in pywebnn"),
        ("b.cast(x, 'int32')", "dataType.*gap in pywebnn"),
        ("b.slice(x, [0, 0, 0, 0], [1, 1, 2, 2])", "starts and sizes.*gap in pywebnn"),
        ("b.layer_normalization(x, scale=v, bias=u, axes=[3])", "does not save their order"),
    ],
)
def test_what_pywebnn_left_out_is_not_guessed(call, message, pywebnn, tmp_path):
    pywebnn({"x": X, "v": X[0, 0, 0], "u": X[0, 0, 1]}, build=call, save=tmp_path / "g.webnn")
    with pytest.raises(wl.FormatError, match=message):
        wl.read_graph(tmp_path / "g.webnn")

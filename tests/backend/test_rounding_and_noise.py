"""`compare` on models that quantise their activations or draw random numbers."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support import fault, fixture, hub, parse

import webnn_lab as wl

FIXTURES = ["zoo/lstm_vad_ts_q8", "models/llama_gqa_int4"]
FIXTURES += [pytest.param(f"zoo/mobilenetv2_ts_{form}", marks=pytest.mark.long) for form in ("qdq", "qop")]
ROUND = "q, s, z = DynamicQuantizeLinear(x) d = DequantizeLinear(q, s, z)"


def scaled(model, factor):
    """The model with its first output multiplied."""
    proto = wl.load(model).to_proto()
    name = proto.graph.output[0].name
    for node in proto.graph.node:
        for names in (node.input, node.output):
            names[:] = ["unscaled" if each == name else each for each in names]
    proto.graph.initializer.append(numpy_helper.from_array(np.float32(factor), "factor"))
    proto.graph.node.append(helper.make_node("Mul", ["unscaled", "factor"], [name]))
    return proto


@pytest.mark.parametrize("factor", [1.2, 1.001])
def test_a_model_that_rounding_hardly_moves_gets_hardly_any_allowance(factor, backend):
    model = parse("(float[8, 16] x) => (float[] y)", f"{ROUND} y = Relu(d)")
    assert wl.compare(model, backends=backend).ok
    assert wl.compare(model, wl.convert(scaled(model, factor)), backends=backend).verdict[0] == "differs"


@pytest.mark.parametrize("name", FIXTURES)
def test_quantised_exports_agree_only_with_their_own_conversion(name, backend):
    path = fixture(f"{name}.onnx")
    assert wl.compare(path, backends=backend, seed=1).ok
    assert wl.compare(path, wl.convert(scaled(path, 1.2)), backends=backend, seed=1).verdict[0] == "differs"


@pytest.mark.long
def test_quantised_minilm_agrees_only_with_its_own_conversion(backend):
    model = hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    options = {"sizes": {"batch_size": 2, "sequence_length": 128}, "backends": backend}
    assert wl.compare(model, **options).ok
    assert wl.compare(model, wl.convert(scaled(model, 1.2)), **options).verdict[0] == "differs"


def at_a_tie(tail, kind="float"):
    """The first element lies halfway between two steps. The second model rounds it the other way."""
    body = f"a = Add(x, shift) q = QuantizeLinear(a, one) d = DequantizeLinear(q, one) {tail}"
    constants = "float one = {1}, float shift = "
    model, other = (parse(f"(float[3] x) => ({kind}[] y)", body, constants + k) for k in ("{0}", "{0.00001}"))
    return wl.compare(model, wl.convert(other), feeds={"x": np.float32([100.5, 101, 30])})


@pytest.mark.parametrize(("tail", "kind"), [("y = Identity(d)", "float"), ("y = Identity(q)", "uint8")])
def test_a_tie_may_fall_either_way(tail, kind):
    result = at_a_tie(tail, kind)
    assert result.ok and result.absolute_error[0] == result.reference_error[0] == 1


@pytest.mark.parametrize(("tail", "kind"), [("y = Sin(d)", "float"), ("y = ArgMax(d)", "int64")])
def test_a_model_that_magnifies_a_tie_is_inconclusive(tail, kind):
    result = at_a_tie(tail, kind)
    assert not result.ok and result.verdict[0] == "inconclusive" and "y is inconclusive" in result.headline()


def test_a_random_output_is_not_comparable_and_the_others_are(backend, tmp_path):
    model = fault("multinomial_compare")
    result = wl.compare(model, wl.split(model), sizes={"batch": 9}, backends=backend)
    assert dict(zip(result.output, result.verdict)) == {
        "version_number": "equal",
        "act": "not comparable",
        "best": "equal",
    }
    assert result.ok and result.agrees.isna().tolist() == [False, True, False]
    assert "act is not comparable" in repr(result) and "not comparable" in result._repr_html_()
    wl.save_results(result, tmp_path / "r.json")
    assert wl.load_results(tmp_path / "r.json").headline() == result.headline()
    model.graph.node[-1].op_type = "ArgMin"
    assert not wl.compare(fault("multinomial_compare"), wl.split(model), backends=backend).ok


def test_only_what_depends_on_unshared_numbers_is_not_comparable():
    body = """m = Multinomial(x) f = Cast<to=1>(m) later = Add(f, x) s = Shape(m) size = Cast<to=1>(s)
        r = RandomNormalLike(x) noisy = Add(r, x)"""
    model = parse("(float[n, 3] x) => (float[] later, float[] size, float[] noisy)", body)
    result = wl.compare(model, wl.split(model))
    assert result.verdict.tolist() == ["not comparable", "equal", "equal"]
    assert result.ok and not result[result.output == "later"].ok


def test_a_dropout_that_is_not_training_is_compared():
    model = parse("(float[n] x) => (float[] y)", "y = Dropout(x, half, no)", "float half = {0.5}, bool no = {0}")
    assert wl.compare(model).verdict[0] == "equal"


def test_the_phase_of_an_empty_bin_is_inconclusive_and_a_spectrum_is_judged():
    """A constant signal has one bin. The others hold rounding error, whose sign is arbitrary."""
    signature, feeds = "(float[1, 15, 1] x) => (float[] y)", {"x": np.full((1, 15, 1), 0.3, np.float32)}
    signs, spectrum = (parse(signature, f"f = DFT(x) y = {op}(f)") for op in ("Sign", "Identity"))
    assert wl.compare(signs, feeds=feeds).verdict[0] == "inconclusive"
    assert wl.compare(spectrum).ok and not wl.compare(spectrum, wl.convert(scaled(spectrum, 1.001))).ok

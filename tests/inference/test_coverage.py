"""Classical machine learning, sequences of open length, folded constants, and what is said where a formula ends."""

import numpy as np
import onnx
import pytest
from support import assert_close, assert_shapes, fault, fixture, parse, random_feeds, session

import webnn_lab as wl
from webnn_lab.inference.registry import rule

TREE = """nodes_falsenodeids=[2, 0, 0], nodes_truenodeids=[1, 0, 0], nodes_featureids=[0, 0, 0],
    nodes_nodeids=[0, 1, 2], nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_treeids=[0, 0, 0],
    nodes_values=[0.0, 0.0, 0.0]"""
SVC = """classlabels_ints=[0, 1, 2, 3], vectors_per_class=[1, 1, 1, 1], rho=[0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    support_vectors=[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], kernel_params=[1.0, 0.0, 1.0],
    coefficients=[1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]"""
SIX = "[1.0, 1.0, 1.0, 1.0, 1.0, 1.0]"
CLASSICAL = [
    "y = ML.Binarizer(x)",
    "y = ML.Imputer<imputed_value_floats=[1.0]>(x)",
    "y = ML.LabelEncoder<keys_floats=[1.0], values_int64s=[3]>(x)",
    "y = ML.OneHotEncoder<cats_int64s=[0, 1, 2]>(x)",
    "y = ML.ArrayFeatureExtractor(x, picks)",
    "y = ML.FeatureVectorizer<inputdimensions=[2, 3]>(x, x)",
    "y = ML.LinearRegressor<coefficients=[1.0, 2.0, 3.0, 4.0], targets=2>(x)",
    'y = ML.SVMRegressor<coefficients=[1.0, 2.0], rho=[0.0], kernel_params=[1.0, 0.0, 1.0]>(x)',
    "l, y = ML.LinearClassifier<classlabels_ints=[0, 1], coefficients=[1.0, 2.0], intercepts=[0.5]>(x)",
    f"l, y = ML.SVMClassifier<{SVC}>(x)",
    f"l, y = ML.SVMClassifier<{SVC}, prob_a={SIX}, prob_b={SIX}>(x)",
    f"""l, y = ML.TreeEnsembleClassifier<{TREE}, classlabels_int64s=[0, 1, 2], class_ids=[0, 2], class_nodeids=[1, 2],
        class_treeids=[0, 0], class_weights=[1.0, 1.0]>(x)""",
    f"""y = ML.TreeEnsembleRegressor<{TREE}, n_targets=3, target_ids=[0, 2], target_nodeids=[1, 2],
        target_treeids=[0, 0], target_weights=[1.0, 1.0]>(x)""",
]  # fmt: skip


def agrees(model, points):
    shapes, real = wl.infer(model), session(model, everything=True)
    for sizes in points:
        tensors = real(random_feeds(model, sizes))
        assert_shapes(shapes, sizes, {name: x for name, x in tensors.items() if isinstance(x, np.ndarray)})
    return shapes


@pytest.mark.parametrize("body", CLASSICAL, ids=range(len(CLASSICAL)))
def test_classical_operator(body):
    model = parse("(float[N, 2] x) => (y)", body.replace("ML.", "ai.onnx.ml."), "int64[3] picks = {1, 0, 1}")
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    assert agrees(model, [{"N": 1}, {"N": 3}])["y"].kind == "symbolic"


def test_a_classifier_pipeline_and_its_zipmap():
    evaluated = wl.infer(fault("sklearn_classifier")).evaluate({"x_axis0": 3})
    assert (evaluated["label"], evaluated["p"]) == ((3,), (3, 2))
    (found,) = wl.infer(fault("sklearn_zipmap")).diagnostics
    assert "without ZipMap" in found.message
    schemas = [s for s in onnx.defs.get_all_schemas() if s.domain == "ai.onnx.ml"]
    assert [s.name for s in schemas if not rule.find(s.domain, s.name, 99)] == []


def test_a_loop_that_appends_to_a_sequence():
    shapes = agrees(fault("loop_sequence"), [{"N": 1}, {"N": 3}])
    assert shapes["y"].shape == ("N", 4) and shapes.diagnostics == []
    assert (shapes["q"].length, shapes["q"].each.shape) == ("N", (4,))
    assert shapes.evaluate({"N": 2})["q"] == [(4,), (4,)]


def appending(start, step, end):
    body = f"""s = Shape(x) n = Gather(s, zero) e = {start}
        q = Loop<body = b (int64 i, bool c, seq(float[]) acc) => (bool d, seq(float[]) out)
            {{ d = Identity(c) {step} }}>(n, go, e)
        y = {end}"""
    model = parse("(float[N, 4] x) => (float[] y)", body, "bool go = {1}, int64 zero = {0}, int64[1] first = {0}")
    (loop,) = [node.attribute[0].g for node in model.graph.node if node.op_type == "Loop"]
    for value in (loop.input[2], loop.output[1]):
        value.type.sequence_type.elem_type.tensor_type.ClearField("shape")
    return model


JOIN = "ConcatFromSequence<axis=0>(q)"
TWICE = "m = SequenceInsert(acc, x) out = SequenceInsert(m, x)"
FROM_LAST = "k = SequenceLength(acc) r = SequenceAt(acc, i) t = Neg(r) out = SequenceInsert(acc, t)"
GROWING = "u = Unsqueeze(i, first) r = Slice(x, first, u) out = SequenceInsert(acc, r)"


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (("SequenceConstruct(x)", TWICE, JOIN), "(2*N*N + N, 4)"),
        (("SequenceConstruct(x)", FROM_LAST, "ConcatFromSequence<axis=-1, new_axis=1>(q)"), "(N, 4, N + 1)"),
        (("SplitToSequence(x)", "out = SequenceErase(acc)", "SequenceLength(q)"), None),
        (("SequenceEmpty()", GROWING, JOIN), "unknown"),
    ],
)
def test_other_loops_over_sequences(model, formula):
    model = appending(*model)
    if formula is None:
        assert wl.infer(model)["y"].value == 0
        return
    shapes, real = wl.infer(model), session(model)
    assert formula in (str(shapes["y"].shape), shapes["y"].kind)
    for n in (1, 3):
        assert shapes.evaluate({"N": n})["y"] == real(random_feeds(model, {"N": n}))["y"].shape


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("seq(float[2]) s, int64 i", "a = SequenceAt(s, i)"),
        ("seq(float[2]) s", "a = ConcatFromSequence<axis=0>(s)"),
        ("int64[N] s", "a = ConstantOfShape(s)"),
        ("float[N] x, int64[M] s", "a = Reshape(x, s)"),
        ("float[N] x", "b, a = Relu(x)"),
    ],
)
def test_an_unknown_rank_has_one_diagnostic_where_it_begins(signature, body):
    shapes = wl.infer(parse(f"({signature}) => (float[] y)", f"{body} y = Neg(a)"))
    assert shapes["y"].kind == "unknown rank"
    assert [d.node for d in shapes.diagnostics] == [shapes.producers["a"].name]


COUNTS = {
    "ArgMax": "r = ArgMax<axis=1, keepdims=0>(table)",
    "MatMul": "m = MatMul(table, table) k = ReduceMax<keepdims=0>(m, first) r = Cast<to=7>(k)",
    "Log": "l = Log(row) k = Ceil(l) r = Cast<to=7>(k)",
    "Unique": "u = Unique(twice) r = Cast<to=7>(u)",
    "TopK": "v, r = TopK(twice, two)",
}
TABLES = "float[2, 2] table = {1, 2, 0, 3}, float[2] row = {3, 8}, float[4] twice = {1, 2, 2, 1}"


@pytest.mark.parametrize("op", COUNTS)
def test_an_operator_on_small_constants_is_folded(op):
    constants = TABLES + ", int64[1] first = {0}, int64[1] two = {2}"
    model = parse("(float[n, 3] x) => (float[] y)", f"{COUNTS[op]} y = Tile(x, r)", constants)
    assert agrees(model, [{"n": 2}])["y"].kind == "symbolic"
    feeds = random_feeds(model, {"n": 2})
    assert_close(wl.run(wl.convert(model), feeds), session(model)(feeds))


def test_one_hot_into_tile():
    assert agrees(fault("onehot_tile"), [{"n": 2}])["y"].shape == ("n", 12)
    shapes = wl.infer(fixture("zoo/sam_decoder_ts.onnx"))
    assert {info.kind for info in shapes.values()} == {"static", "symbolic"}


def test_only_data_makes_a_size_data_dependent():
    body = """e = EyeLike(x) k = CastLike(e, x) d = Dropout(k) a = NonZero(d)
        r = RandomUniformLike(e) b = NonZero(r) y = NonZero(x)"""
    shapes = wl.infer(parse("(float[n, 3] x) => (int64[] y)", body))
    assert [shapes[name].kind for name in "aby"] == ["unknown", "data-dependent", "data-dependent"]


def test_a_size_that_the_exporter_baked_in():
    shapes = wl.infer(fixture("zoo/depth_anything_ts.onnx"))
    assert any(d.kind == "baked-size" and "56, 84]" in d.message for d in shapes.diagnostics)
    model = parse("(float[n, 4] x) => (float[] y)", "y = Reshape(x, s)", "int64[3] s = {7, 2, 2}")
    (found,) = wl.infer(model).diagnostics
    assert (found.kind, found.node) == ("baked-size", "Reshape(y)") and "only 7" in found.message
    assert wl.infer(model, {"n": 7}).diagnostics == []

import numpy as np
import onnx
import pytest
from support import assert_shapes, parse, random_feeds, session

import webnn_lab as wl
from webnn_lab.inference import schemas
from webnn_lab.inference.registry import rule

TWO = "(float[N, 2] x) => (float[] y)"
GROWS = """n = Shape<end=1>(x) m = Squeeze(n)
    y, z = Loop<body = b (int64 i, bool c, float[] s) => (bool d, float[] t, float[] u)
        { d = Identity(c) t = Concat<axis=0>(s, x) u = Neg(x) }>(m, go, x)"""
CONTROL = {
    "loop": ("(float[N, 2] x) => (float[] y, float[] z)", GROWS, "bool go = {1}"),
    "scan": (
        "(float[N, 2] x) => (float[] y, float[] z)",
        "y, z = Scan<num_scan_inputs=1, scan_output_axes=[1], body = b (float[2] s, "
        "float[2] r) => (float[2] t, float[2] u)"
        " { t = Add(s, r) u = Neg(t) }>(zero, x)",
        "float[2] zero = {0, 0}",
    ),
    "sequence": (TWO, "s = SplitToSequence<axis=1>(x) t = SequenceInsert(s, x) y = ConcatFromSequence<axis=1>(t)", ""),
    "optional": (TWO, "o = Optional(x) y = OptionalGetElement(o)", ""),
    "square root": (
        TWO,
        "n = Size(x) f = Cast<to=1>(n) r = Sqrt(f) i = Cast<to=7>(r) u = Unsqueeze(i, a) y = ConstantOfShape(u)",
        "int64[1] a = {0}",
    ),
    "float scale": (TWO, "y = Resize(x, , s)", "float[2] s = {1.7, 1}"),
}


@pytest.mark.parametrize("name", CONTROL)
def test_formulas_through_control_flow_and_floats(name):
    model = parse(*CONTROL[name])
    for node in model.graph.node:
        for value in [v for a in node.attribute for v in [*a.g.input, *a.g.output] if v.name in "stu"]:
            value.type.tensor_type.ClearField("shape")
    shapes, real = wl.infer(model), session(model)
    assert shapes["y"].kind in ("symbolic", "static")
    for n in (1, 2, 7, 10, 18):
        feeds = random_feeds(model, {"N": n})
        assert_shapes(shapes, {"N": n}, expected := real(feeds))
        for key, value in wl.run(wl.convert(model, {"N": n}), feeds).items():
            np.testing.assert_allclose(value, expected[key], atol=1e-5)


def test_every_operator_has_a_rule_or_a_function():
    schemas = [s for s in onnx.defs.get_all_schemas() if s.domain == ""]
    assert [
        s.name for s in schemas if not (rule.find("", s.name, 99) or s.has_function or s.has_context_dependent_function)
    ] == []


@pytest.mark.long
def test_branches_are_listed_and_an_input_may_choose():
    body = (
        "y = If<then_branch = t () => (a) { a = Concat<axis=0>(x, x) }, else_branch = e () => (b) { b = Neg(x) }>(flag)"
    )
    shapes = wl.infer(parse("(float[N] x, bool flag) => (float[] y)", body))
    assert (str(shapes["a"].shape), str(shapes["b"].shape)) == ("(2*N,)", "(N,)")
    assert [shapes.evaluate({"N": 3} | flag)["y"] for flag in ({"flag": 1}, {"flag": 0}, {})] == [(6,), (3,), (None,)]
    assert shapes.verify().agrees.all()


def test_local_functions_and_recursion():
    model = parse(TWO, "y = custom.Twice<along=0>(x)")
    header = '<domain: "custom", opset_import: ["": 21, "custom": 1]> Twice <along> (a) => (b)'
    model.functions.append(onnx.parser.parse_function(header + " { b = Concat<axis: int = @along>(a, a) }"))
    assert str(wl.infer(model)["y"].shape) == "(2*N, 2)"
    assert wl.compare(model).ok
    model.functions[0].CopyFrom(onnx.parser.parse_function(header + " { b = custom.Twice(a) }"))
    with pytest.raises(wl.FormatError, match=str(schemas.MAX_DEPTH)):
        wl.infer(model)


def test_unknown_operator_then_a_registered_rule(monkeypatch):
    monkeypatch.setattr(rule, "entries", dict(rule.entries))
    model = parse(TWO, "u = custom.Repeat<times=3>(x) y = Relu(u) z = Neg(x)")
    shapes = wl.infer(model)
    assert (shapes["y"].shape, shapes["z"].shape) == (None, ("N", 2))
    assert "custom.Repeat" in repr(shapes) and "custom.Repeat" in shapes.explain("y")

    @wl.rule("Repeat", domain="custom")
    def repeat(c, x, *, times):
        return x.with_shape([x.shape[0] * times, *x.shape[1:]])

    assert wl.infer(model).evaluate({"N": 5})["y"] == (15, 2)


def test_four_kinds_of_not_having_sizes():
    body = "y = Squeeze(x) s = ReduceSum<keepdims=0>(x) e = Slice(x, zero, zero) d = NonZero(x)"
    shapes = wl.infer(parse(TWO, body, "int64[1] zero = {0}"))
    assert [shapes[name].shape for name in "yse"] == [None, (), (0, 2)]
    assert shapes["d"].kind == "data-dependent"
    assert [(u.kind, str(u.max)) for u in shapes.unknowns.values()] == [("data", "2*N")]
    assert [shapes.evaluate({"N": n})["y"] for n in (0, 1, 3)] == [(0, 2), (2,), (3, 2)]


def test_names_that_are_formulas_and_anonymous_sizes():
    shapes = wl.infer(
        parse(
            '(float[p] a, float[s] b, float["p + s"] c, float["n / 2", ?] d) => (float[] y)', "y = Concat<axis=0>(a, c)"
        )
    )
    assert (str(shapes["y"].shape), shapes.symbols) == ("(2*p + s,)", ["p", "s", "n / 2", "d_axis1"])
    assert shapes.evaluate({"p": 1, "s": 2, "n": 9, "d_axis1": 3})["d"] == (4, 3)
    with pytest.raises(wl.ShapeError, match=r"p \+ s = 4"):
        shapes.evaluate({"p": 1, "s": 2, "p + s": 4, "n": 9, "d_axis1": 3})


def test_bounds_simplify_and_are_enforced():
    model = parse(
        "(float[N] x, float[M] z) => (float[] y)", "y = Slice(x, a, b)", "int64[1] a = {0}, int64[1] b = {64}"
    )
    shapes = wl.infer(model, {"N": wl.Bounds(9, 60, 8), "M": wl.Bounds(max="N + 1")})
    assert shapes["y"].shape == ("N",)
    assert shapes.constraints.range("N") == (16, 56, 8)
    assert shapes.constraints.nearest({"N": 27, "M": 99}) == {"N": 24, "M": 25}
    for dims in ({"N": 20, "M": 1}, {"N": 16, "M": 18}, {"N": 0, "M": 1}):
        with pytest.raises(wl.ShapeError, match="bounds"):
            shapes.evaluate(dims)
    assert wl.infer(model, {"M": "2*N"}).evaluate({"N": np.int32(4)})["z"] == (8,)


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"batchsize": 1}, "Did you mean 'batch_size'"),
        ({"batch_size": -1}, "negative"),
        ({"batch_size": 1.5}, "whole number"),
        ({"batch_size": "seq + 1"}, "Unknown size 'seq'"),
        ({"batch_size": "batch_size + 1"}, "circle"),
    ],
)
def test_bad_dims(dims, message):
    with pytest.raises(wl.ShapeError, match=message):
        wl.infer("tiny_transformer", dims)


@pytest.mark.long
def test_limits_of_the_bundled_models():
    unet = wl.infer("tiny_unet")
    assert "height >= 8, a multiple of 8" in unet.constraints.summary
    assert unet.constraints.nearest({"batch": 1, "height": 30, "width": 1}) == {"batch": 1, "height": 32, "width": 8}
    for name in ("tiny_unet", "tiny_transformer", "tiny_decoder"):
        result = wl.infer(name).verify()
        assert result.agrees.all() and result.runs.any()


def test_not_strict_gives_the_partial_result_and_declared_shapes_are_checked():
    model = parse("(float[N, 2] x, float[3] z) => (float[] y)", "a = Neg(x) y = Add(a, z)")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 1, ["N + 1", 2]))
    with pytest.raises(wl.ShapeError, match=r"Add.*\[N, 2\] and \[3\]"):
        wl.infer(model)
    shapes = wl.infer(model, strict=False)
    assert (shapes["a"].shape, shapes["y"].shape) == (("N", 2), None)
    assert [d.kind for d in shapes.diagnostics] == ["error", "declared-shape"]
    with pytest.raises(wl.ShapeError):
        shapes.evaluate({"N": 1})


def test_explain_tables_and_annotation():
    model = wl.load("tiny_decoder").to_proto()
    before = model.SerializeToString()
    shapes = wl.infer(model)
    assert "axis 2 of the input past_key_values.0.key" in shapes.explain("present.0.key")
    sizes = {"batch_size": 2, "sequence_length": 3, "past_sequence_length": 4}
    assert shapes.to_frame(sizes).set_index("tensor").loc["logits", "bytes"] == 2 * 3 * 128 * 4
    assert shapes.trace({"sequence_length": [1, 9]}, ["logits"]).elements.tolist() == [2 * 128, 2 * 9 * 128]
    annotated = shapes.annotate()
    onnx.checker.check_model(annotated)
    assert "past_sequence_length + sequence_length" in {
        d.dim_param for v in annotated.graph.value_info for d in v.type.tensor_type.shape.dim
    }
    assert model.SerializeToString() == before


def test_unsorted_cyclic_and_undefined():
    assert wl.compare(parse(TWO, "y = Neg(a) a = Relu(x)")).ok
    for body, message in (("y = Neg(a) a = Relu(y)", "cycle"), ("y = Neg(ghost)", "ghost"), ("a = Neg(x)", "'y'")):
        with pytest.raises(wl.FormatError, match=message):
            wl.infer(parse(TWO, body))

"""Where sizes come from. ONNX's own inference, with a name for each input axis of a node, is the reference."""

import contextlib

import onnx
import pytest
from support import ROOT, fixture, parse

import webnn_lab as wl
from webnn_lab.inference import engine
from webnn_lab.inference.origins import Place
from webnn_lab.models.model import DTYPE_CODES

BUNDLED = ["tiny_transformer", "tiny_decoder", "tiny_unet", *sorted((ROOT / "data" / "models").glob("*.onnx"))]


def ends(shapes, name, axis):
    return {step.place for step in shapes.origin(name, axis) if not step.sources}


def copied_by_onnx(shapes, node):
    """For each output axis, the input axis whose name ONNX passes on to it."""
    places, types = {}, {}
    for name in filter(None, node.inputs):
        x = shapes.tensors[name]
        labels = [1 if size == 1 else f"{name}:{axis}" for axis, size in enumerate(x.shape)]
        places |= {label: Place(name, axis) for axis, label in enumerate(labels) if label != 1}
        types[name] = onnx.helper.make_tensor_type_proto(DTYPE_CODES[x.dtype], labels)
    with contextlib.suppress(onnx.defs.SchemaError, onnx.shape_inference.InferenceError):
        schema = onnx.defs.get_schema(node.op, shapes.model.opsets[node.domain], node.domain)
        for name, found in onnx.shape_inference.infer_node_outputs(schema, node.proto, types).items():
            for axis, dim in enumerate(found.tensor_type.shape.dim):
                if dim.dim_param in places:
                    yield Place(name, axis), places[dim.dim_param]


@pytest.mark.parametrize("model", BUNDLED, ids=lambda model: getattr(model, "stem", model))
def test_every_size_of_a_bundled_model_has_its_true_origin(model):
    shapes = wl.infer(model)
    steps = {}
    for name in reversed(list(shapes)):
        for axis in range(len(shapes[name].shape)):
            if Place(name, axis) not in steps:
                steps |= {step.place: step for step in shapes.origin(name, axis)}
    for place, step in steps.items():
        node = shapes.producers.get(place.tensor)
        assert {source.tensor for source in step.sources} <= set(node.inputs if node else ()), step
        if step.how == "copied":
            assert [steps[source].size for source in step.sources] == [step.size]
        if isinstance(step.size, wl.Expr):  # an open size never comes from nowhere
            assert step.how == "input" or any(not isinstance(steps[s].size, int | float) for s in step.sources), step
    checked = 0
    for node in shapes.model.body.nodes:
        for place, source in copied_by_onnx(shapes, node):
            step = steps[place]
            assert step.how == "copied", (step, source)
            if step.sources != (source,):  # where inputs must agree, either is right
                assert node.op == "Concat" and step.sources[0].axis == source.axis, (step, source)
            checked += 1
    assert checked > 10


def test_heads_come_from_the_reshape_and_not_from_a_list_of_four():
    shapes = wl.infer(fixture("models/llama_torchscript.onnx"))
    softmax = next(name for name, node in shapes.producers.items() if node.op == "Softmax")
    computed = [step for step in shapes.origin(softmax, 1) if step.how == "computed"]
    assert [(step.op, step.size) for step in computed] == [("Reshape", 4)]
    assert {step.size for step in shapes.origin(softmax, 1) if step.how == "constant"} == {32, 8}
    assert "axis 1: 4 is computed by /m/model/layers.0/self_attn/Reshape (Reshape)" in shapes.explain(softmax)


def test_equal_numbers_are_told_apart():
    body = """t = Transpose<perm=[2, 0, 1, 3]>(x)
        s = Shape(z) p = Gather(s, i) k = Concat<axis=0>(p, four, p) y = Expand(one, k)"""
    constants = "int64[1] i = {1}, int64[1] four = {4}, float one = {1}"
    shapes = wl.infer(parse("(float[4, 1, 4, 1] x, float[4, 4] z) => (float[] y)", body, constants))
    assert [ends(shapes, "t", axis) for axis in range(4)] == [{Place("x", axis)} for axis in (2, 0, 1, 3)]
    assert [ends(shapes, "y", axis) for axis in (0, 1)] == [{Place("z", 1)}, {Place("four", element=0)}]
    assert [step.op for step in shapes.origin("y", -1)] == ["Expand", "Concat", "Gather", "Shape", ""]


def test_a_broadcast_of_two_names_has_both_and_a_size_from_data_has_none():
    shapes = wl.infer(parse("(float[N] x, float[M] z) => (float[] y)", "y = Add(x, z) d = NonZero(y)"))
    assert ends(shapes, "y", 0) == {Place("x", 0), Place("z", 0)}
    assert [(step.op, step.how) for step in shapes.origin("d", 1)] == [("NonZero", "computed")]
    with pytest.raises(wl.LabError, match="no axis 1"):
        shapes.origin("y", 1)


def test_a_trail_goes_through_branches_that_share_names():
    body = "y = If<then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (a) { a = Neg(z) }>(flag)"
    shapes = wl.infer(parse("(float[3] x, float[3] z, bool flag) => (float[] y)", body))
    assert ends(shapes, "y", 0) == {Place("x", 0), Place("z", 0)}
    assert ends(wl.infer(shapes.model, values={"flag": False}), "y", 0) == {Place("z", 0)}


def test_a_concat_sums_every_input_without_applying_its_rule_for_each(monkeypatch):
    parts = [f"p{index}" for index in range(40)]
    body = " ".join(f"{part} = Relu(x)" for part in parts) + f" y = Concat<axis=-1>({', '.join(parts)})"
    shapes, step, applied = wl.infer(parse("(float[B, N] x) => (float[] y)", body)), engine.step, []
    monkeypatch.setattr(engine, "step", lambda c, node, *rest: applied.append(node.op) or step(c, node, *rest))
    assert shapes.origin("y", 1)[0].sources == tuple(Place(part, 1) for part in parts)
    assert shapes.origin("y", 0)[0].sources == (Place("p0", 0),) and applied.count("Concat") <= 2

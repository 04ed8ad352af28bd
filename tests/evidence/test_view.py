import onnx
import pytest
from support import fixture, parse

import webnn_lab as wl
from webnn_lab.analysis.view import view_of


def test_nodes_edges_users_and_roles():
    body = "k = Constant<value_ints = [2]>() s = Shape(x) t = Mul(s, k) v = Neg(w) a = Add(x, x) y = Tile(a, t)"
    view = view_of(wl.infer(parse("(float[n] x) => (float y)", body, "float[20] w = {" + "1," * 19 + "1}")))
    assert [node.op for node in view.nodes] == ["Shape", "Mul", "Neg", "Add", "Tile"]
    roles = {name: edge.role for name, edge in view.edges.items()}
    assert roles == {
        "x": "input", "w": "constant", "k": "constant", "s": "shape", "t": "shape", "v": "folded", "a": "activation",
        "y": "activation",
    }  # fmt: skip
    assert [node.op for node in view.nodes if "x" in node.inputs] == ["Shape", "Add"] and view.producers[
        "t"
    ].inputs == ("s", "k")


def test_scopes_come_from_names_or_from_the_exporters_metadata():
    model = parse("(float[n] x) => (float y)", '["/enc/l.0/Relu"] a = Relu(x) b = Neg(a) c = Abs(b) y = Exp(c)')
    recorded = {1: "['', 'blocks.2', 'blocks.2.mlp', 'neg']", 2: "not a list ("}
    for index, value in recorded.items():
        model.graph.node[index].metadata_props.append(
            onnx.StringStringEntryProto(key="pkg.torch.onnx.name_scopes", value=value)
        )
    view = view_of(wl.infer(model))
    assert [node.scope for node in view.nodes] == [("enc", "l.0"), ("blocks.2", "mlp"), (), ()]
    assert [node.op for node in view.scopes["blocks.2",]] == ["Neg"] and len(view.scopes[()]) == 4


def test_branches_that_share_a_name_stay_apart():
    branches = "then_branch = t () => (a) { a = Concat<axis = 0>(x, x) }, else_branch = e () => (a) { a = Neg(x) }"
    view = view_of(wl.infer(parse("(float[n] x, bool c) => (float y)", f'["if"] y = If<{branches}>(c)')))
    assert [(node.op, node.scope) for node in view.nodes] == [
        ("Concat", ("if (then)",)),
        ("Neg", ("if (else)",)),
        ("If", ()),
    ]
    assert view.nodes[-1].inputs == ("c", "if/then/a", "if/else/a")
    assert [str(view.edges[name].tensor.shape[0]) for name in view.nodes[-1].inputs[1:]] == ["2*n", "n"]


@pytest.mark.parametrize("target", ["spec", "proposal"])
def test_a_webnn_graph_has_the_same_view(target):
    graph = wl.convert("tiny_transformer", target=target)
    view = view_of(graph)
    assert [node.op for node in view.nodes] == [node.op for node in graph.with_formulas.nodes]
    assert list(view.outputs.values()) == list(graph.outputs) and view.inputs == list(graph.inputs)
    assert any("layer.0" in scope for scope in view.scopes)
    assert any(edge.role == "shape" for edge in view.edges.values()) == (target == "proposal")


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("models/resnet_torchscript.onnx", {"batch": 1, "height": 224, "width": 224}),
        ("models/wav2vec2_torchscript.onnx", {"batch": 1, "samples": 16000}),
        ("models/llama_torchscript.onnx", {"batch": 1, "seq": 128, "past": 64, "total": 192}),
        ("zoo/bert_ts.onnx", {"batch_size": 1, "sequence_length": 64}),
    ],
)
def test_typical_sizes_and_ladders(model, sizes):
    shapes = wl.infer(fixture(model))
    assert shapes.typical() == sizes
    size, points = shapes.ladder()
    values = [point[size] for point in points]
    assert size == list(sizes)[1] and len(values) > 4 and values == sorted(set(values))
    assert all(shapes.constraints.check(point) for point in points)
    with pytest.raises(wl.ShapeError, match=size):
        shapes.ladder("absent")

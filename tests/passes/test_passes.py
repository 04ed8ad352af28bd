"""A pass makes one graph from another, whether that was converted, built or read."""

import copy
import dataclasses
import pickle
import typing

import numpy as np
import pytest
from support import assert_close, fault, fixture, fixture_index, parse, random_feeds, session

import webnn_lab as wl
from webnn_lab.inference import engine
from webnn_lab.lowering.graph_io import lower
from webnn_lab.lowering.mismatch_kinds import KINDS
from webnn_lab.passes import pipeline
from webnn_lab.passes.fusions import fuse
from webnn_lab.passes.legalise import blockers, legalise
from webnn_lab.passes.simplify import fold, share
from webnn_lab.webnn.draft import Draft
from webnn_lab.webnn.interpreter import Replay
from webnn_lab.webnn.limits import read_limits
from webnn_lab.webnn.mismatches import MismatchKind

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def dense(also_output=False):
    b = wl.Builder()
    x = b.input("x", "float32", ["n", 3])
    weights = b.transpose(b.constant(X))
    product = b.matmul(x, weights, label="dense")
    outputs = {
        "y": b.add(b.relu(b.add(product, b.constant([1.0, -30.0]))), b.relu(b.add(product, b.constant([1.0, -30.0]))))
    }
    return b.build(outputs | {"product": product} if also_output else outputs)


def test_passes_work_on_a_built_graph_and_leave_it_as_it_was():
    graph = dense()
    before = graph.to_frame()
    result = fuse(share(fold(graph)))
    assert result.operators == {"gemm": 1, "relu": 1, "add": 1}
    assert graph.to_frame().equals(before)
    np.testing.assert_array_equal(wl.run(result, {"x": X})["y"], 2 * np.maximum(X @ X.T + [1, -30], 0))
    assert fold(result) is share(result) is fuse(result) is result


def test_a_product_with_another_consumer_is_not_computed_twice():
    assert fuse(share(fold(dense(also_output=True)))).operators == {"add": 2, "matmul": 1, "relu": 1}


def test_a_read_graph_is_legalised_for_other_limits(tmp_path):
    b = wl.Builder()
    x = b.input("x", "int32", [2, 1, 2, 1, 2, 3])
    b.build({"y": b.clamp(x, minValue=3, maxValue=7)}).save(tmp_path / "g.webnn")
    graph, limits = wl.read_graph(tmp_path / "g.webnn"), read_limits("chromium")
    assert [blocker.kind for blocker in blockers(graph, limits)] == ["optional-type"]
    legal, feed = legalise(graph, limits), np.arange(24, dtype=np.int32).reshape(x.shape)
    assert blockers(legal, limits) == []
    np.testing.assert_array_equal(wl.run(legal, {"x": feed})["y"], feed.clip(3, 7))


@pytest.mark.parametrize("target", ["spec", "proposal"])
def test_each_node_keeps_its_origin_and_its_bridge(target, tmp_path):
    model = wl.load("tiny_decoder")
    graph = wl.convert(model, target=target)
    names = {(node.name, node.op) for node in model.body.nodes} | {(name, "output") for name in model.outputs}
    assert {node.origin for node in graph.nodes} <= names
    static = graph.specialize({"batch_size": 1, "sequence_length": 3, "past_sequence_length": 2})
    assert {node.origin for node in static.nodes} <= names
    read = wl.read_graph(graph.save(tmp_path / "g.webnn"))
    assert [node.stamp for node in read.nodes] == [node.stamp for node in graph.nodes]
    assert read.mismatches.equals(graph.mismatches)


def test_the_cost_of_a_bridge_is_what_is_left_of_it():
    graph = wl.convert(parse("(float[n] x) => (float[n] y)", "y = Softplus(x)"))
    assert graph.mismatches.set_index("kind").nodes_added["browser-fault"] == len(graph.nodes) - 1


def test_a_graph_is_frozen_and_survives_copying():
    graph = wl.convert("tiny_unet", {"batch": 1, "height": 8, "width": 8}, "proposal")
    for change in (
        lambda: setattr(graph, "target", "spec"),
        lambda: setattr(graph.nodes[0], "op", "add"),
        lambda: graph.outputs.clear(),
        lambda: graph.nodes[0].args.update(axis=1),
    ):
        with pytest.raises((dataclasses.FrozenInstanceError, TypeError)):
            change()
    assert dataclasses.replace(graph, name="other").target == "proposal"
    feeds = wl.make_feeds(graph)
    for twin in (copy.deepcopy(graph), pickle.loads(pickle.dumps(graph))):
        assert twin.to_js() == graph.to_js()
        assert_close(wl.run(twin, feeds), wl.run(graph, feeds), 0)


def test_converting_shapes_applies_no_rule_again(monkeypatch):
    shapes = wl.infer("tiny_decoder", {"batch_size": 1})
    monkeypatch.setattr(engine, "step", lambda *args: pytest.fail("a rule was applied again"))
    assert next(iter(wl.convert(shapes).inputs.values())).shape[0] == 1


def test_a_blocker_does_not_get_its_kind_from_a_name():
    model = parse("(float[n] x) => (float[] y)", "y = Expand(x, s)", "int64[3] s = {65536, 65536, 1}")
    model.graph.node[0].name = "non_empty"
    with pytest.raises(wl.ConversionError) as caught:
        wl.convert(model)
    assert caught.value.blockers[["kind", "node"]].values.tolist() == [["size-limit", "non_empty"]]


def test_the_kinds_of_mismatch_are_those_that_are_described():
    assert set(typing.get_args(MismatchKind)) == set(KINDS)


@pytest.mark.parametrize(
    ("name", "bounds", "points"),
    [
        ("hang_resize_reduce", {}, [{"n": 5, "m": 4}, {"n": 2, "m": 9}]),
        ("scatter_maybe_empty", {"a": wl.Bounds(min=0), "b": wl.Bounds(min=0)}, [{"a": 0, "b": 2}, {"a": 1, "b": 1}]),
    ],
)
@pytest.mark.parametrize("target", ["spec", "proposal"])
def test_a_guard_for_empty_operands_ends(name, bounds, points, target, backend):
    model = fault(name)
    graph = wl.convert(model, bounds, target)
    for sizes in points:
        feeds = random_feeds(model, sizes, (0, 8))
        assert_close(wl.run(graph, feeds, backend), session(model)(feeds), 1e-6)


@pytest.mark.long
@pytest.mark.parametrize("name", ["swin_ts", "mobilenetv2_ts_qdq"])
def test_exports_that_once_did_not_convert_or_build(name, backend):
    entry = fixture_index("zoo")[name]
    comparison = wl.compare(fixture(f"zoo/{name}.onnx"), backends=backend, sizes=entry["valid"][0])
    assert comparison.ok, comparison


def test_an_empty_tensor_of_a_type_that_expand_lacks():
    model = parse(
        "(float[1, N] x) => (bool y)", "none, rest = Split(x, at) y = Cast<to=9>(none)", "int64[2] at = {0, 1}"
    )
    feeds = random_feeds(model, {"N": 3})
    assert_close(wl.run(wl.convert(model, limits="spec"), feeds), session(model)(feeds))


@pytest.mark.parametrize(
    ("name", "limits", "optimize"),
    [("tiny_transformer", "chromium", True), ("tiny_unet", "spec", False), ("tiny_decoder", "coreml", True)],
)
def test_the_graph_is_valid_and_right_after_each_pass(name, limits, optimize):
    shapes, limits = wl.infer(name), read_limits(limits)
    feeds = wl.make_feeds(shapes)
    expected, graph = wl.run(shapes, feeds), lower(shapes, limits, "spec").graph
    for each in pipeline.all_passes(limits, optimize=optimize):
        before, graph = graph, pipeline.run_passes(graph, [each], limits)
        if graph is not before:
            results = Replay(graph, Draft(graph.settings)).run()
            assert {key: x.dtype for key, x in results.items()} == {key: x.dtype for key, x in graph.outputs.items()}
            assert_close(wl.run(graph, feeds), expected, 1e-4)


def test_every_pass_is_used():
    lists = [pipeline.all_passes(read_limits(x), optimize=x == "spec") for x in ("chromium", "spec")]
    assert {name for names in lists for name in names} == pipeline.PASSES.keys()


def test_a_failure_names_its_pass(monkeypatch):
    monkeypatch.setitem(pipeline.PASSES, "fuse", lambda graph, limits: graph.nodes[99])
    with pytest.raises(IndexError, match="in the pass fuse"):
        wl.convert(parse("(float[n] x) => (float[] y)", "y = Relu(x)"))

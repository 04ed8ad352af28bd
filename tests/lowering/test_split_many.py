"""`split` into many stages: the work grows as the model does, and the results stay right."""

import numpy as np
import pytest
from support import assert_close, parse, session

import webnn_lab as wl
from webnn_lab.lowering.stages import assign_nodes

STAGES = {
    "rows": "s# = ReduceSum<keepdims=0>(m#, last) k# = Greater(s#, limit) r# = Compress<axis=0>(m#, k#)",
    "lengths": "a# = Abs(m#) s# = ReduceMax<keepdims=0>(a#) c# = Cast<to=7>(s#) i# = Range(zero, c#, one) "
    "f# = Cast<to=1>(i#) u# = Unsqueeze(f#, last) r# = Concat<axis=0>(u#, first)",
    "a formula in the last size": "d# = Concat<axis=0>(m#, m#) z# = NonZero(d#) t# = Transpose(z#) "
    "f# = Cast<to=1>(t#) g# = ReduceMax(f#, last) r# = Slice(g#, last, five)",
}
CONSTANTS = (
    "float[1, 1] w = {1.25}, float limit = {1}, float[1, 1] first = {3}, int64[1] last = {1}, int64[1] five = {5}, "
    "int64 zero = {0}, int64 one = {1}"
)


def chained(kind, count):
    nodes = [f"m# = MatMul(x#, w) {STAGES[kind]} x{i + 1} = Sub(r#, limit)".replace("#", str(i)) for i in range(count)]
    return parse("(float[n, 1] x0) => (float[] y)", " ".join([*nodes, f"y = MatMul(x{count}, w)"]), CONSTANTS)


@pytest.mark.parametrize("kind", STAGES)
def test_cutting_in_pieces_gives_the_same_steps_and_the_right_results(kind, monkeypatch):
    model, feeds = chained(kind, 4), {"x0": np.arange(12, dtype=np.float32)[:, None]}
    at_once = wl.split(model)
    monkeypatch.setattr(assign_nodes, "_SIZES_PER_PIECE", 2)
    pipeline = wl.split(model)
    assert pipeline.headline() == at_once.headline() == "5 WebNN graphs, 4 host steps"
    expected = session(model)(feeds)
    assert expected["y"].size
    assert_close(wl.run(pipeline, feeds), expected)


def test_a_graph_declares_few_inputs_and_keeps_the_bound_that_was_given_for_its_size():
    model = chained("rows", 12)
    name = list(wl.infer(model).unknowns)[9]
    pipeline = wl.split(model, {name: wl.Bounds(max=3)})
    assert max(len(graph.inputs) for graph in pipeline.graphs) == 2
    assert wl.run(pipeline, {"x0": np.full((3, 1), 9, np.float32)})["y"].shape == (3, 1)
    with pytest.raises(wl.ShapeError, match=name):
        wl.run(pipeline, {"x0": np.full((4, 1), 9, np.float32)})


def test_three_times_the_stages_infer_about_three_times_the_nodes(monkeypatch):
    counts, infer = [], assign_nodes.infer

    def counting(model, *args, **options):
        counts[-1] += len(model.body.nodes)
        return infer(model, *args, **options)

    monkeypatch.setattr(assign_nodes, "infer", counting)
    for stages in (16, 48):
        counts.append(0)
        wl.split(chained("rows", stages))
    assert counts[1] < 3.5 * counts[0]

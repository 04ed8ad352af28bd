"""What runs a model takes a Shapes or an Entry too, and its results survive ordinary handling."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from support import assert_close, parse, session

import webnn_lab as wl

QUICK = {"repeats": 1, "warmup": 0, "progress": False}
SCALED = parse("(float[b,n] x, float k) => (float[] y)", "m = Mul(x, k) y = Relu(m)")


@pytest.fixture
def inferences(monkeypatch):
    """A list that gains an item with each inference from now on."""
    made, construct = [], wl.Shapes.__init__

    def counted(self, *arguments, **options):
        made.append(self)
        construct(self, *arguments, **options)

    monkeypatch.setattr(wl.Shapes, "__init__", counted)
    return made


def test_shapes_keep_their_dims_and_values_and_are_not_inferred_again(backend, inferences):
    shapes = wl.infer(SCALED, {"b": 3}, values={"k": -2})
    feeds = wl.make_feeds(shapes, {"n": 4})
    assert feeds["x"].shape == (3, 4) and feeds["k"] == -2
    assert_close(wl.run(shapes, {"x": feeds["x"]}, backend), session(SCALED)(feeds))
    for graph in (None, wl.convert(shapes)):
        result = wl.compare(shapes, graph, sizes={"n": [1, 6]}, backends=backend)
        assert result.ok and list(result.sizes) == ["b=3, n=1", "b=3, n=6"]
    frame = wl.sweep(shapes, sizes={"n": 2}, backends=backend, **QUICK)
    assert set(zip(frame.b, frame.n, frame.status)) == {(3, 2, "ok")}
    assert shapes.verify().agrees.all()
    assert len(inferences) == 1


def test_decode_takes_shapes(inferences):
    frame = wl.decode(wl.infer("tiny_decoder", {"batch_size": 1}), 2, 2, strategies="rebuild")
    assert frame.same_tokens.all() and set(frame.model) == {"tiny_decoder"} and len(inferences) == 1
    with pytest.raises(wl.LabError, match="one sequence"):
        wl.decode(wl.infer("tiny_decoder", {"batch_size": 2}))


def test_an_entry_brings_its_name_dims_values_and_typical_sizes():
    entry = wl.Entry(SCALED, dims={"b": 3}, values={"k": 2}, sizes={"n": 9}, name="scaled")
    x = wl.make_feeds(entry)["x"]
    assert x.shape == (3, 9)
    np.testing.assert_array_equal(wl.run(entry, {"x": x})["y"], np.maximum(2 * x, 0))
    assert wl.compare(entry)[["model", "sizes"]].to_numpy().tolist() == [["scaled", "b=3, n=9"]]
    assert set(wl.sweep(entry, **QUICK)[["model", "b", "n"]].itertuples(index=False)) == {("scaled", 3, 9)}
    assert list(wl.compare(entry, dims={"b": wl.Bounds(max=4)}, sizes={"b": [1, 4], "n": 2}).sizes) == [
        "b=1, n=2",
        "b=4, n=2",
    ]
    assert list(wl.sweep(entry, {"b": 4}, variants="pinned", **QUICK).b) == [4]


@pytest.mark.parametrize(
    ("shape", "k", "message"), [((2, 4), 2, "it was set to 3"), ((3, 9), 2, "n <= 8"), ((3, 4), 5, "fixed at 2")]
)
def test_feeds_must_keep_to_the_shapes(shape, k, message):
    shapes = wl.infer(SCALED, {"b": 3, "n": wl.Bounds(max=8)}, values={"k": 2})
    with pytest.raises(wl.ShapeError, match=message):
        wl.run(shapes, {"x": np.ones(shape, np.float32), "k": k})


def test_feeds_that_are_no_dict_are_refused():
    shapes = wl.infer(SCALED)
    for call in (lambda: wl.run(shapes, [1]), lambda: wl.compare(shapes, feeds=[1]), lambda: shapes.verify(feeds=[1])):
        with pytest.raises(wl.ShapeError, match="Feeds are a dict"):
            call()


def test_dims_constrain_and_sizes_are_points():
    dims = {"b": "2 * n", "n": wl.Bounds(max=8)}
    assert list(wl.compare(SCALED, dims=dims, sizes={"n": [1, 8]}).sizes) == ["b=2, n=1", "b=16, n=8"]
    with pytest.raises(wl.ShapeError, match="n <= 8"):
        wl.compare(SCALED, dims=dims, sizes={"n": 9})
    frame = wl.sweep(SCALED, {"b": 2, "n": wl.Bounds(max=8)}, sizes=[{"n": 3}, {"n": 9}, {"b": 1}], **QUICK)
    assert set(zip(frame.b, frame.n)) == {(2, 3)}
    assert [entry["sizes"] for entry in frame.attrs["skipped"]] == [{"n": 9}, {"b": 1}]
    with pytest.raises(wl.LabError, match="takes no new bound"):
        wl.sweep(wl.convert(SCALED), dims, **QUICK)


@pytest.mark.parametrize("dims", [{"n": [1, 3]}, {"n": (1, 3)}, {"n": range(1, 3)}, {"n": np.arange(1, 3)}, [{"n": 1}]])
@pytest.mark.parametrize("call", [wl.compare, wl.sweep])
def test_a_list_in_dims_is_an_error_that_points_to_sizes(call, dims):
    with pytest.raises(wl.LabError, match="sizes="):
        call(SCALED, dims=dims)


def test_a_number_in_dims_pins_a_model_that_converts_only_so():
    model = parse("(float[n,2] x) => (float[] y)", "s = Squeeze(x) y = Relu(s)")
    with pytest.raises(wl.ConversionError):
        wl.compare(model, sizes={"n": 1})
    assert wl.compare(model, dims={"n": 1}).ok


def test_a_graph_may_be_narrower_than_the_shapes():
    graph = wl.convert(SCALED, {"n": wl.Bounds(min=20)}, values={"k": 3})
    assert list(wl.compare(wl.infer(SCALED, {"b": 3}), graph).sizes) == ["b=3, n=20"]
    assert list(wl.compare(SCALED, wl.convert(SCALED, {"b": "2 * n"}), dims={"n": 7}).sizes) == ["b=14, n=7"]


def test_pandas_objects_serve_as_sizes():
    point = pd.Series({"b": 2, "n": 3})
    assert wl.make_feeds(SCALED, point)["x"].shape == (2, 3)
    for sizes in (point, pd.DataFrame([point]), {"b": 2, "n": pd.Series([3])}):
        assert list(wl.compare(SCALED, sizes=sizes).sizes) == ["b=2, n=3"]
        assert list(wl.sweep(SCALED, sizes=sizes, variants="pinned", **QUICK).n) == [3]
        assert list(wl.infer(SCALED).verify(sizes).sizes) == [{"b": 2, "n": 3}]
    shapes = wl.infer(SCALED)
    assert shapes.evaluate(point)["y"] == wl.infer(SCALED, point)["y"].shape == (2, 3)
    assert wl.convert(shapes).specialize(point).outputs["y"].shape == (2, 3)
    assert shapes.constraints.example(point) == shapes.typical(point) == {"b": 2, "n": 3}
    assert len(wl.compare(shapes, sizes=[point, point])) == 2 and "b=2, n=3" in wl.report(shapes, sizes=point)
    assert wl.reproduce(shapes, "y", sizes=point, browser=False).sizes == {"b": 2, "n": 3}
    assert wl.explore(shapes, point).sizes == {"b": 2, "n": 3}
    with pytest.raises(wl.LabError, match="size 0"):
        wl.compare(SCALED, sizes=pd.Series([2, 3]))


def test_concatenated_sweeps_keep_their_models():
    both = pd.concat([wl.sweep(subject, variants="pinned", **QUICK) for subject in ("tiny_unet", wl.convert(SCALED))])
    assert list(both.model) == ["tiny_unet", "g"]


def test_concatenated_sweeps_plot_a_line_for_each_model():
    frames = [wl.sweep(wl.Entry(SCALED, name=name), sizes={"n": [1, 2]}, variants="pinned", **QUICK) for name in "uvw"]
    ax = wl.plot.latency(pd.concat(frames))
    assert ax.get_xlabel() == "n" and [line.get_label()[-1] for line in ax.lines] == ["u", "v", "w"]


def test_a_size_may_be_named_like_a_column():
    frame = wl.sweep(parse("(float[model] x) => (float[] y)", "y = Relu(x)"), {"model": 4}, variants="pinned", **QUICK)
    assert frame[["model", "model (size)"]].to_numpy().tolist() == [["g", 4]]


def test_a_comparison_survives_ordinary_handling(tmp_path):
    right = wl.compare("tiny_unet")
    wrong = wl.compare(SCALED, wl.convert(parse("(float[b,n] x, float k) => (float[] y)", "y = Mul(x, k)")))
    both = pd.concat([right, wrong])
    saved = wl.load_results(wl.save_results(both, tmp_path / "both.json"))
    for table in (both, both.copy(), copy.deepcopy(both), pickle.loads(pickle.dumps(both)), both[::-1], saved):
        assert not table.ok and table[table.model == "tiny_unet"].ok and not table.query("model == 'g'").ok
        assert repr(table).startswith("1 of 2 results differ") and "tiny_unet" in table._repr_html_()
    assert repr(both[both.backend == "cuda"]).startswith("No results")
    for table in (both[["output", "agrees"]], both.describe(), both.isna(), both.assign(extra=1), both.T):
        assert repr(table) == repr(pd.DataFrame(table)) and table._repr_html_() == pd.DataFrame(table)._repr_html_()

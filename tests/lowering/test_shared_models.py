"""The edge cases and real architectures: shapes, conversion for today's WebNN, and the proposal."""

import numpy as np
import onnx
import pytest
from support import assert_close, assert_shapes, fixture, fixture_index, random_feeds, session

import webnn_lab as wl

CASES, MODELS = sorted(fixture_index("cases")), sorted(fixture_index("models"))
EVERYTHING = [f"cases/{name}" for name in CASES] + [f"models/{name}" for name in MODELS]


class Subject:
    def __init__(self, key):
        folder, name = key.split("/")
        self.entry = fixture_index(folder)[name]
        self.path = fixture(f"{key}.onnxtxt" if folder == "cases" else f"{key}.onnx")
        self.proto = onnx.parser.parse_model(self.path.read_text()) if folder == "cases" else onnx.load(self.path)
        self.sizes = [point.get("dims", point) for point in self.entry["valid"]]
        self.tolerance = min(self.entry.get("tolerance", 1e-5), 0.05)
        self.converts = self.entry.get("converts", True)

    def runs(self, everything=False):
        reference = session(self.proto, everything)
        for dims in self.sizes:
            feeds = random_feeds(self.proto, dims, self.entry["int_range"])
            yield dims, feeds, reference(feeds)


@pytest.mark.parametrize("name", CASES)
def test_case_shapes_and_limits(name):
    case = Subject(f"cases/{name}")
    if not case.sizes:
        with pytest.raises(wl.ShapeError, match=r"Reshape.*\[B, 2\*S\].*\[B, S\]"):
            wl.infer(case.path)
        return
    shapes = wl.infer(case.path)
    assert (shapes["y"].kind in ("static", "symbolic")) == case.entry["closed_form"]
    for point in case.entry["valid"]:
        assert shapes.evaluate(point["dims"])["y"] == tuple(point.get("y", [1, None]))
    for dims in case.entry["invalid"]:
        with pytest.raises(wl.ShapeError):
            shapes.evaluate(dims)


@pytest.mark.long
@pytest.mark.parametrize("name", MODELS)
def test_every_tensor_has_the_right_formula(name):
    model = Subject(f"models/{name}")
    shapes = wl.infer(model.path)
    assert {info.kind for info in shapes.values()} <= {"static", "symbolic"}
    for dims, _, real in model.runs(everything=True):
        assert_shapes(shapes, dims, real)
    if name != "llama30_torchscript":
        assert shapes.verify().agrees.all()


@pytest.mark.parametrize("key", EVERYTHING)
def test_one_saved_conversion_serves_all_sizes(key, backend, tmp_path):
    subject = Subject(key)
    if not subject.converts or key == "cases/squeeze_no_axes":
        with pytest.raises(wl.ConversionError):
            wl.convert(subject.path)
        return
    converted = wl.convert(subject.path)
    graph = wl.read_graph(converted.save(tmp_path / "m.webnn"))
    assert graph.to_js() == converted.to_js()
    assert graph.target == "spec"
    for _, feeds, expected in subject.runs():
        assert_close(wl.run(graph, feeds, backend), expected, subject.tolerance)


@pytest.mark.parametrize("key", [key for key in EVERYTHING if "llama30" not in key])
def test_pinned_conversion(key, backend, tmp_path):
    subject = Subject(key)
    for dims, feeds, expected in subject.runs() if subject.converts else ():
        graph = wl.read_graph(wl.convert(subject.path, dims).save(tmp_path / "m.json"))
        assert graph.is_static
        assert_close(wl.run(graph, feeds, backend), expected, subject.tolerance)


@pytest.mark.parametrize("style", ["minimal", "literal"])
@pytest.mark.parametrize("key", EVERYTHING)
@pytest.mark.long
def test_one_proposal_graph_serves_all_sizes(key, style, tmp_path):
    subject = Subject(key)
    if not subject.converts:
        with pytest.raises(wl.ConversionError):
            wl.convert(subject.path, target="proposal", style=style)
        return
    graph = wl.read_graph(wl.convert(subject.path, target="proposal", style=style).save(tmp_path / "m.webnn"))
    assert not any(node.has_formulas for node in graph.nodes)
    dynamic = session(graph.to_onnx())
    for _, feeds, expected in subject.runs():
        assert_close(dynamic(feeds), expected, subject.tolerance)
        for method in ("formula", "interpreter"):
            computed = graph.compute_shapes({name: np.shape(x) for name, x in feeds.items()}, method=method)
            assert computed == {name: x.shape for name, x in expected.items()}


@pytest.mark.parametrize("style", ["minimal", "literal"])
@pytest.mark.parametrize("key", EVERYTHING)
def test_specialised_proposal_graph_runs_in_chromium(key, style, browser):
    subject = Subject(key)
    graph = wl.convert(subject.path, target="proposal", style=style) if subject.converts else None
    for dims, feeds, expected in subject.runs() if graph else ():
        static = graph.specialize(dims)
        assert (static.is_static, static.target) == (True, "spec")
        assert_close(wl.run(static, feeds, browser), expected, subject.tolerance)


@pytest.mark.parametrize(
    ("name", "statement"),
    [
        ("unet_scale_torchscript", "width >= 8, a multiple of 8"),
        ("llama_torchscript", "total >= past + seq"),
        ("llama_dynamo", "total >= past + seq"),
        ("wav2vec2_torchscript", "samples >= 400"),
    ],
)
def test_the_valid_sizes_are_stated_in_short(name, statement):
    constraints = wl.infer(fixture(f"models/{name}.onnx")).constraints
    assert statement in constraints.summary and len(constraints) <= 2

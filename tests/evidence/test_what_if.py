"""Small graphs whose fate is known on paper. The sizes that we offer as proof go to onnxruntime."""

import onnx
import pandas as pd
import pytest
from support import fixture, parse, random_feeds, session

import webnn_lab as wl

VECTOR = "(float[n] x) => (float[] y)"
NUMBERS = ", ".join(f"int64[1] c{n} = {{{n}}}" for n in range(6)) + ", int64[1] minus = {-1}"
PLAIN = parse(VECTOR, "y = Relu(x)")
EMPTY = parse(VECTOR, '["cut"] a = Slice(x, c2, c5) y = Concat<axis=0>(a, x)', NUMBERS)
NEGATIVE = parse(
    VECTOR, 's = Shape(x) ["flip"] m = Neg(s) p = Mod(m, c5) t = Concat<axis=0>(c0, p) y = Pad(x, t)', NUMBERS
)
TWO_WAY = parse(
    "(float[n] x, float[1, 3] w) => (float[] y)",
    's = Shape(x) t = Concat<axis=0>(s, c1) ["grow"] y = Expand(w, t)',
    NUMBERS,
)
FROM_DATA = parse("(float[n] x) => (int64[] y)", "y = NonZero(x)")


def real(model, sizes):
    if isinstance(sizes, str):
        sizes = {name: int(size) for name, size in (pair.split("=") for pair in sizes.split(", "))}
    return session(model, everything=True)(random_feeds(model, sizes))


def test_under_the_defaults_a_model_works_if_it_converts():
    table = wl.what_if([PLAIN, EMPTY, NEGATIVE, TWO_WAY, FROM_DATA, "absent.onnx"])
    assert table.works.tolist() == table.converts.tolist() == [True, True, True, True, False, pd.NA]
    assert table.cause[4] == "conversion" and "absent.onnx" in table.reason[5] and wl.what_if([]).empty


def test_without_empty_tensors(tmp_path):
    table = wl.what_if({"plain": PLAIN, "empty": EMPTY}, empty_tensors=False)
    assert list(table.model) == ["plain", "empty"] and table.works.tolist() == [True, False]
    row = table.iloc[1]
    assert (row.node, row.basis) == ("cut", "found by search") and real(EMPTY, row.sizes)[row.tensor].size == 0
    assert wl.what_if(wl.Entry(EMPTY, dims={"n": wl.Bounds(min=3)}), empty_tensors=False).works.item()
    pd.testing.assert_frame_equal(wl.load_results(wl.save_results(table, tmp_path / "t.json")), table)


def test_with_one_type_on_chains():
    row = wl.what_if(NEGATIVE, chain_type="uint32").iloc[0]
    assert not row.works and row.node == "flip" and real(NEGATIVE, row.sizes)[row.tensor] < 0
    assert wl.what_if(wl.Entry(NEGATIVE, dims={"n": wl.Bounds(max=99)}), chain_type="int32").works.item()
    square = parse(VECTOR, "s = Shape(x) q = Mul(s, s) e = Div(q, s) y = Slice(x, c0, e)", NUMBERS)
    row = wl.what_if(square, chain_type="int32").iloc[0]
    assert not row.works and int(row.sizes.removeprefix("n=")) ** 2 >= 2**31
    assert wl.what_if(parse(VECTOR, "y = Reshape(x, minus)", NUMBERS), chain_type="uint32").works.item()


def test_with_few_chain_operators():
    table = wl.what_if([PLAIN, NEGATIVE], chain_operators=wl.ONNX_SHAPE_OPERATORS)
    assert table.works.tolist() == [True, False] and table.node[1] == "flip" and "neg" in table.reason[1]
    options = {"chain_operators": wl.ONNX_SHAPE_OPERATORS | {"modulusFloor"}, "style": "minimal"}
    assert wl.what_if(NEGATIVE, **options).works.item()


def test_with_one_way_expand():
    row = wl.what_if(TWO_WAY, two_way_expand=False).iloc[0]
    tensors = real(TWO_WAY, row.sizes)
    assert not row.works and row.node == "grow" and tensors["y"].shape != tuple(tensors["t"])
    assert wl.what_if(TWO_WAY, two_way_expand=False, style="minimal").works.item()


def test_with_required_bounds():
    table = wl.what_if([PLAIN, wl.Entry(PLAIN, dims={"n": wl.Bounds(max=8)})], required_bounds=True)
    assert table.works.tolist() == [False, True] and table.tensor[0] == "x"


@pytest.mark.parametrize(
    "options", [{"chain_type": "int8"}, {"chain_operators": "add"}, {"chain_operators": ["Add"]}, {"style": "x"}]
)
def test_bad_options(options):
    with pytest.raises(wl.LabError):
        wl.what_if(PLAIN, **options)


@pytest.mark.parametrize("validation", ["expressions", "names"])
def test_the_builder_takes_bounds(validation, tmp_path):
    b = wl.Builder(validation)
    x = b.input("x", {"dataType": "float32", "shape": [{"name": "seq", "minSize": 2, "maxSize": 8}, 3]})
    built = b.build({"y": b.concat([x, x], 0)})
    for graph in (built, wl.read_graph(built.save(tmp_path / "g.webnn"))):
        assert graph.compute_shapes({"x": [8, 3]}) == {"y": (16, 3)}
        for size, key in ((1, "minSize"), (9, "maxSize")):
            with pytest.raises(wl.ShapeError, match=key):
                graph.compute_shapes({"x": [size, 3]}, method="interpreter")
    for size in [{"maxSize": 2}, {"name": "n", "max": 2}, {"name": "n", "minSize": 3, "maxSize": 2}]:
        with pytest.raises(wl.ShapeError):
            b.input("z", "float32", [size])
    with pytest.raises(wl.ShapeError, match="No size is left for seq"):
        b.input("z", "float32", [{"name": "seq", "minSize": 9}])
    assert list(b.inputs) == ["x"]


def shown(small):
    model = onnx.parser.parse_model(small.onnx)
    onnx.checker.check_model(model)
    return real(model, small.sizes)["y"]


def test_a_reproducer_keeps_what_is_special():
    assert shown(wl.reproduce(NEGATIVE, "flip", browser=False)) < 0
    assert shown(wl.reproduce(NEGATIVE, "m", sizes={"n": 37}, browser=False)) == -37
    assert shown(wl.reproduce(EMPTY, "a", browser=False)).size == 0
    assert "not its target's" in wl.reproduce(TWO_WAY, "y", browser=False).shows
    later = parse("(float[n] x) => (int64[] y)", "z = NonZero(x) y = Neg(z)")
    small = wl.reproduce(later, "y", browser=False)
    assert small.model.operators == {"NonZero": 1} and small.javascript is None and "data-dependent" in small.note
    with pytest.raises(wl.LabError, match="flop"):
        wl.reproduce(NEGATIVE, "flop")


def test_a_reproducer_that_loses_the_finding_is_refused(monkeypatch):
    from webnn_lab.evidence import minimise as cutting_down

    write = cutting_down._text
    monkeypatch.setattr(cutting_down, "_text", lambda proto: write(proto).replace("Neg", "Abs"))
    with pytest.raises(wl.LabError, match="no longer shows"):
        wl.reproduce(NEGATIVE, "m", browser=False)


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("models/swin_dynamo.onnx", {"chain_type": "uint32"}),
        ("models/llama_torchscript.onnx", {"empty_tensors": False}),
        ("models/vit_torchscript.onnx", {"two_way_expand": False}),
    ],
)
def test_a_finding_in_a_model_becomes_a_short_script(file, options, browser):
    small = wl.reproduce(fixture(file), wl.what_if(fixture(file), **options).tensor[0])
    assert len(small.model.body.nodes) <= 10 and len(small.javascript.splitlines()) <= 36
    assert "under the polyfill" in small.checked[1], small.note
    ran = wl.run_js(small.javascript, empty_tensors="empty_tensors" in options)
    assert ran.thrown is None and f"shape: {list(shown(small).shape)}" in ran.logged[0]

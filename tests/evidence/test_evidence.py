"""The expected figures are counted by hand from this model."""

import pytest
from support import parse

import webnn_lab as wl

MODEL = parse(
    "(float[N, 4] x, float[3] w) => (float[] y, float[] z, int64[] d)",
    """a = Relu(x) s = Shape(a) r = Reshape(a, s) n = Gather(s, first) m = Neg(n) p = Mod(m, eight)
    pads = Concat<axis=0>(first, first, p, first) y = Pad(r, pads) v = Relu(w) z = Neg(v) d = NonZero(v)""",
    "int64[1] first = {0}, int64[1] eight = {8}",
)


def test_chains_of_a_model():
    chains = wl.shape_chains(wl.infer(MODEL, {"N": wl.Bounds(max=100)})).set_index("consumer_op")
    assert chains.loc["Reshape", ["operators", "source", "formula", "role"]].tolist() == [
        "Shape",
        "a",
        "[N, 4]",
        "routes",
    ]
    assert chains.loc["Pad", ["operators", "role", "min", "max"]].tolist() == [
        "Shape Gather Neg Mod Concat",
        "computes",
        -100,
        100,
    ]
    from_data = parse("(float[N] x, int64[1] s) => (float[] y, float[] z)", "y = Reshape(x, s) z = Expand(x, s)")
    assert wl.shape_chains(from_data)[["role", "source"]].to_numpy().tolist() == [["data", "s"]] * 2


def test_chains_of_a_graph_are_fewer_when_minimal():
    minimal, literal = (
        wl.shape_chains(wl.convert("tiny_transformer", target="proposal", style=s)) for s in ("minimal", "literal")
    )
    assert set(minimal.source) == {"input_ids"} and minimal.length.max() < literal.length.max()
    assert "[batch_size, sequence_length, 4, 8]" in set(minimal.formula) & set(literal.formula)


def test_folding():
    totals = wl.folding(MODEL).groupby("stage")[["nodes", "to_numbers", "to_formulas", "onnxruntime_left"]].sum()
    assert totals.loc["open"].tolist() == [5, 0, 5, 5]
    assert totals.loc["pinned"].tolist() == [5, 5, 0, 0]


@pytest.mark.parametrize(
    ("support", "nodes", "crossing"),
    [("today", [3, 6, 2], 16 + 32 + 12), ("overrides", [5, 1], 12), ("proposal", [10, 1], 12)],
)
def test_partitions(support, nodes, crossing):
    """Today only what has a static shape runs on WebNN: the arithmetic on sizes, and the branch from w."""
    frame = wl.partitions(MODEL, support)
    assert frame.attrs == {"support": support, "webnn_partitions": 1, "crossing_bytes": crossing}
    assert frame.nodes.tolist() == nodes
    assert frame.fallbacks.iloc[-1]["NonZero(d)"].startswith("data-dependent-shape")


def test_crossing_bytes_are_a_formula():
    model = parse("(float[N, 2, 2] x) => (float[] y)", "a = Relu(x) d = Det(a) y = Neg(d)")
    frame = wl.partitions(model, "proposal")
    assert [str(size) for size in frame.bytes_in] == ["0", "16*N", "4*N"]
    assert (frame.attrs["webnn_partitions"], str(frame.attrs["crossing_bytes"])) == (2, "20*N")

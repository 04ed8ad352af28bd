"""Each question on a graph that is small enough to answer on paper. Sizes that we offer as proof go to onnxruntime."""

import numpy as np
import onnx
import pytest
from support import ROOT, parse, random_feeds, session

import webnn_lab as wl

VECTOR = "(float[n] x) => (float y)"
NUMBERS = ", ".join(f"int64[1] c{n} = {{{n}}}" for n in range(6)) + ", int64[1] minus = {-1}"


def ask(number, signature, body, constants=NUMBERS, **options):
    model = parse(signature, body, constants)
    row = wl.survey([wl.Entry(model, **options)], questions=[number], cache=False, progress=False).iloc[0]
    assert row.status == "ok", row.note
    return row.rename(lambda name: name.removeprefix(f"q{number}_")), model


def real(model, sizes):
    dims = {name: int(size) for name, size in (pair.split("=") for pair in sizes.split(", "))}
    return session(model, everything=True)(random_feeds(model, dims))


def test_1_operators_on_chains():
    row, _ = ask(1, VECTOR, "s = Shape(x) a = Mul(s, c4) h = Div(a, c2) k = Add(c1, c1) t = Tile(x, h) y = Tile(t, k)")
    assert (row.exported_nodes, row.exported_operators, row.exported_types) == (3, ["Div", "Mul", "Shape"], ["int64"])
    assert row.minimal_operators == ["cast", "mul", "shape"] and row.exported_longest_vector == 1


def test_2_negatives_sentinels_and_overflow():
    body = (
        "s = Shape(x) d = Sub(s, c5) q = Mul(s, s) e = Div(q, s) a = Slice(x, d, "
        "end) b = Slice(x, c0, e) y = Concat<axis=0>(a, b)"
    )
    row, model = ask(2, VECTOR, body, NUMBERS + ", int64[1] end = {9223372036854775807}")
    assert (row.negative, row.sentinel, row.overflow, row.negative_constant) == (1, 1, 1, 0)
    cases = {case["verdict"]: case for case in row["values"] if case["style"] == "exported"}
    assert real(model, cases["negative"]["sizes"])["d"] < 0 and cases["negative"]["min"] == -4
    assert cases["overflow"]["value"] == "n*n" and 2**16 <= int(cases["overflow"]["sizes"][2:]) < 2**31
    assert ask(2, VECTOR, "y = Reshape(x, minus)")[0].negative_constant == 1


def test_3_empty_tensors():
    row, model = ask(3, VECTOR, "a = Slice(x, c2, c5) b = Slice(x, c0, c0) z = NonZero(x) y = Concat<axis=0>(a, b, x)")
    assert (row.always, row.at_some_sizes, row.from_data, row.undecided, row.receivers) == (1, 1, 1, 0, ["Concat"])
    assert [real(model, case["sizes"])[case["tensor"]].size for case in row.cases if case["sizes"]] == [0]


def test_4_bounds_and_limits():
    row, _ = ask(
        4,
        "(float[n, 1] x, float[m] z) => (float y, float a, float b)",
        "t = Transpose(x) y = Mul(x, t) a, b = Split(z, c)",
        "int64[2] c = {2, 3}",
        sizes={"n": 10},
    )
    assert (row.open_sizes, row.equalities, row.maximums, row.peak_bytes) == (2, 1, 0, 4 * (10 + 5 + 10 + 100))
    (limit,) = row.limits
    assert (limit["too_many_elements_at"], limit["too_many_bytes_at"], limit["bytes_of"]) == (46341, 32768, "y")


@pytest.mark.parametrize("name", ["tiny Llama", "tiny UNet", "tiny Swin", "tiny wav2vec2"])
def test_peak_memory_is_that_of_onnxruntimes_tensors(name):
    entry = wl.read_catalogue(ROOT / "data" / "models.json")[name]
    shapes, graph = entry.infer(), onnx.load(entry.source).graph
    peak, run = wl.peak_memory(shapes), session(entry.source, everything=True)
    small = shapes.constraints.example()
    larger = shapes.constraints.nearest({n: 9 * v for n, v in small.items()})
    points = [small, shapes.constraints.example(entry.sizes), larger]
    runs = [(feeds, run(feeds)) for feeds in (wl.make_feeds(shapes, dims) for dims in points)]
    # A tensor is an activation if the elements of an input reach it, or if its shape changes with the sizes.
    activations = {value.name for value in graph.input} & runs[0][0].keys()
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and activations.intersection(node.input):
            activations.update(node.output)
    activations |= {n for n in runs[0][1] if len({tensors[n].shape for _, tensors in runs}) > 1}
    for dims, (feeds, tensors) in zip(points, runs):
        counted = {n: x.nbytes for n, x in tensors.items() if n in activations}
        made = {n: step for step, node in enumerate(graph.node) for n in node.output}
        used = made | {n: step for step, node in enumerate(graph.node) for n in node.input}
        used |= {output.name: len(graph.node) for output in graph.output}
        live = [
            sum(size for n, size in counted.items() if made[n] <= step <= used[n]) for step in range(len(graph.node))
        ]
        assert peak.evaluate(dims) == max(live) + sum(x.nbytes for x in feeds.values())


def test_5_names_defer_what_expressions_decide():
    body = "a = Concat<axis=0>(x, z) b = Concat<axis=0>(z, x) s = Add(a, b) y = Relu(s)"
    row, _ = ask(5, "(float[n] x, float[m] z) => (float y)", body)
    assert (row.deferred_with_names, row.deferred_with_expressions, row.fresh_names) == (1, 0, 3)
    assert (row.expressions, row.largest_expression, row.deepest_expression) == (1, 2, 1) and row.formula_ms > 0


def test_6_sizes_from_data():
    row, _ = ask(6, VECTOR, "a = Relu(x) z = NonZero(a) f = Cast<to=1>(z) y = Neg(f)")
    assert (row.constant, row.from_shapes, row.from_data, row.unknown, row.share_after) == (3, 2, 3, 0, 0.75)
    assert [start["op"] for start in row.starts] == ["NonZero"] and not row.converts


def test_7_open_ranks():
    body = "a = Squeeze(x, c1) s = Shape(a) b = Squeeze(s) y = Squeeze(x)"
    row, _ = ask(7, "(float[n, 1] x) => (float y)", body)
    assert (row.squeezes, row.without_axes, row.rank_is_open, row.unranked_tensors) == (3, 2, 1, 1)


def test_8_directions_of_expand():
    body = (
        "s = Shape(x) t = Concat<axis=0>(c3, s) a = Expand(x, t) b = Expand(x, "
        "c1) k = Shape(z) y = Expand(x, k) d = Expand(x, i)"
    )
    row, model = ask(8, "(float[n] x, float[m] z, int64[1] i) => (float y)", body)
    assert (row.one_way, row.two_way, row.undecided) == (1, 2, 1)
    dims = {name: int(size) for name, size in (pair.split("=") for pair in row.cases[1]["when"].split(", "))}
    feeds = random_feeds(model, dims) | {"i": np.ones(1, np.int64)}
    assert session(model)(feeds)["y"].shape != (dims["m"],)


def test_9_sentinels_in_reshape():
    row, _ = ask(
        9,
        "(float[n, 6] x) => (float y)",
        "a = Reshape(x, t) y = Reshape(a, minus)",
        NUMBERS + ", int64[3] t = {0, 2, -1}",
    )
    assert (row.reshapes, row.with_zero, row.with_minus_one) == (2, 1, 2) and row.general_nodes > row.resolved_nodes > 0


def test_10_decoding():
    result = wl.survey(["tiny_decoder", "tiny_unet"], questions=[10], cache=False, progress=False)
    runs = wl.details(result, "q10_runs").set_index("strategy")
    assert list(wl.answer(result, 10).index) == ["tiny_decoder"] and runs.same_tokens.all()
    assert runs.builds.to_dict() == {"original": 1, "rebuild": 12, "buckets": 4, "fixed": 2, "dynamic": 1}


def test_11_values_with_two_uses():
    row, _ = ask(11, VECTOR, "s = Shape(x) d = Add(s, c1) t = Tile(x, d) f = Cast<to=1>(s) y = Div(t, f)")
    assert (row["values"], row.as_size, row.as_data, row.both, row.receivers) == (3, 2, 2, 1, ["Div"])


@pytest.mark.parametrize(
    ("signature", "body", "needs"),
    [
        (VECTOR, 's = Shape(x) p = Concat<axis=0>(s, s) y = Pad<mode="edge">(x, p)', ["pad_mode"]),
        ("(float[n] x, float v) => (float y)", "s = Shape(x) p = Concat<axis=0>(s, s) y = Pad(x, p, v)", ["pad_value"]),
        (VECTOR, 'p = Concat<axis=0>(c1, c1) y = Pad<mode="edge">(x, p)', []),
        ("(float[n, 1, 2] x, float[1, 6, 2] w) => (float y)", "y = GRU<hidden_size=2>(x, w, w)", ["steps"]),
        ("(float[3, n, 2] x, float[1, 6, 2] w) => (float y)", "y = GRU<hidden_size=2>(x, w, w)", []),
        ("(float[n, n] x) => (float y)", "k = Size(x) y = Trilu(x, k)", ["diagonal"]),
        (
            "(float[1, 1, n] x, float[1, 1, 3] w) => (float y)",
            'y = Conv<auto_pad="SAME_UPPER", strides=[2]>(x, w)',
            ["window_padding"],
        ),
        ("(float[1, 1, n] x, float[1, 1, 3] w) => (float y)", 'y = Conv<auto_pad="SAME_UPPER">(x, w)', []),
    ],
)
def test_12_options_that_stay_static(signature, body, needs):
    row, _ = ask(12, signature, body)
    assert [name for name in ("pad_mode", "pad_value", "steps", "diagonal", "window_padding") if row[name]] == needs
    assert [blocker["kind"] for blocker in row.blockers] == ["still-static"] * (needs == ["steps"])


def test_13_survivors():
    row, _ = ask(13, "(float[n] x) => (float y, int64 k)", "s = Shape(x) y = Tile(x, s) z = NonZero(x) k = Shape(z)")
    assert (row.shape_nodes, row.ours_left, row.onnxruntime_left, row.onnxruntime_keeps) == (2, 1, 1, ["Shape"])


def test_14_guesses():
    signature = "(float[n] x, float[m] z) => (float y, float same, float wider, int64 found)"
    row, model = ask(14, signature, "y = Concat<axis=0>(x, z) same = Relu(x) wider = Add(x, z) found = NonZero(x)")
    assert (row.derived, row.wrong_same_axis, row.wrong_any_axis, row.from_data) == (2, 1, 1, 1)
    for case in row.cases:
        assert len(real(model, case["sizes"])[case["output"]]) == case["real"] != case["guess"]

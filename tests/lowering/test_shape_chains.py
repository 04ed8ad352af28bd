"""Seeded random shape chains against onnxruntime: the same shapes, the same refusals, and the same results."""

import random

import numpy as np
import pytest
from support import assert_close, assert_shapes, parse, session

import webnn_lab as wl


class Draft:
    def __init__(self, rng):
        self.rng, self.lines, self.constants = rng, [], []

    def op(self, op, *inputs):
        self.lines.append(f"t{len(self.lines)} = {op}({', '.join(inputs)})")
        return f"t{len(self.lines) - 1}"

    def constant(self, *values, kind="int64"):
        self.constants.append(f"{kind}[{len(values)}] c{len(self.constants)} = {{{', '.join(map(str, values))}}}")
        return f"c{len(self.constants) - 1}"

    def size(self, x, depth):
        rng = self.rng
        if depth == 0:
            return (
                self.op("Gather", self.op("Shape", x), self.constant(rng.choice([0, 1, -1])))
                if rng.random() < 0.75
                else self.constant(rng.randint(-3, 6))
            )
        kind, a = (
            rng.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Abs", "Where", "float"]),
            self.size(x, depth - 1),
        )
        if kind == "float":
            step = self.op(
                rng.choice(["Mul", "Div"]),
                self.op("Cast<to=1>", a),
                self.constant(rng.choice([0.5, 0.7, 1.5, 3]), kind="float"),
            )
            return self.op("Cast<to=7>", self.op(rng.choice(["Ceil", "Floor", "Round", "Identity"]), step))
        if kind == "Where":
            test = self.op(rng.choice(["Less", "Equal", "GreaterOrEqual"]), a, self.size(x, 0))
            return self.op("Where", test, self.size(x, depth - 1), self.size(x, 0))
        if kind in ("Div", "Mod", "Mul"):
            return self.op(
                kind + rng.choice(["", "<fmod=1>"]) * (kind == "Mod"), a, self.constant(rng.choice([2, 3, 4, -2]))
            )
        return self.op(kind, a) if kind in ("Neg", "Abs") else self.op(kind, a, self.size(x, depth - 1))

    def step(self, x):
        rng, one = self.rng, self.constant(1)
        kind = rng.choice(["Slice", "Slice", "Pad", "Reshape", "Tile", "Expand", "Range", "Concat", "Gather"])
        a, b, axis = self.size(x, rng.randint(0, 2)), self.size(x, rng.randint(0, 2)), rng.randint(0, 1)
        if kind == "Slice":
            return self.op("Slice", x, a, b, self.constant(axis), self.constant(rng.choice([1, 1, 2, 3, -1, -2])))
        if kind == "Pad":
            amounts = self.op(
                "Concat<axis=0>", self.op("Abs", a), self.constant(0, 1), self.op("Max", b, self.constant(-1))
            )
            return self.op("Pad", x, amounts)
        if kind == "Reshape":
            return self.op(
                "Reshape", x, self.op("Concat<axis=0>", a, rng.choice([b, self.constant(-1), self.constant(-1)]))
            )
        if kind in ("Tile", "Expand"):
            return self.op(kind, x, self.op("Concat<axis=0>", one, self.op("Min", self.op("Abs", a), self.constant(5))))
        if kind == "Concat":
            return self.op(f"Concat<axis={axis}>", x, "x")
        count = self.op(
            "Range",
            self.op("Squeeze", self.op("Min", a, one)),
            self.op("Squeeze", b),
            self.op("Squeeze", self.constant(rng.choice([1, 2]))),
        )
        return (
            self.op(f"Gather<axis={axis}>", x, count)
            if kind == "Gather"
            else self.op("Add", x, self.op("Cast<to=1>", count))
        )


def random_model(seed):
    draft, x = Draft(random.Random(seed)), "x"
    for _ in range(draft.rng.randint(1, 3)):
        x = draft.step(x)
    return parse(
        "(float[A, B] x) => (float[] y)", "\n".join([*draft.lines, f"y = Neg({x})"]), ", ".join(draft.constants)
    )


def real_runs(model):
    try:
        real = session(model, everything=True)
    except Exception:  # onnxruntime's own inference found it invalid
        return
    for a, b in [(1, 1), (1, 4), (2, 3), (3, 2), (4, 4), (6, 1), (5, 10), (12, 7)]:
        feeds = {"x": np.arange(a * b, dtype=np.float32).reshape(a, b)}
        try:
            yield {"A": a, "B": b}, feeds, real(feeds)
        except Exception:
            yield {"A": a, "B": b}, feeds, None


def is_lenient(tensors):
    """onnxruntime skips some checks once a tensor is empty, so there it may run where ONNX says no."""
    return any(value.size == 0 for value in tensors.values())


@pytest.mark.long
@pytest.mark.parametrize("block", range(4))
def test_shapes_and_refusals(block):
    compared = 0
    for seed in range(80 * block, 80 * block + 80):
        model = random_model(seed)
        shapes = wl.infer(model, strict=False)
        for dims, _, real in real_runs(model):
            try:
                shapes.evaluate(dims)
            except wl.ShapeError:
                assert real is None or is_lenient(real), (seed, dims)
            else:
                assert real is not None, (seed, dims)
                assert_shapes(shapes, dims, real)
                compared += 1
    assert compared > 200


@pytest.mark.parametrize("options", [{}, {"target": "proposal"}, {"target": "proposal", "style": "literal"}], ids=str)
@pytest.mark.long
def test_one_conversion_gives_the_same_results(options, backend, tmp_path):
    compared = 0
    for seed in range(60 if backend == "cpu" else 25):
        model = random_model(seed)
        runs = [run for run in real_runs(model) if run[2] is not None and not is_lenient(run[2])]
        graph = runs and wl.read_graph(wl.convert(model, **options).save(tmp_path / "g.webnn"))
        for _, feeds, real in runs:
            assert_close(wl.run(graph, feeds, backend), {"y": real["y"]}, 0)
            compared += 1
    assert compared > 30


def test_a_divisor_whose_sign_the_prover_cannot_tell():
    model = parse(
        "(float[1, 2, h, w] x) => (float[] y)",
        "s = Shape(x) r = Gather(s, two) d = Sub(r, four) a = Abs(d) t = Concat<axis = 0>(a, rest) u = Reshape(x, t) "
        "y = Reshape(u, keep)",
        "int64[1] two = {2}, int64[1] four = {4}, int64[1] rest = {-1}, int64[3] keep = {0, 0, 1}",
    )
    feeds = wl.make_feeds(model, {"h": 16, "w": 12})
    assert_close(wl.run(wl.convert(model, target="proposal", style="literal"), feeds), session(model)(feeds))


@pytest.mark.parametrize("target", ["spec", "proposal"])
def test_an_if_whose_shape_alone_is_used_leaves_no_limit_of_a_branch_behind(target):
    padded = 'p = Pad<mode = "reflect">(x, pads) m = ReduceMean(p) a = Sub(x, m)'
    branches = (
        f"then_branch = yes () => (float[] a) {{ {padded} }}, else_branch = no () => (float[] b) {{ b = Tanh(x) }}"
    )
    model = parse(
        "(bool c, float[n] x) => (int64[] y)", f"t = If<{branches}>(c) y = Shape(t)", "int64[2] pads = {0, 3}"
    )
    feeds = {"c": np.array(False), "x": np.ones(2, np.float32)}
    assert_close(wl.run(wl.convert(model, target=target), feeds), session(model)(feeds))

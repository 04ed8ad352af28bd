"""Seeded properties of our parsers: what is written reads back equal, and damage gives a result or a FormatError."""

import os
import random
import re

import numpy as np
import onnx
import pandas as pd
import pytest
from support import ROOT

import webnn_lab as wl
from webnn_lab.symbolic import logic
from webnn_lab.symbolic.expr import extreme, symbol
from webnn_lab.symbolic.parse import parse_condition, parse_size
from webnn_lab.symbolic.text import to_full_text

SEEDS = range(int(os.environ.get("WEBNN_LAB_SEEDS", "4")))
PIECES = [
    *'"\\`#;,()[]{}$|=-*/%. \n\t\r\0é长\u2028',
    "0",
    "-1",
    "9" * 30,
    "1e999",
    "null",
    "true",
    "where",
    "if",
    "x",
    '""',
    "[]",
    "{}",
]
FORMS = [
    lambda a, b, k: a * b + k,
    lambda a, b, k: (a + b) // k,
    lambda a, b, k: (k * a + 1) // (k + 1),
    lambda a, b, k: a % k + b,
    lambda a, b, k: b - a,
    lambda a, b, k: extreme("min", [a, b + k]),
    lambda a, b, k: logic.select(logic.ge(a, b), a, k),
]


@pytest.fixture(params=SEEDS)
def rng(request):
    return random.Random(request.param)


def a_name(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(1, 4)))


def a_size(rng, steps):
    sizes = [symbol(name) for name in ("n", "m", a_name(rng))]
    for _ in range(steps):
        a, b, k = sizes[-1], rng.choice(sizes[:3]), rng.randint(2, 9)
        sizes.append(rng.choice(FORMS)(a, b, k))
    return sizes[-1]


def a_graph(rng):
    b, dtype = wl.Builder(), rng.choice(["float32", "float16", "int32", "int64", "uint8"])
    pool = [b.input(a_name(rng), dtype, [a_name(rng), rng.randint(1, 40)])]
    for _ in range(8):
        x, label, k = rng.choice(pool), a_name(rng), rng.randint(1, 3)
        row = np.arange(x.shape[1]).astype(dtype) if isinstance(x.shape[1], int) else np.ones((), dtype)
        op, *args = rng.choice(
            [
                ("add", x, b.constant(row, name=label), {}),
                ("concat", [x, x], k % 2, {}),
                ("transpose", x, {}),
                ("pad", x, [k, 0], [0, x.shape[0]], {"value": rng.choice([-1, 2**60, 1e-7, float("inf")])}),
                ("slice", x, [0, 0], x.shape, {"strides": [k, 1]}),
                ("clamp", x, {"minValue": -float("inf"), "maxValue": rng.random()}),
                ("tileDynamic", x, b.shape(pool[0]), {}),
            ]
        )
        pool.append(getattr(b, op)(*args, label=label))
    return b.build({a_name(rng): x for x in pool[-2:]}, name=a_name(rng))


def damaged(rng, text):
    """Mostly one token is changed, since that gets further than a broken bracket."""
    tokens = re.findall(r'"[^"\n]*"|[\w.]+|\s+|.', text, re.DOTALL)
    at = rng.randrange(len(tokens))
    tokens[at : at + rng.choice([0, 1, 1, 1, 3, 10**6])] = [rng.choice(rng.choice([PIECES, tokens, tokens, [""]]))]
    return "".join(tokens)


def survives(read, count, damage):
    refused = 0
    for _ in range(count):
        try:
            read(damage())
        except wl.FormatError:
            refused += 1
    assert 0 < refused < count


def test_formulas_read_back(rng):
    for steps in (1, 3, 8, 20, 60, 200):
        size = a_size(rng, steps)
        assert parse_size(to_full_text(size)) == size
        if not isinstance(condition := logic.any_of(logic.eq(size, 3), logic.lt(a_size(rng, 3), 9)), bool):
            assert parse_condition(to_full_text(condition)) == condition
    deep = symbol("n")
    for step in range(300):
        deep = (3 * deep + 1) // (5 + 6 * step)
    assert parse_size(to_full_text(deep)) == deep


def test_damaged_formulas(rng):
    texts = [to_full_text(a_size(rng, steps)) for steps in (2, 6, 40)] + ["trunc(mul32(0.7, n)) + ceiling(n/2)**2"]
    survives(parse_size, 500, lambda: damaged(rng, rng.choice(texts)))


@pytest.mark.parametrize(("file", "options"), [("g.webnn", {}), ("g.json", {}), ("g.webnn", {"inline_weights": True})])
def test_graphs_read_back(file, options, rng, tmp_path):
    for _ in range(8):
        graph = a_graph(rng)
        back = wl.read_graph(graph.save(tmp_path / file, **options))
        assert (back.name, list(back.inputs), list(back.outputs)) == (
            graph.name,
            list(graph.inputs),
            list(graph.outputs),
        )
        assert back.to_frame().equals(graph.to_frame()) and list(back.constraints) == list(graph.constraints)
        assert [x.weight.read().tobytes() for x in back.constants] == [
            x.weight.read().tobytes() for x in graph.constants
        ]


@pytest.mark.parametrize("file", ["g.webnn", "g.json", "g.manifest.json", "g.safetensors"])
@pytest.mark.long
def test_damaged_graphs(file, rng, tmp_path):
    graph = (
        a_graph(rng)
        if file.count(".") == 1 and rng.random() < 0.5
        else wl.read_graph(ROOT / "tests/released/saved/version1.webnn")
    )
    graph = wl.convert("tiny_unet") if file == "g.safetensors" else graph
    path = tmp_path / ("g.json" if file == "g.json" else "g.webnn")
    graph.save(path, weights=tmp_path / file if file == "g.safetensors" else None)
    data = (tmp_path / file).read_bytes()
    end = 8 + int.from_bytes(data[:8], "little") if file == "g.safetensors" else len(data)

    def read(text):
        (tmp_path / file).write_bytes(text.encode("latin-1", "replace") + data[end:])
        for constant in wl.read_graph(path).constants:
            constant.weight.read()

    survives(read, 300, lambda: damaged(rng, data[:end].decode("latin-1")))


def test_results_read_back_or_are_refused(rng, tmp_path):
    columns = {
        "name": [a_name(rng) for _ in range(3)],
        "x": [rng.random(), np.inf, np.nan],
        "n": pd.array([2**62, None, -1]),
    }
    frame = pd.DataFrame(columns | {"list": [[1], [], [{"a": a_name(rng)}]]})
    frame.attrs = {a_name(rng): a_name(rng)}
    back = wl.load_results(path := wl.save_results(frame, tmp_path / "r.json"))
    pd.testing.assert_frame_equal(back, frame)
    assert back.attrs == frame.attrs
    text = path.read_text()
    survives(lambda new: (path.write_text(new, "utf-8"), wl.load_results(path)), 300, lambda: damaged(rng, text))


def test_onnx_files_read_back_or_are_refused(rng, tmp_path):
    proto, path = wl.load("tiny_unet").to_proto(), tmp_path / "m.onnx"
    for index in range(3):
        array = np.arange(rng.choice([0, 4095, 4096, 20000]), dtype=np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, f"{index}{a_name(rng)}"))
    path.write_bytes(data := proto.SerializeToString())
    assert wl.load(path).to_proto() == proto

    def read(new):
        path.write_bytes(new)
        repr(wl.load(path))

    def damage():
        at = rng.choice([rng.randrange(2500), len(data) - rng.randrange(300), rng.randrange(len(data))])
        return data[:at] + rng.randbytes(rng.randint(0, 1)) + data[at + rng.choice([1, 1, 1, 2, 10**7]) :]

    survives(read, 300, damage)

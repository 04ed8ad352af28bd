"""Graphs that would defeat the prover get through, with right formulas. benchmarks/scale.py times them."""

import pickle

import pytest
from support import assert_shapes, fault, parse, random_feeds, session

import webnn_lab as wl
from webnn_lab.symbolic.intervals import Effort


def chained_broadcasts(count, stem):
    inputs = ", ".join(f"float[{stem}{i}] x{i}" for i in range(count + 1))
    sums = " ".join(f"y{i + 1} = Add(y{i}, x{i + 1})" for i in range(count))
    return parse(f"({inputs}) => (float[] y)", f"y0 = Neg(x0) {sums} y = Neg(y{count})")


def test_long_size_arithmetic_is_exact_and_survives_pickling():
    model = fault("size_chain_150")
    shapes, real = pickle.loads(pickle.dumps(wl.infer(model))), session(model)
    for sizes in ({"N": 1, "M": 1}, {"N": 40, "M": 7}, {"N": 3, "M": 200}):
        assert_shapes(shapes, sizes, real(random_feeds(model, sizes)))


@pytest.mark.parametrize(("stem", "other"), [("n", 5), ("past", 0)])
def test_a_hundred_chained_broadcasts(stem, other):
    model = chained_broadcasts(100, stem)
    shapes = wl.infer(model)
    sizes = dict.fromkeys(shapes.symbols, 1) | {f"{stem}7": other, f"{stem}93": other}
    assert_shapes(shapes, sizes, session(model, everything=True)(random_feeds(model, sizes)))
    with pytest.raises(wl.ShapeError, match=r"Add\(y99\)"):
        shapes.evaluate(sizes | {f"{stem}99": 3})


def test_the_budget_is_linear_in_the_questions_and_recovers():
    effort = Effort()

    def greedy_question():
        with effort:
            return sum(effort.spend(1) for _ in range(2500))

    first, *later = (greedy_question() for _ in range(100))
    assert sum(later[50:]) < first
    for _ in range(1000):
        with effort:
            pass
    assert greedy_question() == first

"""Seeded property tests: the algebra against plain integers, and the prover against z3."""

import itertools
import operator
import pickle
import random
from collections import Counter

import numpy as np
import pytest
import sympy
import z3

import webnn_lab as wl
from webnn_lab.symbolic import float_sizes, logic
from webnn_lab.symbolic.expr import Expr, extreme, symbol
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.parse import parse_condition, parse_size
from webnn_lab.symbolic.text import to_full_text
from webnn_lab.symbolic.walk import Evaluator

NAMES = ("a", "b", "odd `name` / 2")
PLAIN = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}


def tree(rng, depth, names, linear=False):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(names) if rng.random() < 0.7 else rng.randint(-9, 12)
    op = rng.choice([*PLAIN, "+", "//", "min", "max", "if"])
    left, right = (tree(rng, depth - 1, names, linear) for _ in range(2))
    if op == "if":
        return op, comparison(rng, depth - 1, names, linear), left, right
    if op in ("*", "//", "%") and (linear or rng.random() < 0.7):
        right = rng.choice([2, 2, 3, 4, 6, 8, -2, -3])
    return op, left, right


def comparison(rng, depth, names, linear):
    return (
        rng.choice(list(logic.COMPARISONS)),
        tree(rng, depth, names, linear),
        tree(rng, max(depth - 1, 0), names, linear),
    )


def fold(node, leaf, table):
    if not isinstance(node, tuple):
        return leaf(node) if isinstance(node, str) else table.get("int", int)(node)
    return table[node[0]](*[fold(part, leaf, table) for part in node[1:]])


COMPARE = {name: getattr(operator, name) for name in logic.COMPARISONS}
INTEGERS = PLAIN | COMPARE | {"min": min, "max": max, "if": lambda c, a, b: a if c else b}
OURS = (
    PLAIN | logic.COMPARISONS | {"if": logic.select} | {op: lambda *s, op=op: extreme(op, s) for op in ("min", "max")}
)


def z3_floor(a, b):
    return a / b if b.as_long() > 0 else (-a) / (-b)


Z3 = PLAIN | COMPARE | {
    "int": z3.IntVal, "if": z3.If, "//": z3_floor, "%": lambda a, b: a - b * z3_floor(a, b),
    "min": lambda a, b: z3.If(a < b, a, b), "max": lambda a, b: z3.If(a > b, a, b),
}  # fmt: skip


@pytest.mark.parametrize("seed", range(4))
def test_algebra_text_and_sympy_agree_with_integers(seed):
    rng, checked = random.Random(seed), 0
    for index in range(500):
        node = tree(rng, rng.randint(1, 5), NAMES)
        try:
            size = fold(node, symbol, OURS)
        except (wl.ShapeError, ZeroDivisionError):
            continue
        reread = parse_size(to_full_text(size))
        assert pickle.loads(pickle.dumps(size)) == size
        for _ in range(6):
            dims = {name: rng.randint(-20, 40) for name in NAMES}
            try:
                expected = fold(node, dims.get, INTEGERS)
            except ZeroDivisionError:
                continue
            assert Evaluator(dims)(size) == Evaluator(dims)(reread) == expected, (node, dims)
            checked += 1
            if index % 20 == 0:
                assert sympy.sympify(size).subs({sympy.Symbol(n): v for n, v in dims.items()}) == expected
    assert checked > 2000


@pytest.mark.parametrize("seed", range(4))
def test_prover_agrees_with_z3(seed):
    """A claim on which z3 gives up counts as unchecked. Its limit is on steps, so that it is the same everywhere."""
    rng, answers = random.Random(seed), Counter()
    for _ in range(200):
        names, facts, solver = NAMES[: rng.randint(1, 3)], Facts(), z3.Solver()
        solver.set("rlimit", 2_000_000)
        for name in names:
            facts.declare(name, low := rng.randint(0, 2))
            solver.add(z3.Int(name) >= low)
        try:
            for premise in [comparison(rng, rng.randint(0, 2), names, True) for _ in range(rng.randint(0, 3))]:
                solver.add(fold(premise, z3.Int, Z3))
                facts.require(fold(premise, symbol, OURS), "a premise")
        except wl.ShapeError:
            answers[answer := str(solver.check())] += 1
            assert answer != "sat", solver
            continue
        for _ in range(3):
            claim = comparison(rng, rng.randint(1, 3), names, True)
            if (verdict := facts.decide(fold(claim, symbol, OURS))) is not None:
                answers[answer := str(solver.check(fold(claim, z3.Int, Z3) != verdict))] += 1
                assert answer != "sat", (solver, claim)
    assert answers["unsat"] > 100 and answers["unknown"] <= 0.02 * answers.total(), answers


@pytest.mark.parametrize("seed", range(4))
def test_constraints_and_simplification_keep_their_meaning(seed):
    rng, names = random.Random(seed), NAMES[:2]
    for _ in range(120):
        facts, premises = Facts(), [comparison(rng, rng.randint(0, 2), names, False) for _ in range(rng.randint(1, 3))]
        node = tree(rng, 3, names)
        for name in names:
            facts.declare(name, 1)
        try:
            conds, size = [fold(p, symbol, OURS) for p in premises], fold(node, symbol, OURS)
        except (wl.ShapeError, ZeroDivisionError):
            continue
        try:
            for cond in conds:
                facts.require(cond, "a premise")
            stated, simple = (
                [parse_condition(to_full_text(c.condition)) for c in wl.Constraints(facts)],
                facts.simplify(size),
            )
        except wl.ShapeError:
            stated, simple = [False], None
        for point in itertools.product([1, 2, 3, 4, 7, 8, 12, 25], repeat=2):
            dims = dict(zip(names, point))
            try:
                valid, value = all([fold(p, dims.get, INTEGERS) for p in premises]), fold(node, dims.get, INTEGERS)
            except ZeroDivisionError:
                continue
            assert all(map(Evaluator(dims), stated)) == valid, (premises, dims)
            assert not valid or Evaluator(dims)(simple) == value, (premises, node, dims)


def test_formulas_are_readable():
    b, s, p, n = map(symbol, "bspn")
    height = symbol("height")
    for _ in range(5):
        height = (height + 2 - 3) // 2 + 1
    assert str(height) == "(height + 31)//32"
    assert str((768 * b * s + 768 * b * p) // (64 * (s + p))) == "12*b"
    assert str(n + (32 - n % 32) % 32) == "32*((n + 31)//32)"
    assert str(n % 4 + 1) == "n % 4 + 1"
    assert str((b + 1) * (s + 2)) == "(b + 1)*(s + 2)"


def test_what_sympy_gets_wrong_stays_right():
    s = symbol("s")
    for size, at, expected in ((extreme("min", [6 * s, 32]) // 6, 10, 5), ((2 * (s % 4)) % 6, 2, 4)):
        assert sympy.sympify(size).subs("s", at) == size.evaluate({"s": np.int64(at)}) == expected
        assert sympy.lambdify("s", sympy.sympify(size))(at) == expected


def test_growth_is_bounded_by_naming():
    size, value = symbol("n"), 1000
    for step in range(400):
        size, value = (
            (size * 3 + 1) // 2 + size % 7 - size // (step + 2),
            (value * 3 + 1) // 2 + value % 7 - value // (step + 2),
        )
        size, value = extreme("min", [size, 10**6]), min(value, 10**6)
    assert isinstance(size, Expr) and len(str(size)) < 3000
    assert size.evaluate({"n": 1000}) == value


def test_float_steps_round_as_float32():
    size = float_sizes.truncate(float_sizes.compute("mul", 32, symbol("n"), float(np.float32(0.7))))
    assert parse_size(str(size)) == size
    assert [size.evaluate({"n": n}) for n in range(200)] == [int(np.float32(n) * np.float32(0.7)) for n in range(200)]


@pytest.mark.parametrize(
    "text", ["__import__('os')", "a +", "1 // 0", "(" * 500 + "a" + ")" * 500, "f(a)", "a ** 99", "a < b"]
)
def test_parser_refuses(text):
    with pytest.raises(wl.FormatError, match="Cannot read the formula"):
        parse_size(text)

"""Limits inside the branches of an undecided If count, under the branch's condition."""

import numpy as np
import pytest
from support import fault, parse, random_feeds, session

import webnn_lab as wl


def runs(model, feeds):
    try:
        session(model)(feeds)
    except Exception:
        return False
    return True


def accepts(shapes, sizes):
    try:
        shapes.evaluate(sizes)
    except wl.ShapeError:
        return False
    return True


def test_a_size_is_valid_if_some_data_makes_it_run():
    model = fault("limits_inside_branches")
    shapes, rates = wl.infer(model), (16000, 8000)
    for length in range(1, 11):
        outcomes = [runs(model, random_feeds(model, {"L": length}) | {"rate": np.array(rate)}) for rate in rates]
        assert accepts(shapes, {"L": length}) == any(outcomes)
        assert [accepts(wl.infer(model, values={"rate": rate}), {"L": length}) for rate in rates] == outcomes
    assert shapes.constraints.range("L") == (5, None, 1) and "L >= 9" in repr(shapes.constraints)
    with pytest.raises(wl.ShapeError):
        wl.infer(model, {"L": 2})
    assert wl.infer(model, {"L": 6})["y"].shape == (1, 1)


def branch(name, tensor, amount):
    padded = f'{name}_p = Pad<mode="reflect">({tensor}, p{amount})'
    return f"{name} () => ({name}_y) {{ {padded} {name}_y = ReduceMean({name}_p) }}"


NESTED = f"n () => (m) {{ m = If<then_branch = {branch('u', 'x', 4)}, else_branch = {branch('v', 'z', 2)}>(second) }}"
FORMS = {
    "two sizes": f"y = If<then_branch = {branch('t', 'x', 2)}, else_branch = {branch('e', 'z', 4)}>(first)",
    "nested": f"y = If<then_branch = {branch('t', 'x', 2)}, else_branch = {NESTED}>(first)",
    "one flag twice": f"""a = If<then_branch = {branch("t", "x", 4)},
            else_branch = i () => (r) {{ r = ReduceMean(x) }}>(first)
        y = If<then_branch = j () => (s) {{ s = Neg(a) }}, else_branch = {branch("e", "x", 2)}>(first)""",
}


@pytest.mark.parametrize("form", FORMS)
def test_flags_that_are_not_given_leave_the_sizes_that_some_branch_takes(form):
    signature = "(float[N] x, float[M] z, bool first, bool second) => (float[] y)"
    model = parse(signature, FORMS[form], "int64[2] p2 = {0, 2}, int64[2] p4 = {0, 4}")
    shapes = wl.infer(model)
    choices = [{"first": first, "second": second} for first in (0, 1) for second in (0, 1)]
    for sizes in [{"N": n, "M": m} for n in (2, 3, 5) for m in (2, 3, 5)]:
        feeds = random_feeds(model, sizes)
        outcomes = [runs(model, feeds | {k: np.array(bool(v)) for k, v in flags.items()}) for flags in choices]
        assert [accepts(shapes, sizes | flags) for flags in choices] == outcomes
        assert accepts(shapes, sizes) == any(outcomes), sizes


@pytest.mark.parametrize("second", ["first", "other"])
def test_two_ifs_on_one_condition_from_data_are_judged_together(second):
    conditions = "first = Greater(p, zero) other = Greater(q, zero)"
    body = FORMS["one flag twice"].removesuffix("(first)") + f"({second})"
    constants = "int64[2] p2 = {0, 2}, int64[2] p4 = {0, 4}, float zero = {0}"
    model = parse("(float[N] x, float p, float q) => (float[] y)", f"{conditions} {body}", constants)
    shapes, signs = wl.infer(model), [np.array(sign, np.float32) for sign in (-1, 1)]
    for size in range(1, 7):
        feeds = random_feeds(model, {"N": size})
        outcomes = [runs(model, feeds | {"p": p, "q": q}) for p in signs for q in signs]
        assert accepts(shapes, {"N": size}) == any(outcomes), size

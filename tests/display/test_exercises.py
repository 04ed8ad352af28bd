import runpy

import pytest
from support import ROOT

import webnn_lab as wl

check_answer = runpy.run_path(str(ROOT / "notebooks" / "exercises.py"))["check_answer"]


def sizes(b, *numbers):
    return b.constant(numbers, "uint32")


def flattened(rows):
    return lambda b, x: b.reshapeDynamic(x, b.concat([rows(b, b.shape(x)), sizes(b, 32)], 0))


def padded(amount):
    return lambda b, x: b.padDynamic(x, sizes(b, 0), amount(b, b.shape(x), sizes(b, 24)))


def in_int64(b, length, block):
    return b.cast(b.modulusFloor(b.neg(b.cast(length, "int64")), b.cast(block, "int64")), "uint32")


def in_front(b, x):
    block = sizes(b, 24)
    return b.padDynamic(x, b.modulusFloor(b.sub(block, b.modulusFloor(b.shape(x), block)), block), sizes(b, 0))


WRONG = [
    ("names", ["seq"], "a dict with the keys 'transpose' and 'pad'"),
    ("names", {"transpose": ["?", "?", 4], "pad": []}, "After transpose, axis 0 is not '?'"),
    ("names", {"transpose": ["seq", "batch", 4], "pad": "?"}, "a list of 3 sizes"),
    ("names", {"transpose": ["seq", "batch", 4], "pad": ["batch", "seq + 1", 4]}, "keeps no formula"),
    ("broadcast", {"a": 3, "b": 3}, "Those are equal"),
    ("broadcast", {"a": 0, "b": 3}, "at least 1, not 0"),
    ("broadcast", {"a": 2, "b": 4}, "computeShapes refuses"),
    ("flatten", 7, "a function of the builder"),
    ("flatten", lambda b, x: None, "returns nothing"),
    ("flatten", lambda b, x: [1], "must return an operand, not [1]"),
    ("flatten", lambda b, x: x, "its input as it is"),
    ("flatten", lambda b, x: b.reshapeDynamc(x), "AttributeError in line"),
    ("flatten", lambda b, x: b.reshape(x, [-1, 32]), "The builder refuses a call"),
    ("flatten", lambda b, x: b.reshapeTo2d(x), "has the shape [2, 1184], but it should be [74, 32]"),
    ("flatten", lambda b, x: b.reshapeTo2d(x, axis=2), "Now do it with reshapeDynamic"),
    ("flatten", flattened(lambda b, shape: sizes(b, 74)), "For x of shape [1, 1, 32] the graph fails"),
    ("pad_to_block", padded(lambda b, n, block: b.modulusFloor(b.sub(sizes(b, 0), n), block)), "[40], but it should"),
    ("pad_to_block", padded(lambda b, n, block: b.sub(block, b.modulusFloor(n, block))), "shape [24] the result has"),
    ("pad_to_block", padded(in_int64), "leaves uint32"),
    ("pad_to_block", in_front, "not in their places"),
    ("keep_rank", lambda b, x: b.squeeze(x), "unranked"),
    ("keep_rank", lambda b, x: b.squeeze(x, axes=[0]), "For x of shape [3, 1, 5] the graph fails"),
    ("never_valid", lambda b, x: b.split(x, 4)[0], "valid for n = 4"),
    ("never_valid", lambda b, x: b.softmax(x, 1), "Names reject it already"),
]


@pytest.mark.parametrize(("exercise", "answer", "message"), WRONG)
def test_a_wrong_answer_is_told_what_is_wrong(exercise, answer, message):
    feedback = check_answer(exercise, answer)
    assert not feedback.ok and message in feedback.message
    assert "Not yet" in repr(feedback) and "✗ Not yet" in feedback._repr_html_()


def test_other_right_answers_than_the_notebooks():
    def rows(b, shape):
        return b.div(b.reduceProduct(shape, keepDimensions=True), sizes(b, 32))

    def amount(b, length, block):
        return b.sub(b.mul(b.div(b.add(length, sizes(b, 23)), block), block), length)

    assert check_answer("flatten", flattened(rows)).ok
    assert check_answer("pad_to_block", padded(amount)).ok
    assert check_answer("broadcast", {"a": 9, "b": 1}).ok
    assert check_answer("keep_rank", lambda b, x: b.reshapeTo2d(x)).ok


@pytest.mark.parametrize(("exercise", "answer"), [("broadcast", {"a": ..., "b": 1}), ("flatten", lambda b, x: ...)])
def test_dots_are_no_answer(exercise, answer):
    feedback = check_answer(exercise, answer)
    assert not feedback.ok and repr(feedback).startswith("No answer yet")


def test_a_wrong_chain_shows_its_steps_up_to_the_error():
    answer = flattened(lambda b, shape: b.reduceSum(b.slice(shape, [0], [2]), keepDimensions=True))
    b = wl.Builder("names")
    graph = b.build({"y": b.relu(answer(b, b.input("x", "float32", ["batch", "seq", 32])))})
    for steps in (wl.chain_steps(graph, {"x": [2, 37, 32]}), check_answer("flatten", answer).steps):
        assert list(steps.op) == ["shape", "slice", "reduceSum", "concat", "reshapeDynamic"]
        assert list(steps.result[:4]) == ["[2, 37, 32]", "[2, 37]", "[39]", "[39, 32]"]
        assert steps.result[4].startswith("Error: ") and "number of elements" in steps.result[4]
    slider, shown = wl.step_through(graph, {"x": [2, 37, 32]}).children
    slider.value = slider.max
    assert "[39, 32]" in shown.value and "number of elements" in shown.value
    with pytest.raises(wl.ShapeError, match="must be"):
        wl.chain_steps(graph, {"x": [2, 37, 5]})


def test_an_unknown_exercise():
    with pytest.raises(wl.LabError, match="flatten"):
        check_answer("flaten", 1)

"""`check_answer`: the exercises of the notebook on the proposal, each with a check that says what is wrong."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from webnn_lab.analysis.chains import chain_steps
from webnn_lab.backend.running import run
from webnn_lab.base import card
from webnn_lab.base.card import Tone, marked
from webnn_lab.base.errors import LabError, ShapeError, unknown_name
from webnn_lab.base.text import clip
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.draft import Validation
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Operand
from webnn_lab.weights import Array

Declared: TypeAlias = Sequence[int | str]
_TITLES: dict[Tone, str] = {"right": "Right", "wrong": "Not yet", "plain": "No answer yet"}


@dataclass(frozen=True, repr=False)
class Feedback:
    """Whether an answer is right (`ok`), and a `message` that says why. A wrong chain comes with its `steps`."""

    tone: Tone
    message: str
    steps: pd.DataFrame | None = None

    @property
    def ok(self) -> bool:
        return self.tone == "right"

    def __repr__(self) -> str:
        steps = "" if self.steps is None else f"\n{self.steps.to_string()}"
        return f"{_TITLES[self.tone]}. {self.message}{steps}"

    def _repr_html_(self) -> str:
        body = f'<div style="white-space:pre-wrap">{card.text(self.message, 2000)}</div>'
        if self.steps is not None:
            body += card.table(list(self.steps.columns), self.steps.to_numpy().tolist())
        return card.block(marked(self.tone, _TITLES[self.tone], body))


class _Verdict(Exception):
    """Ends a check early."""

    def __init__(self, tone: Tone, message: str, steps: pd.DataFrame | None = None) -> None:
        self.feedback = Feedback(tone, message, steps)


def _need(holds: bool, message: str) -> None:
    if not holds:
        raise _Verdict("wrong", message)


def _need_an_answer(answer: object) -> None:
    if answer is ... or answer is None:
        raise _Verdict("plain", "Replace the dots with your answer, and run the cell again.")


def _entries(answer: object, *keys: str) -> list[object]:
    if not isinstance(answer, Mapping) or set(answer) != set(keys):
        raise _Verdict("wrong", f"The answer is a dict with the keys {' and '.join(map(repr, keys))}.")
    for key in keys:
        _need_an_answer(answer[key])
    return [answer[key] for key in keys]


def _build(answer: object, shape: Declared, validation: Validation = "names") -> Graph:
    """The graph of a function from a builder and its input `x` to an operand. A refused call raises ShapeError."""
    if not callable(answer):
        raise _Verdict(
            "wrong", "The answer is a function of the builder b and its input x. Pass it without calling it."
        )
    b = Builder(validation)
    x = b.input("x", "float32", shape)
    try:
        y = answer(b, x)
    except ShapeError:
        raise
    except Exception as error:
        frames = [frame for frame in inspect.trace(0) if frame.frame.f_code is getattr(answer, "__code__", None)]
        where = f" in line {frames[-1].lineno}" if frames else ""
        raise _Verdict("wrong", f"Your function raised {type(error).__name__}{where}: {error}") from None
    if y is None:
        raise _Verdict("wrong", "Your function returns nothing. End it with a return statement.")
    _need_an_answer(y)
    _need(isinstance(y, Operand), f"Your function must return an operand, not {clip(repr(y), 80)}.")
    _need(y is not x, "Your function returns its input as it is.")
    return b.build({"y": y})


def _accepted(answer: object, shape: Declared) -> Graph:
    try:
        return _build(answer, shape)
    except ShapeError as error:
        raise _Verdict("wrong", f"The builder refuses a call. {error}") from None


def _need_results(graph: Graph, shapes: Sequence[Sequence[int]], reference: Callable[[Array], Array]) -> None:
    """The graph must compute the reference on an input of each shape."""
    for shape in shapes:
        x = np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
        wanted, case = reference(x), f"For x of shape {list(shape)}"
        try:
            y = run(graph, {"x": x})["y"]
        except LabError as error:
            problem = f"{case} the graph fails. {error}"
        else:
            if y.shape == wanted.shape:
                _need(
                    np.array_equal(y, wanted), f"{case} the shape is right, but the elements are not in their places."
                )
                continue
            problem = f"{case} the result has the shape {list(y.shape)}, but it should be {list(wanted.shape)}."
        steps = chain_steps(graph, {"x": shape})
        raise _Verdict("wrong", problem, None if steps.empty else steps)


def _names(answer: object) -> str:
    b = Builder("names")
    x = b.input("x", "float32", ["batch", "seq", 4])
    results = {"transpose": b.transpose(x, permutation=[1, 0, 2]), "pad": b.pad(x, [0, 0, 0], [0, 1, 0])}
    hints = {
        "transpose": "Axis i of the result is axis permutation[i] of x, and moving a size computes nothing.",
        "pad": "Only the axis that grows gets a computed size, and the builder keeps no formula for it.",
    }
    for (op, y), given in zip(results.items(), _entries(answer, *results)):
        wanted = [size if size in x.dims else "?" for size in y.dims]
        if not isinstance(given, list | tuple) or len(given) != len(wanted):
            raise _Verdict("wrong", f"The shape after {op} is a list of {len(wanted)} sizes.")
        for axis, (size, right) in enumerate(zip(given, wanted)):
            _need(str(size) == str(right), f"After {op}, axis {axis} is not {size!r}. {hints[op]}")
    return "transpose only moves sizes, so both names survive. pad computes one, so seq gives way to a fresh name."


def _broadcast(answer: object) -> str:
    sizes = []
    for size in _entries(answer, "a", "b"):
        if not isinstance(size, int) or size < 1:
            raise _Verdict("wrong", f"A size is a whole number of at least 1, not {size!r}.")
        sizes.append(size)
    _need(sizes[0] != sizes[1], "Those are equal. The graph accepts them, but the question is whether they must be.")
    b = Builder("names")
    graph = b.build({"y": b.add(b.input("p", "float32", ["a"]), b.input("q", "float32", ["b"]))})
    try:
        shape = graph.compute_shapes({"p": sizes[:1], "q": sizes[1:]}, method="interpreter")["y"]
    except ShapeError as error:
        raise _Verdict("wrong", f"computeShapes refuses those sizes. {error}\nWhich size fits every other?") from None
    return f"The result is {list(shape)}. Either size may be 1 and broadcast, so the builder cannot take them as equal."


def _flatten(answer: object) -> str:
    graph = _accepted(answer, ["batch", "seq", 32])
    _need_results(graph, [(2, 37, 32), (1, 1, 32), (3, 5, 32)], lambda x: x.reshape(-1, 32))
    _need("reshapeDynamic" in graph.operators, "That works, and needs no chain. Now do it with reshapeDynamic.")
    return "For this common case the proposal also has reshapeTo2d(x, axis=2), which needs no chain."


def _pad_to_block(answer: object) -> str:
    graph = _accepted(answer, ["seq"])
    _need_results(graph, [(37,), (24,), (1,), (48,), (49,)], lambda x: np.pad(x, (0, -len(x) % 24)))
    types = {y.dtype for node in graph.nodes for y in node.outputs if not y.tensor.data}
    _need(types <= {"uint32", "uint8"}, "The lengths are right, but the chain leaves uint32. Do it without a cast.")
    return "Every length is padded to a multiple of 24, and the chain stays in uint32."


def _keep_rank(answer: object) -> str:
    graph = _accepted(answer, ["batch", 1, 5])
    unranked = graph.outputs["y"].shape is None
    _need(not unranked, "The result is unranked: with a batch of 1, squeeze would drop that axis too.")
    _need_results(graph, [(3, 1, 5), (1, 1, 5)], lambda x: x[:, 0])
    return "The result has rank 2 whatever the batch is."


def _refusal(work: Callable[[], object]) -> ShapeError | None:
    try:
        work()
    except ShapeError as error:
        return error
    return None


def _never_valid(answer: object) -> str:
    build = functools.partial(_build, answer, ["n"])
    if early := _refusal(lambda: build("names")):
        raise _Verdict("wrong", f"Names reject it already, since numbers or types contradict each other. {early}")
    if late := _refusal(lambda: build("expressions")):
        return f"It builds under names. Under expressions: {late}"
    graph = build("expressions")
    valid = next((n for n in range(1, 1025) if not _refusal(functools.partial(graph.compute_shapes, {"x": [n]}))), None)
    if valid is None:
        raise _Verdict("wrong", "Expressions accept it too, though no n up to 1024 runs. Try a plainer contradiction.")
    raise _Verdict("wrong", f"It is valid for n = {valid}, so every implementation must accept it.")


_CHECKS: dict[str, Callable[[object], str]] = {
    "names": _names,
    "broadcast": _broadcast,
    "flatten": _flatten,
    "pad_to_block": _pad_to_block,
    "keep_rank": _keep_rank,
    "never_valid": _never_valid,
}


def check_answer(exercise: str, answer: object) -> Feedback:
    """Say whether an answer to an exercise of the notebook on the proposal is right, and if not, what is wrong with it.

    An answer that builds a graph is a function of a `Builder` and its input. It gets a builder of its own.
    """
    if exercise not in _CHECKS:
        raise LabError(unknown_name("exercise", exercise, _CHECKS))
    try:
        _need_an_answer(answer)
        return Feedback("right", _CHECKS[exercise](answer))
    except _Verdict as verdict:
        return verdict.feedback

"""The JSON formats of the vectors and of results, and the comparison of the two."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from webnn_lab.base.text import clip
from webnn_lab.weights import Array, numpy_type

VECTORS_FORMAT = "webnn-dynamic-shape-vectors"
RESULTS_FORMAT = "webnn-dynamic-shape-results"
VERSION = 1

Stage: TypeAlias = Literal["build", "computeShapes", "dispatch"]
Element: TypeAlias = int | float | str
"""A 64-bit integer is a string such as "5n". So are NaN and the infinities, by their JavaScript names."""
Vector: TypeAlias = dict[str, Any]
"""One entry of the vectors' JSON. docs/proposal.md describes its fields."""


def element_of(number: int | float, dtype: str) -> Element:
    if dtype in ("int64", "uint64"):
        return f"{number}n"
    if np.isnan(number):
        return "NaN"
    if np.isinf(number):
        return "Infinity" if number > 0 else "-Infinity"
    return number


def number_of(element: Element) -> int | float:
    if not isinstance(element, str):
        return element
    return int(element[:-1]) if element.endswith("n") else float(element)


def written(array: Array) -> dict[str, Any]:
    dtype = array.dtype.name
    data = [element_of(number, dtype) for number in array.ravel().tolist()]
    return {"descriptor": {"dataType": dtype, "shape": list(array.shape)}, "data": data}


def array_of(entry: Mapping[str, Any]) -> Array:
    descriptor = entry["descriptor"]
    numbers = [number_of(element) for element in entry["data"]]
    return np.array(numbers, numpy_type(descriptor["dataType"])).reshape(descriptor["shape"])


_ANY, _NEW_NAME = "<any>", "<a new name>"
"""In a pattern, these match any value but null, and a name that no other size has."""
_NO_RESULT = "no result"
_RESULT_KEYS: dict[Stage, str] = {"build": "operands", "computeShapes": "shapes", "dispatch": "outputs"}


class Failure(NamedTuple):
    run: str
    stage: Stage
    expected: str
    got: str


class Expectation(NamedTuple):
    """The part of a result at `path` must match a `pattern`, in which an object may leave keys out.

    These are the rules by which results are judged. They are plain data, so that the saved page applies them too.
    """

    run: str
    stage: Stage
    path: list[str | int]
    kind: Literal["outcome", "descriptor", "shape", "elements"]
    pattern: Any
    text: str
    """What is expected, in words. For "elements", the name of the tensor."""
    then: Sequence[Expectation] = ()
    """What is checked next if this matches."""


def _stage(run: str, stage: Stage, path: list[str | int], then: list[Expectation] | None) -> Expectation:
    """A stage must succeed and then meet some expectations. With None in their place, it must throw."""
    if then is None:
        return Expectation(run, stage, [*path, stage], "outcome", {"error": _ANY}, "an error")
    key = _RESULT_KEYS[stage]
    text = "a graph" if stage == "build" else key
    return Expectation(run, stage, [*path, stage], "outcome", {"error": None, key: _ANY}, text, then)


def _of_run(run: Mapping[str, Any], index: int) -> Iterator[Expectation]:
    label, shapes, outputs = run["name"], [], []
    for name, entry in run.get("expectedOutputs", {}).items():
        descriptor, shape = entry["descriptor"], entry["descriptor"]["shape"]
        path: list[str | int] = ["runs", index, "computeShapes", "shapes", name]
        shapes.append(Expectation(label, "computeShapes", path, "shape", shape, f"{name} is {shape}"))
        path, text = ["runs", index, "dispatch", "outputs", name], f"{name} is {_descriptor_text(descriptor)}"
        data = Expectation(label, "dispatch", [*path, "data"], "elements", entry["data"], name)
        outputs.append(Expectation(label, "dispatch", [*path, "descriptor"], "descriptor", descriptor, text, [data]))
    yield _stage(label, "computeShapes", ["runs", index], None if run.get("mustFail") == "computeShapes" else shapes)
    yield _stage(label, "dispatch", ["runs", index], None if "mustFail" in run else outputs)


def expectation_of(vector: Vector) -> Expectation:
    then = []
    for name, operand in vector["graph"]["expectedOperands"].items():
        shape = operand["shape"] and [_NEW_NAME if size is None else size for size in operand["shape"]]
        pattern, text = {**operand, "shape": shape}, f"{name} is {_descriptor_text(operand)}"
        then.append(Expectation("", "build", ["build", "operands", name], "descriptor", pattern, text))
    for index, run in enumerate(vector["runs"]):
        then += _of_run(run, index)
    return _stage("", "build", [], None if vector.get("mustFail") == "build" else then)


def _part(result: object, *path: str | int) -> Any:
    """A part of some JSON from elsewhere, or None if it is not there."""
    for key in path:
        if isinstance(key, str) and isinstance(result, Mapping):
            result = result.get(key)
        elif isinstance(key, int) and isinstance(result, list) and key < len(result):
            result = result[key]
        else:
            return None
    return result


def _instead(outcome: object) -> str:
    """What a stage gave, when that is not what it should have."""
    if (error := _part(outcome, "error")) is not None:
        return clip(error, 300)
    if lacking := _part(outcome, "lacks"):
        return f"no {clip(lacking, 100)}"
    succeeded = any(_part(outcome, key) is not None for key in _RESULT_KEYS.values())
    return "no error" if succeeded else _NO_RESULT


def _descriptor_text(descriptor: object) -> str:
    dtype, shape = _part(descriptor, "dataType"), _part(descriptor, "shape")
    if not isinstance(shape, list):
        return f"{dtype} of unknown rank"
    return clip(f"{dtype}[{', '.join('a new name' if size is None else str(size) for size in shape)}]", 200)


def _close(got: object, expected: int | float | str, tolerance: float) -> bool:
    if isinstance(got, bool) or not isinstance(got, int | float | str):
        return False
    try:
        a, b = number_of(got), number_of(expected)
        return a == b or abs(a - b) <= tolerance or (math.isnan(a) and math.isnan(b))
    except (ValueError, OverflowError):
        return False


def _matches(pattern: Any, got: object, names: set[object]) -> bool:
    """`names` are the names of sizes so far. A new one is added to them."""
    if isinstance(pattern, dict):
        return all(_matches(wanted, _part(got, key), names) for key, wanted in pattern.items())
    if isinstance(pattern, list):
        if not isinstance(got, list) or len(got) != len(pattern):
            return False
        return all(_matches(wanted, item, names) for wanted, item in zip(pattern, got))
    if pattern == _NEW_NAME and isinstance(got, str) and got not in names:
        names.add(got)
        return True
    return got is not None if pattern == _ANY else bool(got == pattern)


def _failures(rule: Expectation, result: object, names: set[object], tolerance: float) -> Iterator[Failure]:
    got, failure = _part(result, *rule.path), functools.partial(Failure, rule.run, rule.stage)
    if rule.kind != "elements":
        if not _matches(rule.pattern, got, names):
            describe = {"outcome": _instead, "descriptor": _descriptor_text}.get(rule.kind, str)
            yield failure(rule.text, _NO_RESULT if got is None else clip(describe(got), 300))
            return
        for inner in rule.then:
            yield from _failures(inner, result, names, tolerance)
    elif not isinstance(got, list) or len(got) != len(rule.pattern):
        count = str(len(got)) if isinstance(got, list) else _NO_RESULT
        yield failure(f"{rule.text} has {len(rule.pattern)} elements", count)
    elif wrong := [index for index, pair in enumerate(zip(got, rule.pattern)) if not _close(*pair, tolerance)]:
        yield failure(f"element {wrong[0]} of {rule.text} is {rule.pattern[wrong[0]]}", clip(got[wrong[0]], 100))


def is_skipped(vector: Vector, result: object) -> bool:
    """An implementation either has empty tensors or not, so it may skip the vectors of the other kind."""
    return "emptyTensors" in vector and bool(_part(result, "skipped"))


def differences(vector: Vector, result: object) -> Iterator[Failure]:
    """Where one vector's result, which may be any JSON, is not what it must be."""
    if is_skipped(vector, result) or (vector.get("mayFailAtBuild") and _part(result, "build", "error") is not None):
        return
    sizes = [size for leaf in vector["graph"]["inputs"].values() for size in leaf["descriptor"]["shape"] or ()]
    yield from _failures(expectation_of(vector), result, {"", *sizes}, vector["tolerance"]["value"])

"""The JSON formats of the vectors and of results, and the comparison of the two."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, NotRequired, TypeAlias, TypedDict

import numpy as np

from webnn_lab.base.text import clip
from webnn_lab.weights import Array, numpy_type

VECTORS_FORMAT = "webnn-dynamic-shape-vectors"
RESULTS_FORMAT = "webnn-dynamic-shape-results"
VERSION = 1

Stage: TypeAlias = Literal["build", "computeShapes", "dispatch"]
Element: TypeAlias = int | float | str
"""A 64-bit integer is a string such as "5n". So are NaN and the infinities, by their JavaScript names."""
Sizes: TypeAlias = list[int | str | None]
"""In an expected shape, None stands for a name that the implementation makes up."""


class Descriptor(TypedDict):
    dataType: str
    shape: list[int]


class Filled(TypedDict):
    descriptor: Descriptor
    data: list[Element]


class OperandDescriptor(TypedDict):
    dataType: str
    shape: Sizes | None


class Leaf(TypedDict):
    descriptor: OperandDescriptor
    data: NotRequired[list[Element]]
    constant: NotRequired[bool]


class Call(TypedDict):
    name: str
    arguments: list[dict[str, Any]]
    outputs: str | list[str]


class Network(TypedDict):
    inputs: dict[str, Leaf]
    operators: list[Call]
    outputs: list[str]
    expectedOperands: dict[str, OperandDescriptor]


class Run(TypedDict):
    name: str
    inputs: dict[str, Filled]
    expectedOutputs: NotRequired[dict[str, Filled]]
    mustFail: NotRequired[Stage]
    outputTensors: NotRequired[dict[str, Descriptor]]


class Tolerance(TypedDict):
    metricType: Literal["ATOL"]
    value: float


class Vector(TypedDict):
    name: str
    graph: Network
    runs: list[Run]
    tolerance: Tolerance
    mustFail: NotRequired[Stage]
    mayFailAtBuild: NotRequired[bool]
    emptyTensors: NotRequired[bool]
    explainerIsSilent: NotRequired[str]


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


def written(array: Array) -> Filled:
    dtype = array.dtype.name
    data = [element_of(number, dtype) for number in array.ravel().tolist()]
    return {"descriptor": {"dataType": dtype, "shape": list(array.shape)}, "data": data}


def array_of(entry: Mapping[str, Any]) -> Array:
    descriptor = entry["descriptor"]
    numbers = [number_of(element) for element in entry["data"]]
    return np.array(numbers, numpy_type(descriptor["dataType"])).reshape(descriptor["shape"])


_AN_ERROR = "an error"
_NO_RESULT = "no result"


class Difference(NamedTuple):
    run: str
    stage: Stage
    expected: str
    got: str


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


def _failed(outcome: object) -> bool:
    return _part(outcome, "error") is not None


def _instead(outcome: object) -> str:
    """What a stage gave, when that is not what it should have."""
    if _failed(outcome):
        return clip(_part(outcome, "error"), 300)
    if lacking := _part(outcome, "lacks"):
        return f"no {clip(lacking, 100)}"
    succeeded = any(_part(outcome, key) is not None for key in ("operands", "shapes", "outputs"))
    return "no error" if succeeded else _NO_RESULT


def _descriptor_text(descriptor: object) -> str:
    if descriptor is None:
        return _NO_RESULT
    dtype, shape = _part(descriptor, "dataType"), _part(descriptor, "shape")
    if not isinstance(shape, list):
        return f"{dtype} of unknown rank"
    return clip(f"{dtype}[{', '.join('a new name' if size is None else str(size) for size in shape)}]", 200)


def _operand_differences(vector: Vector, reported: object) -> Iterator[Difference]:
    leaves = vector["graph"]["inputs"].values()
    taken = {size for leaf in leaves for size in leaf["descriptor"]["shape"] or () if isinstance(size, str)} | {""}
    for name, expected in vector["graph"]["expectedOperands"].items():
        shape = _part(reported, name, "shape")
        if isinstance(shape, list):
            seen = []
            for size in shape:
                is_new = isinstance(size, str) and size not in taken
                seen.append(None if is_new else size)
                if is_new:
                    taken.add(size)
            shape = seen if None not in shape else "not a shape"
        if (_part(reported, name, "dataType"), shape) != (expected["dataType"], expected["shape"]):
            got = _descriptor_text(_part(reported, name))
            yield Difference("", "build", f"{name} is {_descriptor_text(expected)}", got)


def _close(got: object, expected: int | float | str, tolerance: float) -> bool:
    if isinstance(got, bool) or not isinstance(got, int | float | str):
        return False
    try:
        a, b = number_of(got), number_of(expected)
        return a == b or abs(a - b) <= tolerance or (math.isnan(a) and math.isnan(b))
    except (ValueError, OverflowError):
        return False


def _tensor_difference(name: str, expected: Filled, got: object, tolerance: float) -> tuple[str, str] | None:
    descriptor, data = _part(got, "descriptor"), _part(got, "data")
    if any(_part(descriptor, key) != value for key, value in expected["descriptor"].items()):
        return f"{name} is {_descriptor_text(expected['descriptor'])}", _descriptor_text(descriptor)
    if not isinstance(data, list) or len(data) != len(expected["data"]):
        return f"{name} has {len(expected['data'])} elements", str(len(data)) if isinstance(data, list) else _NO_RESULT
    for index, (element, wanted) in enumerate(zip(data, expected["data"])):
        if not _close(element, wanted, tolerance):
            return f"element {index} of {name} is {wanted}", clip(element, 100)
    return None


def _run_differences(run: Run, result: object, tolerance: float) -> Iterator[Difference]:
    computed, dispatched = _part(result, "computeShapes"), _part(result, "dispatch")
    expected, label = run.get("expectedOutputs", {}), run["name"]
    if run.get("mustFail") == "computeShapes":
        if not _failed(computed):
            yield Difference(label, "computeShapes", _AN_ERROR, _instead(computed))
    elif _failed(computed) or _part(computed, "shapes") is None:
        yield Difference(label, "computeShapes", "shapes", _instead(computed))
    else:
        for name, entry in expected.items():
            shape, got = entry["descriptor"]["shape"], _part(computed, "shapes", name)
            if got != shape:
                yield Difference(
                    label, "computeShapes", f"{name} is {shape}", _NO_RESULT if got is None else clip(got, 200)
                )
    if "mustFail" in run:
        if not _failed(dispatched):
            yield Difference(label, "dispatch", _AN_ERROR, _instead(dispatched))
    elif _failed(dispatched) or _part(dispatched, "outputs") is None:
        yield Difference(label, "dispatch", "outputs", _instead(dispatched))
    else:
        for name, entry in expected.items():
            if found := _tensor_difference(name, entry, _part(dispatched, "outputs", name), tolerance):
                yield Difference(label, "dispatch", *found)


def is_skipped(vector: Vector, result: object) -> bool:
    """An implementation either has empty tensors or not, so it may skip the vectors of the other kind."""
    return "emptyTensors" in vector and bool(_part(result, "skipped"))


def differences(vector: Vector, result: object) -> Iterator[Difference]:
    """Where one vector's result, which may be any JSON, is not what it must be."""
    built = _part(result, "build")
    if is_skipped(vector, result) or (vector.get("mayFailAtBuild") and _failed(built)):
        return
    if vector.get("mustFail") == "build":
        if not _failed(built):
            yield Difference("", "build", _AN_ERROR, _instead(built))
    elif _failed(built) or _part(built, "operands") is None:
        yield Difference("", "build", "a graph", _instead(built))
    else:
        yield from _operand_differences(vector, _part(built, "operands"))
        for index, run in enumerate(vector["runs"]):
            yield from _run_differences(run, _part(result, "runs", index), vector["tolerance"]["value"])

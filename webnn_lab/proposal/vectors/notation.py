"""How vectors and results are written: JSON in the shape of web-platform-tests' WebNN vectors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

import numpy as np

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

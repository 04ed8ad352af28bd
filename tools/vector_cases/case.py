"""`Case`: writes down one vector. It only records calls, so nothing that it expects comes from our own Builder."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from webnn_lab.proposal.vectors.checker import Element, Stage, written
from webnn_lab.webnn.operators import OPERATORS
from webnn_lab.weights import Array

Reference: TypeAlias = Callable[..., ArrayLike]
"""An output from the inputs, which it gets in the order of their declaration."""


OperandShape: TypeAlias = list[int | str | None]
"""In an expected shape, None stands for a name that the implementation makes up."""


class Descriptor(TypedDict):
    dataType: str
    shape: list[int]


class Filled(TypedDict):
    descriptor: Descriptor
    data: list[Element]


class OperandDescriptor(TypedDict):
    dataType: str
    shape: OperandShape | None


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


class VectorRun(TypedDict):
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
    runs: list[VectorRun]
    tolerance: Tolerance
    mustFail: NotRequired[Stage]
    mayFailAtBuild: NotRequired[bool]
    emptyTensors: NotRequired[bool]
    explainerIsSilent: NotRequired[str]


class Case:
    """Each operator is a method that records a call, and returns the name of its result.

    `silent` says what the explainer leaves open, if the case depends on that. `empty_tensors` is for a case that holds
    only where sizes of 0 are allowed, or only where they are not.
    """

    def __init__(self, name: str, *, silent: str = "", empty_tensors: bool | None = None, tolerance: float = 0) -> None:
        self.graph: Network = {"inputs": {}, "operators": [], "outputs": [], "expectedOperands": {}}
        self.vector: Vector = {
            "name": name,
            "graph": self.graph,
            "runs": [],
            "tolerance": {"metricType": "ATOL", "value": tolerance},
        }
        if silent:
            self.vector["explainerIsSilent"] = silent
        if empty_tensors is not None:
            self.vector["emptyTensors"] = empty_tensors
        self._declared: dict[str, tuple[str, Sequence[int | str]]] = {}
        self._outputs: dict[str, tuple[str, Reference]] = {}

    def __getattr__(self, op: str) -> Callable[..., str]:
        if op not in OPERATORS:
            raise AttributeError(op)
        return functools.partial(self._single, op)

    def _single(self, op: str, *required: object, **options: object) -> str:
        name = f"{op}{len(self.graph['operators'])}"
        self._record(op, required, options, name)
        return name

    def parts(self, count: int, op: str, *required: object, **options: object) -> list[str]:
        """A call that gives several results."""
        names = [f"{op}{len(self.graph['operators'])}Part{index}" for index in range(count)]
        self._record(op, required, options, names)
        return names

    def _record(self, op: str, required: Sequence[object], options: Mapping[str, object], to: str | list[str]) -> None:
        arguments = [{p.name: value} for p, value in zip(OPERATORS[op].required, required, strict=True)]
        if options:
            arguments.append({"options": dict(options)})
        self.graph["operators"].append({"name": op, "arguments": arguments, "outputs": to})

    def input(self, name: str, shape: Sequence[int | str], dtype: str = "float32") -> str:
        self._declared[name] = dtype, shape
        self.graph["inputs"][name] = {"descriptor": {"dataType": dtype, "shape": list(shape)}}
        return name

    def constant(self, values: ArrayLike, dtype: str = "uint32") -> str:
        name, entry = f"constant{len(self.graph['inputs'])}", written(np.array(values, dtype))
        shape: OperandShape = list(entry["descriptor"]["shape"])
        self.graph["inputs"][name] = Leaf(
            descriptor={"dataType": dtype, "shape": shape}, data=entry["data"], constant=True
        )
        return name

    def size(self, x: str, axis: int = 0, dtype: str = "uint32") -> str:
        """One size of an operand, as a tensor of shape [1]."""
        size = self.slice(self.shape(x), [axis], [1])
        return size if dtype == "uint32" else self.cast(size, dtype)

    def scalar_size(self, x: str, dtype: str) -> str:
        """The first size of an operand, as a tensor of shape []."""
        return self.reshape(self.size(x, 0, dtype), [])

    def reports(self, x: str, shape: OperandShape | None, dtype: str = "float32") -> None:
        """What an operand must say of itself while the graph is built."""
        self.graph["expectedOperands"][x] = {"dataType": dtype, "shape": shape}

    def output(self, x: str, reference: Reference | None = None, dtype: str = "float32") -> None:
        """An output. One that no run reaches needs no reference."""
        self.graph["outputs"].append(x)
        self._outputs[x] = dtype, reference or _unreachable

    def _feeds(self, given: Mapping[str, int | Array]) -> dict[str, Array]:
        """Inputs at some sizes, which count upward. An array that is given for an input is taken as it is."""
        feeds = {}
        for name, (dtype, declared) in self._declared.items():
            if name in given:
                feeds[name] = np.array(given[name], dtype)
            else:
                shape = [size if isinstance(size, int) else int(given[size]) for size in declared]
                first = 1 + 10 * len(feeds)
                feeds[name] = (first + np.arange(math.prod(shape)) % 97).astype(dtype).reshape(shape)
        return feeds

    def _run(self, feeds: Mapping[str, Array]) -> VectorRun:
        name = ", ".join(f"{key} {list(array.shape)}" for key, array in feeds.items())
        run: VectorRun = {"name": name, "inputs": {key: written(array) for key, array in feeds.items()}}
        self.vector["runs"].append(run)
        return run

    def runs(self, **given: int | Array) -> None:
        """A run that must succeed, at some sizes or on some arrays."""
        feeds = self._feeds(given)
        self._run(feeds)["expectedOutputs"] = {
            name: written(np.asarray(reference(*feeds.values())).astype(dtype))
            for name, (dtype, reference) in self._outputs.items()
        }

    def runs_at(self, **sizes: Sequence[int]) -> None:
        """A run for the first of each size's values, one for the second, and so on."""
        for values in zip(*sizes.values(), strict=True):
            self.runs(**dict(zip(sizes, values)))

    def fails(self, **given: int | Array) -> None:
        """Inputs that both computeShapes() and dispatch() must refuse."""
        run = self._run(self._feeds(given))
        run["mustFail"] = "computeShapes"
        run["outputTensors"] = {name: {"dataType": dtype, "shape": [1]} for name, (dtype, _) in self._outputs.items()}

    def fails_to_fill(self, shape: list[int], **given: int | Array) -> None:
        """Valid inputs, with output tensors of a shape that dispatch() must refuse."""
        self.runs(**given)
        run = self.vector["runs"][-1]
        run["name"] += f", into {shape}"
        run["mustFail"] = "dispatch"
        run["outputTensors"] = {name: {"dataType": dtype, "shape": shape} for name, (dtype, _) in self._outputs.items()}

    def fails_to_build(self, x: str) -> None:
        """A call of the builder, or build() with this output, must throw."""
        self.output(x)
        self.vector["mustFail"] = "build"

    def never_runs(self, x: str, **given: int | Array) -> None:
        """An output that no sizes make valid. The graph may be refused while it is built, or else at these sizes."""
        self.output(x)
        self.vector["mayFailAtBuild"] = True
        self.fails(**given)


def _unreachable(*inputs: Array) -> Array:
    raise AssertionError("A run that must succeed needs a reference for each output.")

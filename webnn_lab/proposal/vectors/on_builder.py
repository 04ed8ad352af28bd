"""Runs the vectors on our own Builder, with onnxruntime for `dispatch()`."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from webnn_lab.backend.running import run as run_graph
from webnn_lab.base.errors import LabError, ShapeError
from webnn_lab.proposal.vectors.notation import Network, Run, Vector, array_of, written
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.draft import Validation
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Operand


def _resolved(argument: object, operands: Mapping[str, Operand]) -> object:
    if isinstance(argument, list):
        return [_resolved(item, operands) for item in argument]
    if isinstance(argument, dict):
        return {name: _resolved(item, operands) for name, item in argument.items()}
    return operands.get(argument, argument) if isinstance(argument, str) else argument


def _operands(b: Builder, network: Network) -> dict[str, Operand]:
    operands = {}
    for name, leaf in network["inputs"].items():
        operands[name] = b.constant(array_of(leaf)) if leaf.get("constant") else b.input(name, leaf["descriptor"])
    for call in network["operators"]:
        given = [_resolved(value, operands) for argument in call["arguments"] for value in argument.values()]
        result = getattr(b, call["name"])(*given)
        if isinstance(call["outputs"], list):
            operands.update(zip(call["outputs"], result))
        else:
            operands[call["outputs"]] = result
    return operands


def _described(x: Operand) -> dict[str, object]:
    shape = None if x.shape is None else [size if isinstance(size, int) else str(size) for size in x.shape]
    return {"dataType": x.dtype, "shape": shape}


def _attempt(key: str, work: Callable[[], object]) -> dict[str, object]:
    try:
        return {key: work()}
    except LabError as error:
        return {"error": f"{type(error).__name__}: {error}"}


def _run(graph: Graph, run: Run) -> dict[str, object]:
    feeds = {name: array_of(entry) for name, entry in run["inputs"].items()}

    def compute_shapes() -> object:
        shapes = graph.compute_shapes({name: array.shape for name, array in feeds.items()})
        return {name: list(shape) for name, shape in shapes.items()}

    def dispatch() -> object:
        outputs = {name: written(array) for name, array in run_graph(graph, feeds).items()}
        # `run` allocates its own outputs, so the caller's tensors are held against those.
        if run.get("mustFail") == "dispatch":
            for name, descriptor in run["outputTensors"].items():
                if outputs[name]["descriptor"] != descriptor:
                    raise ShapeError(f"The output {name} does not fit a tensor of {descriptor}.")
        return outputs

    return {"computeShapes": _attempt("shapes", compute_shapes), "dispatch": _attempt("outputs", dispatch)}


def run_on_builder(vector: Vector, validation: Validation) -> dict[str, object]:
    b, network = Builder(validation, empty_tensors=vector.get("emptyTensors", False)), vector["graph"]
    try:
        operands = _operands(b, network)
        graph = b.build({name: operands[name] for name in network["outputs"]})
    except LabError as error:
        return {"build": {"error": f"{type(error).__name__}: {error}"}}
    reported = {name: _described(operands[name]) for name in network["expectedOperands"]}
    return {"build": {"operands": reported}, "runs": [_run(graph, run) for run in vector["runs"]]}

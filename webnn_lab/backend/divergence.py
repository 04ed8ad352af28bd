"""Finds the first node of a model at which a back end's result departs from onnxruntime's."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping

from webnn_lab.backend.comparison import INCONCLUSIVE, OwnError, difference
from webnn_lab.backend.feeds import model_feeds
from webnn_lab.backend.native import NativeSession
from webnn_lab.backend.running import execute
from webnn_lab.backend.session import Feeds, Outputs
from webnn_lab.formats.names import Identifiers
from webnn_lab.inference.resolve import infer, inline_branches
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.model import Model
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Operand

_COMPARED_TYPES = ("float32", "float16", "int64", "int32", "bool")


def _counterparts(model: Model, graph: Graph) -> dict[str, Operand]:
    """The operand for each of the model's tensors that has one. A conversion labels nodes and names results."""
    by_name = {(node.label, x.name): x for node in graph.nodes for x in node.outputs}
    found = {}
    for node in model.body.nodes:
        for name in node.outputs:
            if (
                x := graph.outputs.get(name)
                or by_name.get((node.name, name))
                or by_name.get((node.name, Identifiers().make(name)))
            ):
                found[name] = x
    return found


def first_divergence(
    known: Model | Shapes,
    graph: Graph | None,
    feeds: Feeds,
    backend: str,
    tolerance: float,
    own_errors: Callable[[Model, Outputs], Mapping[str, OwnError]],
    random: Collection[str],
) -> str:
    """The node's name and operator, or "". The graph, or else the model, runs with every tensor as an output.

    A difference within the `own_errors` of a model's tensors does not count, and neither does a `random` tensor.
    """
    shapes = known if isinstance(known, Shapes) else infer(known, strict=False)
    sizes = model_feeds(shapes.model, feeds)[1] | {flag: int(feeds[flag].item()) for flag in shapes.constraints.flags}
    model = inline_branches(shapes.model, shapes.branches_taken(sizes))
    nodes = {
        name: node
        for node in model.body.nodes
        for name in node.outputs
        if name in shapes and shapes[name].value is None and shapes.tensors[name].dtype in _COMPARED_TYPES
        if name not in random
    }
    if graph is None:
        with NativeSession(model, backend, expose=list(nodes), optimize=False) as session:
            ours = session.run(feeds)
    else:
        first_names: dict[Operand, str] = {}
        for name, x in _counterparts(model, graph).items():
            if name in nodes:
                first_names.setdefault(x, name)
        outputs = {name: x for x, name in first_names.items()} | dict(graph.outputs)
        ours = execute(dataclasses.replace(graph, outputs=outputs), feeds, backend).outputs
    with NativeSession(model, expose=[name for name in nodes if name in ours], optimize=False) as session:
        reference = session.run(feeds)
    errors = own_errors(model, reference)
    for name in filter(ours.__contains__, nodes):
        found, node = difference(ours[name], reference[name], tolerance, errors.get(name)), nodes[name]
        if not found.agrees and found.verdict != INCONCLUSIVE:
            return f"{node.name} ({node.op})"
    return ""

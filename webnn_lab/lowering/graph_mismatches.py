"""The mismatches of a graph as a whole, which belong to no node."""

from __future__ import annotations

import re
from collections.abc import Iterator

from webnn_lab.lowering.mismatch_kinds import KINDS
from webnn_lab.models.nodes import Body
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.mismatches import Mismatch, MismatchKind


def _row(kind: MismatchKind, onnx: str = "", webnn: str = "") -> Mismatch:
    usual = KINDS[kind]
    return Mismatch(kind, "", "graph", onnx or usual.onnx, webnn or usual.webnn, 0, usual.result)


def overall_mismatches(graph: Graph, body: Body) -> Iterator[Mismatch]:
    for name, x in graph.inputs.items():
        if x not in graph.consumers:
            yield _row("unused-input")._replace(node=name, op="input")
    dtype = next((x.dtype for x in graph.outputs.values()), "float32")
    yield _row("type-name", f"types such as {'FLOAT' if dtype == 'float32' else dtype.upper()}", f'"{dtype}"')
    names = [*body.inputs, *body.initializers, *[name for node in body.nodes for name in node.outputs if name]]
    if odd := [name for name in names if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
        yield _row("value-name", f"{len(odd)} names such as {odd[0]}", "identifiers, with the node's name as label")
    constants = [x for x in graph.constants if x in graph.consumers]
    if stored := sum(x.key is not None for x in constants):
        yield _row("weight-storage", webnn=f"{stored} constants in the weights file")
    if inline := len(constants) - stored:
        yield _row("inline-constant", webnn=f"{inline} constants as base64 that the module decodes")
    if defaults := [name for name in body.inputs if name in body.initializers and name not in graph.inputs]:
        yield _row("default-input", f"{len(defaults)} initializers that are also inputs")

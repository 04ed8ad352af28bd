"""Which tensors of a model depend on random numbers, and so cannot be compared between two runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import onnx

from webnn_lab.backend.session import Feeds
from webnn_lab.base.onnx_files import graphs_of
from webnn_lab.inference.branches import inline_branches
from webnn_lab.inference.engine import RANDOM
from webnn_lab.inference.resolve import infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import Body, Node


def _may_draw(node: onnx.NodeProto) -> bool:
    return node.op_type in RANDOM or (node.op_type == "Dropout" and any(node.input[2:]))


def seeded(model: Model, seed: int) -> Model:
    """A copy that draws the same numbers in the first run of every session."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.skeleton)
    nodes = [node for graph in graphs_of(proto) for node in graph.node if node.op_type in RANDOM]
    for index, node in enumerate(nodes):
        if all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", float((seed * len(nodes) + index + 1) % 2**24)))
    return Model(proto, model.name, model.path, model.regions)


def _draws(node: Node, shapes: Shapes, feeds: Feeds, callers: tuple[object, ...] = ()) -> bool:
    key = node.domain, node.op, node.proto.overload
    if key in shapes.model.functions and key not in callers:
        body = Body(onnx.GraphProto(node=shapes.model.functions[key].node))
        return any(_draws(inner, shapes, feeds, (*callers, key)) for inner in body.nodes)
    if node.graphs:
        return any(_draws(inner, shapes, feeds, callers) for body in node.graphs.values() for inner in body.nodes)
    if node.op == "Dropout" and _may_draw(node.proto) and not callers and (mode := node.inputs[2]) in shapes:
        training = feeds.get(mode, shapes[mode].value)
        return training is None or bool(np.any(training))
    return _may_draw(node.proto)


def random_tensors(
    known: Model | Shapes, feeds: Feeds, sizes: Mapping[str, int], shared: Collection[str]
) -> dict[str, bool]:
    """The tensors that depend on random numbers other than the `shared` ones, and whether each one's shape may too."""
    model = known.model if isinstance(known, Shapes) else known
    if not any(_may_draw(node) for graph in graphs_of(model.skeleton) for node in graph.node):
        return {}
    shapes = known if isinstance(known, Shapes) else infer(known, strict=False)
    flags = {flag: int(feeds[flag].item()) for flag in shapes.constraints.flags}
    found: dict[str, bool] = {}
    for node in inline_branches(model, shapes.branches_taken({**sizes, **flags})).body.nodes:
        reads = [found[name] for name in node.reads() if name in found]
        depends = any(reads) if node.op in ("Shape", "Size") else bool(reads)
        if depends or _draws(node, shapes, feeds):
            for name in set(node.outputs) - {"", *shared}:
                found[name] = depends and (name not in shapes or shapes[name].kind not in ("static", "symbolic"))
    return found

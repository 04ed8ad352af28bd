"""A model with some of its If nodes replaced by one branch, so that a runtime can show the tensors inside."""

from __future__ import annotations

from collections.abc import Mapping

import onnx

from webnn_lab.inference.resolve import infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import Body


def inline_branches(model: Model, taken: Mapping[str, str]) -> Model:
    """`taken` maps the name of an If node to "then" or "else"."""
    if not taken:
        return model
    proto = onnx.ModelProto()
    proto.CopyFrom(model.skeleton)
    del proto.graph.node[:], proto.graph.value_info[:]

    def copy(body: Body) -> None:
        for node in body.nodes:
            if node.op != "If" or node.name not in taken:
                proto.graph.node.append(node.proto)
                continue
            branch: Body = node.attributes[f"{taken[node.name]}_branch"]
            proto.graph.initializer.extend(branch.proto.initializer)
            copy(branch)
            pairs = [pair for pair in zip(branch.outputs, node.outputs) if pair[0] != pair[1]]
            proto.graph.node.extend(onnx.helper.make_node("Identity", [inner], [outer]) for inner, outer in pairs)

    copy(model.body)
    defined = [name for node in proto.graph.node for name in node.output if name]
    # Branches of different nodes may reuse a name, and then cannot share one scope.
    return Model(proto, model.name, model.path, model.regions) if len(set(defined)) == len(defined) else model


def without_decided_branches(shapes: Shapes) -> Shapes:
    """The shapes of the model in which each If that always goes one way is replaced by that branch."""
    model = inline_branches(shapes.model, shapes.branches_taken())
    return shapes if model is shapes.model else infer(model, shapes.dims, values=shapes.pinned_values)

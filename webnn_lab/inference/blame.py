"""Tells a malformed node from a fault of our own, when a rule or a lowering fails on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx

from webnn_lab.inference.functions import schema_of, type_proto
from webnn_lab.inference.registry import rule
from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.tensor import Tensor

CRASHES = (IndexError, KeyError, TypeError, ValueError, AttributeError, ArithmeticError, AssertionError)
"""What a rule or a lowering may raise on a malformed node, and what a mistake in one raises too."""


class Fault(NamedTuple):
    in_model: bool
    """Whether the node is shown to be malformed. If not, the fault may well be ours."""
    message: str


def fault_of(node: Node, inputs: Sequence[Tensor | None], opsets: Mapping[str, int], error: Exception) -> Fault:
    """Whose fault one of `CRASHES` is. The model is blamed only on evidence other than the crash itself."""
    objection = _objection(node, inputs, opsets)
    if objection is not None:
        return Fault(True, f"{node.name} does not have the inputs and attributes that {node.op} takes: {objection}.")
    return Fault(
        False,
        f"The code that handles {node.op} failed on {node.name} ({error!r}). Nothing is known to be wrong with the "
        "node, so this may be a fault in webnn-lab, or in a rule that you registered.",
    )


def _objection(node: Node, inputs: Sequence[Tensor | None], opsets: Mapping[str, int]) -> str | None:
    """What ONNX has against a node. For an operator that ONNX does not know, the rule's signature is the schema."""
    schema = schema_of(node, opsets)
    if schema is None:
        handler = rule.find(node.domain, node.op, opsets.get(node.domain, 1))
        return None if handler is None else handler.objection(inputs, node.attributes)
    if node.graphs:  # ONNX cannot check a subgraph apart from the scope around it
        return None
    types = {name: type_proto(x) for name, x in zip(node.inputs, inputs) if name}
    imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    try:
        onnx.shape_inference.infer_node_outputs(schema, node.proto, types, opset_imports=imports)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split()).rstrip(".")
    return None

"""How far onnxruntime's own results are off, because it approximates some functions.

Its Sigmoid is right to about 1e-7, however small the true value is, and 1 + Erf(x) cancels in the same way. An output
that lies wholly in such a tail cannot be judged by a tolerance relative to its size. So the model runs once more, with
an accurate Sigmoid and with the last bits of the other functions disturbed. What moves is onnxruntime's own error.
A model whose outputs are tiny for any other reason does not move, and gains nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx.helper import make_node

from webnn_lab.models.model import Model
from webnn_lab.runtime.native import NativeSession, OnnxRuntimeError
from webnn_lab.runtime.session import Feeds, Outputs

_LAST_BITS = 2.0**-21
_OFF_BY_RESULT = {"Erf", "Tanh"}
_OFF_BY_INPUT = {"BiasGelu", "FastGelu", "Gelu", "Mish", "QuickGelu", "Swish"}
"""These multiply their input by a function with such a tail."""
_APPROXIMATED = {"Sigmoid", *_OFF_BY_RESULT, *_OFF_BY_INPUT}


def _replacement(node: onnx.NodeProto, seed: int) -> list[onnx.NodeProto]:
    """These need no constant, so they serve any type and opset."""
    x, y = node.input[0], node.output[0]
    a, b, c = (f"webnn-lab step {step} of {y}" for step in range(3))
    if node.op_type == "Sigmoid":
        steps = [("Neg", x, a), ("Softplus", a, b), ("Neg", b, c), ("Exp", c, y)]
        return [make_node(op, [source], [result]) for op, source, result in steps]
    node.output[0] = a
    return [
        node,
        make_node("RandomUniformLike", [a], [b], low=-_LAST_BITS, high=_LAST_BITS, seed=float(seed)),
        make_node("Mul", [a if node.op_type in _OFF_BY_RESULT else x, b], [c]),
        make_node("Add", [a, c], [y]),
    ]


def _rewritten(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for index, node in enumerate(nodes):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rewrite(attribute.g)
        if node.op_type in _APPROXIMATED and node.domain in ("", "ai.onnx", "com.microsoft"):
            yield from _replacement(node, index)
        else:
            yield node


def _rewrite(body: onnx.GraphProto | onnx.FunctionProto) -> None:
    nodes = list(_rewritten(body.node))
    del body.node[:]
    body.node.extend(nodes)


def reference_errors(model: Model, feeds: Feeds, reference: Outputs) -> dict[str, float]:
    """The largest absolute error in each tensor of `reference`. One of which nothing is known is left out."""
    in_functions = {node.op_type for function in model.skeleton.functions for node in function.node}
    if _APPROXIMATED.isdisjoint([*model.operators, *in_functions]):
        return {}
    proto = onnx.ModelProto()
    proto.CopyFrom(model.skeleton)
    for body in (proto.graph, *proto.functions):
        _rewrite(body)
    disturbed = Model(proto, model.name, model.path, model.regions)
    try:
        with NativeSession(disturbed, expose=list(reference), optimize=False) as session:
            again = session.run(feeds)
    except OnnxRuntimeError:
        return {}
    errors = {}
    for name, first in reference.items():
        if first.dtype.kind == "f" and first.shape == again[name].shape:
            with np.errstate(invalid="ignore"):
                moved = np.abs(first.astype(np.float64) - again[name])
            errors[name] = float(np.max(moved, initial=0, where=moved < math.inf))
    return errors

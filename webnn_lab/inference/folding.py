"""Computes any operator on small constants, for the few models that take a size from one that no rule follows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from webnn_lab.inference.functions import type_proto
from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.tensor import MAX_VALUES, Tensor, of_constant, small_count, static, worth_reading
from webnn_lab.weights import numpy_type

_NEVER = frozenset({"Div", "Mod"})
"""Their rules leave a value open only beside a divisor of zero, which would stop the process."""
_IR_VERSION = 10


def is_foldable(node: Node, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> bool:
    """Whether all inputs are numbers, and the rule gave outputs without values that cannot be large."""
    given = [x for x in inputs if x is not None]
    if not given or node.graphs or node.op in _NEVER or all(x.known for x in outputs):
        return False
    if any(0 in x.shape for x in (*given, *outputs)):  # nothing to learn, and some kernels crash on empty tensors
        return False
    if not all(x.known and all(isinstance(value, int | float) for value in x.value or ()) for x in given):
        return False
    # A size without a number is then one that the values choose from among the inputs', as for Unique.
    return all(x.ranked and (static(x.shape) is None or small_count(x.shape) is not None) for x in outputs)


def folded(node: Node, inputs: Sequence[Tensor | None], opsets: Mapping[str, int]) -> list[Tensor] | None:
    """The node's outputs as onnxruntime computes them, so that they round as in a run. None if it cannot."""
    import onnxruntime

    given = {name: x for name, x in zip(node.inputs, inputs) if x is not None}
    names = [name for name in node.outputs if name]
    graph = onnx.helper.make_graph(
        [node.proto],
        "folded",
        [onnx.helper.make_value_info(name, type_proto(x)) for name, x in given.items()],
        [onnx.ValueInfoProto(name=name) for name in names],
    )
    imports = [onnx.helper.make_opsetid(domain, opsets.get(domain, 1)) for domain in {"", node.domain}]
    model = onnx.helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        feeds = {name: x.array().astype(numpy_type(x.dtype or "")) for name, x in given.items()}
        arrays = dict(zip(names, session.run(names, feeds)))
    except Exception:  # onnxruntime's errors have no common base, and each of them just leaves the values unknown
        return None
    for array in arrays.values():
        if not isinstance(array, np.ndarray) or not worth_reading(array.dtype.name, array.shape, MAX_VALUES):
            return None
    unused = Tensor(None, (), data=False)
    return [of_constant(arrays[name].dtype.name, arrays[name]) if name else unused for name in node.outputs]

"""A WebNN graph as an ONNX model, which is how it runs natively."""

from __future__ import annotations

import onnx

from webnn_lab.base.errors import ConversionError, FormatError
from webnn_lab.formats import onnx_layers, onnx_tensors  # noqa: F401 (they fill the table)
from webnn_lab.formats.onnx_writer import EXPORTS, NeedsSizes, Writer
from webnn_lab.models.nodes import DTYPE_CODES
from webnn_lab.passes.dynamic import make_dynamic
from webnn_lab.passes.plain import plain_form
from webnn_lab.passes.quantised import for_fusion, gather_first
from webnn_lab.symbolic.expr import Expr
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Operand
from webnn_lab.weights import Weight

OPSET = 21
PROTOBUF_LIMIT = 2**31 - 2**24


def _value_info(name: str, x: Operand, dtype: str) -> onnx.ValueInfoProto:
    shape = [(size.name or str(size)) if isinstance(size, Expr) else size for size in x.dims]
    return onnx.helper.make_tensor_value_info(name, DTYPE_CODES[dtype], None if x.shape is None else shape)


def _must_be_rounded(graph: Graph, x: Operand) -> bool:
    """onnxruntime's CPU provider computes float16 as float32, and rounds it for only some readers, or for an Identity.

    So two readers could see different values, and a cast could keep digits that a float16 does not have.
    """
    readers = graph.consumers.get(x, ())
    return x.dtype == "float16" and (len(readers) > 1 or any(reader.op == "cast" for reader in readers))


def for_onnxruntime(graph: Graph) -> Graph:
    """Without Chromium's workarounds if the graph remembers that form, and with products that onnxruntime fuses."""
    return for_fusion(gather_first(plain_form(graph)))


def export(graph: Graph) -> tuple[onnx.ModelProto, list[tuple[onnx.TensorProto, Weight]]]:
    """The model without the bytes of its initializers, and each of those with its weight.

    Inputs and outputs have the types of the model that was converted. Those of four bits take a byte each.
    """
    graph = for_onnxruntime(graph)
    if not graph.is_static and any(node.has_formulas for node in graph.nodes):
        try:
            graph = make_dynamic(graph.with_formulas, keep_static_options=True)
        except ConversionError as error:
            raise NeedsSizes(str(error)) from None
    w = Writer(graph)
    types = {name: t.replace("int4", "int8") for name, t in graph.types(graph.inputs | graph.outputs).items()}
    for name, x in graph.inputs.items():
        w.names[x] = w.cast(name, x.dtype, types[name])
    for node in graph.nodes:
        w.label = node.label or node.op
        results = EXPORTS.get(node.op, onnx_tensors.direct)(w, node)
        for x, name in zip(node.outputs, [results] if isinstance(results, str) else results):
            w.names[x] = w("Identity", name) if _must_be_rounded(graph, x) else name
    outputs = []
    for name, x in graph.outputs.items():
        dtype = types[name]
        public = w.identifiers.make(name) if name in graph.inputs else name  # ONNX has one namespace for both
        w.publish(w.cast(x, dtype), public)
        outputs.append(_value_info(public, x, dtype))
    inputs = [_value_info(name, x, types[name]) for name, x in graph.inputs.items()]
    tensors = [
        onnx.TensorProto(name=name, data_type=DTYPE_CODES[x.dtype], dims=x.shape) for name, x in w.weights.items()
    ]
    body = onnx.helper.make_graph(w.finished_nodes(), graph.name, inputs, outputs, tensors)
    model = onnx.helper.make_model(
        body, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=10, producer_name="webnn-lab"
    )
    return model, list(zip(model.graph.initializer, w.weights.values()))


def to_onnx(graph: Graph) -> onnx.ModelProto:
    model, weights = export(graph)
    if sum(weight.nbytes for _, weight in weights) > PROTOBUF_LIMIT:
        raise FormatError("The weights pass protobuf's limit of 2 GB for one ModelProto. run() and save() still work.")
    for tensor, weight in weights:
        tensor.raw_data = b"".join(weight.chunks())
    return model

"""Refuses a node whose version or attributes its lowering was not written for."""

from __future__ import annotations

from collections.abc import Mapping

from webnn_lab.inference import forms
from webnn_lab.inference.registry import Handler
from webnn_lab.models.nodes import Node
from webnn_lab.webnn.mismatches import Blocked, MismatchKind

_WINDOW = "auto_pad dilations kernel_shape pads strides"
_READ_ELSEWHERE = {
    # The lowering takes them as a dictionary.
    "Conv ConvInteger QLinearConv FusedConv DeformConv Col2Im": f"{_WINDOW} group",
    "ConvTranspose": f"{_WINDOW} output_padding output_shape",
    "MaxPool AveragePool LpPool NhwcMaxPool QLinearAveragePool": f"{_WINDOW} ceil_mode count_include_pad",
    "RNN GRU LSTM DynamicQuantizeLSTM": "activations clip direction input_forget linear_before_reset",
    # They decide only the shape or the type of the result, which the lowering takes from inference.
    "ArgMax ArgMin": "keepdims",
    "BlackmanWindow HammingWindow HannWindow MelWeightMatrix": "output_datatype",
    "Cast": "to",
    "CenterCropPad": "axes",
    "DequantizeLinear QuantizeLinear": "output_dtype",
    "EyeLike SequenceEmpty": "dtype",
    "Flatten": "axis",
    "MaxUnpool": "kernel_shape pads strides",
    "Optional": "type",
    "Reshape": "allowzero",
    "Shape": "start end",
    "STFT": "onesided",
}
_WITHOUT_EFFECT = {
    "Attention": "rotary_embedding_dim",  # only with do_rotary, which is refused
    "Cast CastLike QuantizeLinear": "saturate round_mode",  # only for floats of 8 bits, which are refused
    "Dropout": "seed",  # only in training mode, which is refused
    "Gemm": "broadcast",  # it allows what later opsets always allow
    "GroupNormalization LayerNormalization": "stash_type",  # the statistics are float32, so only rounding differs
    "GroupQueryAttention": "qk_norm_epsilon q_norm_epsilon k_norm_epsilon",  # only with inputs that are refused
    # The weights give the hidden size, and the activations that have parameters are refused.
    "RNN GRU LSTM DynamicQuantizeLSTM": "hidden_size output_sequence activation_alpha activation_beta",
    "TopK": "sorted",  # an unsorted result may have any order
}
_COVERED = {
    (op, name)
    for ops, names in [*_READ_ELSEWHERE.items(), *_WITHOUT_EFFECT.items()]
    for op in ops.split()
    for name in names.split()
}


def is_covered(op: str, name: str, handler: Handler) -> bool:
    """Whether the lowering is right for any value of an attribute. consumed_inputs was a hint on reusing memory."""
    return name in handler.named or (op, name) in _COVERED or name == "consumed_inputs" or name.startswith("__")


def refusal(node: Node, opsets: Mapping[str, int], handler: Handler | None) -> Blocked | None:
    """Without a `handler` the node is a constant, is inlined from the function that ONNX defines for it, or blocks."""
    kind: MismatchKind = "function-or-domain" if node.domain else "operator-variant"
    if reason := forms.unknown_version(node, opsets):
        return Blocked(kind, reason, "export the model at an older opset, or upgrade onnx and webnn-lab.")
    opset = opsets.get(node.domain, 1)
    if handler is None and not forms.attributes_of(node.domain, node.op, opset):
        return None  # the operator itself may be unknown, which is the plainer thing to report
    advice = "export the model without that attribute, or with its default value."
    if reason := forms.unknown_form(node, opsets):
        return Blocked(kind, reason, advice)
    for name in node.attributes:
        if handler and not is_covered(node.op, name, handler) and not forms.is_default(node, name, opset):
            return Blocked(kind, f"its attribute {name} has no lowering", advice)
    return None

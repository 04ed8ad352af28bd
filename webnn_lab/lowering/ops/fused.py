"""A layer and its activation, which onnxruntime's optimiser joins into one operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from webnn_lab.inference.registry import MICROSOFT
from webnn_lab.lowering.builder import Lowering, lowers
from webnn_lab.lowering.ops import elementwise
from webnn_lab.lowering.ops.convolution import conv
from webnn_lab.lowering.ops.layers import gemm
from webnn_lab.webnn.mismatches import Blocked
from webnn_lab.webnn.nodes import Operand

_PLAIN = {"Relu": "relu", "Tanh": "tanh", "Sigmoid": "sigmoid", "Softplus": "softplus", "Softsign": "softsign"}
_PLAIN |= {"HardSwish": "hardSwish", "LeakyRelu": "leakyRelu", "HardSigmoid": "hardSigmoid"}
_SPELLED_OUT: dict[str, Callable[..., Operand]] = {
    "Elu": elementwise.elu,
    "Selu": elementwise.selu,
    "ThresholdedRelu": elementwise.thresholded_relu,
}


def _activated(b: Lowering, x: Operand, name: str, parameters: dict[str, float]) -> Operand:
    if name in _PLAIN:
        result: Operand = getattr(b, _PLAIN[name])(x, **parameters)
        return result
    if name in _SPELLED_OUT:
        return _SPELLED_OUT[name](b, x, **parameters)
    if name:
        raise Blocked("function-or-domain", f"its activation {name} has no lowering")
    return x


@lowers("FusedConv", domain=MICROSOFT)
def fused_conv(
    b: Lowering, x: Operand, w: Operand, bias: Operand | None = None, residual: Operand | None = None, *,
    activation: str = "", activation_params: Sequence[float] = (), **attributes: Any,
) -> Operand:  # fmt: skip
    result = conv(b, x, w, bias, **attributes)
    result = result if residual is None else b.add(result, residual)
    if activation == "Clip":
        return elementwise.clip(b, result, *activation_params)
    takes = {"LeakyRelu": ["alpha"], "HardSigmoid": ["alpha", "beta"]}.get(activation, [])
    return _activated(b, result, activation, dict(zip(takes, activation_params)))


@lowers("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    b: Lowering, x: Operand, y: Operand, c: Operand | None = None, *, alpha: float = 1, beta: float = 1,
    transA: int = 0, transB: int = 0, activation: str = "", activation_alpha: float | None = None,
    activation_beta: float | None = None, activation_gamma: float | None = None,
) -> Operand:  # fmt: skip
    result = gemm(b, x, y, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(b, result, activation, {name: value for name, value in given.items() if value is not None})

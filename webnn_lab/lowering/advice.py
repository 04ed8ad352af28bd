"""What to try about a blocker. Each kind has a last resort in its table; what depends on the case is decided here."""

from __future__ import annotations

import math
from collections.abc import Iterable

from webnn_lab.inference.registry import MICROSOFT
from webnn_lab.lowering.mismatch_kinds import KINDS
from webnn_lab.symbolic.tensor import static
from webnn_lab.webnn.mismatches import Blocked, MismatchKind
from webnn_lab.webnn.nodes import BlockedNode, Operand

MAX_SETTING = 64
"""An input of up to this many elements may be a setting, which a caller can give once. A larger one is real data."""
INFERENCE_MODE = "export the model in inference mode."
_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial")
_COUNT_THEIR_RESULTS = ("NonZero", "NonMaxSuppression", "Unique")
_CLASSICAL = "ai.onnx.ml"


def _first(step: str, kind: MismatchKind) -> str:
    return f"{step}, or {KINDS[kind].advice}"


def pinning(sizes: Iterable[str], kind: MismatchKind) -> str:
    """Advice to pin these open sizes. It is empty if there are none, which leaves the kind's own."""
    names = ", ".join(sorted(sizes))
    return _first(f"pin {names} with dims=", kind) if names else ""


def sources(operands: Iterable[Operand]) -> list[Operand]:
    """The inputs of the model, and the results of blocked nodes, that these operands are computed from."""
    seen, pending, found = set(), list(operands), []
    while pending:
        x = pending.pop()
        if x in seen or x.weight is not None:
            continue
        seen.add(x)
        if x.node is None or isinstance(x.node, BlockedNode):
            found.append(x)
        else:
            pending += x.node.operands
    return found


def giving(inputs: list[Operand], kind: MismatchKind) -> str:
    """Advice to give the values of these `sources`, if they are all settings."""
    shapes = [static(x.dims) if x.node is None else None for x in inputs]
    if not inputs or any(shape is None or math.prod(shape) > MAX_SETTING for shape in shapes):
        return ""
    step = f"give {', '.join(sorted(x.name for x in inputs))} with values="
    if any(x.name == "use_cache_branch" for x in inputs):  # Optimum's name in a merged decoder
        step += ", or convert both branches with convert_decoder"
    return _first(step, kind)


def lacking(domain: str, op: str, reads_data: bool) -> Blocked:
    """Why an operator that has no lowering blocks, and what to try."""
    reason = "WebNN has no such operator, and there is no bridge"
    if (domain, op) == (_CLASSICAL, "ZipMap"):
        advice = 'export the model without ZipMap; in skl2onnx that is options={"zipmap": False}.'
        return Blocked("non-tensor-value", "it makes a list of maps, and WebNN has only tensors", advice)
    if domain == _CLASSICAL:
        return Blocked("function-or-domain", reason, "run this classical model with onnxruntime, outside WebNN.")
    if domain in (MICROSOFT, f"{MICROSOFT}.nchwc", "com.ms.internal.nhwc"):
        advice = _first("convert the model as it was before onnxruntime's tools rewrote it", "function-or-domain")
        return Blocked("function-or-domain", reason, advice)
    if domain:
        advice = _first(f"define {domain}.{op} as a function in the model", "function-or-domain")
        return Blocked("function-or-domain", reason, advice)
    if op in _RANDOM:
        return Blocked("random-or-training", "WebNN has no random numbers")
    if op in _COUNT_THEIR_RESULTS and reads_data:
        return Blocked("data-dependent-shape", f"{op} takes this size from the values in a tensor")
    return Blocked("no-primitive", reason)

"""When a difference or a refusal is one that the manual declares.

Every excuse follows from the model and its data, and none from what the product says of itself. An excuse for a value
covers only the elements that the troublesome element reaches.
"""

import numpy as np

from fuzz.case import reads
from fuzz.reference import Rejected, Undefined
from fuzz.rounding import distance, is_float

EXACT_IN_FLOAT32 = 2**24
LARGE_ANGLE = 2**23
LARGEST_OF_EXP = 2.4e38


def as_float32(node, operands, y):
    """WebNN has no float64, so a larger number becomes infinite."""
    if y.dtype != np.float64:
        return y
    return np.where(np.abs(y) > np.finfo(np.float32).max, y * np.inf, y)


def nan_for_large_angles(node, operands, y):
    """Chromium has no right sine for these, so the graph gives NaN."""
    if node.op_type not in ("Sin", "Cos", "Tan"):
        return y
    return np.where(np.abs(operands[0].astype(float)) > LARGE_ANGLE, np.nan, y).astype(y.dtype)


def nan_for_overflowing_quotients(node, operands, y):
    if node.op_type != "Mod":
        return y
    quotient = operands[0].astype(np.float32) / operands[-1].astype(np.float32)
    return np.where(np.isinf(quotient), np.nan, y).astype(y.dtype)


def early_overflow(node, operands, y):
    """Chromium's exp gives infinity a little before the largest float."""
    return np.where(y.astype(float) > LARGEST_OF_EXP, np.inf, y).astype(y.dtype) if node.op_type == "Exp" else y


EVERYWHERE = {
    "a float64 beyond the range of float32": as_float32,
    "NaN for a remainder whose quotient overflows": nan_for_overflowing_quotients,
    "NaN for a huge angle": nan_for_large_angles,  # the graph has this workaround wherever it runs
}
IN_A_BROWSER = EVERYWHERE | {
    "an exp that overflows early": early_overflow,
}
"""Each takes a node, its operands and a right result of floats, and returns the result that the graph may give."""


def changed_run(reference, feeds, change):
    tensors = reference.constants | feeds
    with np.errstate(all="ignore"):
        for step in reference.steps.values():
            operands = [tensors[name] for name in step.reads]
            for name, y in zip(step.node.output, step.run(tensors)):
                tensors[name] = change(step.node, operands, y) if is_float(y) else y
    return tensors


def reached(reference, feeds, change, name, ours):
    """The elements of an output that differ once every node's result has gone through `change`.

    Where that leads to NaN or an infinity, no finite number is excused, because it would be a wrong number.
    """
    try:
        changed = changed_run(reference, feeds, change)[name]
        unchanged = changed_run(reference, feeds, lambda node, operands, y: y)[name]
    except (Rejected, Undefined):
        return np.zeros(ours.shape, bool)
    if not changed.shape == unchanged.shape == ours.shape:
        return np.zeros(ours.shape, bool)
    moved = distance(changed, unchanged) > 0
    return moved & (np.isfinite(changed) | ~np.isfinite(ours)) if is_float(ours) else moved


def computed_with(model, tensors):
    """The arrays that nodes read or give, except the bounds of slices, which are often the largest integer."""
    for node in model.graph.node:
        operands = node.input[:1] if node.op_type == "Slice" else reads(node)
        for name in [*operands, *(node.output if node.op_type != "Constant" else ())]:
            if isinstance(tensors[name], np.ndarray):
                yield node, tensors[name]


def justifies_refusal(kind, model, tensors):
    """Whether a run that onnxruntime completes may raise an OutOfRange of this kind. For an index it never may."""
    for node, x in computed_with(model, tensors):
        if kind == "narrowed" and x.dtype.kind in "iu":
            largest = np.abs(x.astype(float)).max(initial=0)
            if (largest + 1) ** (2 if node.op_type == "ReduceL2" else 1) > EXACT_IN_FLOAT32:
                return True
        if kind == "undefined" and is_float(x) and not np.isfinite(x).all():
            return True
    return False


def reads_an_empty_tensor(model, tensors):
    """onnxruntime then skips some checks that we keep, as docs/shapes.md says."""
    names = {name for node in model.graph.node for name in reads(node)} - constants(model)
    return any(isinstance(tensors[name], np.ndarray) and tensors[name].size == 0 for name in names)


def constants(model):
    names = {tensor.name for tensor in model.graph.initializer}
    return names | {node.output[0] for node in model.graph.node if node.op_type == "Constant"}

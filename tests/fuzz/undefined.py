"""Where ONNX gives a node no one right result. Each function returns the reason, or None."""

import numpy as np

from fuzz.case import attribute


def names(text):
    return frozenset(text.split())


MOVES = names("""Identity Constant ConstantOfShape Shape Size Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile
    Concat Split Slice Pad Gather GatherElements GatherND Where Trilu DepthToSpace SpaceToDepth Dropout CenterCropPad
    ReverseSequence OneHot EyeLike SplitToSequence SequenceAt SequenceConstruct SequenceLength ConcatFromSequence
    Compress""")
"""These copy elements, and compute nothing."""
TAKES_NAN = MOVES | names("""Add Sub Mul Div Sum Neg Abs Floor Ceil Round Reciprocal Sqrt Exp Log IsNaN IsInf Equal Less
    Greater LessOrEqual GreaterOrEqual Cast CastLike ReduceSum ReduceMean CumSum MatMul""")
"""IEEE 754 says what these give for any float."""
TAKES_INFINITY = TAKES_NAN | names("""Max Min Clip Relu LeakyRelu Sign Sigmoid Tanh Erf Softplus ReduceMax ReduceMin
    MaxPool GlobalMaxPool ArgMax ArgMin TopK Hardmax Softmax LogSoftmax ReduceLogSumExp""")
"""These have a limit at an infinity. What they make of NaN differs between the kernels of onnxruntime itself."""
WIDENED = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Pow": np.power, "Neg": np.negative, "Abs": np.abs}
SUMS = names("ReduceSum ReduceMean ReduceL1 CumSum Sum")
PRODUCTS = names("ReduceSumSquare ReduceL2 MatMul Gemm Einsum PRelu")


def takes_nan(node):
    is_scatter = node.op_type.startswith("Scatter")
    return node.op_type in TAKES_NAN or (is_scatter and attribute(node, "reduction", b"none") in (b"none", b"add"))


def floats(arrays):
    return [x for x in arrays if isinstance(x, np.ndarray) and x.dtype.kind == "f"]


def fits(values, dtype):
    limits = np.iinfo(dtype)
    return bool(np.all((values >= limits.min) & (values <= min(limits.max, 2**53))))


def is_nearly_whole(x):
    return (x != np.round(x)) & np.isclose(x, np.round(x), rtol=1e-6, atol=1e-6)


def undefined_inputs(node, opset, inputs):
    op = node.op_type
    for x in floats(inputs):
        if not takes_nan(node) and not np.isfinite(x).all():
            if op not in TAKES_INFINITY or np.isnan(x).any():
                return "a value that is not finite"
    if op in ("Div", "Mod") and inputs[1].dtype.kind in "iu" and not inputs[1].all():
        return "an integer divided by zero"
    if op in ("Div", "Mod") and inputs[0].dtype.kind == "i" and (inputs[0] == np.iinfo(inputs[0].dtype).min).any():
        return "the least integer may overflow"
    if op == "Pow" and inputs[0].dtype.kind in "iu" and ((inputs[1] < 0) | (inputs[1] % 1 != 0)).any():
        return "a power of an integer that is no integer"
    if op == "Pow" and inputs[1].dtype.kind == "f" and (inputs[0] < 0).any() and is_nearly_whole(inputs[1]).any():
        return "whether it is NaN hangs on the rounding of the exponent"
    if op == "MaxPool" and len(node.output) > 1 and np.isinf(inputs[0]).any():
        return "onnxruntime gives no index for an infinity"
    if op in ("ReduceLogSum", "ReduceLogSumExp") and inputs[0].dtype.kind != "f":
        return "ONNX does not say where a logarithm of integers is rounded"
    if op == "OneHot" and opset < 11 and (inputs[0] < 0).any():
        return "a negative index, which onnxruntime wraps and the ONNX text does not"
    if op == "BitShift" and (inputs[1] >= 8 * inputs[1].itemsize).any():
        return "a shift by the whole width"
    return None


def undefined_outputs(node, inputs, outputs):
    op, first = node.op_type, outputs[0]
    if isinstance(first, list):
        return None if first else "an empty sequence has no type"
    if not takes_nan(node) and op != "Pow":
        if any(np.isnan(x).any() for x in floats(outputs)):
            return "NaN from outside the domain"
        if op not in TAKES_INFINITY and any(np.isinf(x).any() for x in floats(outputs)):
            return "an overflow on the way"
    if op == "Concat" and first.size != sum(x.size for x in inputs):
        return "shapes that do not fit, for which onnxruntime leaves elements unwritten"
    if op == "MaxPool" and len(outputs) > 1 and (outputs[1] < 0).any():
        return "a window that holds only padding has no index"
    if op == "Resize" and extrapolates_channels_last(node, inputs, first):
        return "onnxruntime puts the extrapolation value in the wrong places"
    if op == "Softplus" and (np.isinf(first) & np.isfinite(inputs[0])).any():
        return "an overflow on the way"
    if op in ("Cast", "CastLike") and first.dtype.kind in "iu":
        if not fits(np.trunc(inputs[0].astype(float)), first.dtype):
            return "a cast out of range"
    if first.dtype.kind in "iu" and first.size and overflows(node, inputs, first.dtype):
        return "an integer overflows"
    if op.startswith("Scatter") and attribute(node, "reduction", b"none") == b"none":
        if differ_where_they_collide(node, first, *inputs[1:3]):
            return "different updates for one element"
    if op in ("ReduceMean", "ReduceLogSumExp", "ReduceLogSum", "ArgMax", "ArgMin") and first.size > inputs[0].size == 0:
        return "no neutral element"
    return None


def extrapolates_channels_last(node, inputs, y):
    x, scales = inputs[0], inputs[2] if len(inputs) > 2 and inputs[2] is not None else ()
    scaled = any(axis % 4 == 1 and scale != 1 for axis, scale in zip(attribute(node, "axes", range(4)), scales))
    crops = attribute(node, "coordinate_transformation_mode") == b"tf_crop_and_resize"
    filters = attribute(node, "mode") == b"cubic" or attribute(node, "antialias")
    last = x.ndim == 4 and (scaled or x.shape[1] != y.shape[1]) and x.shape[3] > 1
    return crops and filters and last and ((inputs[1] < 0) | (inputs[1] > 1)).any()


def overflows(node, inputs, dtype):
    """Exact for elementwise operators. For the others it is enough that the largest terms might overflow."""
    op, reduction = node.op_type, attribute(node, "reduction")
    wide = [x.astype(float) for x in inputs if isinstance(x, np.ndarray)]
    if op in WIDENED:
        return not fits(WIDENED[op](*aligned(wide)), dtype)
    if op in SUMS:
        return not fits(sum(np.abs(x).sum() for x in wide), dtype)
    if op in PRODUCTS:
        return not fits(sum(np.square(x).sum() for x in wide), dtype)
    if op.startswith("Scatter") and reduction in (b"add", b"mul"):
        data, _, updates = (np.abs(x) for x in wide)
        largest = data.max() + updates.sum() if reduction == b"add" else data.max() * np.maximum(updates, 1).prod()
        return not fits(largest, dtype)
    if op in ("ReduceProd", "CumProd"):
        return not fits(np.maximum(np.abs(wide[0]), 1).prod(), dtype)
    return False


def aligned(arrays):
    """Operands that NumPy can broadcast. Those of opset 6 may not be, and then every pair is tried."""
    try:
        np.broadcast_shapes(*[x.shape for x in arrays])
    except ValueError:
        return [arrays[0].reshape(-1, 1), arrays[1].ravel()]
    return arrays


def differ_where_they_collide(node, result, indices, updates):
    """Whether some update of a scatter is missing from its result."""
    if not updates.size:
        return False
    if node.op_type == "ScatterND":
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape))
        places[attribute(node, "axis", 0)] = indices
    return not np.array_equal(result[tuple(places)], updates, equal_nan=updates.dtype.kind == "f")

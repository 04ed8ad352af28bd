"""When a difference is one that the product declares. A row of `graph.mismatches` alone is not enough, since nearly
every graph has a conditional one: its node must feed the output that differs, and the data must break its condition.
"""

import numpy as np

from fuzz.case import ancestors, reads
from fuzz.rounding import identical

EXACT_IN_FLOAT32 = 2**24
LARGEST_OF_EXP = 2.4e38
"""In Chromium. What is larger counts as infinite."""
LARGEST_FOR_SQRT = 8.5e37


def arrays_at(node, tensors):
    found = [tensors[name] for name in [*reads(node), *node.output]]
    return [x for x in found if isinstance(x, np.ndarray)]


def has_large_integers(arrays):
    return any(x.dtype.kind in "iu" and np.abs(x.astype(float)).max(initial=0) > EXACT_IN_FLOAT32 for x in arrays)


def has_a_large_norm(arrays):
    return bool((np.square(arrays[-1].astype(float) + 1) > EXACT_IN_FLOAT32).any())


def has_non_finite(arrays):
    return any(x.dtype.kind == "f" and not (np.abs(x.astype(float)) < LARGEST_OF_EXP).all() for x in arrays)


def has_large_angles(arrays):
    return bool((np.abs(arrays[0].astype(float)) > 1e6).any())


def has_large_squares(arrays):
    return bool((np.abs(arrays[0].astype(float)) > LARGEST_FOR_SQRT).any())


def has_large_quotients(arrays):
    dividend, divisor = (np.abs(x.astype(float)) for x in (arrays[0], arrays[-2]))
    return bool((dividend >= EXACT_IN_FLOAT32 * divisor).any())


def has_a_large_product(arrays):
    updates = np.abs(arrays[-2].astype(float))
    return np.log(np.maximum(updates, 1)).sum() > np.log(np.finfo(np.float32).max)


def beyond_float32(arrays):
    return any(x.dtype == np.float64 and np.abs(x).max(initial=0) > np.finfo(np.float32).max for x in arrays)


BROKEN_BY = {
    "optional-type": has_large_integers,
    "operator-type": has_large_integers,
    "mixed-type": has_large_integers,
    "modulus": has_large_quotients,
    "missing-type": beyond_float32,
    "browser-fault": has_non_finite,
    "non-finite": has_non_finite,
    "a norm of integers": has_a_large_norm,
    "reduction mul": has_a_large_product,
    "an angle of any size": has_large_angles,
    "a number of any size": has_large_squares,
}
"""By a row's kind, or by what it says of ONNX."""
BROWSER_ONLY = ("browser-fault", "non-finite")


def approximate_nodes(graph):
    rows = graph.mismatches
    return set(rows.node[rows.result == "approximate"])


def repeats(node, other, tensors):
    """Whether two nodes do the same work. A conversion may merge them, and the row then names only one."""
    if node.op_type != other.op_type:
        return False
    ours, theirs = arrays_at(node, tensors), arrays_at(other, tensors)
    return [x.dtype for x in ours] == [x.dtype for x in theirs] and all(map(identical, ours, theirs))


def broken_condition(rows, model, output, tensors, backend):
    """The kind and the node of a conditional bridge on the way to this output whose condition does not hold."""
    nodes = {node.name: node for node in ancestors(model, [output])}
    for node in model.graph.node:
        if any(repeats(node, other, tensors) for other in nodes.values()):
            nodes[node.name] = node
    for row in rows.itertuples():
        if row.result == "exact" or row.node not in nodes or (row.kind in BROWSER_ONLY and backend == "cpu"):
            continue
        breaks = BROKEN_BY.get(row.onnx) or BROKEN_BY.get(row.kind)
        if breaks and breaks(arrays_at(nodes[row.node], tensors)):
            return f"{row.kind} at {nodes[row.node].op_type}"
    return None


def is_known_not_to_build(rows, backend, error):
    """Whether a browser fails at the very node of which a row says so."""
    known = rows[(rows.kind == "browser-fault") & (rows.result == "conditional")]
    nodes = [row.node for row in known.itertuples() if "does not build" in row.webnn]
    return backend != "cpu" and any(f"first fails at the ONNX node {node} " in error for node in nodes)


def is_empty(x):
    return isinstance(x, np.ndarray) and x.size == 0


def reads_an_empty_tensor(model, tensors):
    """onnxruntime then skips some checks that we keep, as docs/shapes.md says."""
    return any(is_empty(tensors[name]) and name not in constants(model) for n in model.graph.node for name in reads(n))


def constants(model):
    names = {tensor.name for tensor in model.graph.initializer}
    return names | {node.output[0] for node in model.graph.node if node.op_type == "Constant"}

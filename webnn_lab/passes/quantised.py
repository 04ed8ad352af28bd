"""Quantised weights in the form that a back end runs fast. They stay quantised in every form.

The lowerings store a matrix by output row, for `gemm` with `bTranspose`. Chromium's CPU context is given that form,
and the JavaScript module expands it to floats. onnxruntime has a kernel for four-bit weights, but only takes it where
`dequantizeLinear` feeds `matmul` directly.
"""

from __future__ import annotations

import functools

import numpy as np

from webnn_lab.passes.builder_helpers import permutation_of
from webnn_lab.passes.rewrite import Rewrite, rewrite
from webnn_lab.symbolic.expr import product
from webnn_lab.symbolic.tensor import bits_of
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand

_FLATTENING = ("reshape", "reshapeDynamic", "reshapeTo2d")


def stored_dequantisation(x: Operand) -> Node | None:
    """The node that makes this operand from constant bytes or nibbles, if there is one."""
    node = x.made_by("dequantizeLinear")
    if node is None or any(operand.weight is None for operand in node.operands):
        return None
    return node if bits_of(node["input"].dtype) <= 8 else None


def keep_tied(graph: Graph) -> Graph:
    """A product with a transposed matrix reads the matrix itself, if that is quantised or is also an embedding.

    It comes before folding, which would store a transposed copy.
    """
    return rewrite(graph, _untransposed)


def _untransposed(b: Rewrite, node: Node) -> Operand | None:
    turned = node["b"].made_by("transpose") if node.op == "matmul" else None
    if turned is None or node["a"].shape is None or list(permutation_of(turned)) != [1, 0]:
        return None
    x, matrix = node["a"], turned["input"]
    is_tied = matrix.weight is not None and any(reader.op == "gather" for reader in b.consumers(matrix))
    if not is_tied and stored_dequantisation(matrix) is None:
        return None
    rows = b.reshape(x, [product(x.dims[:-1]), x.dims[-1]])
    return b.reshape(b.gemm(rows, matrix, bTranspose=True), node.outputs[0].dims)


def _is_blocked_product(node: Node) -> bool:
    """Whether this is a plain dense layer whose weights are quantised in blocks along their rows."""
    if node.op != "gemm" or not node["bTranspose"] or node["aTranspose"] or (node["alpha"], node["beta"]) != (1, 1):
        return False
    source = stored_dequantisation(node["b"])
    if source is None:
        return False
    (rows, width), (scaled_rows, blocks) = node["b"].dims, source["scale"].dims
    return bool(scaled_rows == rows and blocks not in (1, width))


def for_fusion(graph: Graph) -> Graph:
    """Each matrix that is quantised in blocks is stored by input row, and goes straight into `matmul`."""
    matrices = {node["b"] for node in graph.nodes if _is_blocked_product(node)}

    @functools.cache
    def turned(b: Rewrite, matrix: Operand) -> Operand:
        assert matrix.node is not None
        return b.dequantizeLinear(*[_transposed(b, x) for x in matrix.node.operands])

    def rule(b: Rewrite, node: Node) -> Operand | None:
        if _is_blocked_product(node):
            result = b.matmul(node["a"], turned(b, node["b"]))
            return result if node["c"] is None else b.add(result, node["c"])
        if (
            node.op == "gather"
            and node["input"] in matrices
            and node["axis"] == 0
            and node["indices"].shape is not None
        ):
            return b.moved(b.gather(turned(b, node["input"]), node["indices"], axis=1), 0, node["indices"].rank)
        return _unflattened(b, node)

    return rewrite(graph, rule) if matrices else graph


def _transposed(b: Rewrite, x: Operand) -> Operand:
    assert x.weight is not None
    return b.array(x.weight.map(np.transpose, x.dtype, x.weight.shape[::-1]), name=x.name)


def _unflattened(b: Rewrite, node: Node) -> Operand | None:
    """`matmul` takes any rank, so the reshapes that `gemm` needed can go."""
    matmul = node["input"].made_by("matmul") if node.op in _FLATTENING else None
    flat = matmul["a"].made_by(*_FLATTENING) if matmul in b.made and matmul is not None else None
    if matmul is None or flat is None or b.is_shared(node["input"]):
        return None
    x, (width, columns) = flat["input"], matmul["b"].dims
    if not 2 <= x.rank <= 4 or x.dims[-1] != width or node.outputs[0].dims != (*x.dims[:-1], columns):
        return None
    return b.matmul(x, matmul["b"])


def gather_first(graph: Graph) -> Graph:
    """An embedding dequantises only the rows that it picks. Its table takes a byte a value, so this is not saved."""
    return rewrite(graph, _gathered)


def _gathered(b: Rewrite, node: Node) -> Operand | None:
    source = stored_dequantisation(node["input"]) if node.op == "gather" else None
    if source is None or node["indices"].shape is None:
        return None
    table, scale, zero = source.operands
    axis, indices = node["axis"], node["indices"]
    if scale.dims[axis] not in (1, table.dims[axis]):
        return None

    def picked(x: Operand) -> Operand:
        assert x.weight is not None
        if bits_of(x.dtype) == 4:
            x = b.array(x.weight, "int8", x.name)
        if x.dims[axis] == table.dims[axis]:
            return b.gather(x, indices, axis=axis)
        return b.reshape(x, (*x.dims[:axis], *[1] * indices.rank, *x.dims[axis + 1 :]))

    return b.dequantizeLinear(picked(table), picked(scale), picked(zero))

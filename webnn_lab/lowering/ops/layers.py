"""Matrix products."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from webnn_lab.inference.registry import MICROSOFT
from webnn_lab.inference.rules.linalg import einsum_labels, fused_order
from webnn_lab.lowering.builder import Lowering, lowers
from webnn_lab.symbolic import kernels
from webnn_lab.symbolic.expr import product
from webnn_lab.webnn.nodes import Operand


@lowers("MatMul")
def matmul(b: Lowering, x: Operand, y: Operand) -> Operand:
    if min(x.rank, y.rank) > 1:
        return b.matmul(x, y)
    b.note("vector-matmul")
    rows = b.reshape(x, (1, *x.dims)) if x.rank == 1 else x
    columns = b.reshape(y, (*y.dims, 1)) if y.rank == 1 else y
    return b.reshape(b.matmul(rows, columns), b.step.shape)


@lowers("Gemm")
def gemm(
    b: Lowering,
    x: Operand,
    y: Operand,
    c: Operand | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Operand:
    if x.rank != 2:  # from opset 29 on
        if alpha != 1:
            x, y, c = b.with_headroom(x), b.with_headroom(y), c and b.with_headroom(c)
        rows = b.moved(x, x.rank - 1, x.rank - 2) if transA and x.rank > 1 else x
        result = b.mul(matmul(b, rows, b.moved(y, 1 if transB else 0, 0)), alpha)
        return b.add(result, b.mul(c, beta)) if c and beta else result
    options = {"alpha": alpha, "beta": beta, "aTranspose": bool(transA), "bTranspose": bool(transB)}
    defaults = {"alpha": 1, "beta": 1, "aTranspose": False, "bTranspose": False}
    return b.gemm(
        x, y, c=c if beta else None, **{name: value for name, value in options.items() if value != defaults[name]}
    )


@lowers("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    b: Lowering,
    x: Operand,
    y: Operand,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Operand:
    if alpha != 1:
        x, y = b.with_headroom(x), b.with_headroom(y)
    x = b.transpose(x, permutation=fused_order(x.rank, transA, transBatchA))
    result = matmul(b, x, b.transpose(y, permutation=fused_order(y.rank, transB, transBatchB)))
    return result if alpha == 1 else b.mul(result, alpha)


def _arranged(b: Lowering, x: Operand, labels: list[str], order: list[str]) -> Operand:
    return b.transpose(x, permutation=[labels.index(label) for label in order])


def _prepared(b: Lowering, x: Operand, labels: list[str], needed: Sequence[str]) -> tuple[Operand, list[str]]:
    """The operand with its diagonals taken, and summed over the axes that nothing else uses."""
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(repeated)
        second = labels.index(repeated, first + 1)
        others = [axis for axis in range(x.rank) if axis not in (first, second)]
        size, x = x.dims[first], b.transpose(x, permutation=[*others, first, second])
        x = b.gather(b.reshape(x, (*x.dims[:-2], size * size)), b.iota(size, 0, size + 1), axis=len(others))
        labels = [labels[axis] for axis in others] + [repeated]
    idle = [axis for axis, label in enumerate(labels) if label not in needed]
    return b.reduceSum(x, axes=idle) if idle else x, [label for label in labels if label in needed]


@lowers("Einsum")
def einsum(b: Lowering, *inputs: Operand, equation: str) -> Operand:
    b.note("composite", equation, "transposes and matmul")
    terms, output = einsum_labels(b.step.context, equation, [x.rank for x in inputs])
    if len(inputs) > 2 or (set(terms[0]) ^ set(terms[-1])) - set(output):  # more than one sum or product
        inputs = tuple(map(b.with_headroom, inputs))
    x, labels = _prepared(b, inputs[0], terms[0], [*output, *itertools.chain(*terms[1:])])
    for index in range(1, len(inputs)):
        later = [*output, *itertools.chain(*terms[index + 1 :])]
        y, theirs = _prepared(b, inputs[index], terms[index], [*later, *labels])
        shared = [label for label in labels if label in theirs]
        sizes = dict(zip(theirs, y.dims)) | dict(zip(labels, x.dims))
        sizes |= {s: kernels.broadcast_size(b.step.context.facts, sizes[s], y.dims[theirs.index(s)]) for s in shared}
        batch, inner = [s for s in shared if s in later], [s for s in shared if s not in later]
        left, right = ([s for s in own if s not in shared] for own in (labels, theirs))
        matrices = []
        for v, own, groups in ((x, labels, (batch, left, inner)), (y, theirs, (batch, inner, right))):
            v = _arranged(b, b.expand(v, [sizes[s] for s in own]), own, list(itertools.chain(*groups)))
            matrices.append(b.reshape(v, [product(sizes[s] for s in group) for group in groups]))
        labels = batch + left + right
        x = b.reshape((b.matmul if inner else b.mul)(*matrices), [sizes[s] for s in labels])
    return _arranged(b, x, labels, output)

"""Matrix products and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.inference.context import MAY_CRASH, Context
from webnn_lab.inference.registry import MICROSOFT, rule
from webnn_lab.inference.rules.elementwise import check_lengths
from webnn_lab.symbolic import kernels
from webnn_lab.symbolic.expr import Size
from webnn_lab.symbolic.logic import ge
from webnn_lab.symbolic.tensor import Tensor


@rule("MatMul")
def matmul(c: Context, a: Tensor, b: Tensor) -> Tensor:
    return Tensor(a.dtype, kernels.matmul(c.facts, a.shape, b.shape))


@rule("MatMulInteger")
@rule("MatMulInteger16", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", domain=MICROSOFT)
def integer_matmul(c: Context, a: Tensor, b: Tensor, scale: Tensor | None = None, *others: Tensor) -> Tensor:
    scaled = scale is not None and c.op in ("MatMulIntegerToFloat", "DynamicQuantizeMatMul")
    return matmul(c, a, b).like(scale.dtype if scale and scaled else "int32")


@rule("QLinearMatMul")
def quantized_matmul(c: Context, a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, *others: Tensor) -> Tensor:
    return matmul(c, a, b).like(others[3].dtype)


@rule("MatMulNBits", "MatMulBnb4", domain=MICROSOFT)
def packed_matmul(c: Context, a: Tensor, *others: Tensor, K: int, N: int, transB: int = 1) -> Tensor:
    return a.with_shape(kernels.matmul(c.facts, a.shape, (K, N) if transB else (N, K)))


def fused_order(rank: int, transposed: int, batch_transposed: int) -> list[int]:
    """The axes of a FusedMatMul operand in the order in which they are multiplied."""
    order = [*range(1, rank - 1), 0, rank - 1] if batch_transposed else list(range(rank))
    return order[:-2] + order[-2:][::-1] if transposed else order


@rule("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    c: Context, a: Tensor, b: Tensor, *, transA: int = 0, transB: int = 0, transBatchA: int = 0, transBatchB: int = 0
) -> Tensor:
    left = kernels.transpose(c.facts, a, fused_order(a.rank, transA, transBatchA))
    return matmul(c, left, kernels.transpose(c.facts, b, fused_order(b.rank, transB, transBatchB)))


@rule("Gemm")
@rule("FusedGemm", domain=MICROSOFT)
def gemm(c: Context, a: Tensor, b: Tensor, bias: Tensor | None = None, *, transA: int = 0, transB: int = 0) -> Tensor:
    c.need_rank(a, *((2, 2) if c.opset < 29 else (1,)))
    c.need_rank(b, 2, 2)
    shape = kernels.matmul(
        c.facts, a.shape[:-2] + a.shape[-2:][:: -1 if transA else 1], b.shape[:: -1 if transB else 1]
    )
    kernels.broadcast_to(c.facts, bias.shape if bias else (), shape)
    return a.with_shape(shape)


@rule("QGemm", domain=MICROSOFT)
def quantized_gemm(c: Context, a: Tensor, *others: Tensor, transA: int = 0, transB: int = 0) -> Tensor:
    return gemm(c, a, others[2], *others[5:6], transA=transA, transB=transB).like(
        others[7].dtype if others[7:] else "float32"
    )


@rule("Det")
def determinant(c: Context, x: Tensor) -> Tensor:
    c.facts.require_equal(x.shape[-1], x.shape[-2], "the matrices must be square")
    return x.with_shape(x.shape[:-2])


def einsum_labels(c: Context, equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The label of each axis of each input and of the output. Axes under "..." are numbered from the right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    c.facts.require(len(terms) == len(ranks), "the equation needs one term for each input")

    def spell(term: str, extra: int) -> list[str]:
        head, dots, tail = term.partition("...")
        return [*head, *[str(i) for i in range(extra if dots else 0, 0, -1)], *tail]

    extras = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
    inputs = [spell(term, extra) for term, extra in zip(terms, extras)]
    c.facts.require(list(map(len, inputs)) == list(ranks), "the equation needs one letter for each axis")
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    return inputs, spell(right, max(extras))


@rule("Einsum")
def einsum(c: Context, *inputs: Tensor, equation: str) -> Tensor:
    terms, output = einsum_labels(c, equation, [x.rank for x in inputs])
    sizes: dict[str, Size] = {}
    for term, x in zip(terms, inputs):
        for label, size in zip(term, x.shape):
            c.facts.require_equal(size, x.shape[term.index(label)], "a diagonal needs equal sizes")
            sizes[label] = kernels.broadcast_size(c.facts, sizes.get(label, 1), size)
    return inputs[0].with_shape(sizes[label] for label in output)


@rule("RNN", "GRU", "LSTM")
@rule("DynamicQuantizeLSTM", domain=MICROSOFT)
def recurrent(
    c: Context, x: Tensor, w: Tensor, r: Tensor, bias: Tensor | None = None, lengths: Tensor | None = None,
    *states: Tensor | None, layout: int = 0,
) -> list[Tensor]:  # fmt: skip
    inner = 1 if c.op == "DynamicQuantizeLSTM" else 2  # its weights are stored transposed
    c.facts.require_equal(x.shape[2], w.shape[inner], "the weights must fit the input")
    steps, batch = x.shape[1::-1] if layout else x.shape[:2]
    if c.op != "RNN":
        c.facts.require(ge(batch, 1), f"{MAY_CRASH} on an empty batch")
    if c.op == "GRU":
        c.facts.require(ge(steps, 1), f"{MAY_CRASH} on a sequence without steps")
    directions, hidden = w.shape[0], r.shape[inner]
    state = x.with_shape((batch, directions, hidden) if layout else (directions, batch, hidden))
    for initial in filter(None, states[:2]):
        kernels.same_shape(c.facts, initial.shape, state.shape, "the initial state must fit the batch")
    if lengths is not None:
        c.facts.require_equal(lengths.shape[0], batch, "each sequence needs one length")
        check_lengths(c, lengths, steps)
    return [x.with_shape((batch, steps, directions, hidden) if layout else (steps, *state.shape)), state, state]

"""Attention, as ONNX and onnxruntime define it."""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.inference.context import Context, Unresolved
from webnn_lab.inference.registry import MICROSOFT, rule
from webnn_lab.inference.rules.layout import divided
from webnn_lab.symbolic import index_ranges as ramps
from webnn_lab.symbolic import kernels
from webnn_lab.symbolic.expr import Expr, Shape, symbols_of
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge, le
from webnn_lab.symbolic.tensor import Tensor


def _by_heads(c: Context, x: Tensor, heads: int) -> Shape:
    """[batch, heads, length, head size], from that or from [batch, length, hidden]."""
    c.need_rank(x, 3, 4)
    if x.rank == 4:
        return x.shape
    return x.shape[0], heads, x.shape[1], divided(c, x.shape[2], heads, "the heads must divide the hidden size")


def _extended(c: Context, past: Tensor | None, new: Shape) -> Shape:
    return new if past is None else kernels.concat(c.facts, [past.like(), past.with_shape(new)], 2).shape


@rule("Attention")
def attention(
    c: Context, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, past_key: Tensor | None = None,
    past_value: Tensor | None = None, lengths: Tensor | None = None, *, q_num_heads: int = 0, kv_num_heads: int = 0,
) -> list[Tensor]:  # fmt: skip
    batch, heads, length, size = _by_heads(c, q, q_num_heads)
    keys = _extended(c, past_key, _by_heads(c, k, kv_num_heads))
    values = _extended(c, past_value, _by_heads(c, v, kv_num_heads))
    kernels.same_shape(
        c.facts, (batch, size, *keys[:3]), (keys[0], keys[3], *values[:3]), "queries, keys and values must fit"
    )
    c.facts.require(eq(heads % keys[1], 0), "the key heads must divide the query heads")
    filled = all_of(ge(batch, 1), ge(length, 1), ge(keys[2], 1))
    c.facts.require(filled, "onnxruntime needs at least one query and one key")
    scores = (batch, heads, length, keys[2])
    if mask is not None and mask.rank:
        kernels.broadcast_to(c.facts, mask.shape[:-1], scores[:-1])
        c.facts.require((le if c.opset >= 24 else eq)(mask.shape[-1], keys[2]), "the mask must fit the keys")
    output = (batch, heads, length, values[3]) if q.rank == 4 else (batch, length, heads * values[3])
    return [q.with_shape(output), k.with_shape(keys), v.with_shape(values), q.with_shape(scores)]


@rule("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    c: Context, q: Tensor, k: Tensor | None, v: Tensor | None, past_key: Tensor | None, past_value: Tensor | None,
    lengths: Tensor, total_length: Tensor, cos: Tensor | None = None, *others: Tensor | None, num_heads: int,
    kv_num_heads: int, do_rotary: int = 0, sliding_window_cache: int = 0, kv_cache_bit_width: int = 0,
) -> list[Tensor]:  # fmt: skip
    batch, _, length, size = _by_heads(c, q, num_heads if k else num_heads + 2 * kv_num_heads)
    _, positions, *_, query_lengths = (*others, *[None] * 9)[:9]
    if query_lengths is not None:
        raise Unresolved("its input query_seqlens changes what the other lengths mean")
    added = length
    if k is not None and past_key is not None and k.rank == 3 and not c.facts.at_least(k.shape[1], 1):
        added = k.shape[1]  # a layer that shares the cache of another adds no keys
        c.facts.require(any_of(eq(added, length), eq(added, 0)), "there must be a new key for each query, or none")
    for x in filter(None, (k, v)):
        kernels.same_shape(
            c.facts, x.shape, (batch, added, kv_num_heads * size), "keys and values must fit the queries"
        )
    if positions is not None:
        c.need_rank(positions, 2, 2)
        c.facts.require_equal(positions.shape[0], batch, "each sequence needs its positions")
        c.facts.require(ge(positions.shape[1], length), "each token needs a position")
    (covered,) = c.sizes(total_length)
    c.facts.require(ge(length, 1), "onnxruntime needs a new token")
    c.facts.require(ge(covered, length), "the total length must cover the new tokens")
    c.facts.require(
        any_of(eq(batch, 1), eq(length, 1), eq(length, covered)), "several tokens after a past need a batch of 1"
    )
    if do_rotary and cos is not None:
        c.facts.require(le(covered, cos.shape[0]), "each position needs a row of the rotary table")
    present = q.with_shape((batch, kv_num_heads, covered, size))
    if past_key is not None and past_value is not None:
        past = kernels.same_shape(c.facts, past_key.shape, past_value.shape, "the cached keys and values must fit")
        wanted = (batch, kv_num_heads, past[2], past[3] if kv_cache_bit_width else size)
        past = kernels.same_shape(c.facts, past, wanted, "the cache must fit the queries")
        if not sliding_window_cache:
            c.facts.require(
                any_of(eq(covered, past[2] + added), le(covered, past[2])), "the cache must hold the earlier tokens"
            )
        if isinstance(covered, Expr) and covered.name and covered.name not in symbols_of(past[2], added):
            c.facts.conventions.setdefault(covered.name, past[2] + added)
        # A cache that is longer than the total is a buffer that is filled in place.
        present = past_key.with_shape(
            (*past[:2], past[2] if sliding_window_cache else c.facts.max(past[2], covered), past[3])
        )
    return [
        q.with_shape((batch, length, num_heads * size)),
        present,
        present,
        q.with_shape((batch, num_heads, length, covered)),
    ]


@rule("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    c: Context, q: Tensor, k: Tensor | None = None, v: Tensor | None = None, bias: Tensor | None = None,
    padding: Tensor | None = None, score_bias: Tensor | None = None, past_key: Tensor | None = None,
    past_value: Tensor | None = None, past_length: Tensor | None = None, *others: Tensor, num_heads: int,
) -> list[Tensor]:  # fmt: skip
    batch, length = q.shape[:2]
    if k is not None and v is not None:
        keys, values = _by_heads(c, k, num_heads), _by_heads(c, v, num_heads)
        wanted = (batch, num_heads, values[2], _by_heads(c, q, num_heads)[3])
        keys = kernels.same_shape(c.facts, keys, wanted, "queries, keys and values must fit")
    else:  # packed as [batch, length, heads, 2 or 3, head size]
        packed = k or q
        keys = values = (batch, num_heads, packed.shape[1], packed.shape[4])
    if past_length is not None and past_key is not None and past_value is not None:
        keys, values, attended = past_key.shape, past_value.shape, c.fresh(past_length, high=past_key.shape[2])
    else:
        keys, values = _extended(c, past_key, keys), _extended(c, past_value, values)
        attended = keys[2]
    scores = (batch, num_heads, length, attended)
    _check_masks(c, padding, score_bias, scores)
    return [
        q.with_shape((batch, length, num_heads * values[3])),
        q.with_shape(keys),
        q.with_shape(values),
        q.with_shape(scores),
    ]


def _check_masks(c: Context, padding: Tensor | None, score_bias: Tensor | None, scores: Shape) -> None:
    if padding is not None and padding.rank == 2:
        kernels.broadcast_to(c.facts, padding.shape, (scores[0], scores[3]))
    if score_bias is not None:
        kernels.broadcast_to(c.facts, score_bias.shape[:2], scores[:2])
        kernels.same_shape(c.facts, score_bias.shape[2:], scores[2:], "the bias must fit the scores")


@rule("Attention", domain=MICROSOFT)
def packed_attention(
    c: Context, x: Tensor, weights: Tensor, bias: Tensor | None = None, mask: Tensor | None = None,
    past: Tensor | None = None, score_bias: Tensor | None = None, past_length: Tensor | None = None, *, num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (), past_present_share_buffer: int = 0,
) -> list[Tensor]:  # fmt: skip
    batch, length, packed = kernels.matmul(c.facts, x.shape, weights.shape)
    hidden = qkv_hidden_sizes[2] if qkv_hidden_sizes else packed // 3
    present = x.with_shape((2, batch, num_heads, length, hidden // num_heads))
    if past is not None:
        present = past.like() if past_present_share_buffer else kernels.concat(c.facts, [past.like(), present], 3)
    if not past_present_share_buffer:
        _check_masks(c, mask, score_bias, (batch, num_heads, length, present.shape[3]))
    return [x.with_shape((batch, length, hidden)), present]


@rule("QAttention", domain=MICROSOFT)
def quantized_attention(
    c: Context, x: Tensor, weights: Tensor, bias: Tensor, *others: Tensor | None, num_heads: int
) -> list[Tensor]:
    _, _, mask, _, _, past = (*others, *[None] * 6)[:6]
    return packed_attention(c, x.like(bias.dtype), weights, bias, mask, past, num_heads=num_heads)


@rule("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    c: Context, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, *, is_packed_batching: int = 0
) -> Tensor:
    if positions.rank == 2:
        kernels.same_shape(c.facts, positions.shape, (x.shape[0], x.shape[-2]), "each token needs one position")
        ramps.check_indices(c.facts, positions, cos.shape[0])
        if is_packed_batching:  # several sequences lie in one row, and each starts at its own first position
            return x.like()
    first = positions.value[0] if positions.rank < 2 and positions.value else None
    c.facts.require(le((first or 0) + x.shape[-2], cos.shape[0]), "each position needs a row of the rotary table")
    return x.like()


@rule("RotaryEmbedding", partial=True)
def standard_rotary(c: Context, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None) -> Tensor:
    if not (x.ranked and cos.ranked):
        return x.like()
    if positions is None:
        kernels.same_shape(c.facts, cos.shape[:2], (x.shape[0], x.shape[-2]), "each token needs its own angles")
    elif positions.ranked:
        rotary_embedding(c, x, positions, cos, sin)
    return x.like()


@rule("MoE", "QMoE", domain=MICROSOFT, partial=True)
def mixture_of_experts(c: Context, x: Tensor, *others: Tensor) -> Tensor:
    return x.like()

"""Attention and the layers round it, as ONNX has them and as onnxruntime's optimisers and quantisers write them."""

import numpy as np

from fuzz.draft import Unfit
from fuzz.recipes.chains import read_size, scalar, vector
from fuzz.recipes.quantised import scales

MICROSOFT = {"domain": "com.microsoft"}
FLOAT = "float32"


def tokens(g):
    """A tensor of batch, length and a fixed width."""
    return g.pick([FLOAT], [3], lambda x: x.fixed(2)) if g.chance(0.7) else g.input([g.choice([1, "k"]), "n", 4], FLOAT)


def projected(g, x, width):
    return g.node("MatMul", x, g.array([x.fixed(-1), width], FLOAT) / 2, keep=False)


def filled(g, x, *shape):
    """An input of this shape, repeated for the batch of `x`."""
    batch = vector(g, read_size(g, x, 0), *[1] * len(shape))
    return g.node("Expand", g.input([1, *shape], FLOAT), batch, keep=False)


def positions(g, x):
    row = g.node("Range", np.array(0), scalar(g, read_size(g, x, 1)), np.array(1), keep=False)
    return g.node("Expand", row, vector(g, read_size(g, x, 0), 1), keep=False)


def attention(g):
    x, shared, width = tokens(g), g.between(1, 2), g.choice([2, 4])
    heads = shared * g.between(1, 2)
    query, key, value = (projected(g, x, count * width) for count in (heads, shared, shared))
    options = {"is_causal": g.between(0, 1), "scale": g.choice([None, 0.3]), "softcap": g.choice([None, None, 2.0])}
    if g.chance(0.4):
        options |= {name: filled(g, x, shared, "m", width) for name in ("past_key", "past_value")}
    elif g.chance(0.6):
        mask = g.node("MatMul", x, g.node("Transpose", x, perm=[0, 2, 1], keep=False), keep=False)
        mask = g.node("Unsqueeze", mask, axes=[1], keep=False)
        options["attn_mask"] = g.node("Greater", mask, np.float32(-0.1), keep=False) if g.chance(0.5) else mask
    outputs = 3 if "past_key" in options else 1
    g.node("Attention", query, key, value, outputs=outputs, q_num_heads=heads, kv_num_heads=shared, **options)


def multi_head_attention(g):
    x, heads, width = tokens(g), g.between(1, 2), g.choice([2, 4])
    options = {"num_heads": heads, "unidirectional": g.between(0, 1), "scale": g.choice([None, 0.3]), **MICROSOFT}
    bias, mask = g.array([3 * heads * width], FLOAT), None
    if g.chance(0.4):
        mask = g.cast(g.node("Greater", g.node("ReduceMax", x, axes=[2], keepdims=0), np.float32(-0.2)), "int32")
    if g.chance(0.4):
        return g.node("Attention", x, g.array([x.fixed(2), bias.size], FLOAT), bias, mask, **options)
    past = [filled(g, x, heads, "m", width) for _ in range(2)] if mask is None and g.chance(0.4) else []
    parts = [projected(g, x, heads * width) for _ in range(3)]
    given = *parts, g.choice([bias, None]), mask, None, *past
    return g.node("MultiHeadAttention", *given, outputs=3 if past else 1, **options)


def grouped_attention(g):
    """One sequence, whose cache is as long as its past."""
    x, shared, width = g.input([1, "n", 4], FLOAT), g.between(1, 2), 16
    heads, past = shared * g.between(1, 2), [g.input([1, shared, "m", width], FLOAT) for _ in range(2)]
    total = g.cast(g.node("Add", read_size(g, x, 1), read_size(g, past[0], 2), keep=False), "int32", keep=False)
    given = [projected(g, x, count * width) for count in (heads, shared, shared)]
    given += [*past, g.node("Sub", total, np.int32(1), keep=False), scalar(g, total)]
    options = {"local_window_size": g.choice([None, None, 3]), "softcap": g.choice([None, None, 2.0])}
    if g.chance(0.5):
        given += [g.array([24, width // 2], FLOAT) for _ in range(2)]
        options |= {"do_rotary": 1, "rotary_interleaved": g.between(0, 1)}
    g.node("GroupQueryAttention", *given, outputs=3, num_heads=heads, kv_num_heads=shared, **options, **MICROSOFT)


def rotary(g):
    x, heads, turned = tokens(g), g.between(1, 2), g.choice([2, 4])
    y, tables = projected(g, x, 4 * heads), [g.array([g.choice([9, 24]), turned // 2], FLOAT)] * 2
    options = {"interleaved": g.between(0, 1), "num_heads": heads, "rotary_embedding_dim": turned}
    if g.chance(0.2):
        angles = [filled(g, x, g.choice(["n", "m", x.fixed(1) or "k"]), turned // 2) for _ in range(2)]
        g.node("RotaryEmbedding", y, *angles, **options)
    elif g.chance(0.5):
        g.node("RotaryEmbedding", y, tables[0], -tables[1][::-1], positions(g, x), **options)
    else:
        places = np.array([g.between(0, 2)]) if g.chance(0.3) else positions(g, x)
        g.node("RotaryEmbedding", y, places, tables[0], -tables[1][::-1], **options, **MICROSOFT)


def skip_normalisation(g):
    x, simplified = tokens(g), g.chance(0.5)
    vectors = [g.array([x.fixed(2)], FLOAT) for _ in range(g.between(1, 2 if simplified else 3))]
    op = "SkipSimplifiedLayerNormalization" if simplified else "SkipLayerNormalization"
    g.node(op, x, g.node("Tanh", x), *vectors, epsilon=g.choice([None, 0.01]), **MICROSOFT)


def embedding(g):
    ids, segments = (g.input([2, "n"], "int32", 0, high) for high in (5, 1))
    words, places, kinds = (g.array([rows, 4], FLOAT) for rows in (6, 9, 2))
    given = [ids, segments, words, places, kinds] if g.chance(0.5) else [ids, None, words, places, None]
    g.node("EmbedLayerNormalization", *given, g.array([4], FLOAT), g.array([4], FLOAT), outputs=2, **MICROSOFT)


def fused_product(g):
    x = g.pick([FLOAT], range(2, 5))
    flip_a, flip_b = g.between(0, 1), g.between(0, 1)
    inner = x.need_fixed(-1 - flip_a)
    weights = g.array([3, inner] if flip_b else [inner, 3], FLOAT)
    options = {"transA": flip_a, "transB": flip_b, "alpha": g.choice([None, 0.5]), **MICROSOFT}
    if x.rank == 2 and g.chance(0.5):
        g.node("FusedGemm", x, weights, g.array([3], FLOAT), activation=g.choice(["Relu", "Tanh"]), **options)
    else:
        g.node("FusedMatMul", x, weights, **options)


def packed_product(g):
    inner, columns, bits = g.choice([16, 32, 40]), g.between(1, 4), g.choice([4, 4, 8])
    x, blocks = g.pick([FLOAT], range(2, 4), lambda x: x.fixed(-1)), -(-inner // 16)
    packed = g.array([columns, blocks, 2 * bits], "uint8", 0, 255)
    zeros = g.choice([None, g.array([columns, -(-blocks * bits // 8)], "uint8", 0, 255)])
    given = projected(g, x, inner), packed, scales(g, [columns, blocks]), zeros
    g.node("MatMulNBits", *given, K=inner, N=columns, bits=bits, block_size=16, **MICROSOFT)


def packed_table(g):
    if g.opset < 21:
        raise Unfit
    dtype, rows = g.choice(["int4", "uint4"]), g.input([g.choice([1, "n"]), 2], "int64", -3, 2)
    table, zeros = (g.constant(g.array([3, width], "int8", 0, 7), dtype) for width in (32, 2))
    g.node("GatherBlockQuantized", table, rows, scales(g, [3, 2]), g.choice([zeros, None]), block_size=16, **MICROSOFT)


TRANSFORMERS = (attention, attention, multi_head_attention, multi_head_attention, grouped_attention, rotary)
TRANSFORMERS += (skip_normalisation, embedding, fused_product, packed_product, packed_table)

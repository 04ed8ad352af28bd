"""Quantised tensors. Weights stay quantised, and are dequantised in the graph."""

from __future__ import annotations

import functools
import math

import numpy as np

from webnn_lab.inference.registry import MICROSOFT
from webnn_lab.lowering.builder import WIDENED, Lowering, lowers
from webnn_lab.symbolic.expr import Shape, ceildiv, product
from webnn_lab.symbolic.logic import eq
from webnn_lab.symbolic.tensor import Tensor, bits_of, integer_range, is_float, static
from webnn_lab.webnn.mismatches import Blocked
from webnn_lab.webnn.nodes import Operand
from webnn_lab.weights import Array, Weight

MAX_DEQUANTISED = 1 << 28
"""Chromium 158 dequantises all constants at once, and crashes when they reach about 512 MiB as floats."""


def _aligned(b: Lowering, x: Operand, parameter: Operand, axis: int, block: int) -> Operand:
    """A scale or a zero point at the input's rank, with sizes that divide the input's."""
    if not block:
        if x.rank and product(parameter.dims) != 1:
            b.note("quant-rank", f"a vector along axis {axis}", f"rank {x.rank}")
            return b.on_axis(parameter, b.axis(axis, x), x.rank)
        return b.reshape(parameter, (1,) * x.rank)
    axis = b.axis(axis, x)
    if b.facts.proves(eq(x.dims[axis], parameter.dims[axis] * block)):
        return parameter
    b.note("quant-block", f"blocks of {block} on an axis of {x.dims[axis]}", "one scale for each element")
    return b.gather(parameter, b.div(b.iota(x.dims[axis]), block), axis=axis)


def _spread(b: Lowering, parameter: Operand, x: Operand) -> Operand:
    """A blocked parameter, repeated so that it broadcasts."""
    for axis, (blocks, size) in enumerate(zip(parameter.dims, x.dims)):
        if blocks not in (1, size):
            parameter = b.gather(parameter, b.div(b.iota(size), size // blocks), axis=axis)
    return parameter


def _zeros(b: Lowering, scale: Operand, dtype: str) -> Operand:
    b.note("quant-zero-point", "no zero point", "zeros")
    return _filled(b, scale, 0, dtype)


def _filled(b: Lowering, like: Operand, value: int, dtype: str) -> Operand:
    """A zero point. Beside a constant scale it is a constant too, however large."""
    weight = b.folded(like).weight
    if weight is None:
        return b.full(like.dims, value, dtype)
    return b.array(Weight(dtype, weight.shape, functools.partial(np.full, weight.shape, value, dtype)))


def _is_positive(scale: Operand) -> bool:
    return scale.weight is not None and scale.weight.available and bool((scale.weight.read() > 0).all())


def _nibbles(b: Lowering, x: Operand, offset: int) -> Operand:
    """A constant whose values, less `offset`, fit four signed bits: the only narrow type that browsers have."""
    assert x.weight is not None
    return b.array(x.weight.map(lambda array: array.astype(np.int8) - offset, "int4", x.weight.shape), name=x.name)


def dequantized(b: Lowering, x: Operand, scale: Operand, zero: Operand, narrow: str = "") -> Operand:
    """`(x - zero) * scale`, with parameters at the input's rank. `narrow` is the model's type if it has four bits."""
    x, scale, zero = map(b.folded, (x, scale, zero))
    if (
        x.dtype == "int32"
        or scale.weight is None
        or zero.weight is None
        or x.rank > b.limits.of("dequantizeLinear", "input").ranks[1]
    ):
        centred = b.sub(b.cast(x, "float32"), _spread(b, b.cast(zero, "float32"), x))
        return b.mul(centred, _spread(b, b.cast(scale, "float32"), x))
    b.dequantised_bytes += 4 * math.prod(x.weight.shape) if x.weight else 0
    if not _is_positive(scale) and x.weight is not None and scale.weight.available:
        b.note("quant-scale-sign", "scales that are not all positive", "their signs moved into the weights")
        x, scale, zero = _mirrored(b, x, scale, zero, sum(integer_range(narrow or x.dtype)))
    elif not _is_positive(scale):
        b.note("quant-scale-sign", "scales that are not all positive", "dequantised with 1, then multiplied")
        return b.mul(b.dequantizeLinear(x, b.full(scale.dims, 1, scale.dtype), zero), _spread(b, scale, x))
    if narrow and x.weight is not None and "int4" in b.limits.of("dequantizeLinear", "input").types:
        x, zero = (_nibbles(b, v, 8 if narrow[0] == "u" else 0) for v in (x, zero))
    if x.weight is None or not 2 <= x.rank <= 4 or scale.dims[:-1] != x.dims[:-1] or scale.dims[-1] in (1, x.dims[-1]):
        return b.dequantizeLinear(x, scale, zero)
    # With an axis for the blocks the scales broadcast, so a back end need not spread them to the size of the weights.
    blocks = [b.reshape(v, (*scale.dims, v.dims[-1] // scale.dims[-1])) for v in (x, scale, zero)]
    return b.reshape(b.dequantizeLinear(*blocks), x.dims)


def _mirrored(b: Lowering, x: Operand, scale: Operand, zero: Operand, ends: int) -> list[Operand]:
    """Equal constants with positive scales. Under a negative one, values and zero point are mirrored in their range."""
    assert x.weight and scale.weight and zero.weight
    scales, zeros = scale.weight, zero.weight

    def mirror(values: Array) -> Array:
        signs, centres = np.sign(scales.read()).astype(np.int8), zeros.read()
        for axis, (size, blocks) in enumerate(zip(values.shape, signs.shape)):
            if blocks > 1:
                signs, centres = signs.repeat(size // blocks, axis), centres.repeat(size // blocks, axis)
        return np.where(signs > 0, values, np.where(signs < 0, values.dtype.type(ends) - values, centres))

    positive = scales.map(lambda s: np.where(s == 0, 1, np.abs(s)), scales.dtype, scales.shape)
    weights = x.weight.map(mirror, x.dtype, x.weight.shape), positive, zeros.map(mirror, zeros.dtype, zeros.shape)
    return [b.array(weight, name=old.name) for weight, old in zip(weights, (x, scale, zero))]


@lowers("DequantizeLinear")
@lowers("DequantizeLinear", domain=MICROSOFT)
def dequantize(
    b: Lowering, x: Operand, scale: Operand, zero: Operand | None = None, *, axis: int = 1, block_size: int = 0
) -> Operand:
    scale, zero = (_aligned(b, x, v, axis, block_size) for v in (scale, zero or _zeros(b, scale, x.dtype)))
    dtype = b.step.input_type
    if b.step.outputs[0].dtype != scale.dtype:
        scale = b.cast(scale, "float32")
    return dequantized(b, x, scale, zero, dtype if bits_of(dtype) <= 4 else "")


def _quantized(b: Lowering, x: Operand, scale: Operand, zero: Operand, dtype: str) -> Operand:
    scale, zero = b.folded(scale), b.folded(zero)
    if (
        dtype == zero.dtype
        and x.dtype == scale.dtype == "float32"
        and _is_positive(scale)
        and zero.weight is not None
        and x.rank <= 5
    ):
        return b.quantizeLinear(x, scale, zero)
    x, scale, zero = (_spread(b, b.cast(v, "float32"), x) for v in (x, scale, zero))
    low, high = integer_range(dtype)
    steps = b.clamp(b.add(b.roundEven(b.div(x, scale)), zero), minValue=low, maxValue=high)
    return b.lossless_cast(steps, WIDENED.get(dtype, dtype))


@lowers("QuantizeLinear")
@lowers("QuantizeLinear", domain=MICROSOFT)
def quantize(
    b: Lowering, x: Operand, scale: Operand, zero: Operand | None = None, *, axis: int = 1, block_size: int = 0
) -> Operand:
    scale, zero = (
        _aligned(b, x, v, axis, block_size) for v in (scale, zero or _zeros(b, scale, b.type_of(b.step.outputs[0])))
    )
    return _quantized(b, x, scale, zero, b.step.outputs[0].dtype or "")


@lowers("DynamicQuantizeLinear")
def dynamic_quantize(b: Lowering, x: Operand) -> list[Operand]:
    b.note("composite", b.step.op, "the range, the scale and the rounding spelled out")
    low, high = b.min(b.reduceMin(x), 0), b.max(b.reduceMax(x), 0)
    scale = b.where(b.equal(low, high), 1, b.div(b.sub(high, low), 255))
    zero = b.roundEven(b.clamp(b.neg(b.div(low, scale)), minValue=0, maxValue=255))
    return [_quantized(b, x, scale, zero, "uint8"), scale, b.lossless_cast(zero, "uint8")]


def _unpacked(b: Lowering, packed: Operand, bits: int, shape: Shape) -> Operand:
    """A constant of bytes that each hold several values, low bits first, as one byte a value. Rows may have slack."""
    sizes, packed = static(shape), b.folded(packed)
    if packed.weight is None or sizes is None or packed.dtype != "uint8":
        raise Blocked("function-or-domain", "its packed weights and zero points must be uint8 constants")

    def unpack(array: Array) -> Array:
        values: Array = (array[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
        return values.reshape(*sizes[:-1], -1)[..., : sizes[-1]]

    return b.constant(packed.weight.map(unpack, "uint8", sizes), name=packed.name)


def _just_in_time(b: Lowering, q: Operand, blocks: Shape, narrow: bool, rows: Operand) -> Operand:
    """Stored integers as floats, made to wait for `rows` so that they do not all exist at once."""
    b.note("browser-fault", "large quantised weights", "unpacked when they are used, because Chromium would crash")
    assert q.weight is not None
    sizes = static(blocks) or ()
    stored, half = q.weight.reshaped(sizes), sizes[2] // 2
    if narrow:  # the two halves of a block share their bytes
        stored = stored.map(lambda a: a[..., :half] | a[..., half:] << 4, "uint8", (*sizes[:2], half))
    nothing = b.logicalAnd(b.isNaN(b.slice(rows, [0, 0], [1, 1])), 0)
    values = b.cast(b.max(b.array(stored, name=q.name), nothing), rows.dtype)
    if not narrow:
        return values
    high = b.floor(b.mul(values, 1 / 16))
    return b.concat([b.sub(values, b.mul(high, 16)), high], 2)


@lowers("MatMulNBits", domain=MICROSOFT)
def packed_matmul(
    b: Lowering,
    x: Operand,
    packed: Operand,
    scales: Operand,
    zeros: Operand | None = None,
    groups: Tensor | None = None,
    bias: Operand | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Operand:
    if groups is not None or bits not in (2, 4, 8):
        raise Blocked("function-or-domain", "g_idx, and widths other than 2, 4 and 8 bits, have no lowering")
    blocks = ceildiv(K, block_size)
    q, scales = _unpacked(b, packed, bits, (N, blocks * block_size)), b.reshape(scales, (N, blocks))
    rows, narrow = b.reshape(x, (product(x.dims[:-1]), K)), "uint4" if bits < 8 else ""
    zero = zeros if zeros is None or is_float(zeros.dtype) else _unpacked(b, zeros, bits, scales.dims)
    crowded = b.limits.has_chromium_faults and b.dequantised_bytes + 4 * N * K > MAX_DEQUANTISED
    if crowded or (zero is not None and is_float(zero.dtype)):
        shape = (N, blocks, block_size)
        values = _just_in_time(b, q, shape, bool(narrow), rows) if crowded else b.cast(b.reshape(q, shape), x.dtype)
        centre = 2 ** (bits - 1) if zero is None else b.cast(b.reshape(zero, (N, blocks, 1)), x.dtype)
        weights = b.mul(b.sub(values, centre), b.reshape(scales, (N, blocks, 1)))
    else:
        zero = zero or _filled(b, scales, 2 ** (bits - 1), "uint8")
        weights = b.cast(dequantized(b, q, scales, zero, narrow), x.dtype)
    weights = b.cut(b.reshape(weights, q.dims), 1, 0, K)
    return b.reshape(b.gemm(rows, weights, c=bias, bTranspose=True), b.step.shape)


@lowers("GatherBlockQuantized", domain=MICROSOFT)
def gather_quantized(
    b: Lowering,
    data: Operand,
    indices: Operand,
    scales: Operand,
    zeros: Operand | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Operand:
    dtype = b.step.input_type
    if dtype == "uint8":
        data = data if bits == 8 else _unpacked(b, data, bits, (*data.dims[:-1], data.dims[-1] * (8 // bits)))
        zeros = _filled(b, scales, 2 ** (bits - 1), dtype) if zeros is None else _unpacked(b, zeros, bits, scales.dims)
        dtype = "uint4" if bits < 8 else dtype
    scales, zeros = (
        _aligned(b, data, v, quantize_axis, block_size) for v in (scales, zeros or _zeros(b, scales, data.dtype))
    )
    return b.gather(
        dequantized(b, data, scales, zeros, dtype if bits_of(dtype) == 4 else ""),
        indices,
        axis=b.axis(gather_axis, data),
    )

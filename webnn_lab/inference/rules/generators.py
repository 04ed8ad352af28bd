"""Operators that make a tensor from attributes or sizes, and Fourier transforms with their windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from webnn_lab.inference.context import Context, Ints, Unresolved
from webnn_lab.inference.registry import rule
from webnn_lab.models.model import DTYPES
from webnn_lab.symbolic import index_ranges, kernels
from webnn_lab.symbolic.expr import Shape, floordiv, product
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge
from webnn_lab.symbolic.tensor import IndexRange, Tensor, from_array, is_float, small_count, static, unranked

_CONSTANT_TYPES = {
    "value_int": "int64", "value_ints": "int64", "value_float": "float32", "value_floats": "float32",
    "value_string": "string", "value_strings": "string",
}  # fmt: skip


@rule("Constant")
def constant(c: Context, **attributes: Any) -> Tensor:
    ((name, value),) = attributes.items()
    if name in ("value", "sparse_value"):
        return c.walk.constant(value)
    dtype = _CONSTANT_TYPES[name]
    values, shape = (tuple(value), (len(value),)) if isinstance(value, list) else ((value,), ())
    return Tensor(dtype, shape, None if dtype == "string" else values)


@rule("Shape")
def shape(c: Context, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = x.shape[start:end]
    return Tensor("int64", (len(sizes),), sizes, None, c.has_data_size(sizes))


@rule("Size", partial=True)
def size(c: Context, x: Tensor) -> Tensor:
    return Tensor("int64", (), (product(x.shape),), None, c.has_data_size(x.shape)) if x.ranked else Tensor("int64", ())


def checked_sizes(c: Context, shape: Ints) -> Shape:
    sizes = tuple(c.sizes(shape))
    for size in sizes:
        if not c.facts.at_least(size, 0):
            c.facts.require(ge(size, 0), "a size cannot be negative")
    return sizes


@rule("ConstantOfShape", partial=True)
def constant_of_shape(c: Context, shape: Tensor, *, value: onnx.TensorProto | None = None) -> Tensor:
    fill = Tensor("float32", (), (0.0,)) if value is None else c.walk.constant(value)
    try:
        sizes = checked_sizes(c, shape)
    except Unresolved:
        return unranked(fill.dtype)
    if fill.value is None:
        return Tensor(fill.dtype, sizes)
    if is_float(fill.dtype):
        return kernels.expand(c.facts, kernels.regroup(fill, ()), sizes)
    return index_ranges.filled(fill.dtype, sizes, IndexRange(fill.value[0], (0,) * len(sizes)))


@rule("Range")
def range_(c: Context, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = (c.values(x)[0] for x in (start, limit, delta))
    if None in (first, last, step):
        return start.with_shape([c.fresh(start, limit, delta)])
    result = kernels.arange(c.facts, start.dtype, first, last, step)
    return result if stash_type == 1 else result.like()  # sums in another type round differently


@rule("EyeLike", partial=True)
def eye_like(c: Context, x: Tensor, *, dtype: int = 0) -> Tensor:
    return x.like(DTYPES.get(dtype))._replace(data=c.has_data_size(x.shape))


@rule("RandomNormalLike", "RandomUniformLike", "Bernoulli", partial=True)
def generated_like(c: Context, x: Tensor, *, dtype: int = 0) -> Tensor:
    return x.like(DTYPES.get(dtype))


@rule("RandomNormal", "RandomUniform")
def random(c: Context, *, shape: Sequence[int], dtype: int = 1) -> Tensor:
    return Tensor(DTYPES[dtype], tuple(shape))


@rule("Multinomial")
def multinomial(c: Context, x: Tensor, *, dtype: int = 6, sample_size: int = 1) -> Tensor:
    return Tensor(DTYPES[dtype], (x.shape[0], sample_size))


@rule("OneHot")
def one_hot(c: Context, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    axis = c.axis(axis, indices.rank + 1)
    (count,) = c.sizes(kernels.elementwise(c.facts, "cast", "int64", depth))
    c.facts.require(ge(count, 1), "the depth must be positive")
    shape = (*indices.shape[:axis], count, *indices.shape[axis:])
    places = static(indices.value) if indices.value is not None else None
    if places is None or len(values.value or ()) != 2 or not isinstance(count, int) or not small_count(shape):
        return values.with_shape(shape)
    # Exporters write repeat_interleave so, with a size as the value that is on.
    wanted = np.array(places).reshape(static(indices.shape) or ())[..., None]
    hot = (wanted == np.arange(count)) | ((wanted == np.arange(-count, 0)) & (c.opset >= 11))
    return from_array(values.dtype, values.array().ravel()[np.moveaxis(hot, -1, axis).astype(int)])


@rule("AffineGrid")
def affine_grid(c: Context, theta: Tensor, size: Tensor) -> Tensor:
    batch, _, *spatial = checked_sizes(c, size)
    c.facts.require(len(spatial) in (2, 3), "size must be that of images or of volumes")
    c.facts.require(all_of(*[ge(length, 1) for length in spatial]), "onnxruntime makes no empty grid")
    kernels.same_shape(c.facts, theta.shape, (batch, len(spatial), len(spatial) + 1), "each image needs one matrix")
    return theta.with_shape((batch, *spatial, len(spatial)))


@rule("ImageDecoder")
def image_decoder(c: Context, stream: Tensor, *, pixel_format: str = "RGB") -> Tensor:
    return Tensor("uint8", (c.fresh(stream), c.fresh(stream), 1 if pixel_format == "Grayscale" else 3))


@rule("StringNormalizer")
def string_normalizer(c: Context, x: Tensor, *, stopwords: Sequence[str] = ()) -> Tensor:
    return x.with_shape((*x.shape[:-1], c.fresh(x, low=1, high=c.facts.max(x.shape[-1], 1)))) if stopwords else x.like()


@rule("StringSplit")
def string_split(c: Context, x: Tensor) -> list[Tensor]:
    return [x.with_shape((*x.shape, c.fresh(x))), x.like("int64")]


@rule("TfIdfVectorizer")
def tf_idf(c: Context, x: Tensor, *, ngram_indexes: Sequence[int]) -> Tensor:
    return Tensor("float32", (*x.shape[:-1], max(ngram_indexes) + 1))


@rule("BlackmanWindow", "HammingWindow", "HannWindow")
def window(c: Context, size: Tensor, *, output_datatype: int = 1) -> Tensor:
    return Tensor(DTYPES[output_datatype], checked_sizes(c, size))


@rule("MelWeightMatrix")
def mel_weights(c: Context, bins: Tensor, dft_length: Tensor, *others: Tensor, output_datatype: int = 1) -> Tensor:
    return Tensor(DTYPES[output_datatype], (c.sizes(dft_length)[0] // 2 + 1, *checked_sizes(c, bins)))


@rule("DFT")
def dft(
    c: Context,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    if isinstance(axis, Tensor):
        axis = c.numbers(axis)[0]
    elif axis is None:
        axis = -2 if c.opset >= 20 else 1
    along = c.axis(axis, x.rank)
    to_real = inverse and onesided
    count = 2 * (x.shape[along] - 1) if to_real else x.shape[along]
    if length is not None:
        count = c.sizes(length)[0]
    count = count // 2 + 1 if onesided and not inverse else count
    shape = (*x.shape[:along], count, *x.shape[along + 1 : -1], 1 if to_real else 2)
    c.facts.require(any_of(ge(x.shape[along], 1), *[eq(size, 0) for size in shape]), "an empty signal has no spectrum")
    return x.with_shape(shape)


@rule("STFT")
def stft(
    c: Context,
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    frame = signal.shape[1] if window is None else window.shape[0]
    if length is not None:
        frame = c.sizes(length)[0]
    if window is not None:
        c.facts.require_equal(window.shape[0], frame, "the window must be as long as a frame")
    (hop,) = c.sizes(step)
    c.facts.require(all_of(ge(signal.shape[1], frame), ge(hop, 1)), "the signal must hold one frame")
    frames = c.facts.simplify(floordiv(signal.shape[1] - frame, hop) + 1)
    return signal.with_shape((signal.shape[0], frames, frame // 2 + 1 if onesided else frame, 2))

"""Fourier transforms as products with their basis, and the windows and filters that go with them."""

from __future__ import annotations

import functools
import math

import numpy as np

from webnn_lab.inference.rules.windows import Window
from webnn_lab.lowering.builder import Lowering, lowers
from webnn_lab.lowering.ops.layers import convolve
from webnn_lab.symbolic.expr import Size, product
from webnn_lab.symbolic.tensor import Tensor
from webnn_lab.webnn.nodes import Operand
from webnn_lab.weights import Array, Weight


def _wave_table(rows: int, columns: int, length: int, sine: bool) -> Array:
    """Where the wave crosses zero the entry is exactly 0, so that the spectrum of a real signal has real ends."""
    angles = np.arange(length) * (2 * math.pi / length)
    period = np.round(np.sin(angles) if sine else np.cos(angles), 14).astype(np.float32)
    table: Array = period[np.outer(np.arange(rows), np.arange(columns)) % length]
    return table


def _waves(b: Lowering, rows: Size, columns: Size, length: Size) -> list[Operand]:
    """The cosines and the sines of 2*pi*row*column/length."""
    b.note("no-primitive", b.step.op, "a product with the Fourier basis, in float32 and at quadratic cost")
    if isinstance(rows, int) and isinstance(columns, int) and isinstance(length, int):
        tables = [functools.partial(_wave_table, rows, columns, length, sine) for sine in (False, True)]
        return [b.array(Weight("float32", (rows, columns), table)) for table in tables]
    length = b.facts.max(length, 1)  # an empty signal has an empty basis
    steps = b.mul(b.iota(rows, after=1), b.iota(columns))
    steps = b.sub(steps, b.mul(b.div(steps, length), length))  # whole turns go first, while they are exact
    angles = b.mul(b.div(b.cast(steps, "float32"), length), 2 * math.pi)
    return [b.cos(angles), b.sin(angles)]


def _basis(b: Lowering, samples: Size, bins: Size, length: Size, parts: tuple[Size, Size], inverse: bool) -> Operand:
    """[samples, parts in, bins, parts out], where a real number has one part and a complex one has two."""
    cos, sin = (b.reshape(wave, (samples, 1, bins, 1)) for wave in _waves(b, samples, bins, length))
    up, down = (sin, b.neg(sin)) if inverse else (b.neg(sin), sin)
    given, wanted = b.numbers(parts)
    return b.concat([b.concat(row[:wanted], 3) for row in ([cos, up], [down, cos])[:given]], 1)


@lowers("DFT")
def dft(
    b: Lowering,
    x: Operand,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Operand:
    if axis is None:
        axis = -2 if b.step.context.opset >= 20 else 1
    along = b.axis(b.numbers(axis)[0] if isinstance(axis, Tensor) else axis, x)
    bins, parts, to_real = b.step.shape[along], (x.dims[-1], b.step.shape[-1]), inverse and onesided
    length = bins if to_real else x.dims[along]
    if dft_length is not None:
        (length,) = b.step.values(dft_length)
        b.check_known([length])
    samples = b.facts.min(x.dims[along], length // 2 + 1 if to_real else length)  # the padding would add only zeros
    x = b.moved(b.cut(b.cast(x, "float32"), along, 0, samples), along, x.rank - 2)
    if to_real:  # each bin stands for its mirror image too, but for those that are their own
        twice = b.iota(samples, 0, 2, after=1)
        x = b.where(b.logicalOr(b.equal(twice, 0), b.equal(twice, length)), x, b.mul(x, 2))
    basis = b.reshape(_basis(b, samples, bins, length, parts, bool(inverse)), (samples * parts[0], bins * parts[1]))
    result = b.matmul(b.reshape(x, (product(x.dims[:-2]), basis.dims[0])), basis)
    result = b.div(result, length) if inverse else result
    return b.moved(b.reshape(result, (*x.dims[:-2], bins, parts[1])), x.rank - 2, along)


def _with_residue(b: Lowering, basis: Operand, frame: Size) -> Operand:
    """The first and the middle bin of a real signal's spectrum are real, and the phase of a negative one is +pi.

    Exporters spell atan2 with a test for a positive imaginary part, which gives -pi for an exact zero. onnxruntime's
    rounding happens to leave a residue there, and Kokoro's sound depends on it. So we leave one too, of the right sign.
    """
    real, imaginary = b.parts(basis, 3, 2)
    twice = b.iota(basis.dims[2], 0, 2, after=1)
    is_real = b.logicalOr(b.equal(twice, 0), b.equal(twice, frame))
    return b.concat([real, b.where(is_real, b.mul(real, -(2.0**-24)), imaginary)], 3)


@lowers("STFT")
def stft(b: Lowering, x: Operand, step: Tensor, window: Operand | None = None, length: Tensor | None = None) -> Operand:
    (hop,), (batch, frames, bins, _) = b.numbers(step), b.step.shape
    frame = x.dims[1] if window is None else window.dims[0]
    if length is not None:
        (frame,) = b.step.values(length)
        b.check_known([frame])
    parts = x.dims[2] if x.rank == 3 else 1
    basis = _basis(b, frame, bins, frame, (parts, 2), inverse=False)
    if parts == 1:
        basis = _with_residue(b, basis, frame)
    if window is not None:
        basis = b.mul(basis, b.on_axis(b.cast(window, "float32"), 0, 4))
    filters = b.transpose(b.reshape(basis, (frame, parts, 2 * bins)), permutation=[2, 1, 0])
    signal = b.moved(b.reshape(b.cast(x, "float32"), (batch, x.dims[1], parts)), 2, 1)
    spectra = convolve(b, signal, filters, None, [Window(frame, hop, 1, 0, 0, frames)], 1)
    return b.reshape(b.moved(spectra, 1, 2), b.step.shape)


_COSINE_SUMS = {"HannWindow": (0.5, -0.5), "HammingWindow": (25 / 46, -21 / 46), "BlackmanWindow": (0.42, -0.5, 0.08)}


@lowers(*_COSINE_SUMS)
def cosine_window(b: Lowering, size: Tensor, *, periodic: int = 1) -> Operand:
    return _cosine_sum(b, periodic, *_COSINE_SUMS[b.step.op])


@lowers("HammingWindow", since=29)
def hamming_window(b: Lowering, size: Tensor, *, periodic: int = 1, alpha: float = 0.54, beta: float = 0.46) -> Operand:
    return _cosine_sum(b, periodic, alpha, -beta)


def _cosine_sum(b: Lowering, periodic: int, first: float, *others: float) -> Operand:
    b.note("composite", b.step.op, "a sum of cosines")
    (count,) = b.step.shape
    angles = b.mul(b.div(b.iota(count, dtype="float32"), count if periodic else count - 1), 2 * math.pi)
    terms = [b.mul(b.cos(b.mul(angles, multiple)), share) for multiple, share in enumerate(others, 1)]
    return b.add(functools.reduce(b.add, terms), first)


def _mel_table(bands: int, length: int, rate: int, low: float, high: float) -> Array:
    """Triangles between neighbouring edges, which lie evenly on the mel scale and are rounded down to bins."""
    first, last = (2595 * math.log10(1 + hertz / 700) for hertz in (low, high))
    mels = first + np.arange(bands + 2) * ((last - first) / (bands + 2))
    edges = np.floor((length + 1) * 700 * (10 ** (mels / 2595) - 1) / rate)
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(length // 2 + 1)[:, None]
    rising, falling = (bins - left) / np.maximum(centre - left, 1), (right - bins) / np.maximum(right - centre, 1)
    return np.where(bins == centre, 1, np.maximum(np.where(bins < centre, rising, falling), 0)).astype(np.float32)


@lowers("MelWeightMatrix")
def mel_weights(b: Lowering, *settings: Tensor) -> Operand:
    b.note("composite", b.step.op, "a constant")
    bands, length, *others = (b.numbers(setting)[0] for setting in settings)
    return b.array(Weight("float32", (length // 2 + 1, bands), functools.partial(_mel_table, bands, length, *others)))

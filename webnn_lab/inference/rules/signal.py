"""Fourier transforms and their windows."""

from __future__ import annotations

from webnn_lab.inference.context import Context
from webnn_lab.inference.registry import rule
from webnn_lab.inference.rules.generators import checked_sizes
from webnn_lab.models.nodes import DTYPES
from webnn_lab.symbolic.expr import floordiv
from webnn_lab.symbolic.logic import all_of, any_of, eq, ge
from webnn_lab.symbolic.tensor import Tensor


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

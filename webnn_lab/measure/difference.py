"""How far one array is from its reference, and whether that is close enough."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from webnn_lab.symbolic.tensor import is_float
from webnn_lab.weights import Array

MIN_COSINE = 0.99
_MASKED = -1e4
"""Models write such numbers for minus infinity. As the scale of an output, they would hide any error in the rest."""
_MARGIN = 2
"""The back end may be as far from the true value as the reference is, on the other side."""


class Difference(NamedTuple):
    absolute_error: float
    relative_error: float
    cosine: float
    tolerance: float
    agrees: bool
    verdict: str
    """For people: "equal", "close", "differs", or the two shapes."""


def difference(ours: Array, reference: Array, tolerance: float, reference_error: float = 0) -> Difference:
    """`tolerance` is relative to the reference's largest value. `reference_error` is how far that itself is off."""
    if not is_float(reference.dtype.name):
        tolerance = 0
    if ours.shape != reference.shape:
        verdict = f"shape {list(ours.shape)}, not {list(reference.shape)}"
        return Difference(math.inf, math.inf, math.nan, tolerance, False, verdict)
    equal = ((ours == reference) | ((ours != ours) & (reference != reference))).ravel()
    if equal.all():
        return Difference(0.0, 0.0, 1.0, tolerance, True, "equal")
    a, b = ours.astype(np.float64).ravel(), reference.astype(np.float64).ravel()
    finite = np.isfinite(a) & np.isfinite(b)
    counted = finite & ~(equal & (b <= _MASKED))
    a, b = a[counted], b[counted]
    error = float(np.abs(a - b).max(initial=0)) if (finite | equal).all() else math.inf
    scale, norms = float(np.abs(b).max(initial=0)), np.linalg.norm(a) * np.linalg.norm(b)
    relative = error / scale if scale else error
    cosine = float(a @ b / norms) if norms else math.nan
    within_tolerance = relative <= tolerance and not cosine < MIN_COSINE
    within_reference = reference_error > 0 and error <= tolerance * scale + _MARGIN * reference_error
    agrees = tolerance > 0 and (within_tolerance or within_reference)
    return Difference(error, relative, cosine, tolerance, agrees, "close" if agrees else "differs")

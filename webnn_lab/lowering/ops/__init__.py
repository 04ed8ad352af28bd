"""Lowerings, one file per family of operators. Importing a file registers its lowerings."""

from webnn_lab.lowering.ops import (
    attention,
    control,
    convolution,
    elementwise,
    indexing,
    integer_kernels,
    layout,
    linalg,
    literal,
    normalisation,
    pooling,
    quantisation,
    recurrent,
    reductions,
    resize,
    signal,
)

__all__ = [
    "attention",
    "control",
    "convolution",
    "elementwise",
    "indexing",
    "integer_kernels",
    "layout",
    "linalg",
    "literal",
    "normalisation",
    "pooling",
    "quantisation",
    "recurrent",
    "reductions",
    "resize",
    "signal",
]

"""Inference rules, one file per family of operators. Importing a file registers its rules."""

from webnn_lab.inference.rules import (
    attention,
    classical,
    containers,
    control,
    elementwise,
    generators,
    indexing,
    layout,
    linalg,
    reductions,
    signal,
    windows,
)

__all__ = [
    "attention",
    "classical",
    "containers",
    "control",
    "elementwise",
    "generators",
    "indexing",
    "layout",
    "linalg",
    "reductions",
    "signal",
    "windows",
]

"""Inference rules, one file per family of operators. Importing a file registers its rules."""

from webnn_lab.inference.rules import arithmetic, classical, containers, control, generators, layout, linalg, windows

__all__ = ["arithmetic", "classical", "containers", "control", "generators", "layout", "linalg", "windows"]

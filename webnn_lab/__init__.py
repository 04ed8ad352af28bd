"""Exact symbolic shapes for ONNX models, and their conversion to WebNN.

Each name is imported on first use, so that importing the package is quick.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from webnn_lab.errors import BackendError, ConversionError, FormatError, LabError, ShapeError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it when it loads
__version__ = "0.1.0"

if TYPE_CHECKING:
    pass

_HOMES = {
    "symbolic.expr": "Expr",
    "symbolic.constraints": "Bounds Constraints",
    "symbolic.tensor": "Tensor",
    "inference.loading": "load",
    "inference.model": "Model",
    "inference.shapes": "infer Shapes",
    "inference.registry": "rule",
    "webnn.builder": "Builder",
    "webnn.graph": "Graph",
    "webnn.replay": "ONNX_SHAPE_OPERATORS",
    "lowering.convert": "convert mismatches",
    "formats.files": "read_graph",
    "runtime.running": "run backends",
    "runtime.feeds": "make_feeds",
    "runtime.parity": "compare",
    "runtime.latency": "sweep",
    "runtime.results": "save_results load_results",
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = ["BackendError", "ConversionError", "FormatError", "LabError", "ShapeError"]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("webnn_lab.display.plot")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'webnn_lab' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"webnn_lab.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*__all__, *_MODULE_OF, "plot"])

"""Exact symbolic shapes for ONNX models, and their conversion to WebNN.

Each name is imported on first use, so that importing the package is quick.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from webnn_lab.base.errors import BackendError, ConversionError, FormatError, LabError, ShapeError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it when it loads
__version__ = "0.1.0"

if TYPE_CHECKING:
    from webnn_lab.display import plot
    from webnn_lab.display.explorer import explore
    from webnn_lab.display.lessons import show_mismatch
    from webnn_lab.display.pickers import pick, step_through
    from webnn_lab.display.report import Report, report
    from webnn_lab.evidence.answers import answer, details, unlocked
    from webnn_lab.evidence.chains import chain_steps, shape_chains
    from webnn_lab.evidence.cutting import partition_cost
    from webnn_lab.evidence.folding import folding
    from webnn_lab.evidence.memory import peak_memory
    from webnn_lab.evidence.partitions import partitions
    from webnn_lab.evidence.survey import survey
    from webnn_lab.formats.files import read_graph
    from webnn_lab.inference.entries import Entry, read_catalogue
    from webnn_lab.inference.registry import rule
    from webnn_lab.inference.resolve import infer, load
    from webnn_lab.inference.shapes import Shapes
    from webnn_lab.lowering.convert import convert, mismatches
    from webnn_lab.lowering.mismatch_kinds import mismatch_kind
    from webnn_lab.measure.decoding import decode
    from webnn_lab.measure.latency import sweep
    from webnn_lab.measure.parity import compare
    from webnn_lab.measure.results import load_results, save_csv, save_results
    from webnn_lab.models.model import Model
    from webnn_lab.runtime.feeds import make_feeds
    from webnn_lab.runtime.running import backends, run
    from webnn_lab.symbolic.constraints import Bounds, Constraints
    from webnn_lab.symbolic.expr import Expr
    from webnn_lab.symbolic.tensor import Tensor
    from webnn_lab.webnn.builder import Builder
    from webnn_lab.webnn.graph import Graph
    from webnn_lab.webnn.replay import ONNX_SHAPE_OPERATORS

__all__ = [
    "ONNX_SHAPE_OPERATORS",
    "BackendError",
    "Bounds",
    "Builder",
    "Constraints",
    "ConversionError",
    "Entry",
    "Expr",
    "FormatError",
    "Graph",
    "LabError",
    "Model",
    "Report",
    "ShapeError",
    "Shapes",
    "Tensor",
    "answer",
    "backends",
    "chain_steps",
    "compare",
    "convert",
    "decode",
    "details",
    "explore",
    "folding",
    "infer",
    "load",
    "load_results",
    "make_feeds",
    "mismatch_kind",
    "mismatches",
    "partition_cost",
    "partitions",
    "peak_memory",
    "pick",
    "plot",
    "read_catalogue",
    "read_graph",
    "report",
    "rule",
    "run",
    "save_csv",
    "save_results",
    "shape_chains",
    "show_mismatch",
    "step_through",
    "survey",
    "sweep",
    "unlocked",
]
_HOMES = {
    "symbolic.expr": "Expr",
    "symbolic.constraints": "Bounds Constraints",
    "symbolic.tensor": "Tensor",
    "models.model": "Model",
    "inference.shapes": "Shapes",
    "inference.resolve": "infer load",
    "inference.registry": "rule",
    "webnn.builder": "Builder",
    "webnn.graph": "Graph",
    "webnn.replay": "ONNX_SHAPE_OPERATORS",
    "lowering.mismatch_kinds": "mismatch_kind",
    "lowering.convert": "convert mismatches",
    "formats.files": "read_graph",
    "runtime.running": "backends run",
    "runtime.feeds": "make_feeds",
    "measure.parity": "compare",
    "measure.latency": "sweep",
    "measure.results": "load_results save_csv save_results",
    "measure.decoding": "decode",
    "evidence.chains": "chain_steps shape_chains",
    "evidence.memory": "peak_memory",
    "evidence.folding": "folding",
    "evidence.partitions": "partitions",
    "evidence.cutting": "partition_cost",
    "inference.entries": "Entry read_catalogue",
    "evidence.survey": "survey",
    "evidence.answers": "answer details unlocked",
    "display.explorer": "explore",
    "display.pickers": "pick step_through",
    "display.lessons": "show_mismatch",
    "display.report": "Report report",
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("webnn_lab.display.plot")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'webnn_lab' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"webnn_lab.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)

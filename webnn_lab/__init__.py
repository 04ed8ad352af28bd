"""Exact symbolic shapes for ONNX models, and their conversion to WebNN.

Three functions are the product, and each takes what the one before gives:

    shapes = infer(model)          # a formula for every tensor, and the sizes that the model accepts
    graph = convert(shapes)        # the same model in WebNN
    compare(shapes, graph)         # whether the two agree, on onnxruntime or in a browser

The other names load, run, measure and show these.
"""

import ast
import importlib
import inspect
import os
import sys
from typing import TYPE_CHECKING

from webnn_lab.base import VERSION

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it when it loads
__version__ = VERSION

# The one list of public names. Type checkers and editors read it as it stands. At run time each line is carried out
# when its name is first used, so that importing the package is quick.
# isort: off
if TYPE_CHECKING:
    # The product.
    from webnn_lab.inference.resolve import infer as infer
    from webnn_lab.lowering.convert import convert as convert
    from webnn_lab.backend.parity import compare as compare

    # Models and their shapes.
    from webnn_lab.inference.resolve import Entry as Entry
    from webnn_lab.inference.resolve import read_catalogue as read_catalogue
    from webnn_lab.inference.registry import rule as rule
    from webnn_lab.inference.resolve import load as load
    from webnn_lab.inference.shapes import Shapes as Shapes
    from webnn_lab.models.model import Model as Model
    from webnn_lab.symbolic.constraints import Bounds as Bounds
    from webnn_lab.symbolic.constraints import Constraints as Constraints
    from webnn_lab.symbolic.expr import Expr as Expr
    from webnn_lab.symbolic.tensor import Tensor as Tensor

    # WebNN graphs.
    from webnn_lab.decoding.graphs import convert_decoder as convert_decoder
    from webnn_lab.formats.files import read_graph as read_graph
    from webnn_lab.lowering.convert import mismatches as mismatches
    from webnn_lab.lowering.mismatch_kinds import mismatch_kind as mismatch_kind
    from webnn_lab.lowering.stages.split import split as split
    from webnn_lab.lowering.stages.pipeline import Pipeline as Pipeline
    from webnn_lab.formats.pipelines import read_pipeline as read_pipeline
    from webnn_lab.webnn.builder import Builder as Builder
    from webnn_lab.webnn.graph import Graph as Graph
    from webnn_lab.webnn.interpreter import ONNX_SHAPE_OPERATORS as ONNX_SHAPE_OPERATORS

    # Running and measuring.
    from webnn_lab.decoding.decode import decode as decode
    from webnn_lab.backend.latency import sweep as sweep
    from webnn_lab.backend.results import load_results as load_results
    from webnn_lab.backend.results import save_csv as save_csv
    from webnn_lab.backend.results import save_results as save_results
    from webnn_lab.backend.feeds import make_feeds as make_feeds
    from webnn_lab.backend.running import backends as backends
    from webnn_lab.backend.running import run as run

    # The proposal in today's browsers.
    from webnn_lab.proposal.cells import run_js as run_js
    from webnn_lab.proposal.vectors.suite import Vectors as Vectors
    from webnn_lab.proposal.vectors.suite import vectors as vectors
    from webnn_lab.proposal.polyfill.module import polyfill as polyfill

    # Evidence for the proposal.
    from webnn_lab.evidence.answers import answer as answer
    from webnn_lab.evidence.answers import details as details
    from webnn_lab.evidence.answers import unlocked as unlocked
    from webnn_lab.analysis.chains import chain_steps as chain_steps
    from webnn_lab.analysis.chains import shape_chains as shape_chains
    from webnn_lab.evidence.partitions import partition_cost as partition_cost
    from webnn_lab.evidence.optimized import folding as folding
    from webnn_lab.analysis.memory import peak_memory as peak_memory
    from webnn_lab.evidence.optimized import optimized as optimized
    from webnn_lab.evidence.partitions import partitions as partitions
    from webnn_lab.evidence.portability import portability as portability
    from webnn_lab.evidence.reproducers import Reproducer as Reproducer
    from webnn_lab.evidence.reproducers import reproduce as reproduce
    from webnn_lab.evidence.survey import survey as survey
    from webnn_lab.evidence.what_if import what_if as what_if

    # Notebooks and reports.
    from webnn_lab.display import plot as plot
    from webnn_lab.display.explorer import explore as explore
    from webnn_lab.display.findings import finding as finding
    from webnn_lab.display.lessons import show_mismatch as show_mismatch
    from webnn_lab.display.pickers import pick as pick
    from webnn_lab.display.pickers import step_through as step_through
    from webnn_lab.display.report import Report as Report
    from webnn_lab.display.report import report as report

    # Errors.
    from webnn_lab.base.errors import BackendError as BackendError
    from webnn_lab.base.errors import ConversionError as ConversionError
    from webnn_lab.base.errors import FormatError as FormatError
    from webnn_lab.base.errors import LabError as LabError
    from webnn_lab.base.errors import OutOfRange as OutOfRange
    from webnn_lab.base.errors import ShapeError as ShapeError
# isort: on

if TYPE_CHECKING:  # no public name: only the first such block is read
    from IPython.core.interactiveshell import InteractiveShell


def _homes() -> dict[str, str]:
    """The module of each name in the list above."""
    tree = ast.parse(inspect.getsource(sys.modules[__name__]))
    block = next(statement for statement in tree.body if isinstance(statement, ast.If))
    lines = [line for line in block.body if isinstance(line, ast.ImportFrom)]
    return {alias.name: str(line.module) for line in lines for alias in line.names}


_HOMES = _homes()
__all__ = list(_HOMES)

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'webnn_lab' has no attribute {name!r}")
        home = importlib.__import__(_HOMES[name], fromlist=[name])  # as `from home import name` does
        globals()[name] = getattr(home, name)
        return globals()[name]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """`%load_ext webnn_lab` adds the `%%webnn` cell magic."""
    from webnn_lab.proposal.cells import register_magic

    register_magic(shell)


def __dir__() -> list[str]:
    return list(__all__)

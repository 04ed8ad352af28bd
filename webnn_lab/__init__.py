"""Exact symbolic shapes for ONNX models, and their conversion to WebNN.

Most work takes three calls, each of which takes the result of the one before:

    shapes = infer(model)          # a formula for every tensor, and the sizes that the model accepts
    graph = convert(shapes)        # the same model in WebNN
    compare(shapes, graph)         # whether the two agree, on onnxruntime or in a browser

`load` opens a model, `run` runs it, `sweep` times it, `explore` shows it, and `report` writes it up.
"""

import os
from typing import TYPE_CHECKING

import lazy_loader

from webnn_lab.base import VERSION

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it when it loads
__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # the names are in __init__.pyi


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """`%load_ext webnn_lab` adds the `%%webnn` cell magic."""
    from webnn_lab.proposal.cells import register_magic

    register_magic(shell)

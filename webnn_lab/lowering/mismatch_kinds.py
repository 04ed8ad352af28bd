"""Every kind of mismatch between ONNX and WebNN, each with a tiny model that meets it.

The entries are in `mismatch_kinds.toml`. The manual's page of mismatches is generated from them.
"""

from __future__ import annotations

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import ModelProto, parser

from webnn_lab.base.errors import LabError, unknown_name
from webnn_lab.webnn.mismatches import Result


@dataclass(frozen=True)
class Kind:
    id: str
    group: str
    onnx: str
    webnn: str
    bridge: str
    code: str
    """The example in ONNX's text syntax: inputs, constants in angle brackets, and nodes that end in `y`."""
    result: Result = "exact"
    """The usual result of the bridge."""
    silent: bool = False
    """Whether a direct mapping builds without error and gives wrong numbers."""
    advice: str = "replace the operator in the model, or run that part outside WebNN."
    opset: int = 21
    options: dict[str, Any] = field(default_factory=dict)
    """What to pass to `convert` with the example."""

    def example(self) -> ModelProto:
        inputs, _, rest = self.code.replace("$MANY", ", ".join(["x"] * 8193)).partition(")")
        header = f'<ir_version: 10, opset_import: ["": {self.opset}, "com.microsoft": 1]>'
        model: ModelProto = parser.parse_model(f"{header} example {inputs}) => (y) {rest}")
        del model.graph.value_info[:]
        return model


_GROUPS = tomllib.loads(Path(__file__).with_name("mismatch_kinds.toml").read_text("utf-8"))
KINDS = {name: Kind(name, group, **entry) for group, kinds in _GROUPS.items() for name, entry in kinds.items()}


def mismatch_kind(name: str) -> Kind:
    """One kind of mismatch. Its `example()` is a model that meets the mismatch."""
    if name not in KINDS:
        raise LabError(unknown_name("kind of mismatch", name, KINDS))
    return KINDS[name]

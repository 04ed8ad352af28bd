"""What one pass over a model keeps beside its facts: the tensors so far, the subgraphs, and the diagnostics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import onnx

from webnn_lab.base.caps import MAX_BODIES, MAX_ONNX_RANK
from webnn_lab.base.errors import FormatError
from webnn_lab.inference import functions
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import DTYPES, Body
from webnn_lab.symbolic.logic import Truth
from webnn_lab.symbolic.tensor import FEW_VALUES, MAX_VALUES, Tensor, of_constant, worth_reading

Scope: TypeAlias = dict[str, Tensor | None]
"""The tensors of a graph by name. An input that is left out is None, as is the name ""."""
DiagnosticKind: TypeAlias = Literal[
    "error",
    "unknown-operator",
    "unresolved",
    "rule-failed",
    "runtimes-differ",
    "baked-size",
    "not-a-tensor",
    "declared-shape",
]
Role: TypeAlias = Literal["then", "else", "body"]


class Diagnostic(NamedTuple):
    """Something that a reader of the formulas should know about one node. docs/shapes.md lists the kinds."""

    kind: DiagnosticKind
    node: str
    message: str
    op: str = ""
    """The node's operator, after its domain if it has one."""

    when: Truth = True
    """The sizes at which it applies."""

    def __str__(self) -> str:
        return self.message


class Subgraph(NamedTuple):
    """A branch or a loop body of the node named `owner`, its tensors, and the condition under which they exist."""

    owner: str
    role: Role
    body: Body
    tensors: dict[str, Tensor]
    when: Truth

    @property
    def label(self) -> str:
        """What tells its tensors from others of the same name."""
        return f"{self.owner}/{self.role}"


class Pass:
    def __init__(self, model: Model, strict: bool = True, reads_tables: bool = False) -> None:
        self.model, self.strict = model, strict
        self.reads_tables = reads_tables
        """Whether small tables of floats are read too, and every operator on small constants is computed. That is
        slower, and few models need it for a size."""
        self.diagnostics: list[Diagnostic] = []
        self.subgraphs: list[Subgraph] = []
        self.depth = 0
        self.bodies = 0
        """How many graphs have been entered: functions, branches and turns of loops."""
        self.expect_bodies(functions.count_calls(model))
        self.met_empty = False
        """Whether a node failed beside a size of 0, which the assumption that names are at least 1 may have caused."""
        self.interned: dict[Tensor, Tensor] = {}
        """Every tensor of the pass. Equal ones are one object, which lives as long as the pass does."""

    def expect_bodies(self, more: int) -> None:
        if self.bodies + more > MAX_BODIES + 10 * len(self.model.body.nodes):
            raise FormatError(
                f"The model's functions and loops expand to over {MAX_BODIES} bodies. Nest fewer of them."
            )

    def intern(self, x: Tensor) -> Tensor:
        if len(x.shape) > MAX_ONNX_RANK:
            raise FormatError(f"A tensor of the model has {x.rank} axes, and the limit is {MAX_ONNX_RANK}.")
        return self.interned.setdefault(x, x)

    def constant(self, proto: onnx.TensorProto | onnx.SparseTensorProto) -> Tensor:
        dtype, shape = DTYPES.get(getattr(proto, "data_type", 0)), tuple(proto.dims[:])
        most_others = MAX_VALUES if self.reads_tables else FEW_VALUES
        if dtype is None or worth_reading(dtype, shape, most_others):
            weight = self.model.weight(proto)
            dtype = weight.dtype
            if worth_reading(dtype, shape, most_others):
                try:
                    return of_constant(dtype, weight.read())
                except FormatError:
                    if not getattr(proto, "external_data", None):  # shapes work without the weights file
                        raise
        return Tensor(dtype, shape, None, None, False)

    def enter(self, body: Body, inputs: Sequence[Tensor | None], outer: Scope | None) -> Scope:
        """The scope at the start of a graph."""
        scope: Scope = {"": None}
        if outer is not None:
            scope.update({name: outer[name] for name in body.captures() if name in outer})
        scope.update({name: self.intern(self.constant(proto)) for name, proto in body.initializers.items()})
        scope.update({name: x and self.intern(x) for name, x in zip(body.inputs, inputs) if x or name not in scope})
        return scope

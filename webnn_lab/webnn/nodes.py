"""Operands and nodes: the parts of a WebNN graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from webnn_lab.symbolic.expr import Expr, Shape, Size
from webnn_lab.symbolic.tensor import Tensor
from webnn_lab.symbolic.text import shape_text
from webnn_lab.webnn.operators import OPERATORS, Operator
from webnn_lab.weights import Weight


@dataclass(eq=False, repr=False)
class Operand:
    """An input, a constant (it has a `weight`), or the result of a `node`."""

    tensor: Tensor
    name: str
    """For an input its name; otherwise only a hint for files and code."""
    owner: object
    node: Node | None = None
    weight: Weight | None = None
    key: str | None = None
    """A constant's key in the weights file that it was read from; "" if any key will do; None to write it inline."""
    computed: bool = False
    """Whether a constant was made by us, rather than stored in a model. Stored bytes are never widened."""

    @property
    def shape(self) -> Shape | None:
        """A number or a formula for each axis, or None if the rank is unknown."""
        return self.tensor.shape if self.tensor.ranked else None

    @property
    def dims(self) -> Shape:
        """The shape of an operand that is known to be ranked."""
        return self.tensor.shape

    @property
    def rank(self) -> int:
        return len(self.tensor.shape)

    @property
    def dtype(self) -> str:
        return self.tensor.dtype or ""

    dataType = dtype

    def __repr__(self) -> str:
        return f"{self.dtype}{' of ' * (self.shape is None)}{shape_text(self.shape)}"


@dataclass(eq=False, repr=False)
class Node:
    op: str
    args: dict[str, Any]
    """Parameters and options by name, as given. Lists are tuples."""
    label: str = ""
    outputs: list[Operand] = field(default_factory=list)

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.op]

    def __getitem__(self, name: str) -> Any:
        """An argument, or its default."""
        return self.args[name] if name in self.args else self.operator.parameters[name].default

    @property
    def is_placeholder(self) -> bool:
        """Whether this only stands for an ONNX node that could not be lowered. No finished graph has one."""
        return self.op == "identity" and isinstance(self.args["input"], tuple)

    @property
    def operands(self) -> list[Operand]:
        return [item for item in leaves(self.args.values()) if isinstance(item, Operand)]

    @property
    def has_formulas(self) -> bool:
        return any(isinstance(item, Expr) for item in leaves(self.args.values()))

    @property
    def formulas(self) -> dict[str, Any]:
        """The arguments that hold a formula."""
        return {name: v for name, v in self.args.items() if any(isinstance(item, Expr) for item in leaves([v]))}

    def mapped(
        self, operand: Callable[[Operand], Any], size: Callable[[Expr], Size] = lambda size: size
    ) -> dict[str, Any]:
        """The arguments with each operand and each formula replaced."""

        def one(item: Any) -> Any:
            return operand(item) if isinstance(item, Operand) else size(item) if isinstance(item, Expr) else item

        return {name: tuple(map(one, v)) if isinstance(v, tuple) else one(v) for name, v in self.args.items()}

    def options_text(self) -> str:
        """The arguments that are not operands."""
        plain = {name: value for name, value in self.args.items() if self.operator.parameters[name].kind != "operand"}
        return ", ".join(f"{name}={list(v) if isinstance(v, tuple) else v}" for name, v in plain.items())

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(f'{name}={value!r}' for name, value in self.args.items())})"


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from value
        else:
            yield value


def reachable(
    nodes: Iterable[Node], outputs: Iterable[Operand], stop: Callable[[Node], bool] | None = None
) -> list[Node]:
    """The nodes that the outputs depend on, in their order. The walk does not go past a node that `stop` picks."""
    needed = {operand.node for operand in outputs}
    kept = []
    for node in reversed(list(nodes)):
        if node in needed:
            kept.append(node)
            if not (stop and stop(node)):
                needed.update(operand.node for operand in node.operands)
    return kept[::-1]


class Mismatch(NamedTuple):
    """One use of a bridge between ONNX and WebNN."""

    kind: str
    node: str
    op: str
    onnx: str
    webnn: str
    nodes_added: int
    result: str
    """"exact", "conditional" or "approximate"."""


@dataclass(frozen=True)
class Settings:
    """How a graph is validated."""

    validation: str = "expressions"
    empty_tensors: bool = False
    max_bytes: int | None = None


@dataclass(frozen=True)
class Provenance:
    """What a converted graph remembers of its model."""

    converted: bool = False
    mismatches: tuple[Mismatch, ...] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    """The model's type for each input and output where WebNN has another, such as bool."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """Inputs whose contents were pinned, as nested lists."""

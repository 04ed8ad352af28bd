"""Operands and nodes: the parts of a WebNN graph. They are frozen, so graphs share those that they have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from webnn_lab.base.frozen import FrozenDict
from webnn_lab.base.slicing import nodes_for
from webnn_lab.symbolic.expr import Expr, Shape, Size
from webnn_lab.symbolic.tensor import Tensor
from webnn_lab.symbolic.text import shape_text
from webnn_lab.webnn.mismatches import Blocker, Mismatch
from webnn_lab.webnn.operators import BLOCKED, OPERATORS, Operator
from webnn_lab.weights import Weight

Arguments: TypeAlias = Mapping[str, Any]
"""The parameters and options of a call, by name. The operator table says what each one holds. Lists are tuples."""


class OnnxNode(NamedTuple):
    """Where a WebNN node comes from. For an input or an output of the model, `op` is "input" or "output"."""

    node: str
    op: str


class Stamp(NamedTuple):
    """What a node says about itself, besides what it computes."""

    label: str = ""
    origin: OnnxNode | None = None
    mismatch: Mismatch | None = None
    """The mismatch whose rewrite the node is a part of."""


@dataclass(frozen=True, eq=False, repr=False, slots=True)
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

    @property
    def is_input(self) -> bool:
        return self.node is None and self.weight is None

    def made_by(self, *ops: str) -> Node | None:
        """The node that computes this operand, if it is one of these operators."""
        return self.node if self.node is not None and self.node.op in ops else None

    def __repr__(self) -> str:
        separator = " of " if self.shape is None else ""
        return f"{self.dtype}{separator}{shape_text(self.shape)}"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    op: str
    args: FrozenDict[str, Any]
    """The `Arguments`, as given."""
    stamp: Stamp
    operands: tuple[Operand, ...]
    """The operands among the arguments, in their order."""
    outputs: tuple[Operand, ...]

    @classmethod
    def make(
        cls,
        op: str,
        args: Arguments,
        stamp: Stamp,
        results: Iterable[tuple[Tensor, str]],
        owner: object,
        **more: object,
    ) -> Self:
        """A node, with an output for each tensor and name in `results`. Nothing is checked."""
        node = cls(op, FrozenDict(args), stamp, operands_in(args), (), **more)
        outputs = tuple([Operand(tensor, name, owner, node) for tensor, name in results])
        object.__setattr__(node, "outputs", outputs)  # a node and its outputs point to each other
        return node

    def with_args(self, args: Arguments) -> Self:
        """The same call with other arguments, which must give the same results."""
        results = [(x.tensor, x.name) for x in self.outputs]
        return self.make(self.op, args, self.stamp, results, self.outputs[0].owner, **self._more())

    def _more(self) -> dict[str, object]:
        """The fields of a subclass."""
        return {}

    @property
    def label(self) -> str:
        return self.stamp.label

    @property
    def origin(self) -> OnnxNode | None:
        """The ONNX node that this one was converted from, or None in a graph that was built by hand."""
        return self.stamp.origin

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.op]

    def __getitem__(self, name: str) -> Any:
        """An argument, or its default."""
        return self.args[name] if name in self.args else self.operator.parameters[name].default

    @property
    def has_formulas(self) -> bool:
        return any(isinstance(item, Expr) for item in leaves(self.args.values()))

    @property
    def formulas(self) -> Arguments:
        """The arguments that hold a formula."""
        return {name: v for name, v in self.args.items() if any(isinstance(item, Expr) for item in leaves([v]))}

    def mapped(
        self, operand: Callable[[Operand], object], size: Callable[[Expr], Size] | None = None
    ) -> dict[str, Any]:
        return map_arguments(self.args, operand, size)

    def options_text(self) -> str:
        """The arguments that are not operands."""
        plain = {name: value for name, value in self.args.items() if self.operator.parameters[name].kind != "operand"}
        return ", ".join(f"{name}={list(v) if isinstance(v, tuple) else v}" for name, v in plain.items())

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(f'{name}={value!r}' for name, value in self.args.items())})"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class BlockedNode(Node):
    """Stands for work that WebNN cannot do, so that the rest of a model is still examined. `convert` returns none."""

    blocker: Blocker | None = None
    """None if the node is blocked only because an earlier one is."""

    @property
    def operator(self) -> Operator:
        return BLOCKED

    def _more(self) -> dict[str, object]:
        return {"blocker": self.blocker}


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class LosslessCast(Node):
    """A cast from floats that are known to be whole numbers, which all fit the new type."""


CheckKind: TypeAlias = Literal["index", "narrowed", "undefined"]


class Check(NamedTuple):
    """A run is an error unless every element of the operand is from `low` to `high`. `OutOfRange` has the kinds."""

    operand: Operand
    low: Size
    high: Size
    kind: CheckKind
    node: str
    reason: str
    """A clause that can follow "because"."""


def leaves(values: Iterable[object]) -> Iterator[object]:
    """The values, with the items of each list in its place."""
    for value in values:
        if isinstance(value, tuple):
            yield from value
        else:
            yield value


def operands_in(args: Arguments) -> tuple[Operand, ...]:
    return tuple([item for item in leaves(args.values()) if isinstance(item, Operand)])


def map_arguments(
    args: Arguments, operand: Callable[[Operand], object], size: Callable[[Expr], Size] | None = None
) -> dict[str, Any]:
    """The arguments with each operand replaced, and each formula too if `size` is given."""

    def one(item: object) -> object:
        if isinstance(item, Operand):
            return operand(item)
        if size is not None and isinstance(item, Expr):
            return size(item)
        return item

    return {name: tuple(map(one, value)) if isinstance(value, tuple) else one(value) for name, value in args.items()}


def reachable(
    nodes: Sequence[Node], outputs: Iterable[Operand], stop: Callable[[Node], bool] | None = None
) -> list[Node]:
    """The nodes that the outputs depend on, in their order. The walk does not go past a node that `stop` picks."""
    return nodes_for(nodes, outputs, lambda node: () if stop and stop(node) else node.operands)


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Nodes in an order that can run, between named inputs and outputs. A `Graph` adds what is known about them."""

    name: str
    inputs: dict[str, Operand]
    """All inputs, also those that WebNN drops because they are unused or empty."""
    nodes: Sequence[Node]
    outputs: dict[str, Operand]
    checks: tuple[Check, ...] = field(default=(), kw_only=True)
    """What the values of a run must satisfy. A node may be there only to compute a tensor that is checked."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", FrozenDict(self.inputs))
        object.__setattr__(self, "nodes", tuple(self.nodes))
        object.__setattr__(self, "outputs", FrozenDict(self.outputs))

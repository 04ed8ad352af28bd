"""What an inference rule can ask for: the facts so far, and helpers for ONNX's conventions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.expr import Expr, Size, symbols_of
from webnn_lab.symbolic.facts import Facts, Origin
from webnn_lab.symbolic.tensor import MAX_VALUES, Tensor
from webnn_lab.symbolic.text import shape_text

if TYPE_CHECKING:
    from webnn_lab.inference.engine import Pass

Ints: TypeAlias = Tensor | Sequence[int]
"""A list that is an attribute in old opsets and an input in new ones."""


class Unresolved(Exception):
    """Raised by a rule that cannot tell even the rank of its outputs. The argument says why."""


class Context(Facts):
    def __init__(self, walk: Pass) -> None:
        super().__init__()
        self.walk = walk
        self.node: Node | None = None
        self.inputs: Sequence[Tensor | None] = ()
        self.scope: dict[str, Any] = {}
        self.opsets = walk.model.opsets
        self.prefix = ""
        """Inside a function: the calling node's name and a slash."""
        self.memo: dict[tuple[Any, ...], Sequence[Tensor]] = {}

    def fork(self) -> Self:
        twin = super().fork()
        twin.memo = {}
        return twin

    def origin(self) -> Origin:
        if self.node is None:
            return Origin()
        shown = [describe(x) for x in self.inputs if x is not None]
        shown = shown if len(shown) <= 6 else [*shown[:5], f"{len(shown) - 5} more"]
        listed = " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
        return Origin(self.prefix + self.node.name, f"applies {self.node.op} to {listed or 'nothing'}")

    @property
    def op(self) -> str:
        assert self.node is not None
        return self.node.op

    @property
    def opset(self) -> int:
        return self.opsets.get("", 1)

    @property
    def output_count(self) -> int:
        assert self.node is not None
        return len(self.node.outputs)

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise self.failure(f"axis {axis} does not exist at rank {rank}")
        return axis + rank if axis < 0 else axis

    def axes(self, axes: Ints, rank: int) -> list[int]:
        return [self.axis(axis, rank) for axis in self.numbers(axes)]

    def need_rank(self, x: Tensor, low: int, high: int | None = None) -> None:
        if x.rank < low or (high is not None and x.rank > high):
            wanted = f"at least {low}" if high is None else low if low == high else f"{low} to {high}"
            raise self.failure(f"the rank must be {wanted}")

    def values(self, x: Tensor | Sequence[Any]) -> Sequence[Any]:
        """The elements of a list, each None if it is not known."""
        if not isinstance(x, Tensor):
            return x
        if x.value is not None:
            return x.value
        length = self.simplify(x.shape[0]) if x.rank == 1 else 1 if x.rank == 0 else None
        if not x.ranked or not isinstance(length, int):
            raise Unresolved("the length of a list of sizes is not a number")
        if length > MAX_VALUES:
            raise Unresolved(f"a list of sizes has more than {MAX_VALUES} entries")
        return (None,) * length

    def numbers(self, x: Ints) -> list[int]:
        """The elements of a list that must be plain numbers for the rank to be known."""
        values = [self.simplify(v) if isinstance(v, Expr) else v for v in self.values(x)]
        for value in values:
            if not isinstance(value, int):
                raise Unresolved("its axes or counts are not constant")
        return values

    def from_data(self, *causes: Tensor | Sequence[Any] | None) -> bool:
        tensors = [x for x in causes if isinstance(x, Tensor)]
        return any(x.data or self.has_data_size((*x.shape, *(x.value or ()))) for x in tensors)

    def has_data_size(self, sizes: Iterable[Any]) -> bool:
        if not self.unknowns:
            return False
        return any(name in self.unknowns and self.unknowns[name].kind != "unknown" for name in symbols_of(*sizes))

    def fresh(self, *causes: Tensor | Sequence[Any] | None, low: Size = 0, high: Size | None = None) -> Size:
        """A new symbol for a size that the values in `causes` decide."""
        assert self.node is not None
        stem = f"{self.node.op.lower()}_{len(self.unknowns) + 1}"
        if self.from_data(*causes):
            return self.unknown(stem, "data", f"{self.node.op} takes this size from the values in a tensor", low, high)
        return self.unknown(stem, "unknown", f"the values that {self.node.op} reads could not be followed", low, high)

    def sizes(self, x: Ints) -> list[Size]:
        """The elements of a list of sizes, with a new symbol for each that is not known."""
        return [self.fresh(x) if value is None else value for value in self.values(x)]


def describe(x: Tensor) -> str:
    if x.container:
        return f"a {x.container}"
    if x.value is not None and x.rank <= 1 and len(x.value) <= 8 and x.dtype in ("int64", "int32"):
        return f"the values {shape_text(x.value)}"
    return shape_text(x.shape if x.ranked else None)

"""A graph under construction: it validates each call and infers its results."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from webnn_lab.base.errors import ShapeError
from webnn_lab.symbolic.expr import Expr, Size, bounded, symbols_of
from webnn_lab.symbolic.facts import Constraint, Facts, Origin
from webnn_lab.symbolic.logic import Truth, ge
from webnn_lab.symbolic.tensor import Tensor, of_constant, static, unranked, worth_reading
from webnn_lab.webnn import arguments
from webnn_lab.webnn.arguments import MAX_SIZE, Refusal
from webnn_lab.webnn.mismatches import Blocked
from webnn_lab.webnn.nodes import Arguments, Check, Node, Operand, Stamp, leaves, map_arguments, operands_in
from webnn_lab.webnn.operators import OPERATORS, Operator
from webnn_lab.weights import Weight, byte_length

Validation: TypeAlias = Literal["expressions", "names"]
INLINE_BYTES = 64
_TAKE_UNRANKED = {
    "shape",
    "reshape",
    "reshapeDynamic",
    "expand",
    "expandDynamic",
    "split",
    "splitDynamic",
    "reshapeTo2d",
}


@dataclass(frozen=True)
class Settings:
    """How a graph is validated: the arguments of `Builder`."""

    validation: Validation = "expressions"
    empty_tensors: bool = False
    max_bytes: int | None = None

    @property
    def least_size(self) -> int:
        return 0 if self.empty_tensors else 1

    def size_problem(self, dtype: str, shape: Sequence[Size]) -> Blocked | None:
        """Why WebNN cannot hold a tensor, if it cannot. A dynamic size counts as 1."""
        numbers = tuple([size if isinstance(size, int) else 1 for size in shape])
        smallest = min(numbers, default=1)
        if smallest < 0:
            return Blocked("size-limit", "sizes cannot be negative")
        if smallest < self.least_size:
            return Blocked("empty-tensor", "sizes must be at least 1 (empty_tensors=True allows 0)")
        if max(math.prod(numbers), *numbers, 0) > MAX_SIZE:
            return Blocked("size-limit", f"{dtype}{list(numbers)} has more than 2^31 - 1 elements")
        if self.max_bytes is not None and byte_length(dtype, numbers) > self.max_bytes:
            return Blocked("size-limit", f"{dtype}{list(numbers)} takes more than {self.max_bytes} bytes")
        return None


class Checks(Facts):
    """The facts of a graph under construction."""

    def __init__(self, defer: bool = False, start: Facts | None = None) -> None:
        super().__init__(start)
        self.defer = defer
        """Whether all that is not a contradiction between numbers waits until the sizes are known."""
        self.call: tuple[str, str, Arguments] | None = None
        """The operator, the label and the arguments that are being checked."""

    def origin(self) -> Origin:
        if self.call is None:
            return Origin()
        op, label, args = self.call
        shown = [
            f"{name} {list(value) if isinstance(value, tuple) else value}"
            for name, value in args.items()
            if isinstance(value, Operand | tuple)
        ]
        return Origin(f"{op} ({label})" if label else op, f"is given {', '.join(shown)[:400] or 'no operand'}")

    def restore(
        self, minimums: Mapping[str, int], constraints: Iterable[Constraint], assumptions: Iterable[Constraint]
    ) -> None:
        """Start from the sizes of a model or of a saved graph."""
        for name, low in minimums.items():
            self.declare(name, low)
        self.constraints, self.assumptions = list(constraints), list(assumptions)
        for entry in self.constraints + self.assumptions:
            if not symbols_of(entry.condition) <= self.declared.keys():
                raise ShapeError(f"The condition {entry.condition} names a size that the graph lacks.")
        for entry in self.constraints:
            self.learn(entry.condition)

    def require(self, cond: Truth, reason: str) -> None:
        if cond is False or not self.defer:
            super().require(cond, reason)


class Draft:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.facts = Checks(defer=settings.validation == "names")
        """What is known about the sizes of this graph's operands. Every question about an operand goes here."""
        self.aliases: dict[str, Size] = {}
        self.inputs: dict[str, Operand] = {}
        self.nodes: list[Node] = []
        self.checks: list[Check] = []
        self.owner = object()
        """Marks the operands of this graph, so that those of another are refused."""
        self.stamp = Stamp()
        """What the next nodes say about themselves."""

    def add_input(self, name: str, dtype: str, shape: Sequence[Size]) -> Operand:
        for size in shape:
            if symbols_of(size) & self.facts.unknowns.keys():
                raise ShapeError(f"The input {name} cannot take {size}: that name was made up for a derived size.")
            for new in sorted(symbols_of(size) - self.facts.declared.keys()):
                self.facts.declare(new, self.settings.least_size)
        self._check_leaf(name, dtype, shape)
        self.inputs[name] = Operand(Tensor(dtype, tuple(shape)), name, self.owner)
        return self.inputs[name]

    def add_constant(self, weight: Weight, name: str, *, key: str | None = "", computed: bool = False) -> Operand:
        """A constant. `key` is as in `Operand`, but a small constant that needs no particular key is inline."""
        self._check_leaf(name, weight.dtype, weight.shape)
        tensor = Tensor(weight.dtype, weight.shape, data=False)
        if worth_reading(weight.dtype, weight.shape, 32) and weight.available:
            tensor = of_constant(weight.dtype, weight.read())
        if key == "" and weight.nbytes <= INLINE_BYTES:
            key = None
        return Operand(tensor, name, self.owner, None, weight, key, computed)

    def _check_leaf(self, name: str, dtype: str, shape: Sequence[Size]) -> None:
        if problem := self.settings.size_problem(dtype, shape):
            raise Blocked(problem.kind, f"{name} is not valid: {problem}.")

    def emit(self, op: str, args: Arguments, label: str = "") -> list[Operand]:
        """Add one operator, with all its arguments by name."""
        return self.add_node(self.check(op, args, label))

    def add_node(self, node: Node) -> list[Operand]:
        self.nodes.append(node)
        return list(node.outputs)

    def rename(self, x: Operand, name: str) -> None:
        """Name an operand that was just made here. No graph holds it yet, so nobody sees a frozen object change."""
        object.__setattr__(x, "name", name)

    def check(self, op: str, args: Arguments, label: str = "") -> Node:
        """A validated node with its outputs, not yet added."""
        operator = OPERATORS[op]
        stamp = self.stamp._replace(label=label) if label else self.stamp
        self.facts.call = op, stamp.label, args
        try:
            args = arguments.normalise(operator, args)
            self.facts.call = op, stamp.label, args
            self.check_operands(operator, args)
        except Refusal as why:
            raise self.facts.failure(str(why)) from None
        self._check_formulas(operator, args)
        operands = operands_in(args)
        data = any(x.tensor.data for x in operands)
        results = [(self._finish(x, data), stamp.label or op) for x in self._infer(operator, args, operands)]
        return Node.make(op, args, stamp, results, self.owner)

    def check_operands(self, operator: Operator, args: Arguments) -> None:
        arguments.check_owner(args, self.owner)
        arguments.check_agreement(operator, args)
        arguments.check_types(operator, args)

    def _check_formulas(self, operator: Operator, args: Arguments) -> None:
        for name, value in args.items():
            for size in leaves([value]):
                if isinstance(size, Expr):
                    if not size.symbols <= self.facts.declared.keys():
                        raise Blocked("operand-to-option", str(self.facts.failure(f"no input has the size {size}")))
                    if operator.parameters[name].kind == "size":
                        self.facts.require(ge(size, 0), f"{name} cannot be negative")

    def _infer(self, operator: Operator, args: Arguments, operands: Sequence[Operand]) -> list[Tensor]:
        if operator.name not in _TAKE_UNRANKED and not all(x.tensor.ranked for x in operands):
            count = {"gru": 1, "lstm": 2, "lstmCell": 2}.get(operator.name, 1) + bool(args.get("returnSequence"))
            return [unranked(_result_type(operator, args, operands))] * count
        if self.facts.defer:
            computes = operator.reduces or (operator.elementwise and operator.name != "where")
            tensors = map_arguments(args, lambda x: _without_formulas(x.tensor, keep_names=not computes))
        else:
            tensors = map_arguments(args, lambda x: x.tensor)
        parameters = operator.parameters.values()
        options = {p.name: tensors.get(p.name, p.default) for p in parameters if not p.required}
        result = operator.rule(self.facts, *[tensors[p.name] for p in parameters if p.required], **options)
        return result if isinstance(result, list) else [result]

    def _finish(self, x: Tensor, data: bool) -> Tensor:
        facts, least = self.facts, self.settings.least_size
        if static(x.shape) is None:
            if facts.defer:
                x = x.with_shape(self._named(size) for size in x.shape)._replace(data=x.data)
            x = x._replace(shape=tuple(bounded(facts.simplify(size)) for size in x.shape))
            for size in x.shape:
                if not facts.at_least(size, least):
                    facts.require(ge(size, least), f"each size of the result must be at least {least}")
        if problem := self.settings.size_problem(x.dtype or "", x.shape):
            raise Blocked(problem.kind, str(facts.failure(problem.reason)))
        return x._replace(data=False) if x.data and not data else x

    def _named(self, size: Size) -> Size:
        if isinstance(size, int) or size.name is not None:
            return size
        return self.facts.unknown(f"derived_{len(self.facts.unknowns) + 1}", "unknown", "a derived size")


def _without_formulas(x: Tensor, keep_names: bool) -> Tensor:
    """What the proposal knows of a tensor's elements before the sizes: numbers, and names that are only routed."""

    def is_kept(element: object) -> bool:
        return isinstance(element, int | float) or (keep_names and isinstance(element, Expr) and bool(element.name))

    if x.value is None:
        return x._replace(index_range=None, extremes=None)
    return x._replace(value=tuple([element if is_kept(element) else None for element in x.value]), index_range=None)


def _result_type(operator: Operator, args: Arguments, operands: Sequence[Operand]) -> str:
    """The type of an operator's results, which never depends on shapes."""
    if operator.gives_flags:
        return "uint8"
    for option in ("dataType", "outputDataType"):
        if option in operator.parameters:
            return str(args.get(option, operator.parameters[option].default))
    source = {"where": "trueValue", "quantizeLinear": "zeroPoint", "dequantizeLinear": "scale"}.get(operator.name)
    return operands[0].dtype if source is None else str(args[source].dtype)

"""`Builder`: WebNN's MLGraphBuilder in Python, with the dynamic shape proposal."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from webnn_lab.base.errors import LabError, ShapeError, at_least, unknown_name
from webnn_lab.symbolic.constraints import Constraints
from webnn_lab.symbolic.expr import Expr, Size, bounded, symbol, symbols_of
from webnn_lab.symbolic.facts import Constraint, Facts, Origin
from webnn_lab.symbolic.logic import Truth, ge
from webnn_lab.symbolic.tensor import Tensor, of_constant, static, unranked, worth_reading
from webnn_lab.webnn import arguments
from webnn_lab.webnn.arguments import MAX_SIZE, Refusal
from webnn_lab.webnn.nodes import Node, Operand, Provenance, Settings, leaves, reachable
from webnn_lab.webnn.operators import OPERATORS, TYPE_SETS
from webnn_lab.weights import Weight, byte_length, numpy_type

if TYPE_CHECKING:
    from webnn_lab.webnn.graph import Graph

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


class Checks(Facts):
    """The facts of a graph under construction."""

    def __init__(self, defer: bool = False, start: Facts | None = None) -> None:
        super().__init__(start)
        self.defer = defer
        """Whether all that is not a contradiction between numbers waits until the sizes are known."""
        self.node: Node | None = None

    def origin(self) -> Origin:
        if self.node is None:
            return Origin()
        shown = [
            f"{name} {list(value) if isinstance(value, tuple) else value}"
            for name, value in self.node.args.items()
            if isinstance(value, Operand | tuple)
        ]
        return Origin(
            self.node.op + (f" ({self.node.label})" if self.node.label else ""),
            f"is given {', '.join(shown)[:400] or 'no operand'}",
        )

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


def size_problem(dtype: str, shape: tuple[int, ...], settings: Settings) -> str | None:
    """Why WebNN cannot hold a tensor, if it cannot."""
    if min(shape, default=1) < (0 if settings.empty_tensors else 1):
        return (
            "sizes must be at least 1 (empty_tensors=True allows 0)" if min(shape) == 0 else "sizes cannot be negative"
        )
    if max(math.prod(shape), *shape, 0) > MAX_SIZE:
        return f"{dtype}{list(shape)} has more than 2^31 - 1 elements"
    if settings.max_bytes is not None and byte_length(dtype, shape) > settings.max_bytes:
        return f"{dtype}{list(shape)} takes more than {settings.max_bytes} bytes"
    return None


class Builder:
    """Builds a WebNN graph. Every operator is a method, spelled as in WebNN, with its options as keywords.

    `validation="expressions"` carries a formula for each size and rejects a graph that no sizes make valid.
    `validation="names"` is the proposal's own rule: a derived size gets a fresh name, and only contradictions between
    numbers are rejected. `empty_tensors` allows sizes of 0. `max_bytes` limits each tensor: 2**32 - 1 stands for a
    32-bit address space.
    """

    split: Callable[..., list[Operand]]
    splitDynamic: Callable[..., list[Operand]]
    gru: Callable[..., list[Operand]]
    lstm: Callable[..., list[Operand]]
    lstmCell: Callable[..., list[Operand]]

    def __init__(
        self, validation: str = "expressions", *, empty_tensors: bool = False, max_bytes: int | None = None
    ) -> None:
        if validation not in ("expressions", "names"):
            raise LabError(unknown_name("validation", validation, ["expressions", "names"]))
        at_least(1, max_bytes=1 if max_bytes is None else max_bytes)
        self.settings = Settings(validation, bool(empty_tensors), max_bytes and int(max_bytes))
        self.facts = Checks(defer=validation == "names")
        self.aliases: dict[str, Size] = {}
        self.inputs: dict[str, Operand] = {}
        self.nodes: list[Node] = []
        self._owner = object()

    def __getattr__(self, name: str) -> Callable[..., Operand]:
        if name not in OPERATORS:
            raise AttributeError(unknown_name("operator", name, OPERATORS))
        return functools.partial(self._call, name)

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *OPERATORS]

    def _call(self, op: str, *positional: Any, **keywords: Any) -> Any:
        try:
            args = arguments.bind(OPERATORS[op], positional, keywords)
        except Refusal as why:
            raise ShapeError(f"{op}: {why}.") from None
        label = str(args.pop("label", None) or "")
        outputs = self.emit(op, args, label)
        return outputs if OPERATORS[op].returns_list else outputs[0]

    def input(self, name: str, dataType: Any, shape: Iterable[int | str | Expr] | None = None) -> Operand:
        """A graph input. A size is a number or a name; equal names are equal sizes."""
        if isinstance(dataType, Mapping):
            dataType, shape = dataType.get("dataType"), dataType.get("shape")
        if not isinstance(name, str) or not name or name in self.inputs:
            raise ShapeError(f"An input needs a name of its own, not {name!r}.")
        if not isinstance(shape, Iterable) or isinstance(shape, str):
            raise ShapeError(f"The input {name} needs a list of sizes: an input always has a rank.")
        sizes: list[Size] = []
        for size in shape:
            if size == "" or isinstance(size, bool) or not isinstance(size, str | Expr | int | np.integer):
                raise ShapeError(
                    f"A size of the input {name} is {size!r}, but it must be an integer or a non-empty name."
                )
            sizes.append(symbol(size) if isinstance(size, str) else size if isinstance(size, Expr) else int(size))
            for new in sorted(symbols_of(sizes[-1]) - self.facts.declared.keys()):
                self.facts.declare(new, 0 if self.settings.empty_tensors else 1)
            if symbols_of(sizes[-1]) & self.facts.unknowns.keys():
                raise ShapeError(f"The input {name} cannot take {size}: that name was made up for a derived size.")
        self.inputs[name] = self._leaf(Tensor(self._type(dataType), tuple(sizes)), name)
        return self.inputs[name]

    def constant(self, data: Any, dataType: Any = None, *, name: str = "constant") -> Operand:
        """A constant from a NumPy array, or from numbers and a type. `constant("float32", 0.5)` works as in WebNN."""
        if isinstance(data, str):
            data, dataType = dataType, data
        elif isinstance(data, Mapping):
            data, dataType = np.reshape(dataType, data["shape"]), data["dataType"]
        if not isinstance(data, Weight):
            try:
                array = np.array(data, None if dataType is None else numpy_type(self._type(dataType)), order="C")
            except (ValueError, TypeError, OverflowError) as error:
                raise ShapeError(f"These values cannot be a constant: {error}") from None
            if array.dtype == bool or (array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic)):
                array = array.astype(np.uint8 if array.dtype == bool else np.float32)
            data = Weight.of(array)
        tensor = Tensor(self._type(data.dtype), data.shape, data=False)
        if worth_reading(data.dtype, data.shape, 32) and data.available:
            tensor = of_constant(data.dtype, data.read())
        operand = self._leaf(tensor, name)
        operand.weight, operand.key = data, "" if data.nbytes > INLINE_BYTES else None
        return operand

    def _type(self, dataType: Any) -> str:
        name = np.dtype(dataType).name if isinstance(dataType, np.dtype | type) else dataType
        if name not in TYPE_SETS["any"]:
            raise ShapeError("WebNN has no such type. " + unknown_name("data type", name, TYPE_SETS["any"]))
        return str(name)

    def _leaf(self, tensor: Tensor, name: str) -> Operand:
        numbers = tuple(size if isinstance(size, int) else 1 for size in tensor.shape)
        if problem := size_problem(tensor.dtype or "", numbers, self.settings):
            raise ShapeError(f"{name} is not valid: {problem}.")
        return Operand(tensor, name, self._owner)

    def emit(self, op: str, args: Mapping[str, Any], label: str = "") -> list[Operand]:
        """Add one operator, with all its arguments by name."""
        return self.add_node(self.check(op, args, label))

    def add_node(self, node: Node) -> list[Operand]:
        self.nodes.append(node)
        return list(node.outputs)

    def check(self, op: str, args: Mapping[str, Any], label: str = "") -> Node:
        """A validated node with its outputs, not yet added."""
        operator = OPERATORS[op]
        self.facts.node = node = Node(op, dict(args), label)
        try:
            node.args = arguments.normalise(operator, args)
            arguments.check_operands(operator, node.args, self._owner)
        except Refusal as why:
            raise self.facts.failure(str(why)) from None
        for name, value in node.args.items():
            for size in value if isinstance(value, tuple) else (value,):
                if isinstance(size, Expr):
                    self.facts.require(size.symbols <= self.facts.declared.keys(), f"no input has the size {size}")
                    self.facts.require(
                        operator.parameters[name].kind != "size" or ge(size, 0), f"{name} cannot be negative"
                    )
        data = any(operand.tensor.data for operand in node.operands)
        node.outputs = [Operand(self._finish(node, x, data), label or op, self._owner, node) for x in self._infer(node)]
        return node

    def _infer(self, node: Node) -> list[Tensor]:
        tensors = node.mapped(lambda operand: operand.tensor)
        if node.op not in _TAKE_UNRANKED and not all(operand.tensor.ranked for operand in node.operands):
            return self._unranked(node)
        if self.facts.defer:  # the proposal does not look at values until the sizes are known
            tensors = node.mapped(lambda operand: operand.tensor._replace(value=None, ramp=None))
        parameters = node.operator.parameters.values()
        options = {p.name: tensors.get(p.name, p.default) for p in parameters if not p.required}
        result = node.operator.rule(self.facts, *[tensors[p.name] for p in parameters if p.required], **options)
        return result if isinstance(result, list) else [result]

    def _unranked(self, node: Node) -> list[Tensor]:
        count = {"gru": 1, "lstm": 2, "lstmCell": 2}.get(node.op, 1) + bool(node.args.get("returnSequence"))
        return [unranked(result_type(node))] * count

    def _finish(self, node: Node, x: Tensor, data: bool) -> Tensor:
        facts = self.facts
        if (numbers := static(x.shape)) is None:
            if facts.defer:
                x = x.with_shape(self._named(size) for size in x.shape)._replace(data=x.data)
            x = x._replace(shape=tuple(bounded(facts.simplify(size)) for size in x.shape))
            for size in x.shape:
                if not facts.at_least(size, least := 0 if self.settings.empty_tensors else 1):
                    facts.require(ge(size, least), f"each size of the result must be at least {least}")
            numbers = tuple(size if isinstance(size, int) else 1 for size in x.shape)
        if problem := size_problem(x.dtype or "", numbers, self.settings):
            raise facts.failure(problem)
        return x._replace(data=False) if x.data and not data else x

    def _named(self, size: Size) -> Size:
        if isinstance(size, int) or size.name is not None:
            return size
        return self.facts.unknown(f"derived_{len(self.facts.unknowns) + 1}", "unknown", "a derived size")

    def build(self, outputs: Mapping[str, Operand], *, name: str = "graph") -> Graph:
        """The graph that computes these named operands."""
        from webnn_lab.webnn.graph import Graph

        if not isinstance(outputs, Mapping) or not outputs:
            raise ShapeError("build() takes a dict with at least one named output.")
        for key, operand in outputs.items():
            if (
                not isinstance(key, str)
                or not key
                or not isinstance(operand, Operand)
                or operand.owner is not self._owner
            ):
                raise ShapeError(f"The output {key!r} must have a name and be an operand of this builder.")
            if operand.node is None and 0 not in operand.dims:
                raise ShapeError(f"The output {key} is an input or a constant. Pass it through identity().")
        facts = self.facts.frozen()
        nodes = reachable(self.nodes, outputs.values())
        constraints = Constraints(facts, self.aliases)
        return Graph(name, dict(self.inputs), nodes, dict(outputs), facts, constraints, self.settings, Provenance())


def result_type(node: Node) -> str:
    """The type of a node's results, which never depends on shapes."""
    first = next(iter(leaves(node.args.values())))
    if node.op in ("cast", "constant", "argMax", "argMin"):
        return str(node["outputDataType" if node.op.startswith("arg") else "dataType"])
    if source := {"where": "trueValue", "quantizeLinear": "zeroPoint", "dequantizeLinear": "scale"}.get(node.op):
        return str(node[source].dtype)
    return "uint8" if node.op.startswith(("equal", "notEqual", "greater", "lesser", "is")) else str(first.dtype)

"""Walks an ONNX graph beside the inference pass, folding what follows from shapes and lowering the rest."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from webnn_lab.base.errors import ShapeError
from webnn_lab.inference import engine, functions
from webnn_lab.inference.context import Unresolved
from webnn_lab.inference.faults import CRASHES, fault_of
from webnn_lab.inference.registry import Handler, Registry
from webnn_lab.lowering.blockers import Blocked, Blocker
from webnn_lab.lowering.builder import WIDENED, Lowering, lowers
from webnn_lab.models.nodes import Body, Node
from webnn_lab.symbolic.expr import Expr, symbols_of
from webnn_lab.symbolic.logic import eq
from webnn_lab.symbolic.tensor import Tensor, unranked
from webnn_lab.webnn import nodes as webnn
from webnn_lab.webnn.nodes import Operand
from webnn_lab.weights import Weight

controls = Registry()
"""Operators on subgraphs and sequences. They take the walk, and `Value`s."""
literally = Registry()
"""Lowerings for the literal style. One that returns None leaves the node to the usual lowering."""

_KEEP_NARROW_VALUES = """
    QuantizeLinear DequantizeLinear Identity Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Gather
    Expand Tile Min Max Clip Where Cast CastLike
"""


@dataclass(eq=False)
class Value:
    """An ONNX tensor. It gets an operand only when a lowering asks for one."""

    tensor: Tensor
    name: str = "folded"
    operand: Operand | None = None
    weight: Weight | None = None
    items: list[Value] | None = None


Scope: TypeAlias = dict[str, Value]


@functools.cache
def _wants_operand(function: Callable[..., Any]) -> Callable[[int], bool]:
    parameters = [p for p in inspect.signature(function).parameters.values() if p.kind < p.KEYWORD_ONLY][1:]
    variadic = bool(parameters) and parameters[-1].kind == parameters[-1].VAR_POSITIONAL

    def wants(index: int) -> bool:
        if index >= len(parameters) and not variadic:
            raise Blocked("function-or-domain", f"its input {index + 1} has no lowering")
        return "Operand" in parameters[min(index, len(parameters) - 1)].annotation

    return wants


class Walk:
    def __init__(self, b: Lowering) -> None:
        self.b = b
        self.blockers: dict[webnn.Node | None, Blocker] = {}
        """By the placeholder that stands for the blocked node."""
        self.scope: Scope = {}

    def operand(self, value: Value) -> Operand:
        b, x = self.b, value.tensor
        if value.operand is None:
            if x.container:
                raise Blocked(
                    "non-tensor-value", f"WebNN has no {'optional' if x.container == 'maybe' else x.container}"
                )
            if value.weight is None:
                value.operand = b.sizes([b.c.facts.simplify(v) for v in x.value or ()], x.shape, b.type_of(x))
            else:
                value.operand = b.array(value.weight, b.type_of(x), value.name)
        return value.operand

    def body(self, body: Body, inputs: Sequence[Value | None], outer: Scope | None) -> list[Value]:
        """Lower a graph, and return its outputs."""
        walk = self.b.c.walk
        scope = dict(outer or {})
        for name, proto in body.initializers.items():
            scope[name] = Value(walk.constant(proto), name, weight=walk.model.weight(proto))
        scope.update({name: value for name, value in zip(body.inputs, inputs) if value is not None})
        needed, live = set(body.outputs), []
        for node in reversed(body.nodes):
            if not needed.isdisjoint(filter(None, node.outputs)):
                live.append(node)
                needed.update(node.reads())
        for node in reversed(live):
            results = self.node(node, scope, [name in needed and name != "" for name in node.outputs])
            scope.update({name: value for name, value in zip(node.outputs, results) if name})
        return [scope[name] if name else Value(unranked(None)) for name in body.outputs]

    def enter(self, node: Node) -> None:
        self.b.label, self.b.op, self.b.c.node = self.b.c.prefix + node.name, node.op, node

    def node(self, node: Node, scope: Scope, wanted: list[bool]) -> list[Value]:
        b, c = self.b, self.b.c
        inputs = [scope.get(name) for name in node.inputs]
        given = [value.tensor if value else None for value in inputs]
        opset = c.opsets.get(node.domain, 1)
        is_local = (node.domain, node.op, node.proto.overload) in c.walk.model.functions
        entry, control = (None if is_local else table.find(node.domain, node.op, opset) for table in (lowers, controls))
        self.enter(node)
        if (
            not entry
            and not control
            and node.op != "Constant"
            and (expansion := functions.expand(c.walk.model, node, given, c.opsets))
        ):
            b.note("function-or-domain", f"the function {node.op}", "its body, inlined", "exact")
            with engine.calling(c, node, expansion):
                return self.body(expansion.body, inputs, None)
        tensors: dict[str, Tensor | None] = (
            {name: scope[name].tensor for name in node.reads() if name} if node.graphs else {}
        )
        out = [x._replace(shape=tuple(map(c.facts.simplify, x.shape))) for x in engine.step(c, node, given, tensors)]
        if node.op == "Constant" and (proto := node.attributes.get("value") or node.attributes.get("sparse_value")):
            return [Value(out[0], node.outputs[0], weight=c.walk.model.weight(proto))]
        if all(self._folds(x) for x, used in zip(out, wanted) if used) and not (b.literal and entry and node.inputs):
            if node.op in ("Shape", "Size", "Range", "ConstantOfShape"):
                b.note(
                    "shape-as-data",
                    node.op,
                    "folded into " + ("formulas" if symbols_of(*out[0].value or ()) else "numbers"),
                    "exact",
                )
            return [Value(x) for x in out]
        b.given, b.out, b.wanted, self.scope = given, out, wanted, scope
        try:
            if control:
                return list(control.call(self, inputs, node.attributes))
            return self._lower(node, self._check(node, entry, inputs), inputs)
        except (Blocked, ShapeError, Unresolved, *CRASHES) as error:
            self.enter(node)
            cause: Exception = error
            if isinstance(error, CRASHES):
                cause = Blocked("no-primitive", fault_of(node, given, c.opsets, error).message)
            return self._blocked(cause, [scope[name] for name in node.reads() if name], out)

    def _folds(self, x: Tensor) -> bool:
        if not x.known or not all(isinstance(v, int | float | Expr) for v in x.value or ()):
            return False
        return symbols_of(*map(self.b.c.facts.simplify, x.value or ())) <= self.b.facts.declared.keys()

    def _is_open(self, x: Tensor | None) -> bool:
        """Whether a tensor's shape is no formula in the input sizes."""
        if x is None or x.container:
            return False
        return not x.ranked or not symbols_of(*map(self.b.c.facts.simplify, x.shape)) <= self.b.facts.declared.keys()

    def _check_shapes(self, entry: Handler | None) -> None:
        b = self.b
        for x in [x for x, used in zip(b.out, b.wanted) if used and self._is_open(x)]:
            if x.ranked:
                unknown = b.c.facts.unknowns[min(symbols_of(*x.shape) - b.facts.declared.keys())]
                raise Blocked("data-dependent-shape", unknown.reason)
            if entry and not (entry.partial and b.proposal):
                kind = "shape-dependent-rank" if b.op == "Squeeze" else "operand-to-option"
                found = [d.message for d in b.c.walk.diagnostics[-1:] if d.node == b.label]
                raise Blocked(kind, found[0] if found else "the rank of its result depends on sizes or on data")

    def _check(self, node: Node, entry: Handler | None, inputs: list[Value | None]) -> Handler:
        """The lowering, or the reason why the node cannot have one."""
        b = self.b
        if not any(map(self._is_open, b.given)):
            self._check_shapes(entry)
        elif entry and not (entry.partial and b.proposal and not b.c.facts.unknowns):
            producers = [value.operand.node for value in inputs if value and value.operand]
            if any(producer and producer.is_placeholder for producer in producers):
                raise Blocked("", "")  # the cause lies earlier
            raise Blocked("shape-dependent-rank", "the rank of an input depends on sizes")
        if entry is None:
            kind = "random-or-training" if node.op.startswith(("Random", "Multinomial")) else "no-primitive"
            raise Blocked(
                "function-or-domain" if node.domain else kind, "WebNN has no such operator, and there is no bridge"
            )
        if node.domain and entry.keywords is not None and (strange := sorted(node.attributes.keys() - entry.keywords)):
            raise Blocked("function-or-domain", f"its attribute {strange[0]} has no lowering")
        for x in [x for x, used in zip(b.out, b.wanted) if used]:
            b.type_of(x)
            if x.dtype in WIDENED and node.op not in _KEEP_NARROW_VALUES.split():
                raise Blocked("missing-type", f"WebNN has no arithmetic in {x.dtype}")
        return entry

    def _lower(self, node: Node, entry: Handler, inputs: list[Value | None]) -> list[Value]:
        b, out, wanted = self.b, self.b.out, self.b.wanted
        if node.domain:
            b.note("function-or-domain", f"{node.domain}.{node.op}", "basic operators, which may round differently")
        first = len(b.nodes)
        exact = literally.find(node.domain, node.op, b.c.opset) if b.literal else None
        results = (exact and self._call(exact, node, inputs)) or self._call(entry, node, inputs)
        values, new = [], set(b.nodes[first:])
        for name, x, used, result in zip(node.outputs, out, wanted, [*(results or ()), *[None] * len(out)]):
            if used:
                if result is None:
                    raise Blocked("extra-output", f"its output {name} has no lowering")
                result = b.cast(result, b.type_of(x))
                if x.ranked and (
                    result.rank != x.rank
                    or any(b.facts.decide(eq(a, c)) is False for a, c in zip(result.dims, x.shape))
                ):
                    raise Blocked(
                        "no-primitive", f"the bridge gives {result} for this form of the operator, not {list(x.shape)}"
                    )
                if result.node in new:
                    result.name = name
            values.append(Value(x, name, result))
        return values

    def _call(self, entry: Handler, node: Node, inputs: list[Value | None]) -> list[Operand | None] | None:
        wants = _wants_operand(entry.function)
        args = [value and (self.operand(value) if wants(i) else value.tensor) for i, value in enumerate(inputs)]
        self.b.c.node, self.b.c.inputs = node, self.b.given
        results = entry.call(self.b, args, node.attributes)
        return [results] if isinstance(results, Operand) else results

    def _blocked(self, error: Exception, inputs: list[Value], out: Sequence[Tensor]) -> list[Value]:
        b = self.b
        reason = str(error).rstrip(".")
        kind = (
            "size-limit"
            if "2^31" in reason or " bytes" in reason
            else "empty-tensor"
            if "empty" in reason
            else "operand-to-option"
        )
        kind = error.kind if isinstance(error, Blocked) else kind
        operands = [item.operand for value in inputs for item in value.items or [value] if item.operand]
        results = [Value(x, "blocked", b.placeholder(x, operands)) for x in out]
        if kind:
            self.blockers.update(
                {value.operand.node: Blocker(kind, b.label, b.op, reason) for value in results if value.operand}
            )
        return results

"""The inference pass: applies a rule to each node, and reuses the result where a node repeats."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from webnn_lab.base.caps import MAX_BODIES, MAX_DEPTH, MAX_ONNX_RANK
from webnn_lab.base.errors import FormatError, ShapeError
from webnn_lab.inference import functions
from webnn_lab.inference.context import Context, Unresolved
from webnn_lab.inference.registry import rule
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import DTYPES, Body, Node
from webnn_lab.symbolic.expr import MAX_WEIGHT, Expr, bounded
from webnn_lab.symbolic.logic import Truth
from webnn_lab.symbolic.tensor import MAX_VALUES, Tensor, of_constant, unranked, worth_reading

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
MALFORMED = (IndexError, KeyError, TypeError, ValueError, AttributeError, ArithmeticError, AssertionError)
"""What a rule or a lowering raises on a node that its operator's schema does not allow."""


def malformed(node: Node, error: Exception) -> str:
    return f"{node.name} does not have the inputs and attributes that {node.op} takes ({error!r})."


class Diagnostic(NamedTuple):
    """`kind` is "error", "unknown-operator", "unresolved" or "declared-shape"."""

    kind: str
    node: str
    message: str

    def __str__(self) -> str:
        return self.message


class Inner(NamedTuple):
    """The tensors of a subgraph, the label that tells them from others of the same name, and when they exist."""

    label: str
    body: Body
    tensors: dict[str, Tensor]
    when: Truth


class Pass:
    def __init__(self, model: Model, strict: bool = True, thorough: bool = False) -> None:
        self.model, self.strict, self.thorough = model, strict, thorough
        self.few = MAX_VALUES if thorough else 16
        self.diagnostics: list[Diagnostic] = []
        self.inner: list[Inner] = []
        self.depth = 0
        self.bodies = 0
        """How many graphs have been entered: functions, branches and turns of loops."""
        self.expect_bodies(functions.count_calls(model))
        self.met_empty = False
        """Whether a node failed beside a size of 0, which the assumption that names are at least 1 may have caused."""
        self._interned: dict[Tensor, Tensor] = {}

    def expect_bodies(self, more: int) -> None:
        if self.bodies + more > MAX_BODIES + 10 * len(self.model.body.nodes):
            raise FormatError(
                f"The model's functions and loops expand to over {MAX_BODIES} bodies. Nest fewer of them."
            )

    def intern(self, x: Tensor) -> Tensor:
        """Equal tensors become one object, so that a rule's inputs can be compared by identity."""
        if len(x.shape) > MAX_ONNX_RANK:
            raise FormatError(f"A tensor of the model has {x.rank} axes, and the limit is {MAX_ONNX_RANK}.")
        return self._interned.setdefault(x, x)

    def constant(self, proto: Any) -> Tensor:
        dtype, shape = DTYPES.get(getattr(proto, "data_type", 0)), tuple(proto.dims[:])
        if dtype is None or worth_reading(dtype, shape, self.few):
            weight = self.model.weight(proto)
            dtype = weight.dtype
            if worth_reading(dtype, shape, self.few):
                try:
                    return of_constant(dtype, weight.read())
                except FormatError:
                    if not getattr(proto, "external_data", None):  # shapes work without the weights file
                        raise
        return Tensor(dtype, shape, None, None, False)

    def enter(self, body: Body, inputs: Sequence[Tensor | None], outer: dict[str, Any] | None) -> dict[str, Any]:
        """The scope at the start of a graph."""
        scope: dict[str, Any] = {"": None}
        if outer is not None:
            scope.update({name: outer[name] for name in body.captures() if name in outer})
        scope.update({name: self.intern(self.constant(proto)) for name, proto in body.initializers.items()})
        scope.update({name: x and self.intern(x) for name, x in zip(body.inputs, inputs) if x or name not in scope})
        return scope

    def run(self, c: Context, body: Body, scope: dict[str, Any]) -> list[Tensor]:
        """Add the tensors of a graph to its scope, and return its outputs."""
        self.bodies += 1
        self.expect_bodies(0)
        if self.depth > MAX_DEPTH:
            raise FormatError(f"A function calls itself, or functions and subgraphs nest more than {MAX_DEPTH} deep.")
        self.depth += 1
        try:
            self._run(c, body, body.nodes, scope)
        finally:
            self.depth -= 1
        for name in body.outputs:
            if name not in scope:
                raise FormatError(f"The graph's output {name!r} is not defined by any node.")
        return [scope[name] or unranked(None) for name in body.outputs]

    def _run(self, c: Context, body: Body, nodes: list[Node], scope: dict[str, Any]) -> None:
        memo = c.memo
        for node in nodes:
            try:
                inputs = [scope[name] for name in (node.reads() if node.graphs else node.inputs)]
            except KeyError:
                done = set(nodes[: nodes.index(node)])
                body.sort(scope)
                return self._run(c, body, [n for n in body.nodes if n not in done], scope)
            key = (node.key, *map(id, inputs))
            outputs = memo.get(key) or self.step(c, node, inputs[: len(node.inputs)], scope, key)
            names = node.outputs
            if len(names) == 1 and names[0]:
                scope[names[0]] = outputs[0]
            else:
                scope.update({name: x for name, x in zip(names, outputs) if name})

    def step(
        self, c: Context, node: Node, inputs: list[Tensor | None], scope: dict[str, Any], key: Any = None
    ) -> Sequence[Tensor]:
        """The outputs of one node."""
        c.node, c.inputs, c.scope = node, inputs, scope
        before = len(c.unknowns), len(self.diagnostics)
        data = node.op.startswith(_RANDOM) or bool(node.graphs) or any([x.data for x in inputs if x is not None])
        try:
            results = self._apply(c, node, inputs)
            c.node, c.inputs, c.scope = node, inputs, scope
            outputs = [self._finish(c, x, data) for x in results]
        except (ShapeError, Unresolved, *MALFORMED) as error:
            c.node, c.inputs, c.scope = node, inputs, scope
            outputs = [self._finish(c, x, data) for x in self._failed(c, node, inputs, error)]
        if len(outputs) < len(node.outputs):
            outputs += [self.intern(unranked(None))] * (len(node.outputs) - len(outputs))
        if key and before == (len(c.unknowns), len(self.diagnostics)):
            c.memo[key] = outputs
        return outputs

    def _failed(self, c: Context, node: Node, inputs: list[Tensor | None], error: Exception) -> list[Tensor]:
        if isinstance(error, ShapeError):
            self.met_empty = self.met_empty or _has_empty(node, inputs)
            if self.strict or c.when is not True:
                raise error
            return self._give_up(c, node, inputs, "error", str(error))
        if isinstance(error, Unresolved):
            return self._give_up(c, node, inputs, "unresolved", f"The rank after {node.name} is unknown: {error}.")
        return self._give_up(c, node, inputs, "unresolved", malformed(node, error))

    def _finish(self, c: Context, x: Tensor, data: bool) -> Tensor:
        if x.data and not data:
            x = Tensor(*x[:4], False, *x[5:])
        known = self._interned.get(x)
        if known is not None:
            return known
        if any([isinstance(size, int) and size >> 63 > 0 for size in x.shape]):
            raise c.failure("a size of its result does not fit int64")
        for size in (*x.shape, *(x.value or ())):
            if isinstance(size, Expr) and size.weight > MAX_WEIGHT:
                x = x._replace(shape=tuple(map(bounded, x.shape)), value=x.value and tuple(map(bounded, x.value)))
                break
        return self.intern(x)

    def _apply(self, c: Context, node: Node, inputs: list[Tensor | None]) -> Sequence[Tensor]:
        entry = rule.find(node.domain, node.op, c.opsets.get(node.domain, 1))
        if entry is None or (
            self.model.functions and (node.domain, node.op, node.proto.overload) in self.model.functions
        ):
            return self._call(c, node, inputs)
        if not entry.partial:
            for x in inputs:
                if x is not None and not x.ranked:
                    return list(map(unranked, functions.output_types(node, inputs, c.opsets)))
        result = entry.call(c, inputs, node.attributes if len(node.key) != 3 else {})
        return (result,) if isinstance(result, Tensor) else list(result)

    def _call(self, c: Context, node: Node, inputs: list[Tensor | None]) -> Sequence[Tensor]:
        expansion = functions.expand(self.model, node, inputs, c.opsets)
        if expansion is None:
            op = f"{node.domain}.{node.op}" if node.domain else node.op
            message = f"There is no rule for {op}, so the outputs of {node.name} are unknown."
            return self._give_up(c, node, inputs, "unknown-operator", message)
        with self.calling(c, node, expansion):
            return self.run(c, expansion.body, self.enter(expansion.body, inputs, None))

    @contextlib.contextmanager
    def calling(self, c: Context, node: Node, expansion: functions.Expansion) -> Iterator[None]:
        """Inside a function. Its tensors are not the model's, so they are not listed."""
        saved, listed = (c.opsets, c.prefix, c.memo), len(self.inner)
        c.opsets, c.prefix, c.memo = expansion.opsets, f"{c.prefix}{node.name}/", {}
        try:
            yield
        finally:
            c.opsets, c.prefix, c.memo = saved
            del self.inner[listed:]

    def note(self, c: Context, kind: str, message: str) -> None:
        self.diagnostics.append(Diagnostic(kind, c.origin().node, message))

    def _give_up(self, c: Context, node: Node, inputs: list[Tensor | None], kind: str, message: str) -> list[Tensor]:
        c.node = node
        self.note(c, kind, message)
        return list(map(unranked, functions.output_types(node, inputs, c.opsets)))


def _has_empty(node: Node, inputs: Sequence[Tensor | None]) -> bool:
    literal = node.op == "Split" or (node.op == "Reshape" and node.attributes.get("allowzero"))
    return any(0 in x.shape or (literal and i > 0 and 0 in (x.value or ())) for i, x in enumerate(inputs) if x)

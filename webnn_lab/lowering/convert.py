"""`convert`: an ONNX model as a WebNN graph."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from webnn_lab.base.errors import ConversionError, LabError, ShapeError, unknown_name
from webnn_lab.inference.inputs import Dims
from webnn_lab.inference.resolve import ModelLike, infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering import ops  # noqa: F401 (it fills the tables)
from webnn_lab.lowering.blockers import Blocked, Blocker, NeverValid, conversion_error
from webnn_lab.lowering.builder import Lowering
from webnn_lab.lowering.walk import Value, Walk
from webnn_lab.passes.dynamic import make_dynamic
from webnn_lab.symbolic.expr import symbols_of
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.limits import LimitsLike, read_limits
from webnn_lab.webnn.nodes import Node, Operand, Provenance, reachable
from webnn_lab.weights import Weight

if TYPE_CHECKING:
    import pandas as pd


def convert(
    model: ModelLike,
    dims: Dims | None = None,
    target: str = "spec",
    *,
    values: Mapping[str, Any] | None = None,
    limits: LimitsLike = None,
    optimize: bool = True,
    style: str = "minimal",
) -> Graph:
    """Convert a model to WebNN, or raise one ConversionError that lists every node that blocks it.

    `dims` and `values` are as for `infer`. With `target="spec"`, open sizes become formulas in the options, and a
    browser builds one graph per shape. With `"proposal"` they become shape chains: the fewest in the `"minimal"`
    style, the exporter's own in the `"literal"` one. `limits` is "chromium" (the default), "spec" for the minimum that
    every implementation has, or a result of `opSupportLimits()`. `optimize=False` turns fusions and sharing off.
    """
    for what, value, choices in (("target", target, ["spec", "proposal"]), ("style", style, ["minimal", "literal"])):
        if value not in choices:
            raise LabError(unknown_name(what, value, choices))
    if style == "literal" and target != "proposal":
        raise LabError('The literal style keeps shape operators, so it needs target="proposal".')
    try:
        shapes = infer(model, dims, values=values)
    except ShapeError as error:
        raise NeverValid(str(error)) from None
    return Conversion(
        shapes, limits, optimize=optimize, proposal=target == "proposal", literal=style == "literal"
    ).graph()


def mismatches(model: ModelLike, dims: Dims | None = None, target: str = "spec", **options: Any) -> pd.DataFrame:
    """The bridges that converting a model takes. If it cannot be converted, its blockers are rows too."""
    try:
        return convert(model, dims, target, **options).mismatches
    except ConversionError as error:
        if error.mismatches is None:
            raise
        frame: pd.DataFrame = error.mismatches
        return frame


class Conversion:
    """One lowering of a model. It always runs to the end, whatever blocks it."""

    def __init__(
        self,
        shapes: Shapes,
        limits: LimitsLike,
        *,
        optimize: bool = True,
        proposal: bool = False,
        literal: bool = False,
    ) -> None:
        self.shapes, self.model = shapes, shapes.model
        c = shapes.context
        self.b = b = Lowering(
            c, read_limits(limits), optimize=optimize and not literal, proposal=proposal, literal=literal
        )
        known = shapes.constraints
        on_sizes = [
            [e for e in entries if symbols_of(e.condition) <= known.minimums.keys()]
            for entries in (known.recorded, known.assumptions)
        ]
        b.facts.restore(known.minimums, *on_sizes)
        b.facts.conventions, b.aliases = dict(known.conventions), dict(known.aliases)
        self.walk = Walk(b)
        self.types: dict[str, str] = {}
        inputs = [x and self._input(name, x) for name, x in zip(self.model.body.inputs, shapes.input_tensors)]
        self.outputs: dict[str, Operand] = {}
        for name, value in zip(self.model.outputs, self.walk.body(self.model.body, inputs, None)):
            self.outputs[name] = self._output(name, value)
        self.nodes = reachable(b.nodes, self.outputs.values())
        self._note_whole_graph()
        self.blockers = list(filter(None, map(self.blocker, self.nodes)))

    def _guarded(self, value: Value, blocked: Blocked) -> Operand:
        operand = self.b.placeholder(value.tensor, [])
        self.walk.blockers[operand.node] = Blocker(blocked.kind, self.b.label, self.b.op, blocked.reason)
        return operand

    def _note_type(self, name: str, value: Value, operand: Operand) -> None:
        if value.tensor.dtype != operand.dtype:
            self.types[name] = value.tensor.dtype or ""
        if value.tensor.dtype == "bool":
            self.b.note("bool-as-uint8")

    def _input(self, name: str, x: Any) -> Value:
        b = self.b
        b.label, b.op = name, "input"
        value = Value(x._replace(shape=tuple(map(b.c.facts.simplify, x.shape))), name)
        try:
            if not x.ranked:
                raise Blocked(
                    *(
                        ("non-tensor-value", "it is not a tensor")
                        if x.container
                        else ("symbolic-dim", "its rank is not declared")
                    )
                )
            operand = b.input(name, b.type_of(x._replace(data=True)), value.tensor.shape)
        except (Blocked, ShapeError) as error:
            value.operand = self._guarded(
                value, error if isinstance(error, Blocked) else Blocked("size-limit", str(error))
            )
            return value
        self._note_type(name, value, operand)
        if name in self.shapes.pinned_values:
            value.weight = Weight.of(self.shapes.pinned_values[name])
        else:
            value.operand = operand
        if symbols_of(*operand.dims):
            b.note("symbolic-dim", operand, "named sizes" if b.proposal else "one graph for each set of sizes")
        if b.proposal and any(not isinstance(size, int) and size.name is None for size in operand.dims):
            b.note("name-is-constraint", operand, "the formula as an opaque name")
        return value

    def _output(self, name: str, value: Value) -> Operand:
        b = self.b
        b.label, b.op = name, "output"
        try:
            x = self.walk.operand(value)
        except Blocked as blocked:
            return self._guarded(value, blocked)
        self._note_type(name, value, x)
        if symbols_of(*x.dims):
            b.note("output-allocation", x, "describe() and computeShapes() give the sizes to allocate")
        if 0 not in x.dims and (x.node is None or x.node.op == "constant" or x in self.outputs.values()):
            b.note("passthrough-output")
            copy = (
                ("identity", {}) if not b.limits.refusal("identity", "input", x) else ("reshape", {"newShape": x.dims})
            )
            (x,) = b.add_node(b.check(copy[0], {"input": x, **copy[1]}, name))
        return x

    def _note_whole_graph(self) -> None:
        b, body = self.b, self.model.body
        used = {operand for node in self.nodes for operand in node.operands}
        for name, operand in b.inputs.items():
            if operand not in used:
                b.label, b.op = name, "input"
                b.note("unused-input")
        b.label, b.op = "", "graph"
        names = [*body.inputs, *body.initializers, *[name for node in body.nodes for name in node.outputs if name]]
        odd = [name for name in names if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]
        stored = [x for x in used if x.key is not None]
        inline = [x for x in used if x.weight is not None and x.key is None]
        defaults = [name for name in body.inputs if name in body.initializers and name not in b.inputs]
        dtype = next((x.dtype for x in self.outputs.values()), "float32")
        b.note("type-name", f"types such as {dtype.removesuffix('32' * (dtype == 'float32')).upper()}", f'"{dtype}"')
        for kind, found, onnx, webnn in (
            (
                "value-name",
                odd,
                f"{len(odd)} names such as {odd[0] if odd else ''}",
                "identifiers, with the node's name as label",
            ),
            ("weight-storage", stored, "", f"{len(stored)} constants in the weights file"),
            ("inline-constant", inline, "", f"{len(inline)} constants as base64 that the module decodes"),
            ("default-input", defaults, f"{len(defaults)} initializers that are also inputs", ""),
        ):
            if found:
                b.note(kind, onnx, webnn)

    def blocker(self, node: Node) -> Blocker | None:
        """Why a node of the lowered graph cannot run on the target, if it cannot."""
        b = self.b
        if node.is_placeholder:
            return self.walk.blockers.get(node)
        if b.literal and node.outputs[0].tensor.known:
            return None
        leaves = [("input" if x.weight is None else "constant", x) for x in node.operands if x.node is None]
        ends = leaves + [("output", x) for x in node.outputs if x in self.outputs.values()]
        objection = b.limits.objection(node) or next(
            filter(None, (b.limits.refusal(role, "", x) for role, x in ends)), None
        )
        if objection and not any(
            x.node and x.node.is_placeholder and x.node not in self.walk.blockers for x in node.operands
        ):
            return Blocker(objection[0], node.label, node.op, objection[1])
        for name, size in node.formulas.items() if b.proposal and node.op in ("gru", "lstm") else ():
            reason = f"the proposal keeps {name} a number, but here it is {size}"
            return Blocker("still-static", node.label, node.op, reason)
        return None

    def graph(self) -> Graph:
        b = self.b
        records = b.mismatches(self.nodes)
        if self.blockers:
            raise conversion_error(self.model.name, self.blockers, records)
        graph = b.build(self.outputs, name=self.model.name)
        pinned = {name: array.tolist() for name, array in self.shapes.pinned_values.items()}
        graph.provenance = Provenance(True, tuple(records), self.types, pinned)
        operands = [*graph.inputs.values(), *graph.outputs.values(), *[x for node in graph.nodes for x in node.outputs]]
        if all(b.facts.at_least(size, 1) for size in {size for x in operands for size in x.dims}):
            graph.settings = dataclasses.replace(graph.settings, empty_tensors=False)
        return make_dynamic(graph) if b.proposal else graph

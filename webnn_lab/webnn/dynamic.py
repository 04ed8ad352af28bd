"""Rewrites a graph whose options hold formulas into the proposal's operators, fed by shared shape chains."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from webnn_lab.errors import ConversionError
from webnn_lab.symbolic import reals
from webnn_lab.symbolic.expr import Atom, Expr, Size, product, symbol, symbols_of
from webnn_lab.symbolic.text import find_remainder
from webnn_lab.symbolic.walk import Walker
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Mismatch, Node, Operand
from webnn_lab.webnn.operators import OPERATORS
from webnn_lab.webnn.replay import ONNX_SHAPE_OPERATORS, Replay

_SAME_NAME = {
    "eq": "equal",
    "ne": "notEqual",
    "ge": "greaterOrEqual",
    "and": "logicalAnd",
    "or": "logicalOr",
    "round": "roundEven",
}


class Chains(Walker):
    """Computes formulas as one-element int64 operands. Nothing is computed twice."""

    def __init__(self, b: Builder) -> None:
        super().__init__()
        self.b = b
        self.sources: dict[Size, tuple[Operand, int]] = {}
        """Where a size can simply be read: an input's axis."""
        for operand in b.inputs.values():
            for axis, size in enumerate(operand.dims):
                self.sources.setdefault(size, (operand, axis))
        self.op = functools.cache(self._op)
        self.numbers = functools.cache(lambda values, dtype: b.constant(np.array(values, dtype), name="sizes"))

    def _op(self, op: str, *args: Any) -> Operand:
        result: Operand = getattr(self.b, op)(*args, label="shape chain")
        return result

    def read(self, size: Size) -> Operand:
        if size not in self.sources:
            raise ConversionError(f"No input has the size {size} on an axis of its own, so no shape() can read it.")
        operand, axis = self.sources[size]
        shape = self.op("shape", operand)
        return shape if operand.rank == 1 else self.op("slice", shape, (axis,), (1,))

    def symbol(self, name: str) -> Operand:
        return self.op("cast", self.read(symbol(name)), "int64")

    def constant(self, number: Any) -> Operand:
        result: Operand = self.numbers((number,), "float32" if isinstance(number, float) else "int64")
        return result

    def polynomial(self, size: Expr) -> Operand:
        if (found := find_remainder(size)) and found.factor == 1:
            rest = self.op("modulusFloor", self(found.top), self(found.divisor))
            return rest if found.rest == 0 else self.op("add", rest, self(found.rest))
        result = None
        for monomial, c in sorted(size.terms, key=lambda term: (term[1] < 0, not term[0])):
            scale = c if result is None else abs(c)
            factors = [self.done[atom] for atom in monomial] + [self.constant(scale)] * (scale != 1 or not monomial)
            term = functools.reduce(functools.partial(self.op, "mul"), factors)
            result = term if result is None else self.op("add" if c > 0 else "sub", result, term)
        assert isinstance(result, Operand)
        return result

    def apply(self, atom: Atom, args: list[Operand]) -> Operand:
        if isinstance(atom, reals.Real):
            # WebNN has no float64. Where one is asked for, float32 could round the other way.
            if atom.bits == 64:
                raise ConversionError(
                    f"The size {atom} is computed in float64, which the proposal lacks. Pin the sizes."
                )
            dtype = f"float{atom.bits}"
            args = [arg if arg.dtype == dtype else self.op("cast", arg, dtype) for arg in args]
            return (
                args[0] if atom.operation == "cast" else self.op(_SAME_NAME.get(atom.operation, atom.operation), *args)
            )
        match atom.op:
            case "named":
                return args[0]
            case "trunc":
                return self.op("cast", args[0], "int64")
            case "select":
                return self.op("where", *args)
            case "floordiv":
                x, d = atom.args
                top, bottom = args
                if isinstance(d, Expr) and not self.b.facts.at_least(d, 1):  # both arms of a where are computed
                    bottom = self.op("where", self.op("equal", bottom, self.constant(0)), self.constant(1), bottom)
                if not (self.b.facts.at_least(x, 0) and self.b.facts.at_least(d, 0)):  # div rounds toward zero
                    top = self.op("sub", top, self.op("modulusFloor", top, bottom))
                return self.op("div", top, bottom)
            case "eq" | "ne" | "ge":
                args = [args[0], self.constant(0)]
        return functools.reduce(functools.partial(self.op, _SAME_NAME.get(atom.op, atom.op)), args)

    def vector(self, sizes: Sequence[Size], dtype: str = "uint32") -> Operand:
        """Sizes as one operand. One that is only passed on never leaves uint32."""
        sizes = tuple(sizes)
        whole = next((x for x in self.b.inputs.values() if x.dims == sizes), None)
        if whole is not None and symbols_of(*sizes):
            return self._as(self.op("shape", whole), dtype)
        parts: list[Any] = []
        for size in sizes:
            if isinstance(size, Expr):
                parts.append(self._as(self.read(size) if size in self.sources else self(size), dtype))
            else:
                parts.append((*parts.pop(), size) if parts and isinstance(parts[-1], tuple) else (size,))
        operands = tuple(self.numbers(part, dtype) if isinstance(part, tuple) else part for part in parts)
        return operands[0] if len(operands) == 1 else self.op("concat", operands, 0)

    def _as(self, operand: Operand, dtype: str) -> Operand:
        return operand if operand.dtype == dtype else self.op("cast", operand, dtype)


class _Dynamic(Replay):
    def __init__(self, graph: Graph, keep_static_options: bool) -> None:
        b = Builder(empty_tensors=graph.settings.empty_tensors, max_bytes=graph.settings.max_bytes)
        b.facts.adopt(graph.facts)
        b.aliases = graph.constraints.aliases
        super().__init__(graph, b)
        self.chains = Chains(b)
        self.keep_static_options = keep_static_options
        self.lacking: list[Node] = []
        self.mismatches: list[Mismatch] = []

    def node(self, node: Node, args: dict[str, Any]) -> list[Operand]:
        if not node.has_formulas:
            return super().node(node, args)
        before = len(self.b.nodes)
        if node.op == "constant":
            outputs, kind = [self._constant(node)], "shape-as-data"
        elif node.op == "pad" and node["mode"] == "constant" and node["value"] != 0:
            outputs, kind = [self._filled_pad(node, args)], "dynamic-pad-mode"
        elif f"{node.op}Dynamic" in OPERATORS and node.args.get("mode", "constant") not in ("edge", "reflection"):
            outputs, kind = self._twin(node, args), "operand-to-option"
        else:
            self.lacking += [] if self.keep_static_options else [node]
            return super().node(node, args)
        added = self.b.nodes[before:]
        if any(new.op == "cast" for new in added):
            self._note("shape-type", node, "int64 sizes", "shape() is uint32, cast to compute and back", 0)
        if beyond := sorted({new.op for new in added[:-1]} - ONNX_SHAPE_OPERATORS):
            self._note("shape-chain-operator", node, "a computed size", f"a chain with {', '.join(beyond)}", 0)
        self._note(
            kind,
            node,
            "sizes known at run time",
            f"{added[-1].op if added else 'a shared chain'}",
            max(len(added) - 1, 0),
        )
        return outputs

    def _note(self, kind: str, node: Node, onnx: str, webnn: str, added: int) -> None:
        self.mismatches.append(Mismatch(kind, node.label, node.op, onnx, webnn, added, "conditional"))

    def _constant(self, node: Node) -> Operand:
        chains, dtype, shape = self.chains, node["dataType"], node["shape"]
        if node["values"] is not None:
            flat = chains._as(chains.vector(node["values"], "int64"), dtype)
            return flat if len(shape) == 1 else chains.op("reshape", flat, shape)
        start, step = node["start"], node["step"]
        ends = [chains(start), chains(start + step * shape[0]), chains(step)]
        return chains._as(chains.op("range", *[chains.op("reshape", end, ()) for end in ends]), dtype)

    def _twin(self, node: Node, args: dict[str, Any]) -> list[Operand]:
        if node.op == "reshape" and (result := self._regrouped(node, args["input"])):
            return [result]
        dynamic = OPERATORS[f"{node.op}Dynamic"].parameters
        operands = {
            n: self.chains.vector(v)
            for n, v in args.items()
            if n in dynamic and dynamic[n].kind == "operand" and n != "input"
        }
        return self.b.emit(f"{node.op}Dynamic", {n: v for n, v in args.items() if n in dynamic} | operands, node.label)

    def _regrouped(self, node: Node, x: Operand) -> Operand | None:
        """A reshape that needs no chain."""
        old, new = x.dims, node["newShape"]
        if (axes := _ones_added(old, new)) is not None:
            return self.b.unsqueeze(x, axes, label=node.label)
        if (axes := _ones_added(new, old)) is not None:
            return self.b.squeeze(x, axes=axes, label=node.label)
        for axis in range(x.rank + 1) if len(new) == 2 else ():
            if product(old[:axis]) == new[0] and self.b.facts.at_least(new[0], 1):
                return self.b.reshapeTo2d(x, axis=axis, label=node.label)
        return None

    def _filled_pad(self, node: Node, args: dict[str, Any]) -> Operand:
        """padDynamic only fills with zeros, so a padded mask says where the value goes."""
        b, x = self.b, args["input"]
        amounts = [self.chains.vector(node[name]) for name in ("beginningPadding", "endingPadding")]
        inside = b.padDynamic(b.expandDynamic(b.constant(1, "uint8"), b.shape(x)), *amounts)
        return b.where(inside, b.padDynamic(x, *amounts), b.constant(node["value"], x.dtype), label=node.label)


def _ones_added(short: Sequence[Size], long: Sequence[Size]) -> list[int] | None:
    """The axes of size 1 that turn one shape into the other, if that is the only difference."""
    rest, axes = list(short), []
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            rest.pop(0)
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest or not axes else axes


def make_dynamic(graph: Graph, keep_static_options: bool = False) -> Graph:
    """The graph with no formula left in an option. One that the proposal keeps static is an error, unless kept."""
    rewrite = _Dynamic(graph, keep_static_options)
    result = rewrite.build()
    if rewrite.lacking:
        lines = [
            f"  {node.label}: {node.op} needs {name} = {value}"
            for node in rewrite.lacking
            for name, value in node.args.items()
            if symbols_of(*(value if isinstance(value, tuple) else [value]))
        ]
        advice = 'The proposal lacks a dynamic form of these options. Pin the sizes, or use target="spec".'
        raise ConversionError("\n".join([advice, *lines]))
    mismatches = graph.provenance.mismatches + tuple(rewrite.mismatches)
    result.provenance = dataclasses.replace(graph.provenance, mismatches=mismatches)
    result.target = "proposal"
    return result

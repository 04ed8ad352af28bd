"""Making dynamic: options that hold formulas become the proposal's operators, fed by shared shape chains."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from webnn_lab.base.errors import ConversionError
from webnn_lab.passes.chains import Chains
from webnn_lab.passes.plain import on_both_forms
from webnn_lab.passes.rewrite import Replacement, Rewrite
from webnn_lab.symbolic.expr import Size, product
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.interpreter import ONNX_SHAPE_OPERATORS
from webnn_lab.webnn.mismatches import MismatchKind
from webnn_lab.webnn.nodes import Node, Operand
from webnn_lab.webnn.operators import OPERATORS

_TWINS = {operator.twin: operator for operator in OPERATORS.values() if operator.twin}


def make_dynamic(graph: Graph, keep_static_options: bool = False) -> Graph:
    """The graph with no formula left in an option. One that the proposal keeps static is an error, unless kept."""
    return on_both_forms(graph, lambda form: _with_chains(form, keep_static_options))


def _with_chains(graph: Graph, keep_static_options: bool) -> Graph:
    lacking = [node for node in graph.nodes if node.has_formulas and not _has_dynamic_form(node)]
    if lacking and not keep_static_options:
        lines = [
            f"  {node.label}: {node.op} needs {name} = {value}"
            for node in lacking
            for name, value in node.formulas.items()
        ]
        advice = 'The proposal lacks a dynamic form of these options. Pin the sizes, or use target="spec".'
        raise ConversionError("\n".join([advice, *lines]))
    b = Rewrite(graph)
    chains = Chains(b)
    return replace(b.run(lambda b, node: _dynamic(b, chains, node)), target="proposal")


def _has_dynamic_form(node: Node) -> bool:
    if node.op == "pad":
        return bool(node["mode"] == "constant")
    return node.op == "constant" or node.op in _TWINS


def _dynamic(b: Rewrite, chains: Chains, node: Node) -> Replacement:
    if not node.has_formulas or not _has_dynamic_form(node):
        return None

    def note(kind: MismatchKind, webnn: str) -> None:
        b.note(kind, "sizes known at run time", webnn, "conditional")

    first = len(b.nodes)
    outputs: Replacement
    if node.op == "constant":
        note("shape-as-data", "range" if node["values"] is None else "a shape chain")
        outputs = _constant(chains, node)
    elif node.op == "pad" and node["value"] != 0:
        note("dynamic-pad-mode", "padDynamic, and where for the value")
        outputs = _filled_pad(b, chains, node)
    elif node.op == "reshape" and (regrouping := _regrouping(b, node)):
        op, options = regrouping
        note("operand-to-option", op)
        outputs = b.emit(op, {"input": node["input"], **options})
    else:
        note("operand-to-option", _TWINS[node.op].name)
        outputs = _twin(b, chains, node)
    added = [new.op for new in b.nodes[first:]]
    if "cast" in added:
        b.note("shape-type", "int64 sizes", "shape() is uint32, cast to compute and back", "conditional")
    if beyond := sorted(set(added[:-1]) - ONNX_SHAPE_OPERATORS):
        b.note("shape-chain-operator", "a computed size", f"a chain with {', '.join(beyond)}", "conditional")
    return outputs


def _constant(chains: Chains, node: Node) -> Operand:
    dtype, shape = node["dataType"], node["shape"]
    if node["values"] is not None:
        flat = chains.as_type(chains.vector(node["values"], "int64"), dtype)
        return flat if len(shape) == 1 else chains.op("reshape", flat, shape)
    start, step = node["start"], node["step"]
    ends = [chains(start), chains(start + step * shape[0]), chains(step)]
    return chains.as_type(chains.op("range", *[chains.op("reshape", end, ()) for end in ends]), dtype)


def _twin(b: Rewrite, chains: Chains, node: Node) -> list[Operand]:
    twin = _TWINS[node.op]
    args = {name: value for name, value in node.args.items() if name in twin.parameters}
    for name, value in args.items():
        if twin.parameters[name].kind == "operand" and name != "input":
            args[name] = chains.vector(value)
    return b.emit(twin.name, args)


def _regrouping(b: Rewrite, node: Node) -> tuple[str, dict[str, list[int] | int]] | None:
    """The operator and the options of a reshape that needs no chain."""
    old, new = node["input"].dims, node["newShape"]
    if (axes := _ones_added(old, new)) is not None:
        return "unsqueeze", {"axes": axes}
    if (axes := _ones_added(new, old)) is not None:
        return "squeeze", {"axes": axes}
    if len(new) == 2:
        for axis in range(len(old) + 1):
            if product(old[:axis]) == new[0] and b.facts.at_least(new[0], 1):
                return "reshapeTo2d", {"axis": axis}
    return None


def _filled_pad(b: Rewrite, chains: Chains, node: Node) -> Operand:
    """padDynamic only fills with zeros, so a padded mask says where the value goes."""
    x = node["input"]
    amounts = [chains.vector(node[name]) for name in ("beginningPadding", "endingPadding")]
    inside = b.padDynamic(b.expandDynamic(b.constant(1, "uint8"), b.shape(x)), *amounts)
    return b.where(inside, b.padDynamic(x, *amounts), b.constant(node["value"], x.dtype))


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

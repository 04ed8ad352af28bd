"""Questions about shape chains and the values on them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from webnn_lab.base.text import clip
from webnn_lab.evidence.chains import SIZE_INPUTS, size_operands
from webnn_lab.evidence.folding import shape_nodes
from webnn_lab.evidence.study import UINT32_MAX, Figures, Study, question
from webnn_lab.evidence.witnesses import Point
from webnn_lab.models import nodes
from webnn_lab.symbolic.expr import Expr, Size
from webnn_lab.symbolic.logic import Truth, all_of, gt, lt
from webnn_lab.symbolic.tensor import Tensor, is_integer
from webnn_lab.symbolic.text import sizes_text
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.interpreter import chain as chain_to
from webnn_lab.webnn.interpreter import shape_operands
from webnn_lab.webnn.nodes import Node


def _chain_nodes(graph: Graph, consumers: Iterable[Node] | None = None) -> list[Node]:
    takers = graph.nodes if consumers is None else consumers
    return chain_to(graph, [x for node in takers for x in shape_operands(node).values()])


def _inventory(style: str, steps: list[tuple[str, Tensor]] | None) -> Figures:
    figures = {
        "nodes": len(steps or ()),
        "operators": sorted({op for op, _ in steps or ()}),
        "types": sorted({x.dtype or "unknown" for _, x in steps or ()}),
        "longest_vector": max((len(x.value or ()) for _, x in steps or ()), default=0),
    }
    return {f"{style}_{name}": None if steps is None else value for name, value in figures.items()}


@question(1, "Which operators must a shape interpreter have?")
def interpreter(study: Study) -> Figures:
    """The nodes, operators, types and longest vector on the chains that carry an open size. `exported` is the ONNX
    model. `minimal` is our conversion for the proposal, and is unknown if the model does not convert.
    """
    exported = {step.node: (step.op, step.result) for chain in study.chains for step in chain.steps}
    graph = study.graph()
    minimal = [(node.op, node.outputs[0].tensor) for node in _chain_nodes(graph)] if graph else None
    return _inventory("exported", list(exported.values())) | _inventory("minimal", minimal)


def _integers(study: Study, x: Tensor) -> list[Size]:
    return [v for v in study.values(x.value) if isinstance(v, int | Expr)] if is_integer(x.dtype) else []


def _exported_values(study: Study) -> Iterator[tuple[Size, str, Truth]]:
    for chain in study.chains:
        for step in chain.steps:
            assert isinstance(step.node, nodes.Node)
            when = study.when(step.node.outputs[0])
            yield from ((v, step.node.name, when) for v in _integers(study, step.result))
    for node, operand, name in size_operands(study.shapes):
        if operand not in ("axes", "steps", "k") and study.shapes[node.inputs[0]].kind != "static":
            yield from ((v, node.name, study.when(name)) for v in _integers(study, study.shapes.tensors[name]))


def _minimal_values(study: Study, graph: Graph) -> Iterator[tuple[Size, str, Truth]]:
    for node in _chain_nodes(graph):
        for x in node.outputs + (node.operands if node.op != "shape" else ()):
            yield from ((v, node.op, True) for v in _integers(study, x.tensor))


def _fit(study: Study, value: Size, when: Truth, largest: list[Point]) -> tuple[str, Point | None]:
    if isinstance(value, int):
        if not -(2**31) <= value <= UINT32_MAX:
            return "sentinel", None
        return "negative constant" if value < 0 else "fits", None
    signed = not study.shapes.facts.at_least(value, 0)
    for verdict, cond in (("negative", signed and lt(value, 0)), ("overflow", gt(value, UINT32_MAX))):
        if point := study.witnesses.find(all_of(when, cond), largest):
            return verdict, point
    return "undecided" if signed or not value.symbols <= {*study.shapes.symbols} else "fits", None


@question(2, "Is uint32 enough?")
def uint32(study: Study) -> Figures:
    """Counts of different integers on the chains, and in constant size operands of nodes with an open input. A
    `sentinel` is a constant beyond 32 bits. A formula that goes `negative` or into `overflow` is listed in `values`
    with sizes that show it, and every formula with its bounds. Overflow is looked for up to the sizes at which a
    tensor passes WebNN's limit, one size at a time; "fits" means never negative, and no overflow there.
    """
    largest = [pair[0] for size in study.witnesses.free if (pair := study.crossing(size, "elements"))]
    graph, rows = study.graph(), []
    for style, values in (
        ("exported", _exported_values(study)),
        ("minimal", _minimal_values(study, graph) if graph else ()),
    ):
        for (value, when), place in {(v, when): place for v, place, when in reversed(list(values))}.items():
            verdict, point = _fit(study, value, when, largest)
            if verdict != "fits" or isinstance(value, Expr):
                ends = study.shapes.facts.intervals.tight(value) if isinstance(value, Expr) else (math.inf, math.inf)
                low, high = (None if math.isinf(end) else end for end in ends)
                row = {"style": style, "verdict": verdict, "value": clip(value, 120), "node": place}
                rows.append(row | {"min": low, "max": high, "sizes": sizes_text(point or {})})
    counts = Counter((row["style"], row["verdict"]) for row in rows)
    verdicts = ("negative constant", "sentinel", "negative", "overflow", "undecided")
    misfits = sum(counts["minimal", verdict] for verdict in verdicts[:-1])
    figures: Figures = {verdict.replace(" ", "_"): counts["exported", verdict] for verdict in verdicts}
    return figures | {"minimal_outside_uint32": graph and misfits, "values": rows}


@question(9, "What does leaving out 0 and -1 cost?")
def sentinels(study: Study) -> Figures:
    """The Reshape nodes with an open input or target, and how many have a 0 that copies or a -1. `general_nodes` counts
    the WebNN nodes for them, chains included, under the explainer's general lowering; `resolved_nodes` with both
    resolved by our formulas. The last two figures are the whole graphs; the resolved one is also fused.
    """
    shapes = study.shapes
    reshapes = [node for node in study.nodes if node.op == "Reshape" and len(node.inputs) > 1]
    reshapes = [n for n in reshapes if shapes[n.inputs[0]].kind != "static" or study.is_open(n.inputs[1])]
    targets = [study.values(shapes.tensors[node.inputs[1]].value) for node in reshapes]
    labels = {node.name for node in reshapes}

    def cost(graph: Graph) -> int:
        own = [node for node in graph.nodes if node.label in labels]
        return len({*own, *_chain_nodes(graph, own)})

    general, resolved = study.graph("literal"), study.graph()
    return {
        "reshapes": len(reshapes),
        "with_zero": sum(0 in target and not n.attributes.get("allowzero") for n, target in zip(reshapes, targets)),
        "with_minus_one": sum(-1 in target for target in targets),
        "general_nodes": general and cost(general),
        "resolved_nodes": resolved and cost(resolved),
        "general_graph": general and len(general.nodes),
        "resolved_graph": resolved and len(resolved.nodes),
    }


@question(11, "Should shapes have their own type?")
def shape_type(study: Study) -> Figures:
    """Of the small tensors that are computed from open sizes, how many lead to a size operand, how many to an operator
    on tensor data, and how many to `both`. `receivers` are those operators. `ranges` counts Range nodes with an open
    start or limit, which make data from a size by design and are not among the receivers.
    """
    shapes = study.shapes
    small = {name for node in shape_nodes(shapes) for name in node.outputs if name in shapes}
    small = {name for name in small if shapes.tensors[name].known and study.is_open(name)}
    as_size: set[str] = set()
    as_data = small & set(shapes.model.outputs)
    receivers: set[str] = set()
    for node in reversed(study.nodes):
        for index, name in enumerate(node.inputs):
            if name not in small or node.op in ("Shape", "Size", "If"):
                continue
            takes_size = index in SIZE_INPUTS.get(node.op, {})
            if takes_size or not as_size.isdisjoint(node.outputs):
                as_size.add(name)
            enters_data = not takes_size and not all(shapes.tensors[n].known for n in node.outputs if n)
            if enters_data or (not takes_size and not as_data.isdisjoint(node.outputs)):
                as_data.add(name)
            if enters_data:
                receivers.add(node.op)
    figures: Figures = {"values": len(small), "as_size": len(as_size), "as_data": len(as_data)}
    ranges = sum(node.op == "Range" and not small.isdisjoint(node.inputs) for node in study.nodes)
    return figures | {"both": len(as_size & as_data), "ranges": ranges, "receivers": sorted(receivers)}

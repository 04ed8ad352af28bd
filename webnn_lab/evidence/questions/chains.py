"""Questions about shape chains and the values on them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias, get_args

from webnn_lab.analysis.chains import BASIC_OPERATORS
from webnn_lab.analysis.find_sizes import UINT32_MAX, SizePoint
from webnn_lab.analysis.view import SIZE_INPUTS, Vertex
from webnn_lab.base.text import clip
from webnn_lab.evidence.model_analysis import Figures, Study, question
from webnn_lab.evidence.optimized import shape_nodes
from webnn_lab.lowering.convert import ChainStyle
from webnn_lab.models import model as nodes
from webnn_lab.symbolic.expr import Expr, Size
from webnn_lab.symbolic.logic import Truth, all_of, gt, lt
from webnn_lab.symbolic.tensor import Tensor, is_integer
from webnn_lab.symbolic.text import sizes_text
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.interpreter import chain as chain_to
from webnn_lab.webnn.interpreter import shape_operands
from webnn_lab.webnn.nodes import Node

Fit: TypeAlias = Literal["negative constant", "sentinel", "negative", "overflow", "undecided", "fits"]


def chain_nodes(graph: Graph, consumers: Iterable[Node] | None = None) -> list[Node]:
    takers = graph.nodes if consumers is None else consumers
    return chain_to(graph, [x for node in takers for x in shape_operands(node).values()])


def operator_needed(node: Node) -> str:
    """Our lowering writes every squeeze and unsqueeze of a small vector as a reshape, which they do not need."""
    if node.op == "reshape":
        before, after = node["input"].dims, node.outputs[0].dims
        if [size for size in before if size != 1] == [size for size in after if size != 1]:
            return "unsqueeze" if len(after) > len(before) else "squeeze"
    return node.op


def _inventory(prefix: str, steps: list[tuple[str, Tensor]] | None) -> Figures:
    if steps is None:
        return dict.fromkeys(_inventory(prefix, []))
    return {
        f"{prefix}nodes": len(steps),
        f"{prefix}operators": sorted({op for op, _ in steps}),
        f"{prefix}types": sorted({x.dtype or "unknown" for _, x in steps}),
        f"{prefix}longest_vector": max((len(x.value or ()) for _, x in steps), default=0),
    }


def _inventories(study: Study, prefix: str, steps: list[Vertex], style: ChainStyle) -> Figures:
    """Of some of the model's nodes, and of the chains in its graph for the proposal."""
    graph = study.graph(style)
    in_model = [(node.op, study.shapes.tensors[node.outputs[0]]) for node in steps]
    in_graph = [(operator_needed(node), node.outputs[0].tensor) for node in chain_nodes(graph)] if graph else None
    return _inventory(prefix, in_model) | _inventory(f"{style}_", in_graph)


def _optimized_operators(study: Study) -> Figures:
    steps = study.chain_steps
    beyond = [node.outputs[0] for node in steps if node.op not in BASIC_OPERATORS and study.is_dynamic(node.outputs[0])]
    beyond = [name for name in beyond if study.shapes.producers[name].op != "Reshape"] or beyond
    return _inventories(study, "", steps, "literal") | {"example": study.example((name, None) for name in beyond)}


def _listed(*prefixes: str) -> str:
    return " ".join(name for prefix in prefixes for name in _inventory(prefix, None))


@question(
    1,
    "Which operators must a shape interpreter have?",
    {"measured": _listed("", "exported_"), "modelled": _listed("minimal_", "literal_")},
    _optimized_operators,
)
def interpreter(study: Study) -> Figures:
    """The nodes, operators, types and longest vector on the chains that carry a dynamic size. `exported` is the file,
    without the steps that work on numbers alone. `optimized` is all that onnxruntime leaves on those chains. The others
    are WebNN chains, and unknown if the model does not convert: `optimized_literal` lowers that graph node by node, as
    the explainer does, and `minimal` computes each size from our formula for it.
    """
    steps = [node for node in study.chain_steps if any(map(study.is_dynamic, [*node.arguments, *node.outputs]))]
    return _inventories(study, "exported_", steps, "minimal")


class ChainValue(NamedTuple):
    value: Size
    node: str
    tensor: str
    when: Truth


def _integers(study: Study, x: Tensor) -> list[Size]:
    return [v for v in study.values(x) if isinstance(v, int | Expr)] if is_integer(x.dtype) else []


def model_values(study: Study) -> Iterator[ChainValue]:
    """The integers on a model's chains, and in the constant size operands of nodes with a dynamic input."""
    places = [(node.name, node.outputs[0]) for node in study.chain_steps]
    for user in study.view.nodes:
        for operand, name in user.size_operands.items():
            if operand not in ("axes", "steps", "k") and study.shapes[user.arguments[0]].kind != "static":
                places.append((user.name, name))
    for place, name in places:
        for value in _integers(study, study.shapes.tensors[name]):
            yield ChainValue(value, place, name, study.when(name))


def graph_values(study: Study, graph: Graph) -> Iterator[ChainValue]:
    for node in chain_nodes(graph):
        for x in node.outputs + (node.operands if node.op != "shape" else ()):
            place = node.origin.node if node.origin else node.op
            yield from (ChainValue(value, place, "", True) for value in _integers(study, x.tensor))


def different(values: Iterable[ChainValue]) -> list[ChainValue]:
    """Each value at the first place where it occurs."""
    found: dict[tuple[Size, Truth], ChainValue] = {}
    for each in values:
        found.setdefault((each.value, each.when), each)
    return list(found.values())


def fit(study: Study, each: ChainValue, low: int = 0, high: int = UINT32_MAX) -> tuple[Fit, SizePoint | None]:
    """Whether a value stays within a range, with sizes at which a formula does not."""
    value = each.value
    if isinstance(value, int):
        if not -(2**31) <= value <= UINT32_MAX:
            return "sentinel", None
        return "negative constant" if value < low else "fits", None
    signed = not study.shapes.facts.at_least(value, low)
    ways: dict[Fit, Truth] = {"negative": signed and lt(value, low), "overflow": gt(value, high)}
    for verdict, cond in ways.items():
        if point := study.finder.find(all_of(each.when, cond), study.largest):
            return verdict, point
    return "undecided" if signed or not value.symbols <= {*study.shapes.symbols} else "fits", None


class _Fitting:
    def __init__(self, study: Study, style: str, values: Iterable[ChainValue]) -> None:
        self.study, self.style = study, style
        self.found = [(each, *fit(study, each)) for each in different(values)]
        self.counts = Counter(verdict for _, verdict, _ in self.found)

    def figures(self) -> Figures:
        return {verdict.replace(" ", "_"): self.counts[verdict] for verdict in get_args(Fit) if verdict != "fits"}

    def rows(self) -> Iterator[Figures]:
        for (value, node, _, _), verdict, point in self.found:
            if verdict != "fits" or isinstance(value, Expr):
                ends = self.study.shapes.facts.intervals.tight(value) if isinstance(value, Expr) else (value, value)
                low, high = (None if math.isinf(end) or verdict == "sentinel" else end for end in ends)
                row = {"style": self.style, "verdict": verdict, "value": clip(value, 120), "node": node}
                shown = {"sizes": sizes_text(point or {}), "value_there": point and Evaluator(point)(value)}
                yield row | shown | {"min": low, "max": high}


def _optimized_fit(study: Study) -> Figures:
    fitting = _Fitting(study, "optimized", model_values(study))
    negative = [(each.tensor, point) for each, verdict, point in fitting.found if verdict == "negative"]
    return fitting.figures() | {"values": list(fitting.rows()), "example": study.example(negative)}


@question(
    2,
    "Is uint32 enough?",
    {
        "measured": "negative_constant sentinel",
        "found by search": "negative overflow undecided values",
        "modelled": "minimal_outside_uint32 minimal_undecided",
    },
    _optimized_fit,
)
def uint32(study: Study) -> Figures:
    """Counts of different integers on the chains, and in constant size operands of nodes with a dynamic input. A
    `negative_constant` is mostly Reshape's -1, and a `sentinel` is a constant beyond 32 bits; the proposal already has
    a framework resolve both. A formula that goes `negative` or into `overflow` is listed in `values` with sizes that
    show it and its `value_there`; `min` and `max` bound it at all sizes. Overflow is looked for up to the sizes at
    which a tensor passes WebNN's limit, one size at a time. The `minimal` figures are unknown if the model does not
    convert.
    """
    graph, exported = study.graph(), _Fitting(study, "exported", model_values(study))
    minimal = _Fitting(study, "minimal", graph_values(study, graph) if graph else ())
    return exported.figures() | {
        "minimal_outside_uint32": graph and len(minimal.found) - minimal.counts["fits"] - minimal.counts["undecided"],
        "minimal_undecided": graph and minimal.counts["undecided"],
        "values": [*exported.rows(), *minimal.rows()],
    }


class _Reshapes:
    """The Reshape nodes with a dynamic input or target."""

    def __init__(self, study: Study) -> None:
        shapes = study.shapes
        found = [node for node in study.nodes if node.op == "Reshape" and len(node.inputs) > 1]
        self.nodes = [n for n in found if shapes[n.inputs[0]].kind != "static" or study.is_dynamic(n.inputs[1])]
        targets = {node: study.values(node.inputs[1]) for node in self.nodes}
        self.zero = [n for n, target in targets.items() if 0 in target and not n.attributes.get("allowzero")]
        self.minus_one = [n for n, target in targets.items() if -1 in target]

    def figures(self) -> Figures:
        return {
            "reshapes": len(self.nodes),
            "with_zero": len(self.zero),
            "with_minus_one": len(self.minus_one),
            "with_either": len({*self.zero, *self.minus_one}),
        }

    def own(self, graph: Graph) -> list[Node]:
        names = {node.name for node in self.nodes}
        return [node for node in graph.nodes if node.label in names]

    def with_chains(self, graph: Graph) -> int:
        return len({*self.own(graph), *chain_nodes(graph, self.own(graph))})


def _optimized_sentinels(study: Study) -> Figures:
    reshapes, general = _Reshapes(study), study.graph("literal")
    example = study.example((node.outputs[0], None) for node in reshapes.zero or reshapes.minus_one)
    return reshapes.figures() | {"own_nodes": general and len(reshapes.own(general)), "example": example}


@question(
    9,
    "What does leaving out 0 and -1 cost?",
    {
        "measured": "reshapes with_zero with_minus_one with_either",
        "modelled": "own_nodes general_nodes resolved_nodes general_graph resolved_graph",
    },
    _optimized_sentinels,
)
def sentinels(study: Study) -> Figures:
    """The Reshape nodes with a dynamic input or target, and how many have a 0 that copies, a -1, or either.
    `optimized_own_nodes` counts the WebNN nodes that the explainer's general lowering writes for those Reshapes alone.
    `general_nodes` is that for the file, with the exporter's chains added, and `resolved_nodes` is for our shared
    chains, so the two do not isolate the cost. The last two figures are the whole graphs; the resolved one is also
    fused.
    """
    reshapes, resolved = _Reshapes(study), study.graph()
    general = resolved and study.graph("literal")
    return reshapes.figures() | {
        "general_nodes": general and reshapes.with_chains(general),
        "resolved_nodes": resolved and reshapes.with_chains(resolved),
        "general_graph": general and len(general.nodes),
        "resolved_graph": resolved and len(resolved.nodes),
    }


def _uses(study: Study) -> tuple[Figures, list[nodes.Node]]:
    """The figures, and the nodes at which a value from shapes meets tensor data."""
    shapes = study.shapes
    small = {name for node in shape_nodes(shapes) for name in node.outputs if name in shapes}
    small = {name for name in small if shapes.tensors[name].known and study.is_dynamic(name)}
    as_size: set[str] = set()
    as_data = small & set(shapes.model.outputs)
    receivers: dict[nodes.Node, None] = {}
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
                receivers[node] = None
    figures = {
        "values": len(small),
        "as_size": len(as_size),
        "as_data": len(as_data),
        "both": len(as_size & as_data),
        "ranges": sum(node.op == "Range" and not small.isdisjoint(node.inputs) for node in study.nodes),
        "places": len(receivers),
        "receivers": sorted({node.op for node in receivers}),
    }
    return figures, list(reversed(receivers))


def _optimized_uses(study: Study) -> Figures:
    figures, receivers = _uses(study)
    return figures | {"example": study.example((node.outputs[0], None) for node in receivers)}


@question(
    11,
    "Should shapes have their own type?",
    {"measured": "values as_size as_data both ranges places receivers"},
    _optimized_uses,
)
def shape_type(study: Study) -> Figures:
    """Of the small tensors that are computed from dynamic sizes, how many lead to a size operand, how many to an
    operator on tensor data, and how many to `both`. `places` counts the nodes at which one meets tensor data, and
    `receivers` are their operators. `ranges` counts Range nodes with a dynamic start or limit, which make data from a
    size by design and are not among those.
    """
    return _uses(study)[0]

"""Questions about what single operators must be able to do."""

from __future__ import annotations

from collections import Counter
from typing import Literal, TypeAlias, get_args

from webnn_lab.analysis.find_sizes import SizePoint
from webnn_lab.base.text import clip
from webnn_lab.evidence.model_analysis import Figures, Study, question
from webnn_lab.models.model import Node
from webnn_lab.symbolic.expr import Expr
from webnn_lab.symbolic.logic import all_of, any_of, ne
from webnn_lab.symbolic.text import shape_text, sizes_text

Direction: TypeAlias = Literal["one_way", "two_way", "undecided"]


@question(
    7,
    "Are unranked operands needed?",
    {"measured": "squeezes without_axes", "proved": "rank_is_open unranked_tensors open_branches"},
)
def unranked(study: Study) -> Figures:
    """Squeeze nodes, those `without_axes`, and of these the ones whose input has a dynamic size that we cannot show to
    be above 1, so that the result's `rank_is_open`. `unranked_tensors` counts all tensors whose rank we do not know,
    for any reason. `open_branches` counts undecided If nodes, which is how exporters write some squeezes.
    """
    shapes = study.shapes
    squeezes = [node for node in study.nodes if node.op == "Squeeze"]
    bare = [
        node
        for node in squeezes
        if not node.attributes.get("axes") and not any(shapes[name].shape != (0,) for name in node.inputs[1:] if name)
    ]
    open_ranks = [n for n in bare if shapes[n.inputs[0]].shape is not None and shapes[n.outputs[0]].shape is None]
    return {
        "squeezes": len(squeezes),
        "without_axes": len(bare),
        "rank_is_open": len(open_ranks),
        "unranked_tensors": sum(shapes[name].kind == "unknown rank" for name in study.tensors),
        "open_branches": sum(node.op == "If" for node in study.nodes),
        "example": study.example((node.outputs[0], None) for node in [*open_ranks, *bare, *squeezes]),
    }


def direction(study: Study, node: Node) -> tuple[Direction, SizePoint | None]:
    """Of an Expand, with sizes at which it goes both ways, unless it always does."""
    result, target = study.shapes[node.outputs[0]].shape, study.shapes.tensors[node.inputs[1]]
    if result is None or not target.known:
        return "undecided", None
    sizes = study.values(target)
    differs = len(sizes) < len(result) or study.shapes.facts.simplify(any_of(*map(ne, sizes, result)))
    if isinstance(differs, bool):
        return "two_way" if differs else "one_way", None
    point = study.finder.find(all_of(study.when(node.outputs[0]), differs))
    return "two_way" if point else "undecided", point


def _expands(study: Study, with_example: bool = True) -> Figures:
    found = {node: direction(study, node) for node in study.nodes if node.op == "Expand"}
    two_way = {node: point for node, (way, point) in found.items() if way == "two_way"}
    counts, cases = Counter(way for way, _ in found.values()), dict[tuple[str, str], Figures]()
    for node, point in two_way.items():
        shown = study.shapes[node.inputs[0]].shape, study.values(node.inputs[1])
        given, target = (clip(shape_text(shape), 120) for shape in shown)
        when = sizes_text(point) if point else "always"
        cases.setdefault((given, target), {"node": node.name, "input": given, "target": target, "when": when})
    figures = {name: counts[name] for name in get_args(Direction)} | {"cases": list(cases.values())}
    if with_example:
        figures["example"] = study.example((node.outputs[0], point) for node, point in two_way.items())
    return figures


@question(
    8,
    "Must expand broadcast both ways?",
    {"proved": "one_way", "found by search": "two_way undecided cases"},
    _expands,
)
def expand(study: Study) -> Figures:
    """An Expand is `one_way` if its result provably has the target's shape, and `two_way` if at some valid sizes it has
    not. `cases` shows each different one of the second kind.
    """
    return _expands(study, with_example=False)


def _lacking(study: Study, node: Node) -> str:
    """What a node needs that the proposal's operator for it cannot take."""
    inputs, attributes = [*node.inputs, "", ""], node.attributes
    if node.op == "Pad" and study.is_dynamic(inputs[1]):
        filled = inputs[2] and study.shapes.tensors[inputs[2]].value not in ((0,), ())
        if attributes.get("mode", "constant") != "constant":
            return "pad_mode"
        return "pad_value" if filled else ""
    if node.op in ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"):
        steps = (study.shapes[inputs[0]].shape or (None, None))[attributes.get("layout", 0)]
        return "" if isinstance(steps, int) else "steps"
    if node.op == "Trilu" and study.is_dynamic(inputs[1]):
        return "diagonal"
    if attributes.get("auto_pad", "").startswith("SAME") and node.op != "ConvTranspose":
        sides = (study.shapes[inputs[0]].shape or ())[2:]
        rests = [study.shapes.facts.simplify(side % by) for side, by in zip(sides, attributes.get("strides", ()))]
        return "window_padding" if any(isinstance(rest, Expr) for rest in rests) else ""
    return ""


@question(
    12,
    "What can the proposal not say?",
    {"proved": "pad_mode pad_value steps diagonal window_padding", "modelled": "blockers"},
)
def unsayable(study: Study) -> Figures:
    """Nodes that need dynamic pads with a mode or a value other than 0, a dynamic number of recurrent `steps`, a
    dynamic `diagonal`, or SAME padding whose amount varies. All but `steps` have a workaround that takes more nodes.
    `blockers` lists what stops our conversion for the proposal, some of which is missing from WebNN as a whole or from
    our converter.
    """
    lacking = {node: need for node in study.nodes if (need := _lacking(study, node))}
    counts = Counter(lacking.values())
    example = study.example((next(filter(None, node.outputs)), None) for node in lacking)
    needs = ("pad_mode", "pad_value", "steps", "diagonal", "window_padding")
    return {name: counts[name] for name in needs} | {"blockers": study.blockers("minimal"), "example": example}

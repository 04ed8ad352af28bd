"""Works around the faults in how Chromium folds, cancels and fuses transposes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from webnn_lab.passes.builder_helpers import permutation_of
from webnn_lab.passes.chromium.requantising import RELAID
from webnn_lab.passes.rewrite import Replacement, Rewrite, rewrite
from webnn_lab.symbolic.tensor import is_float
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand

_MAY_DO_NOTHING = ("cast", "concat", "expand", "identity", "pad", "reshape", "reverse", "slice", "tile")


def _copy(b: Rewrite, x: Operand) -> Operand:
    """A concat of one operand does nothing, but Chromium's rewrites do not look past it."""
    return b.add_as_it_is(b.check("concat", {"inputs": [x], "axis": 0}))[0]


def _on_a_copy(b: Rewrite, node: Node) -> Replacement:
    return b.add_as_it_is(node.with_args(node.args | {"input": _copy(b, node["input"])}))


def _is_transposed_constant(x: Operand) -> bool:
    if not x.made_by("transpose") or not x.rank:
        return False
    while node := x.made_by("transpose", "reshape"):
        x = node["input"]
    return x.weight is not None or x.made_by("constant") is not None


def reshaped_constant(b: Rewrite, node: Node) -> Replacement:
    if not _is_transposed_constant(node["input"]):
        return None
    b.note_fault("transposed-constant")
    return _on_a_copy(b, node)


def _before_transposes(x: Operand) -> tuple[Operand, list[int]]:
    """The operand before any run of transposes, and the permutation that they come to."""
    order = list(range(len(x.shape or ())))
    while x.shape is not None and (node := x.made_by("transpose")):
        x, order = node["input"], [permutation_of(node)[axis] for axis in order]
    return x, order


def transposed_output(b: Rewrite, node: Node) -> Replacement:
    result = b.original.outputs[0]
    if not b.is_output(result) or not result.rank:
        return None
    source, order = _before_transposes(result)
    if order == sorted(order) and (source.node is None or source.made_by("constant")):
        b.note_fault("input-as-output")
    elif list(map(_before_transposes, b.graph.outputs.values())).count((source, order)) > 1:
        b.note_fault("merged-outputs")
    else:
        return None
    return _on_a_copy(b, node)


def _is_looked_past(node: Node) -> bool:
    """Chromium cancels the transposes round a region of such nodes."""
    return node.operator.elementwise or node.op in ("cast", "identity", "softmax")


def _reaches_a_transpose(start: Node, neighbours: Callable[[Node], Iterable[Node | None]]) -> bool:
    """Whether only element-wise work lies between a node and a transpose, ours or one that Chromium adds."""
    pending, seen = [start], {start}
    while pending:
        for node in filter(None, neighbours(pending.pop())):
            if node.op == "transpose" or node.op in RELAID:
                return True
            if node not in seen and _is_looked_past(node):
                seen.add(node)
                pending.append(node)
    return False


def enclosed_softmax(b: Rewrite, node: Node) -> Operand | None:
    if not _reaches_a_transpose(node, lambda each: [x.node for x in each.operands]):
        return None
    if not _reaches_a_transpose(node, lambda each: b.consumers(each.outputs[0])):
        return None
    b.note_fault("transposed-softmax")
    return b.softmax(_copy(b, node["input"]), node["axis"])


def _copied_from(x: Operand) -> set[tuple[Operand, tuple[int, ...]]]:
    """The operands that may be this very tensor once Chromium has dropped what does nothing, each in some order."""
    found, pending = set(), [(x, tuple(range(x.rank)))]
    while pending:
        x, order = pending.pop()
        if (x, order) in found or x.shape is None or x.rank != len(order):
            continue
        found.add((x, order))
        if node := x.made_by("transpose"):
            pending.append((node["input"], tuple(permutation_of(node)[axis] for axis in order)))
        elif x.node is not None and (x.node.operator.twin or x.node.op) in _MAY_DO_NOTHING:
            pending += [(operand, order) for operand in x.node.operands]
    return found


def product_with_itself(b: Rewrite, node: Node) -> Replacement:
    """The transpose may be one of Chromium's own, so this does not look for it."""
    left, right = node["a"], node["b"]
    if not is_float(left.dtype) or _copied_from(left).isdisjoint(_copied_from(right)):
        return None
    b.note_fault("squared-transpose")
    return b.matmul(left, b.mul(right, 1))


def computed_parameters(b: Rewrite, node: Node) -> Replacement:
    """Only a scale or a bias of several axes can come from a transpose."""
    given = {name: x for name in ("scale", "bias") if (x := node.args.get(name)) is not None and x.rank > 1}
    computed = {name: x for name, x in given.items() if x.node is not None and not x.made_by("constant", "mul")}
    if not computed:
        return None
    b.note_fault("relaid-scale")
    return b.add_as_it_is(node.with_args(node.args | {name: b.mul(x, 1) for name, x in computed.items()}))


def _may_be_alike(x: Operand, y: Operand) -> bool:
    if x.shape is None or y.shape is None:
        return True
    return x.rank == y.rank and not any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(x.dims, y.dims)
    )


def _closing_a_circle(graph: Graph) -> set[Node]:
    """The transposes that may lead from a region back into it. Regions merge as the transposes between them cancel."""
    joined: dict[Operand, Operand] = {}

    def region(x: Operand) -> Operand:
        while x in joined:
            joined[x] = joined.get(joined[x], joined[x])
            x = joined[x]
        return x

    def join(x: Operand, y: Operand) -> None:
        if region(x) is not region(y):
            joined[region(y)] = region(x)

    doubtful, found = [], set()
    for node in graph.nodes:
        result = node.outputs[0]
        computed = [x for x in node.operands if x.node is not None and x.node.op != "constant"]
        if node.op == "transpose" and computed:
            if _may_be_alike(node["input"], result):
                doubtful.append(node)
            else:
                join(node["input"], result)
        elif _is_looked_past(node):
            for x in computed:
                if _may_be_alike(x, result):
                    join(x, result)
    for node in doubtful:
        if region(node["input"]) is region(node.outputs[0]):
            found.add(node)
        join(node["input"], node.outputs[0])
    return found


def open_circles(graph: Graph) -> Graph:
    closing = _closing_a_circle(graph)

    def rule(b: Rewrite, node: Node) -> Replacement:
        if b.original not in closing:
            return None
        b.note_fault("circular-transpose")
        return _on_a_copy(b, node)

    return rewrite(graph, rule) if closing else graph

"""Which quantised weights the JavaScript module expands to floats for Chromium's CPU context.

That context dequantises every weight again at each dispatch. formats/expansion.js does the work, within a budget.
"""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.passes.quantised import stored_dequantisation
from webnn_lab.passes.rewrite import Rewrite, rewrite
from webnn_lab.symbolic.tensor import static
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand
from webnn_lab.weights import byte_length

EXPANSION_BUDGET = 1 << 30
"""How many bytes of floats a module makes, unless the page sets another budget."""


def _readers(graph: Graph, x: Operand) -> list[Node]:
    """The nodes that read an operand, or a reshape of it."""
    found = list(graph.consumers.get(x, ()))
    for node in found:  # the list grows as it is read
        if node.op == "reshape":
            found += graph.consumers.get(node.outputs[0], ())
    return found


def _has_quantised_input(node: Node) -> bool:
    """Whether a node may become an integer kernel, which needs its weights as integers too."""
    source = node.operands[0].made_by("dequantizeLinear")
    return source is not None and source["input"].weight is None


def expandable(graph: Graph) -> list[Node]:
    """The dequantisations of stored weights, in the order in which they draw on the budget."""
    found, outputs = [], set(graph.outputs.values())
    for node in graph.nodes:
        result = node.outputs[0]
        if stored_dequantisation(result) is None or node["input"].key is None or result in outputs:
            continue
        # A transposed constant meets another of Chromium's faults.
        if not any(reader.op == "transpose" or _has_quantised_input(reader) for reader in _readers(graph, result)):
            found.append(node)
    return found


def activations(graph: Graph, nodes: Sequence[Node]) -> dict[Node, Operand]:
    """For each of these dequantisations, the input of the product that first uses it, if that is computed before it."""
    order = {node: index for index, node in enumerate(graph.nodes)}
    found = {}
    for node in nodes:
        first = graph.consumers[node.outputs[0]][0]
        if first.op in ("matmul", "gemm") and (x := first["a"]).shape is not None and x.weight is None:
            if x.node is None or order[x.node] < order[node]:
                found[node] = x
    return found


def note_expansion(graph: Graph) -> Graph:
    """Record for each weight whether it fits the default budget."""
    chosen, used = set(expandable(graph)), 0
    budget = f"the module's budget of {EXPANSION_BUDGET / 2**30:g} GiB (`expansionBudget`)"

    def rule(b: Rewrite, node: Node) -> None:
        nonlocal used
        if node not in chosen:
            return
        size = byte_length(node.outputs[0].dtype, static(node.outputs[0].dims) or ())
        if used + size <= EXPANSION_BUDGET:
            used += size
            remedy = f"expanded to floats once, within {budget}"
        else:
            remedy = f"beyond {budget}, so unpacked at every dispatch, which is slow"
        b.note("browser-fault", "quantised weights", f"In Chromium's CPU context: {remedy}", "exact")

    return rewrite(graph, rule) if chosen else graph

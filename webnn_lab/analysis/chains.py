"""`shape_chains` and `chain_steps`: how a model or a graph computes the sizes that its operators take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from webnn_lab.analysis.opening import Subject, identity, shapes_or_graph
from webnn_lab.analysis.view import GraphView, Vertex, view_of
from webnn_lab.base.errors import LabError, ShapeError
from webnn_lab.base.text import clip
from webnn_lab.inference.shapes import Shapes
from webnn_lab.symbolic.expr import Expr
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.tensor import Tensor
from webnn_lab.symbolic.text import shape_text
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.interpreter import Interpreter, shape_operands
from webnn_lab.webnn.interpreter import chain as chain_to
from webnn_lab.webnn.nodes import Node as Call
from webnn_lab.webnn.nodes import Operand

if TYPE_CHECKING:
    import pandas as pd

BASIC_OPERATORS = frozenset(
    {"Add", "Cast", "Concat", "Gather", "Mul", "Shape", "Size", "Slice", "Squeeze", "Sub", "Unsqueeze"}
)
"""The 11 operators that ONNX's own shape inference evaluates."""
READS_A_SHAPE = ("Shape", "Size", "shape")
_ROUTING = {
    "shape", "gather", "slice", "concat", "cast", "squeeze", "unsqueeze", "reshape", "identity", "split", "transpose",
    "flatten",
}  # fmt: skip

_COLUMNS = [
    "consumer", "consumer_op", "operand", "operators", "length", "source", "formula", "min", "max", "role", "repeats",
]  # fmt: skip


class Chain(NamedTuple):
    consumer: Vertex
    operand: str
    steps: dict[Vertex, Tensor]
    """The operators in their order, each with its result."""
    end: Tensor
    """What the consumer takes."""
    sources: list[str]
    from_data: bool

    @property
    def values(self) -> list[Tensor]:
        return [*list(self.steps.values())[:-1], self.end]


def _chain_to(view: GraphView, order: Mapping[Vertex, int], consumer: Vertex, operand: str) -> Chain:
    """It goes back to constants, to the operators that read a shape, and to the first tensor that holds data."""
    end = consumer.size_operands[operand]
    found: dict[Vertex, Tensor] = {}
    sources, from_data, pending = [], False, [end]
    while pending:
        name = pending.pop()
        node, x = view.producers.get(name), view.edges[name].tensor
        if x.data and x.value is None and (name != end or node is None):
            sources.append(name)
            from_data = True
        elif node is not None and node not in found:
            found[node] = x
            (sources if node.op in READS_A_SHAPE else pending).extend(filter(None, node.arguments))
    steps = {node: found[node] for node in sorted(found, key=order.__getitem__)}
    return Chain(consumer, operand, steps, view.edges[end].tensor, sources, from_data)


def chains_of(view: GraphView) -> list[Chain]:
    order = {node: place for place, node in enumerate(view.nodes)}
    chains = [_chain_to(view, order, node, operand) for node in view.nodes for operand in node.size_operands]
    return [chain for chain in chains if chain.steps or chain.from_data]


def value_text(x: Tensor, facts: Facts) -> str:
    return "unknown" if x.value is None else shape_text(map(facts.simplify, x.value))


def _row(chain: Chain, facts: Facts) -> dict[str, object]:
    elements = [facts.simplify(v) for x in chain.values if x.dtype != "bool" for v in x.value or [None]]
    ranges = [facts.intervals.tight(v) for v in set(elements) if isinstance(v, int | Expr)]
    complete, operators = bool(ranges) and None not in elements, [step.op for step in chain.steps]
    role = "routes" if {op.lower() for op in operators} <= _ROUTING else "computes"
    return {
        "consumer": chain.consumer.name,
        "consumer_op": chain.consumer.op,
        "operand": chain.operand,
        "operators": " ".join(operators),
        "length": len(operators),
        "source": ", ".join(dict.fromkeys(chain.sources)) or "constants",
        "formula": value_text(chain.end, facts),
        "min": float(min(low for low, _ in ranges)) if complete else None,
        "max": float(max(high for _, high in ranges)) if complete else None,
        "role": "data" if chain.from_data else role,
    }


def chain_rows(subject: Shapes | Graph) -> list[dict[str, object]]:
    """The rows of `shape_chains`, without pandas."""
    view = view_of(subject)
    rows = [_row(chain, view.facts) for chain in chains_of(view)]
    counts = Counter((row["operators"], row["formula"]) for row in rows)
    return [row | {"repeats": counts[row["operators"], row["formula"]]} for row in rows]


def shape_chains(subject: Subject) -> pd.DataFrame:
    """List the shape chains of an ONNX model or a WebNN graph: the operators that compute a size for another operator.

    Parameters
    ----------
    subject : model or Graph
        Anything that `infer` takes, a WebNN graph, or the path of a saved one.

    Returns
    -------
    DataFrame
        A row for each computed operand that gives an operator a size. `min` and `max` bound every integer along the
        chain, at all valid sizes. `role` is "routes" if the chain only copies sizes, "computes" if it calculates new
        ones, and "data" if it reads the elements of a tensor. `repeats` counts the chains that have the same operators
        and formula.

    Examples
    --------
    >>> chains = wl.shape_chains("tiny_transformer")
    >>> "Reshape" in set(chains.consumer_op), "data" in set(chains.role)
    (True, False)
    """
    import pandas as pd

    opened = shapes_or_graph(subject)
    about = identity(opened) if isinstance(opened, Shapes) else {"model": opened.name, "dims": ""}
    return pd.DataFrame(chain_rows(opened), columns=_COLUMNS).assign(**about)


def _interpreted(graph: Graph, input_shapes: Mapping[str, Sequence[int]]) -> tuple[Interpreter, Call | None, str]:
    """The shape interpreter as far as it gets, with the node at which it stops and why. Bad inputs raise as usual."""
    try:
        graph.compute_shapes(input_shapes, method="interpreter")
    except ShapeError as refusal:
        try:
            interpreter = graph.interpreter(graph.sizes_of(input_shapes))
        except (ShapeError, TypeError, AttributeError):
            raise refusal from None
        try:
            interpreter.run()
        except ShapeError as error:
            return interpreter, next(n for n in graph.nodes if n.outputs[0] not in interpreter.new), str(error)
        raise
    interpreter = graph.interpreter(graph.sizes_of(input_shapes))
    interpreter.run()
    return interpreter, None, ""


def chain_steps(graph: Graph, input_shapes: Mapping[str, Sequence[int]]) -> pd.DataFrame:
    """Show each step that the proposal's shape interpreter takes for some input shapes.

    Parameters
    ----------
    graph : Graph
        A WebNN graph, such as one from `convert(model, target="proposal")`.
    input_shapes : dict
        The shape of each input, as a list of numbers.

    Returns
    -------
    DataFrame
        A row for each operator on a shape chain, and for each that takes a size from one. `reads` and `result` are
        values, or shapes for the tensors whose values are not computed. If an operator refuses its operands, it is the
        last row, and its `result` is the error.

    Examples
    --------
    >>> graph = wl.convert("tiny_unet", target="proposal")
    >>> shapes = {name: [1, 3, 32, 32] for name in graph.inputs}
    >>> list(wl.chain_steps(graph, shapes).columns)
    ['op', 'reads', 'options', 'dtype', 'result']
    """
    import pandas as pd

    if not isinstance(graph, Graph):
        raise LabError('chain_steps takes a WebNN graph, such as one from convert(model, target="proposal").')
    interpreter, failed, problem = _interpreted(graph, input_shapes)
    taken = {node: shape_operands(node).values() for node in graph.nodes}
    on_chain = set(chain_to(graph, [x for operands in taken.values() for x in operands]))

    def shown(operand: Operand) -> str:
        x = interpreter.operand(operand)
        return clip(x.tensor.array().tolist(), 80) if x.tensor.known else repr(x)

    def row(node: Call, result: str) -> tuple[str, ...]:
        return node.op, ", ".join(map(shown, node.operands)), node.options_text(), node.outputs[0].dtype, result

    done = [node for node in graph.nodes if node.outputs[0] in interpreter.new]
    rows = [row(node, shown(node.outputs[0])) for node in done if node in on_chain or taken[node]]
    if failed is not None:
        rows.append(row(failed, f"Error: {problem}"))
    return pd.DataFrame(rows, columns=["op", "reads", "options", "dtype", "result"]).rename_axis("step")

"""`shape_chains`: how a model or a graph computes the sizes that its operators take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from webnn_lab.inference.nodes import Node
from webnn_lab.inference.shapes import Shapes, infer
from webnn_lab.runtime.running import Subject, open_subject
from webnn_lab.symbolic.expr import Expr
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.tensor import Tensor
from webnn_lab.symbolic.text import shape_text
from webnn_lab.webnn import replay
from webnn_lab.webnn.graph import Graph

SIZE_INPUTS: dict[str, dict[int, str]] = {
    "Reshape": {1: "shape"}, "Expand": {1: "shape"}, "ConstantOfShape": {0: "shape"}, "Tile": {1: "repeats"},
    "Slice": {1: "starts", 2: "ends", 3: "axes", 4: "steps"}, "Range": {0: "start", 1: "limit", 2: "delta"},
    "Pad": {1: "pads"}, "Split": {1: "split"}, "Resize": {2: "scales", 3: "sizes"}, "Upsample": {1: "scales"},
    "TopK": {1: "k"}, "OneHot": {1: "depth"}, "Trilu": {1: "k"}, "Squeeze": {1: "axes"}, "Unsqueeze": {1: "axes"},
    "CenterCropPad": {1: "shape"}, "AffineGrid": {1: "size"}, "GroupQueryAttention": {6: "total_sequence_length"},
}  # fmt: skip
"""The inputs of ONNX operators whose values are sizes."""
_ROUTING = {
    "shape",
    "gather",
    "slice",
    "concat",
    "cast",
    "squeeze",
    "unsqueeze",
    "reshape",
    "identity",
    "split",
    "transpose",
    "flatten",
}


class _Chain(NamedTuple):
    consumer: str
    consumer_op: str
    operand: str
    operators: list[str]
    sources: list[str]
    values: list[Tensor]
    """The results along the chain, the last of which the consumer takes."""
    from_data: bool


def _of_model(shapes: Shapes) -> Iterator[_Chain]:
    order = {node: step for step, node in enumerate(shapes.model.body.walk())}
    for consumer in order:
        for index, operand in SIZE_INPUTS.get(consumer.op, {}).items():
            end = consumer.inputs[index] if index < len(consumer.inputs) else ""
            if end not in shapes or consumer.outputs[0] not in shapes:
                continue
            found: dict[Node, str] = {}
            sources, data, pending = [], False, [end]
            while pending:
                name = pending.pop()
                node, x = shapes.producers.get(name), shapes.tensors.get(name)
                if x is not None and x.data and x.value is None and (name != end or node is None):
                    sources.append(name)
                    data = True
                elif node is not None and node.op != "Constant" and node not in found:
                    found[node] = name
                    (sources if node.op in ("Shape", "Size") else pending).extend(filter(None, node.inputs))
            if found or data:
                steps = sorted(found, key=order.__getitem__)
                values = [shapes.tensors[found[node]] for node in steps] or [shapes.tensors[end]]
                yield _Chain(consumer.name, consumer.op, operand, [node.op for node in steps], sources, values, data)


def _of_graph(graph: Graph) -> Iterator[_Chain]:
    for consumer in graph.nodes:
        for operand, end in replay.shape_operands(consumer).items():
            if end.weight is None:
                steps = replay.chain(graph, [end])
                read = [end, *[x for node in steps if node.op != "shape" for x in node.operands]]
                data = [x.name for x in read if x.node is None and x.weight is None]
                sources = [node["input"].name for node in steps if node.op == "shape"] + data
                values = [node.outputs[0].tensor for node in steps[:-1]] + [end.tensor]
                yield _Chain(
                    consumer.label, consumer.op, operand, [node.op for node in steps], sources, values, bool(data)
                )


def _row(chain: _Chain, facts: Facts) -> dict[str, object]:
    elements = [facts.simplify(v) for x in chain.values if x.dtype != "bool" for v in x.value or [None]]
    ranges = [facts.intervals.tight(v) for v in set(elements) if isinstance(v, int | Expr)]
    complete = bool(ranges) and None not in elements
    end = chain.values[-1].value
    return {
        "consumer": chain.consumer,
        "consumer_op": chain.consumer_op,
        "operand": chain.operand,
        "operators": " ".join(chain.operators),
        "length": len(chain.operators),
        "source": ", ".join(dict.fromkeys(chain.sources)) or "constants",
        "formula": "unknown" if end is None else shape_text(map(facts.simplify, end)),
        "min": float(min(low for low, _ in ranges)) if complete else None,
        "max": float(max(high for _, high in ranges)) if complete else None,
        "role": "data"
        if chain.from_data
        else "routes"
        if {op.lower() for op in chain.operators} <= _ROUTING
        else "computes",
    }


def shape_chains(subject: Subject | Shapes) -> pd.DataFrame:
    """A row for each computed operand that gives an operator a size, in an ONNX model or a WebNN graph.

    `min` and `max` bound every integer along the chain, at all valid sizes. `role` says whether the chain only
    "routes" sizes, "computes" new ones, or reads tensor "data". `repeats` counts the chains with the same operators
    and formula.
    """
    opened = subject if isinstance(subject, Shapes) else open_subject(subject)
    if isinstance(opened, Graph):
        rows = [_row(chain, opened.with_formulas.facts) for chain in _of_graph(opened.with_formulas)]
    else:
        shapes = opened if isinstance(opened, Shapes) else infer(opened)
        rows = [_row(chain, shapes.facts) for chain in _of_model(shapes)]
    counts = Counter((row["operators"], row["formula"]) for row in rows)
    columns = [
        "consumer",
        "consumer_op",
        "operand",
        "operators",
        "length",
        "source",
        "formula",
        "min",
        "max",
        "role",
        "repeats",
    ]
    return pd.DataFrame([row | {"repeats": counts[row["operators"], row["formula"]]} for row in rows], columns=columns)

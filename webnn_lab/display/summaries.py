"""What a notebook shows for a model, its shapes, its constraints, a graph and a comparison."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from webnn_lab.base.card import Formula, Section, block, card, cell
from webnn_lab.inference import reports

if TYPE_CHECKING:
    from webnn_lab.inference.shapes import Shapes
    from webnn_lab.measure.parity import Comparison
    from webnn_lab.models.model import Model
    from webnn_lab.symbolic.constraints import Constraints
    from webnn_lab.symbolic.expr import Expr
    from webnn_lab.webnn.graph import Graph

_FEW = 12
"""A section with up to this many rows starts open."""


def size_html(size: Expr) -> str:
    return block(cell(Formula(size), 2000))


def constraint_sections(constraints: Constraints) -> list[Section]:
    reasons = [(Formula(c.condition), c.node or "your bounds", c.reason) for c in constraints]
    return [
        Section("Valid sizes", [], [[Formula(line)] for line in constraints.summary], opened=True),
        Section("Because", ["condition", "node", "reason"], reasons, len(reasons) <= _FEW // 2),
    ]


def constraints_html(constraints: Constraints) -> str:
    return card("Constraints", f"on {len(constraints.minimums)} open sizes", *constraint_sections(constraints))


def model_html(model: Model) -> str:
    ends = model.signature()
    return card(
        model.name,
        f"ONNX opset {model.opsets.get('', '?')}, {sum(model.operators.values())} nodes",
        Section("Inputs and outputs", ["", "name", "type", "declared shape"], ends, len(ends) <= _FEW),
        Section("Operators", ["operator", "nodes"], list(model.operators.items())),
    )


def shape_sections(shapes: Shapes) -> list[Section]:
    ends = [
        (role, name, shapes.tensors[name].dtype or "?", Formula(shapes[name].shape))
        for role, names in (("input", shapes.model.inputs), ("output", shapes.model.outputs))
        for name in names
    ]
    named = {info.shape: name for name, info in reversed(list(shapes.items()))}
    counts = Counter(info.shape for info in shapes.values() if info.kind != "static")
    formulas = [(Formula(shape), count, named[shape]) for shape, count in counts.most_common()]
    return [
        Section("Inputs and outputs", ["", "name", "type", "shape"], ends, len(ends) <= _FEW),
        *constraint_sections(shapes.constraints),
        Section("Different formulas", ["shape", "tensors", "the first"], formulas),
        Section("Assumptions and notes", [], [[line] for line in reports.notes(shapes)]),
    ]


def shapes_html(shapes: Shapes) -> str:
    return card(f"Shapes of {shapes.model.name}", reports.headline(shapes), *shape_sections(shapes))


def graph_html(graph: Graph) -> str:
    ends = [
        (role, name, x.dtype, Formula(x.shape))
        for role, named in (("input", graph.inputs), ("output", graph.outputs))
        for name, x in named.items()
    ]
    bridges = Counter((mismatch.kind, mismatch.result) for mismatch in graph.provenance.mismatches)
    limits = constraint_sections(graph.constraints) if graph.constraints.minimums else []
    return card(
        f"WebNN graph {graph.name}",
        graph.headline(),
        Section("Inputs and outputs", ["", "name", "type", "shape"], ends, len(ends) <= _FEW),
        *[part._replace(opened=False) for part in limits],
        Section("Operators", ["operator", "nodes"], list(graph.operators.items())),
        Section("Mismatches", ["kind", "result", "uses"], [(*key, n) for key, n in bridges.most_common()]),
    )


def comparison_sections(result: Comparison) -> list[Section]:
    shown = ["sizes", "backend", "subject", "output", "absolute_error", "relative_error", "cosine", "verdict"]
    rows = [
        (*row[:4], f"{row[4]:.1e}", f"{row[5]:.1e}", f"{row[6]:.6f}", row[7])
        for row in result.sort_values("agrees", kind="stable")[shown].itertuples(index=False)
    ]
    columns = [name.replace("_", " ") for name in shown]
    places = ["backend", "provider", "device", "nodes_elsewhere", "software_adapter"]
    return [
        Section("Results", columns, rows, len(rows) <= _FEW or not result.ok),
        Section("Where they ran", places, list(dict.fromkeys(zip(*[result[name] for name in places])))),
    ]


def comparison_html(result: Comparison) -> str:
    return card("Comparison", result.headline(), *comparison_sections(result))

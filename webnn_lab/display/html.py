"""Folding HTML summaries. They take their colours from Jupyter's theme, escape every name, and load nothing."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from webnn_lab.inference import reports
from webnn_lab.symbolic.text import shape_text

if TYPE_CHECKING:
    from webnn_lab.inference.model import Model
    from webnn_lab.inference.shapes import Shapes
    from webnn_lab.runtime.parity import Comparison
    from webnn_lab.symbolic.constraints import Constraints
    from webnn_lab.webnn.graph import Graph

MAX_ROWS = 30
_STYLE = (
    "<style>.wl{color:var(--jp-content-font-color1,inherit);line-height:1.5}"
    ".wl summary{cursor:pointer;color:var(--jp-content-font-color2,inherit)}"
    ".wl .wl-title{border-bottom:1px solid var(--jp-border-color2,#8884);margin-bottom:4px}"
    ".wl .wl-error{color:var(--jp-error-color1,#c62828);white-space:pre-wrap}"
    ".wl table{margin:2px 0 6px 1em!important;table-layout:auto!important}"
    ".wl td,.wl th{text-align:left!important;padding:1px 1.2em 1px .4em!important;max-width:none!important}"
    ".wl td{font-family:var(--jp-code-font-family,monospace);overflow-wrap:anywhere}</style>"
)


def text(value: object) -> str:
    """Escaped and bounded. A dollar sign gets an element of its own, so that it cannot start mathematics."""
    shown = str(value)
    return escape(shown if len(shown) <= 400 else shown[:400] + "…").replace("$", "<span>$</span>")


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]], total: int | None = None) -> str:
    shown = list(itertools.islice(rows, MAX_ROWS + 1))
    head = "<tr>" + "".join(f"<th>{text(name)}</th>" for name in columns) + "</tr>" if columns else ""
    body = "".join("<tr>" + "".join(f"<td>{text(cell)}</td>" for cell in row) + "</tr>" for row in shown[:MAX_ROWS])
    more = f"<div>The first {MAX_ROWS}{f' of {total}' if total else ''}.</div>" if len(shown) > MAX_ROWS else ""
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{more}"


def section(title: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], opened: bool = False) -> str:
    summary = f"<summary>{text(title)} ({len(rows)})</summary>"
    return f"<details{' open' * opened}>{summary}{table(columns, rows, len(rows))}</details>" if rows else ""


def card(title: str, subtitle: str, *sections: str) -> str:
    return (
        f'<div class="wl">{_STYLE}<div class="wl-title"><b>{text(title)}</b> '
        f"{text(subtitle)}</div>{''.join(sections)}</div>"
    )


def _constraint_sections(constraints: Constraints) -> str:
    reasons = [(c.condition, c.node, c.reason) for c in constraints]
    valid = section("Valid sizes", [], [[line] for line in constraints.summary], opened=True)
    return valid + section("Because", ["condition", "node", "reason"], reasons, opened=True)


def constraints_html(constraints: Constraints) -> str:
    return card("Constraints", f"on {len(constraints.minimums)} open sizes", _constraint_sections(constraints))


def model_html(model: Model) -> str:
    ends = model.signature()
    return card(
        model.name,
        f"ONNX opset {model.opsets.get('', '?')}, {sum(model.operators.values())} nodes",
        section("Inputs and outputs", ["", "name", "type", "declared shape"], ends, len(ends) <= 12),
        section("Operators", ["operator", "nodes"], list(model.operators.items())),
    )


def shapes_html(shapes: Shapes) -> str:
    ends = [(name, shapes[name]) for name in [*shapes.model.inputs, *shapes.model.outputs]]
    formulas = Counter(info.shape for info in shapes.values() if info.kind != "static")
    return card(
        f"Shapes of {shapes.model.name}",
        reports.headline(shapes),
        section("Inputs and outputs", ["tensor", "formula"], ends, len(ends) <= 12),
        _constraint_sections(shapes.constraints),
        section(
            "Different formulas",
            ["formula", "tensors"],
            [(shape_text(shape), n) for shape, n in formulas.most_common()],
        ),
        section("Assumptions and notes", [], [[line] for line in reports.notes(shapes)], bool(shapes.diagnostics)),
    )


def graph_html(graph: Graph) -> str:
    ends = [
        (role, *pair) for role, named in (("input", graph.inputs), ("output", graph.outputs)) for pair in named.items()
    ]
    bridges = Counter((mismatch.kind, mismatch.result) for mismatch in graph.provenance.mismatches)
    return card(
        f"WebNN graph {graph.name}",
        graph.headline(),
        section("Inputs and outputs", ["", "name", "shape"], ends, len(ends) <= 12),
        section(
            "Valid sizes", [], [[line] for line in graph.constraints.summary] if graph.constraints.minimums else []
        ),
        section("Operators", ["operator", "nodes"], list(graph.operators.items())),
        section("Mismatches", ["kind", "result", "uses"], [(*key, n) for key, n in bridges.most_common()]),
    )


def comparison_html(result: Comparison) -> str:
    rows = [
        (
            r.sizes,
            r.backend,
            r.subject,
            r.output,
            f"{r.absolute_error:.1e}",
            f"{r.relative_error:.1e}",
            f"{r.cosine:.6f}",
            r.verdict,
        )
        for r in result.sort_values("agrees", kind="stable").itertuples()
    ]
    places = ["backend", "provider", "device", "nodes_elsewhere", "software_adapter"]
    return card(
        "Comparison",
        result.headline(),
        section(
            "Results",
            ["sizes", "back end", "subject", "output", "absolute", "relative", "cosine", "verdict"],
            rows,
            len(rows) <= 12 or not result.ok,
        ),
        section("Where they ran", places, list(dict.fromkeys(zip(*[result[name] for name in places])))),
    )

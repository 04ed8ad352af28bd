"""Write the manual's pages of operators and mismatches from the code. A test fails if they are stale."""

import itertools
import textwrap
from pathlib import Path

import onnx

import webnn_lab.inference.rules
import webnn_lab.lowering.ops  # noqa: F401 (these two fill the tables)
from webnn_lab.inference.registry import MICROSOFT, rule
from webnn_lab.lowering.builder import lowers
from webnn_lab.lowering.catalogue import KINDS
from webnn_lab.lowering.walk import controls
from webnn_lab.webnn.operators import OPERATORS

DOCS = Path(__file__).resolve().parents[1] / "docs"
NOTICE = "<!-- Written by `make docs`. -->"


def mismatches():
    yield from [NOTICE, "# Mismatches between ONNX and WebNN", ""]
    yield from [
        "`graph.mismatches` has a row for each bridge that a conversion used, and `wl.mismatches(model)` adds the",
        (
            "blockers of a model that does not convert. "
            "`wl.mismatch_kind(id).example()` is a tiny model that meets a kind."
        ),
        "",
        "The result is the usual one; each row of a conversion states its own. *Exact* allows for float rounding.",
        "`nodes_added` counts the nodes that a bridge left in the graph, beyond one for the ONNX node.",
        "A kind marked ⚠ builds without error when it is mapped directly, and gives wrong numbers.",
    ]
    for group, kinds in itertools.groupby(KINDS.values(), lambda kind: kind.group):
        yield from ["", f"## {group}", "", "| Id | ONNX | WebNN | Bridge | Result |", "|---|---|---|---|---|"]
        yield from (f"| `{k.id}`{' ⚠' * k.silent} | {k.onnx} | {k.webnn} | {k.bridge} | {k.result} |" for k in kinds)


def listed(title, names):
    return ["", f"### {title}", "", textwrap.fill(", ".join(sorted(names)) + ".", 120)]


def operators():
    yield from [NOTICE, "# Operators", ""]
    yield (
        "Every ai.onnx operator has a shape rule or is expanded from its function. "
        "So is any other operator that ONNX or"
    )
    yield "the model defines as a function. Some forms of an operator that converts are refused, with the reason."
    for domain in ("", MICROSOFT):
        converted = {op for table in (lowers, controls) for own, op in table.entries if own == domain}
        inferred = {op for own, op in rule.entries if own == domain} - converted - {"Constant"}
        functions = {op for op in inferred if not domain and onnx.defs.has(op) and has_function(op)}
        yield from ["", f"## {domain or 'ai.onnx'}", *listed("Shapes and conversion", converted)]
        yield from listed("Shapes, and conversion as far as the function's body allows", functions) if functions else []
        yield from listed("Shapes only", inferred - functions)
    yield from ["", "## WebNN", *listed("The specification", [n for n, o in OPERATORS.items() if not o.proposal])]
    yield from listed("The dynamic shape proposal", [name for name, operator in OPERATORS.items() if operator.proposal])


def has_function(op):
    schema = onnx.defs.get_schema(op)
    return schema.has_function or schema.has_context_dependent_function


def pages():
    return {DOCS / f"{page.__name__}.md": "\n".join(page()) + "\n" for page in (mismatches, operators)}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")

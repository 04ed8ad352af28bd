"""Write the manual's pages that follow from the code. A test fails if they are stale."""

import ast
import inspect
import itertools
import textwrap
from pathlib import Path

import onnx

import webnn_lab.inference.rules
import webnn_lab.lowering.ops
from webnn_lab.evidence.questions import QUESTIONS
from webnn_lab.inference.registry import MICROSOFT, rule
from webnn_lab.lowering.builder import lowers
from webnn_lab.lowering.mismatch_kinds import KINDS
from webnn_lab.lowering.walk import controls
from webnn_lab.webnn.operators import OPERATORS

DOCS = Path(__file__).resolve().parents[1] / "docs"
SECTIONS = {
    "Shapes": ("inference", "models", "symbolic"),
    "Graphs": ("lowering", "webnn", "formats"),
    "Running": ("runtime", "measure"),
    "Evidence": ("evidence",),
    "Notebooks and reports": ("display",),
    "Errors": ("base",),
}
INTERNAL = {
    "Model": ("weight", "detach"),
    "Expr": ("atom",),
    "Builder": ("emit", "check"),
    "Graph": ("types",),
    "Shapes": ("context",),
}
NOTICE = "<!-- Written by `make docs`. -->"


def mismatches():
    yield from [NOTICE, "# Mismatches between ONNX and WebNN", ""]
    yield from prose("""`graph.mismatches` has a row for each bridge that a conversion used, and `wl.mismatches(model)`
        adds the blockers of a model that does not convert. `wl.mismatch_kind(id).example()` is a tiny model that meets
        a kind.""")
    yield from prose("""The result is the usual one; each row of a conversion states its own. *Exact* allows for float
        rounding. `nodes_added` counts the nodes that a bridge left in the graph, beyond one for the ONNX node. A kind
        marked ⚠ builds without error when it is mapped directly, and gives wrong numbers.""")
    for group, kinds in itertools.groupby(KINDS.values(), lambda kind: kind.group):
        yield from ["", f"## {group}", "", "| Id | ONNX | WebNN | Bridge | Result |", "|---|---|---|---|---|"]
        yield from (f"| `{k.id}`{' ⚠' * k.silent} | {k.onnx} | {k.webnn} | {k.bridge} | {k.result} |" for k in kinds)


def listed(title, names):
    return ["", f"### {title}", "", textwrap.fill(", ".join(sorted(names)) + ".", 120)]


def operators():
    yield from [NOTICE, "# Operators", ""]
    yield from prose("""Every ai.onnx operator has a shape rule or is expanded from its function. So is any other
        operator that ONNX or the model defines as a function. Some forms of an operator that converts are refused,
        with the reason.""")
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


def questions():
    yield from [NOTICE, "# The survey's figures", ""]
    yield from prose("""What [`wl.survey`](evidence.md) computes for each open question of the proposal. A figure `name`
        of question 3 is the column `q3_name`. [The evidence notebook](../notebooks/08_evidence.ipynb) has the results,
        with their caveats.""")
    for number, (title, function) in sorted(QUESTIONS.items()):
        yield from ["", f"## {number}. {title}", "", textwrap.fill(inspect.getdoc(function), 120)]


def signature(function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([p for p in parameters if p.name not in ("self", "cls")]))


def own_members(kind):
    """With those that Shapes inherits from its data."""
    return (vars(kind.__base__) if kind is webnn_lab.Shapes else {}) | vars(kind)


def members(kind):
    for name, member in own_members(kind).items():
        documented = hasattr(member, "__get__") and member.__doc__ and name not in getattr(kind, "_fields", ())
        if documented and not name.startswith("_") and name not in INTERNAL.get(kind.__name__, ()):
            call = signature(member) if inspect.isfunction(member) else ""
            yield f"- `{name}{call}`: {' '.join(inspect.getdoc(member).split())}"


def prose(text):
    return [textwrap.fill(" ".join(text.split()), 120), ""]


def api():
    yield from [NOTICE, "# Public functions and classes", ""]
    yield "With `import webnn_lab as wl`. Every error that we raise on purpose is a `wl.LabError`."
    public = {name: getattr(webnn_lab, name) for name in webnn_lab.__all__}
    public |= {f"plot.{name}": getattr(webnn_lab.plot, name) for name in webnn_lab.plot.__all__}
    public["rule"] = webnn_lab.rule.__call__
    for title, packages in SECTIONS.items():
        yield from ["", f"## {title}"]
        for name, item in public.items():
            if callable(item) and item.__module__.split(".")[1] in packages:
                is_class = inspect.isclass(item)
                call = "" if is_class and name not in ("Builder", "Bounds", "Entry") else signature(item)
                yield from ["", f"### wl.{name}", "", *[f"`{name}{call}`", ""] * bool(call), inspect.getdoc(item)]
                if is_class and (listed_members := list(members(item))):
                    yield from ["", *listed_members]


def limits():
    yield from [NOTICE, "# Limits", ""]
    yield from prose("Input beyond these is refused at once with a `LabError`, unless the row says otherwise.")
    yield from ["| Limit | Of |", "|---|---|"]
    body = ast.parse(inspect.getsource(webnn_lab.base.caps)).body[1:]
    for assignment, note in zip(body[::2], body[1::2]):
        yield f"| {getattr(webnn_lab.base.caps, assignment.targets[0].id):,} | {note.value.value} |"
    yield ""
    yield from prose("""External weights have no limit of ours. A WebNN tensor has at most 2^31 - 1 elements. A formula
        that grows is not refused: its large parts get names.""")


def pages():
    texts = {page.__name__: "\n".join(page()) for page in (mismatches, operators, questions, api, limits)}
    return {DOCS / f"{name}.md": text.replace("\n\n\n", "\n\n").strip() + "\n" for name, text in texts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")

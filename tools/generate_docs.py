"""Write the manual's pages that follow from the code. A test fails if they are stale."""

import ast
import inspect
import itertools
import re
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
from webnn_lab.passes.chromium.faults import FAULTS
from webnn_lab.webnn.operators import OPERATORS

DOCS = Path(__file__).resolve().parents[1] / "docs"
PRODUCT = ("infer", "convert", "compare")
SECTIONS = {
    "Shapes": ("inference", "models", "symbolic"),
    "Graphs": ("lowering", "webnn", "formats"),
    "Running": ("runtime", "measure"),
    "Evidence": ("evidence",),
    "Notebooks and reports": ("display",),
    "Errors": ("base",),
}
INTERNAL = {
    "Model": ("weight", "detach", "renamed"),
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
        rounding, and for a zero of the other sign. `nodes_added` counts the nodes that a bridge left in the graph,
        beyond one for the ONNX node. A kind marked ⚠ builds without error when it is mapped directly, and gives wrong
        numbers.""")
    for group, kinds in itertools.groupby(KINDS.values(), lambda kind: kind.group):
        yield from ["", f"## {group}", "", "| Id | ONNX | WebNN | Bridge | Result |", "|---|---|---|---|---|"]
        yield from (
            f"| `{k.id}`{' ⚠' if k.silent else ''} | {k.onnx} | {k.webnn} | {k.conversion} | {k.result} |"
            for k in kinds
        )


def listed(title, names):
    return ["", f"### {title}", "", textwrap.fill(", ".join(sorted(names)) + ".", 120)] if names else []


def operators():
    yield from [NOTICE, "# Operators", ""]
    yield from prose("""Every ai.onnx operator has a shape rule or is expanded from its function. So is any other
        operator that ONNX or the model defines as a function. Some forms of an operator that converts are refused,
        with the reason.""")
    for domain in ("", MICROSOFT, "ai.onnx.ml"):
        converted = {op for table in (lowers, controls) for own, op in table.entries if own == domain}
        inferred = {op for own, op in rule.entries if own == domain} - converted - {"Constant"}
        functions = {op for op in inferred if not domain and onnx.defs.has(op) and has_function(op)}
        yield from ["", f"## {domain or 'ai.onnx'}", *listed("Shapes and conversion", converted)]
        yield from listed("Shapes, and conversion as far as the function's body allows", functions)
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
        with their caveats. Each figure is listed under [its basis](evidence.md#what-a-figure-rests-on). With
        `optimized_` before its name, it is for the graph that onnxruntime offers to WebNN. An `example` is a reproducer
        that onnxruntime has confirmed.""")
    for number, question in sorted(QUESTIONS.items()):
        yield from ["", f"## {number}. {question.title}", "", textwrap.fill(inspect.getdoc(question.function), 120), ""]
        for basis in dict.fromkeys(question.bases.values()):
            if names := [f"`{name}`" for name, each in question.bases.items() if each == basis and name != "example"]:
                yield textwrap.fill(f"- **{basis.capitalize()}:** {', '.join(names)}", 120, subsequent_indent="  ")


def annotated(text, annotation):
    if annotation is inspect.Parameter.empty:
        return text
    return f"{text}: {annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)}"


def parameters(function):
    """Each parameter as the source spells it."""
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    starred = False
    for p in inspect.signature(function).parameters.values():
        if p.kind is p.KEYWORD_ONLY and not starred:
            yield "*"
        starred = p.kind in (p.KEYWORD_ONLY, p.VAR_POSITIONAL)
        default = "" if p.default is p.empty else f" = {p.default!r}"
        if p.name not in ("self", "cls"):
            yield annotated(stars.get(p.kind, "") + p.name, p.annotation) + default


def returns(function):
    annotation = inspect.signature(function).return_annotation
    return "" if inspect.isclass(function) or annotation is inspect.Signature.empty else f" -> {annotation}"


def signature(name, function):
    return f"{name}({', '.join(parameters(function))}){returns(function)}"


def signature_block(name, function):
    lines = [signature(name, function)]
    if len(lines[0]) > 100:
        lines = [f"{name}(", *[f"    {parameter}," for parameter in parameters(function)], f"){returns(function)}"]
    return ["```py", *lines, "```", ""]


def member_signature(name, member):
    if inspect.isfunction(member):
        return signature(name, member)
    getter = getattr(member, "fget", None) or getattr(member, "func", None)
    return annotated(name, inspect.signature(getter).return_annotation) if getter else name


def aliases(signatures):
    """A table of the package's type aliases that these signatures use, directly or through another."""
    defined = {}
    for path in sorted(Path(webnn_lab.__file__).parent.rglob("*.py")):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias":
                defined.setdefault(node.target.id, []).append(ast.unparse(node.value))
    used, pending = set(), list(signatures)
    while pending:
        for name in set(re.findall(r"\w+", pending.pop())) & defined.keys() - used - {*webnn_lab.__all__}:
            used.add(name)
            pending += defined[name]
    yield from ["", "## Types in the signatures", "", "| Name | Stands for |", "|---|---|"]
    for name in sorted(used):
        spelled = " or ".join(f"`{text}`" for text in dict.fromkeys(defined[name]))
        yield f"| `{name}` | " + spelled.replace("|", "\\|") + " |"


def own_members(kind):
    """With those that Shapes inherits from its data."""
    return (vars(kind.__base__) if kind is webnn_lab.Shapes else {}) | vars(kind)


def members(kind):
    for name, member in own_members(kind).items():
        documented = hasattr(member, "__get__") and member.__doc__ and name not in getattr(kind, "_fields", ())
        if documented and not name.startswith("_") and name not in INTERNAL.get(kind.__name__, ()):
            yield member_signature(name, member), " ".join(inspect.getdoc(member).split())


def prose(text):
    return [textwrap.fill(" ".join(text.split()), 120), ""]


def section_of(name, item):
    if name in PRODUCT:
        return "The three functions"
    return next(title for title, packages in SECTIONS.items() if item.__module__.split(".")[1] in packages)


def api():
    yield from [NOTICE, "# Public functions and classes", ""]
    yield from prose("""With `import webnn_lab as wl`. Three functions are the product: `infer`, `convert` and
        `compare`. Whatever takes a model takes [any of its forms](shapes.md#loading), the result of `infer` among them.
        Every error that we raise on purpose is a `wl.LabError`. The [types](#types-in-the-signatures) are at the end,
        and the [glossary](glossary.md) defines the words.""")
    public = {name: getattr(webnn_lab, name) for name in webnn_lab.__all__}
    public |= {f"plot.{name}": getattr(webnn_lab.plot, name) for name in webnn_lab.plot.__all__}
    public["rule"] = webnn_lab.rule.__call__
    signatures = []
    for title in ["The three functions", *SECTIONS]:
        yield from ["", f"## {title}"]
        for name, item in public.items():
            if not callable(item) or section_of(name, item) != title:
                continue
            yield from ["", f"### wl.{name}", ""]
            if not inspect.isclass(item) or name in ("Builder", "Bounds", "Entry"):
                signatures.append(signature("", item))
                yield from signature_block(name, item)
            yield inspect.getdoc(item)
            if inspect.isclass(item) and (described := dict(members(item))):
                signatures += described
                yield from ["", *[f"- `{call}`: {text}" for call, text in described.items()]]
    yield from aliases(signatures)


def limits():
    yield from [NOTICE, "# Limits", ""]
    yield from prose("Input beyond these is refused at once with a `LabError`, unless the row says otherwise.")
    yield from ["| Limit | Of |", "|---|---|"]
    body = ast.parse(inspect.getsource(webnn_lab.base.errors)).body[1:]
    for assignment, note in zip(body[::2], body[1::2]):
        yield f"| {getattr(webnn_lab.base.errors, assignment.targets[0].id):,} | {note.value.value} |"
    yield ""
    yield from prose("""External weights have no limit of ours. A WebNN tensor has at most 2^31 - 1 elements. A formula
        that grows is not refused: its large parts get names.""")


def browser_faults():
    yield from [NOTICE, "# Faults of Chromium 158", ""]
    yield from prose("""These are faults of the CPU context on Linux. `webnn_lab/passes/chromium/faults.toml` has a
        small WebNN graph for each, with the right values, and a test fails once the browser gives them. Other back ends
        were not run.""")
    for by, title, text in (
        ("pass", "Worked around in any graph", """A conversion for Chromium's limits works around these, and a
            `browser-fault` row of its mismatches gives the cost. `to_js()` does the same for any other graph, unless
            `workarounds=False`."""),
        ("lowering", "Avoided by the conversion", "A graph that you build or read may meet these."),
        ("row", "Left as it is", "This fault gives NaN in more places, and never a wrong number."),
    ):  # fmt: skip
        yield from [f"## {title}", "", *prose(text), "| Name | Fault | What we do |", "|---|---|---|"]
        yield from (f"| `{x.id}` | {x.fault} | {x.remedy} |" for x in FAULTS.values() if x.by == by)
        yield ""
    yield from prose("""One fault has no small graph. The page crashes when dequantised constants reach about 512 MiB,
        so the module [expands them itself](module.md#quantised-weights), or else unpacks them as they are used.""")


def pages():
    texts = {
        page.__name__: "\n".join(page()) for page in (mismatches, operators, questions, api, limits, browser_faults)
    }
    return {
        DOCS / f"{name.replace('_', '-')}.md": text.replace("\n\n\n", "\n\n").strip() + "\n"
        for name, text in texts.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")

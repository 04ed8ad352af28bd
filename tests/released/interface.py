"""Describes the public interface as plain data. Run on a release, it writes the record that later code must honour."""

import contextlib
import inspect
import io
import json
import re
import sys

import webnn_lab as wl
from webnn_lab import cli

COMMANDS = ("shapes", "convert-onnx", "emit-js", "validate", "compare", "report")


def parameters(function):
    """Name, kind and default of each parameter."""
    listed = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in listed]


def flags(*command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        cli.main([*command, "--help"])
    return sorted(set(re.findall(r"--[a-z][a-z-]+", text.getvalue())))


def exports(module):
    """Each export of a JavaScript module, and each method of its classes, with its parameters."""
    functions = re.findall(r"^export (?:async )?function (\w+)\((.*)\)", module, re.MULTILINE)
    methods = re.findall(r"^  (?:static )?(?:async )?(\w+)\((.*)\) \{$", module, re.MULTILINE)
    classes = [(name, "") for name in re.findall(r"^export class (\w+)", module, re.MULTILINE)]
    return sorted({f"{name}({arguments})" for name, arguments in [*functions, *classes, *methods]})


def tables():
    """A small instance of each kind of table."""
    model, sizes = "tiny_transformer", {"batch_size": 1, "sequence_length": 3}
    shapes, graph = wl.infer(model), wl.convert(model, target="proposal")
    survey = wl.survey([model], cache=False, progress=False)
    return {
        "Shapes.to_frame": shapes.to_frame(sizes),
        "Shapes.trace": shapes.trace(sizes),
        "Shapes.verify": shapes.verify([sizes]),
        "Constraints.to_frame": shapes.constraints.to_frame(),
        "Graph.to_frame": graph.to_frame(),
        "mismatches": wl.mismatches(model),
        "compare": wl.compare(model, dims=sizes),
        "sweep": wl.sweep(model, dims=sizes, repeats=1, warmup=0, progress=False),
        "decode": wl.decode("tiny_decoder", 2, 2),
        "backends": wl.backends(),
        "shape_chains": wl.shape_chains(model),
        "chain_steps": wl.chain_steps(graph, {"input_ids": [1, 3], "attention_mask": [1, 3]}),
        "folding": wl.folding(model),
        "partitions": wl.partitions(model),
        "partition_cost": wl.partition_cost(model, sizes, repeats=1, warmup=0),
        "survey": survey,
        "unlocked": wl.unlocked(survey),
    }


def documented(page):
    """Each name in docs/api.md with its parameters, if the page gives them, and its members as `Class.member`."""
    found = {}
    for name, text in re.findall(r"^### wl\.(\S+)\n(.*?)(?=^##|\Z)", page, re.MULTILINE | re.DOTALL):
        found[name] = parameters(lookup(name)) if text.startswith(f"\n`{name}(") else None
        for member, call in re.findall(r"^- `(\w+)(\()?", text, re.MULTILINE):
            found[f"{name}.{member}"] = parameters(lookup(f"{name}.{member}")) if call else None
    return found


def lookup(name):
    item = wl
    for part in name.split("."):
        fields = getattr(item, "__dataclass_fields__", {})
        item = fields[part] if part in fields else getattr(item, part)
    return item


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as api:
        names = dict.fromkeys(wl.__all__) | documented(api.read())
    record = {
        "names": names,
        "flags": {"": flags()} | {command: flags(command) for command in COMMANDS},
        "exports": exports(wl.convert("tiny_unet").to_js()),
        "columns": {name: list(table.columns) for name, table in tables().items()},
        "attrs": {name: sorted(table.attrs) for name, table in tables().items() if table.attrs},
    }
    print(json.dumps(record))

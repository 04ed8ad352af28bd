"""A graph as a JavaScript module without dependencies: one builder call a line."""

from __future__ import annotations

import base64
import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from webnn_lab.base.errors import ShapeError
from webnn_lab.formats.js_formulas import Formulas, literal, quote
from webnn_lab.formats.names import Names
from webnn_lab.passes.dynamic import make_dynamic
from webnn_lab.symbolic.expr import Atom, Expr, Size, symbols_of
from webnn_lab.symbolic.logic import Truth, all_of, any_of, ge
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.nodes import Node, Operand
from webnn_lab.webnn.rules import relaid


def liveness(graph: Graph) -> dict[Operand, Truth]:
    """When each operand is built. WebNN has no empty tensors, and drops what only they would use."""
    simplify = graph.facts.simplify
    filled = functools.cache(lambda dims: simplify(all_of(*[ge(size, 1) for size in dims])))
    live: dict[Operand, Truth] = {operand: filled(operand.dims) for operand in graph.outputs.values()}
    for node in reversed(graph.nodes):
        needed = any_of(*[live.get(operand, False) for operand in node.outputs])
        for operand in node.operands:
            live[operand] = simplify(any_of(live.get(operand, False), all_of(needed, filled(operand.dims))))
    return live


def _is_transposed_constant(x: Operand) -> bool:
    if x.node is None or x.node.op != "transpose" or not x.rank:
        return False
    while x.node is not None and x.node.op in ("transpose", "reshape"):
        x = x.node["input"]
    return x.weight is not None or (x.node is not None and x.node.op == "constant")


def _is_dequantised_per_axis(x: Operand) -> bool:
    return x.node is not None and x.node.op == "dequantizeLinear" and sum(n != 1 for n in x.node["scale"].dims) == 1


class _Module:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.names = graph, Names(graph)
        plain = not (graph.provenance.converted or graph.is_static or graph.settings.empty_tensors)
        self.either = plain and graph.target == "spec" and not any(node.has_formulas for node in graph.nodes)
        """Whether only the inputs have names, so that the same calls serve today's API and the proposal."""
        self.dynamic = self.either or graph.target == "proposal"
        self.variables = {name: self.names.identifiers.make(name) for name in graph.constraints.minimums}
        self.formulas = Formulas(self.variables)
        self.live = {} if self.dynamic else liveness(graph)
        try:
            self.exact = graph.with_formulas
        except ShapeError:  # built under "names", and valid at no size
            self.exact = graph

    def value(self, item: Any) -> str:
        if isinstance(item, tuple):
            return f"[{', '.join(map(self.value, item))}]"
        if isinstance(item, Operand):
            return self.names.operands[item]
        if isinstance(item, Expr | Atom):
            return str(self.formulas(item).text)
        return quote(item) if isinstance(item, str) else literal(item)

    def descriptor(self, x: Operand, by_name: bool = False) -> str:
        def spelled(size: Size) -> str:
            if not by_name or isinstance(size, int):
                return self.value(size)
            name = quote(size.name or str(size))
            return f"$given ? {self.value(size)} : {name}" if self.either else name

        return f"{{ dataType: {quote(x.dtype)}, shape: [{', '.join(map(spelled, x.dims))}] }}"

    def when(self, *operands: Operand) -> Truth:
        return self.dynamic or any_of(*[self.live.get(operand, False) for operand in operands])

    def guarded(self, cond: Truth, code: str, otherwise: str = "null") -> str:
        return code if cond is True else otherwise if cond is False else f"{self.value(cond)} ? {code} : {otherwise}"

    def call(self, node: Node) -> str:
        if node.op == "constant":
            dtype = quote(node["dataType"])
            if node["values"] is not None:
                data = f"values({dtype}, {self.value(node['values'])})"
            else:
                data = f"sequence({dtype}, {self.value((*node['shape'], node['start'], node['step']))[1:-1]})"
            return f"builder.constant({self.descriptor(node.outputs[0])}, {data})"
        required = [self.value(node[p.name]) for p in node.operator.required]
        if node.op == "concat" and any(self.when(x) not in (True, self.when(*node.outputs)) for x in node.operands):
            required[0] += ".filter(Boolean)"
        if node.op == "reshape" and _is_transposed_constant(node["input"]):
            required[0] = f"builder.concat([{required[0]}], 0)"  # without this copy Chromium 158 forgets the transpose
        if node.op in ("reshape", "transpose") and _is_dequantised_per_axis(x := node["input"]):
            # Without an operator in between, Chromium 158 fails to compile the two.
            required[0] = f"builder.mul({required[0]}, builder.constant({quote(x.dtype)}, 1))"
        parameters, args = node.operator.parameters, node.args | self.capped_steps(node)
        options = [f"{name}: {self.value(value)}" for name, value in args.items() if not parameters[name].required]
        options += [f"label: {quote(node.label)}"] if node.label else []
        required += ["{ " + ", ".join(options) + " }"] if options else []
        return f"builder.{node.op}({', '.join(required)})"

    def capped_steps(self, node: Node) -> dict[str, Any]:
        """Chromium refuses a stride or a dilation beyond the input's size. It means the same as that size."""
        if self.dynamic or not (node.op in ("slice", "conv2d") or node.op.endswith("Pool2d")):
            return {}
        if node.op == "slice":
            sizes = node["sizes"]
        elif node.args.get("outputShapeRounding") == "ceil" or "outputSizes" in node.args:
            return {}
        else:
            pads = node["padding"] or (0, 0, 0, 0)
            sides = relaid(node["input"].dims, node["inputLayout" if node.op == "conv2d" else "layout"], "hw")
            sizes = sides[0] + pads[0] + pads[1], sides[1] + pads[2] + pads[3]
        facts = self.graph.facts
        steps = [name for name in ("strides", "dilations") if name in node.args]
        return {name: tuple(facts.min(k, facts.max(n, 1)) for k, n in zip(node[name], sizes)) for name in steps}

    def statements(self) -> Iterator[str]:
        graph, name_of = self.graph, self.names.operands
        if self.either:
            yield (
                "const $given = Object.keys(dims).length > 0; // without sizes the names stay, which needs the proposal"
            )
            yield f"const [{', '.join(self.variables.values())}] = $given ? readSizes(dims) : [];"
        yield "const builder = new MLGraphBuilder(context);"
        for name, x in graph.inputs.items():
            if x in self.used:
                code = f"builder.input({quote(name)}, {self.descriptor(x, self.dynamic)})"
                yield f"const {name_of[x]} = {self.guarded(self.when(x), code)};"
        for x in graph.constants:
            assert x.weight is not None
            if x in self.names.keys:
                data = f"stored(weights, {quote(self.names.keys[x])})"
            else:
                data = f"decode({quote(base64.b64encode(b''.join(x.weight.chunks())).decode())})"
            yield (
                f"const {name_of[x]} = {self.guarded(self.when(x), f'builder.constant({self.descriptor(x)}, {data})')};"
            )
        for node in graph.nodes:
            many = node.operator.returns_list
            results = self.value(tuple(node.outputs) if many else node.outputs[0])
            yield (
                f"const {results} = "
                f"{self.guarded(self.when(*node.outputs), self.call(node), '[]' if many else 'null')};"
            )
        yield (
            "return "
            f"builder.build({self.table((name, self.when(x), name_of[x]) for name, x in graph.outputs.items())});"
        )

    @functools.cached_property
    def used(self) -> set[Operand]:
        return {operand for node in self.graph.nodes for operand in node.operands}

    def table(self, rows: Iterable[tuple[str, Truth, str]]) -> str:
        entries = [
            f"    [{quote(name)}, {self.guarded(cond, code)}],\n" for name, cond, code in rows if cond is not False
        ]
        return f"present([\n{''.join(entries)}  ])"

    def size_checks(self) -> Iterator[str]:
        constraints = self.exact.constraints
        solved = {name: size for name, size in self.exact.facts.solved.items() if name in self.variables}
        for name in sorted(self.variables, key=solved.__contains__):
            fallback = solved.get(name, constraints.aliases.get(name))
            default = "" if fallback is None else f" ?? ({self.value(fallback)})"
            variable, low = self.variables[name], constraints.minimums[name]
            yield f"const {variable} = named(dims, {quote(name)}){default};"
            message = quote(f"dims needs {name}, a whole number of at least {low}")
            yield f"need(Number.isSafeInteger({variable}) && {variable} >= {low}, {message}, dims);"
        for name, size in constraints.aliases.items():
            if name not in self.variables and symbols_of(size) <= self.variables.keys():
                yield (
                    f"need([undefined, {self.value(size)}].includes(named(dims, {quote(name)})), "
                    f"{quote(f'{name} must be {size}')}, dims);"
                )
        for entry in [*constraints, *constraints.assumptions]:
            yield f"need({self.value(entry.condition)}, {quote(f'The graph needs {entry}')}, dims);"
        yield f"return [{', '.join(self.variables.values())}];"

    def function(self, comment: str, head: str, body: Iterable[str], sized: bool = True) -> str:
        self.formulas = Formulas(self.variables)
        lines = list(body)
        definitions = [f"const {name} = {text};" for name, text in self.formulas.definitions.items()]
        if not sized:  # each definition follows the sizes that it uses
            at = max(
                (i + 1 for i, line in enumerate(lines) if "(dims" in line and line.startswith("const ")), default=0
            )
            lines[at:at] = definitions
        elif self.variables or self.graph.constraints.aliases:
            lines[:0] = [f"const [{', '.join(self.variables.values())}] = readSizes(dims);", *definitions]
        return f"/** {comment} */\n{head} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"

    def _lacks_formulas(self) -> bool:
        return any(x.shape is None or symbols_of(*x.dims) - self.variables.keys() for x in self.exact.outputs.values())

    def describe(self) -> Iterator[str]:
        if self._lacks_formulas():
            yield (
                'throw new Error("The output shapes have no formula: ask the built graph with graph.computeShapes()");'
            )
            return
        inputs = ((name, x in self.used and self.when(x), self.descriptor(x)) for name, x in self.graph.inputs.items())
        yield f"const $inputs = {self.table(inputs)};"
        outputs = (
            (name, self.when(self.graph.outputs[name]), self.descriptor(x)) for name, x in self.exact.outputs.items()
        )
        yield f"const $outputs = {self.table(outputs)};"
        yield "return { inputs: $inputs, outputs: $outputs };"

    def shapes(self) -> Iterator[str]:
        if self._lacks_formulas():
            yield from self.describe()
            return
        for name, x in self.graph.inputs.items():
            message = quote(f"The input {name} must be {x}")
            yield (
                f"need(same(named(inputShapes, {quote(name)}) ?? {self.value(x.dims)}, "
                f"{self.value(x.dims)}), {message}, inputShapes);"
            )
        yield f"return {self.table((name, True, self.value(x.dims)) for name, x in self.exact.outputs.items())};"

    def compute_shapes(self) -> Iterator[str]:
        places: dict[str, list[str]] = {name: [] for name in self.variables}
        for name, x in self.graph.inputs.items():
            for axis, size in enumerate(x.dims):
                if isinstance(size, Expr) and size.name in places:
                    places[size.name].append(f"axisOf(inputShapes, {quote(name)}, {axis})")
        entries = "".join(f"    [{quote(name)}, {' ?? '.join(found)}],\n" for name, found in places.items() if found)
        yield f"return $outputShapes(inputShapes, Object.fromEntries([\n{entries}  ]));"

    def text(self) -> str:
        use = (
            "one graph for all sizes; needs the dynamic shape proposal"
            if self.dynamic
            else "one graph for the sizes in `dims`"
        )
        use = "one graph for the sizes in `dims`, or without them one for all sizes" if self.either else use
        parts = [
            self.function(
                f"Builds {use}.",
                "export async function buildGraph(context, weights, dims = {})",
                self.statements(),
                not self.dynamic,
            ),
            self.function(
                "The tensors that dispatch() needs at these sizes.",
                "export function describe(dims = {})",
                self.describe(),
            ),
            self.function(
                "The shape of each output, from the shapes of the inputs.",
                "export function computeShapes(inputShapes)",
                self.compute_shapes(),
                False,
            ),
            self.function(
                "Checks the inputs against the sizes.", "function $outputShapes(inputShapes, dims)", self.shapes()
            ),
            self.function(
                "The sizes, checked against what the graph accepts.",
                "function readSizes(dims)",
                self.size_checks(),
                False,
            ),
        ]
        code = "\n".join(parts)
        return f"// The WebNN graph {quote(self.graph.name)}, written by webnn-lab.\n\n{code}\n{_helpers(code)}"


def _helpers(code: str) -> str:
    """The class for weights, and the helper functions that the code calls."""
    first, *helpers = re.split(
        r"(?<=^}\n)\n", Path(__file__).with_name("helpers.js").read_text("utf-8"), flags=re.MULTILINE
    )
    kept = [first]
    for helper in reversed(helpers):  # a helper calls only earlier ones
        name = re.findall(r"^function (\w+)", helper, re.MULTILINE)[0]
        if any(f"{name}(" in text for text in (code, *kept)):
            kept.insert(1, helper)
    return "\n".join(kept)


def _module(graph: Graph) -> _Module:
    if graph.target == "proposal" and any(node.has_formulas for node in graph.nodes):
        graph = make_dynamic(graph.with_formulas)
    return _Module(graph)


def to_js(graph: Graph) -> str:
    return _module(graph).text()


def builder_calls(graph: Graph) -> list[str]:
    """The module's lines that make the inputs, the constants and the nodes."""
    return [line for line in _module(graph).statements() if "builder." in line and not line.startswith("return")]

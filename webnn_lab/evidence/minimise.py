"""Cuts a model down to the few nodes that show what is special about one tensor, and checks those on onnxruntime."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from webnn_lab.analysis.find_sizes import UINT32_MAX, SizePoint
from webnn_lab.backend.native import NativeSession
from webnn_lab.base.errors import BackendError, LabError
from webnn_lab.inference.resolve import infer, inline_branches
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.editing import declaration
from webnn_lab.models.model import DTYPE_CODES, DTYPES, Model, Node, declared_shape
from webnn_lab.symbolic.expr import Size, symbols_of
from webnn_lab.symbolic.tensor import is_integer
from webnn_lab.symbolic.text import sizes_text
from webnn_lab.symbolic.walk import Evaluator
from webnn_lab.weights import Array, numpy_type

_FEW_NODES = 5
"""A chain is followed further back than this only where it cannot be cut."""
_FEW_ELEMENTS = 16
_MOST_ELEMENTS = 1 << 27
_PRINTABLE = ("int64", "int32", "float32", "float64", "bool")
_READ_SHAPES = ("Shape", "Size")
_FROM_DATA = 2
"""What stands in for a size that earlier data decides."""


class Excerpt(NamedTuple):
    """A small model whose output is `y`, and what that is at some sizes. None is a size that data decides."""

    text: str
    sizes: SizePoint
    shape: tuple[int | None, ...] | None
    value: list[Any] | None
    shows: str


def input_shapes(model: Model, sizes: SizePoint) -> dict[str, list[int]]:
    return {
        name: [size if isinstance(size, int) else sizes[str(size)] for size in declared_shape(declared) or ()]
        for name, declared in model.inputs.items()
    }


class _Writer:
    """Keeps a node and the shape arithmetic before it. Tensor data becomes inputs, and computed sizes new names."""

    def __init__(self, shapes: Shapes, point: SizePoint, last: Node) -> None:
        self.shapes, self.at = shapes, Evaluator(point)
        self.graph = onnx.GraphProto(name="excerpt")
        self.sizes: SizePoint = {}
        self._size_names: dict[Size, str] = {}
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self.kept = [last]
        for node in self.kept:  # it grows, nearest first
            for name in () if node.op in _READ_SHAPES else filter(None, node.inputs):
                producer = shapes.producers.get(name)
                if producer is not None and producer not in self.kept and self._follows(name, producer):
                    self.kept.append(producer)

    def values(self, name: str) -> list[Any] | None:
        x = self.shapes.tensors[name]
        if not x.known:
            return None
        found = [v if isinstance(v, int | float) else self.at(v) for v in x.value or ()]
        return None if None in found else found

    def _is_dynamic(self, name: str) -> bool:
        return bool(symbols_of(*map(self.shapes.facts.simplify, self.shapes.tensors[name].value or ())))

    def _is_like_a_shape(self, name: str) -> bool:
        x, values = self.shapes.tensors[name], self.values(name) or [0]
        return x.dtype == "int64" and x.rank <= 1 and min(values) >= 1 and math.prod(values) <= _MOST_ELEMENTS

    def _follows(self, name: str, producer: Node) -> bool:
        if self.values(name) is None or not self._is_dynamic(name) or producer.graphs:
            return False
        return len(self.kept) < _FEW_NODES or producer.op in _READ_SHAPES or not self._is_like_a_shape(name)

    def _fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def _size(self, size: Size) -> int | str:
        size = self.shapes.facts.simplify(size)
        if isinstance(size, int):
            return size
        if size not in self._size_names:
            plain = size.name in self.shapes.symbols and re.fullmatch(r"[A-Za-z][A-Za-z_]*", str(size))
            self._size_names[size] = name = str(size) if plain else self._fresh("n")
            self.sizes[name] = _FROM_DATA if (number := self.at(size)) is None else number
        return self._size_names[size]

    def _input(self, dtype: str, shape: tuple[Size, ...]) -> str:
        self.graph.input.append(declaration(name := self._fresh("x"), dtype, list(map(self._size, shape))))
        return name

    def _add(self, op: str, source: str) -> str:
        self.graph.node.append(helper.make_node(op, [source], [name := self._fresh(op.lower())]))
        return name

    def _stand_in(self, name: str) -> str:
        x, values = self.shapes.tensors[name], self.values(name)
        if values is not None and self._is_dynamic(name) and self._is_like_a_shape(name):
            return self._add("Shape" if x.rank else "Size", self._input("float32", x.value or ()))
        if values is not None and x.dtype in _PRINTABLE and len(values) <= _FEW_ELEMENTS:
            constant = helper.make_tensor(self._fresh("c"), DTYPE_CODES[x.dtype], x.array().shape, values)
            self.graph.initializer.append(constant)
            return constant.name
        if not x.ranked or x.container or x.dtype is None:
            raise LabError(f"{name} is {self.shapes[name]}, so no input of a small model can stand for it.")
        return self._input(x.dtype, x.shape)

    def name(self, tensor: str) -> str:
        if tensor and tensor not in self._names:
            self._names[tensor] = self._stand_in(tensor)
        return tensor and self._names[tensor]

    def write(self, tensor: str) -> onnx.ModelProto:
        for node in self.shapes.model.body.nodes:
            if node in self.kept:
                inputs = list(map(self.name, node.inputs))
                for output in filter(None, node.outputs):
                    self._names[output] = "y" if output == tensor else self._fresh(node.op.lower())
                new = helper.make_node(node.op, inputs, list(map(self.name, node.outputs)), domain=node.domain or None)
                new.attribute.extend(node.proto.attribute)
                self.graph.node.append(new)
        result = self.shapes.tensors[tensor]
        rank = [None] * result.rank if result.ranked else None
        self.graph.output.append(helper.make_tensor_value_info("y", DTYPE_CODES[result.dtype or "float32"], rank))
        model, domains = self.shapes.model, {"", *[node.domain for node in self.kept]}
        calls = any((node.domain, node.op, node.proto.overload) in model.functions for node in self.kept)
        opsets = [helper.make_opsetid(*opset) for opset in model.opsets.items() if calls or opset[0] in domains]
        functions = model.skeleton.functions if calls else ()
        return onnx.ModelProto(ir_version=10, opset_import=opsets, graph=self.graph, functions=functions)


def _text(proto: onnx.ModelProto) -> str:
    """In ONNX's text syntax, with the header on one line."""
    header, _, graph = onnx.printer.to_text(proto).partition("\n>\n")
    lines = [line.rstrip() for line in graph.strip().splitlines()]
    return "\n".join([f"<{' '.join(header.removeprefix('<').split())}>", *lines])


def _where_it_starts(shapes: Shapes, tensor: str) -> str:
    """The tensor itself, or if earlier data decides its size, the first one with that size."""
    x = shapes.tensors[tensor]
    names = symbols_of(*map(shapes.facts.simplify, (*x.shape, *(x.value or ()))))
    starts = {u.node for name in names if (u := shapes.facts.unknowns.get(name)) and u.kind == "data"}
    if tensor in shapes.producers and shapes.producers[tensor].name in starts:
        return tensor
    return next((node.outputs[0] for node in shapes.model.body.nodes if node.name in starts), tensor)


def _shape_at(shapes: Shapes, tensor: str, point: SizePoint) -> list[int | None]:
    return list(map(Evaluator(point), shapes[tensor].shape or ()))


def _first_use(shapes: Shapes, tensor: str, point: SizePoint) -> str:
    """The result of the first node that reads a tensor. An empty one is followed to where it meets one that is not."""
    reached, results = {tensor}, []
    for node in shapes.model.body.nodes:
        if not reached.isdisjoint(node.inputs) and not node.graphs and node.op not in _READ_SHAPES:
            results.append(result := next(filter(None, node.outputs)))
            if 0 not in _shape_at(shapes, result, point):
                return result
            reached.add(result)
    results += [node.outputs[0] for node in shapes.model.body.nodes if tensor in node.inputs]
    if not results:
        raise LabError(f"No node outside a subgraph reads {tensor}, so there is nothing to cut down.")
    return results[0]


def _remark(writer: _Writer, node: Node, shape: tuple[int | None, ...] | None, value: list[Any] | None) -> str:
    if shape is None:
        return "has a rank that is not known beforehand"
    if None in shape:
        return "has a size that the data decides"
    said = f"has the shape {list(shape)}"
    if 0 in shape:
        return f"is empty: it {said}"
    if node.op == "Expand" and (target := writer.values(node.inputs[1])) not in (None, list(shape)):
        return f"{said}, not its target's {target}"
    if value is None:
        return said
    said = f"is {value if shape else value[0]}"
    return f"{said}, which uint32 cannot hold" if min(value) < 0 or max(value) > UINT32_MAX else said


def cut_down(shapes: Shapes, tensor: str, point: SizePoint) -> Excerpt:
    """`point` gives valid sizes. For an input or a weight, the excerpt is of the first node that reads it."""
    if tensor in shapes.when:
        model = inline_branches(shapes.model, shapes.branches_taken(point))
        shapes = infer(model, shapes.dims, values=shapes.fixed_values)
    if tensor in shapes and tensor not in shapes.producers:
        tensor = _first_use(shapes, tensor, point)
    if tensor in shapes:
        tensor = _where_it_starts(shapes, tensor)
    node = shapes.producers.get(tensor)
    if node is None or node not in shapes.model.body.nodes or node.graphs:
        raise LabError(
            f"{tensor} belongs to a loop, or to a branch that these sizes do not choose. "
            "Fix the input that decides the branch with values=, or name a tensor outside it."
        )
    writer, x = _Writer(shapes, point, node), shapes.tensors[tensor]
    text = _text(writer.write(tensor))
    shape = tuple(writer.at(size) for size in x.shape) if x.ranked else None
    value = writer.values(tensor) if is_integer(x.dtype) and len(x.value or ()) <= _FEW_ELEMENTS else None
    start = f"At {sizes_text(writer.sizes)}, the" if writer.sizes else "The"
    what = f"result of {node.op}"
    read = [_shape_at(shapes, name, point) for name in node.inputs if name and shapes[name].kind != "static"]
    if empty := [each for each in read if 0 in each]:
        what = f"{node.op} reads an empty tensor of the shape {empty[0]}, and its result"
    return Excerpt(text, writer.sizes, shape, value, f"{start} {what} {_remark(writer, node, shape, value)}.")


def _feeds(model: Model, sizes: SizePoint, fill: int) -> dict[str, Array]:
    """An input of which only the shape is read is left as untouched pages, so it may be huge."""
    read = {name for node in model.body.nodes if node.op not in _READ_SHAPES for name in node.inputs}
    feeds = {}
    for name, shape in input_shapes(model, sizes).items():
        dtype = numpy_type(DTYPES[model.inputs[name].tensor_type.elem_type])
        if name in read and math.prod(shape) > _MOST_ELEMENTS:
            raise LabError(f"A tensor of the shape {shape} is too large to check the finding with. Give smaller sizes.")
        feeds[name] = np.full(shape, fill, dtype) if name in read else np.zeros(shape, dtype)
    return feeds


def differs(excerpt: Excerpt, shape: list[int], value: list[Any]) -> str:
    """How a real result departs from the finding, or ""."""
    expected = excerpt.shape
    if expected is not None and (
        len(shape) != len(expected) or any(a not in (None, b) for a, b in zip(expected, shape))
    ):
        return f"the shape {shape}, not {list(expected)}"
    return "" if excerpt.value in (None, value) else f"{value}, not {excerpt.value}"


def check_on_onnxruntime(excerpt: Excerpt) -> None:
    """Raise unless the text, read again and run, gives what the whole model's formulas say."""
    try:
        model = Model(onnx.parser.parse_model(excerpt.text))
    except onnx.parser.ParseError:
        raise LabError("These nodes have an attribute that ONNX's text syntax cannot hold.") from None
    with NativeSession(model, optimize=False) as session:
        try:
            result = session.run(_feeds(model, excerpt.sizes, 1))["y"]
        except BackendError:  # 1 is no index into an axis of that size
            result = session.run(_feeds(model, excerpt.sizes, 0))["y"]
    value = [] if excerpt.value is None else result.ravel().tolist()
    if difference := differs(excerpt, list(result.shape), value):
        raise LabError(f"Cut down, the model no longer shows the finding: onnxruntime gives {difference}.")

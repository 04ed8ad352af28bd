"""A model whose inputs declare other shapes than its file does."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TypeAlias

import onnx

from webnn_lab.base.caps import MAX_ONNX_RANK
from webnn_lab.base.errors import ShapeError, unknown_name
from webnn_lab.base.onnx_files import graphs_of
from webnn_lab.base.text import clip
from webnn_lab.models.model import DeclaredShape, Model, declared_shape
from webnn_lab.symbolic.expr import Expr
from webnn_lab.symbolic.text import to_full_text
from webnn_lab.symbolic.walk import whole_number

InputShapes: TypeAlias = Mapping[str, Sequence[int | str | Expr | None]]


def with_inputs(model: Model, inputs: InputShapes | None) -> Model:
    """A copy with these shapes. The declared sizes of other tensors followed from the old ones, so they go."""
    if inputs is not None and not isinstance(inputs, Mapping):
        raise ShapeError(f'inputs is a dict from name to shape, such as {{"x": ["N", 3]}}, not {clip(inputs, 80)}.')
    if not inputs:
        return model
    types = model.inputs
    for name in inputs:
        if name not in types:
            raise ShapeError(unknown_name("input", name, types))
        if not types[name].HasField("tensor_type"):
            raise ShapeError(f"The input {name} is not a tensor, so it has no shape to replace.")
    shapes = {name: _read_shape(name, shape) for name, shape in inputs.items()}
    earlier = {name: declared_shape(types[name]) for name in shapes}
    same_ranks = all(old is None or len(old) == len(shapes[name]) for name, old in earlier.items())
    proto = onnx.ModelProto()
    proto.CopyFrom(model.skeleton)
    for graph in graphs_of(proto):
        _forget_sizes(graph.value_info, same_ranks)
        if isinstance(graph, onnx.GraphProto):
            _forget_sizes(graph.output, same_ranks)
            _forget_sizes([] if graph is proto.graph else graph.input, same_ranks)
    for value in proto.graph.input:
        if value.name in shapes:
            value.type.CopyFrom(
                onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shapes[value.name])
            )
    return Model(proto, model.name, model.path, model.regions, model.replaced_inputs | shapes)


def _forget_sizes(values: Iterable[onnx.ValueInfoProto], keep_rank: bool) -> None:
    for value in values:
        if keep_rank:
            for size in value.type.tensor_type.shape.dim:
                size.ClearField("value")
        elif value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def _read_shape(name: str, shape: object) -> DeclaredShape:
    if isinstance(shape, str | bytes | Mapping | set) or not isinstance(shape, Iterable):
        raise ShapeError(f'The shape of {name} is a list of numbers and names, such as ["N", 3], not {shape!r}.')
    sizes = [_read_size(name, size) for size in shape]
    if len(sizes) > MAX_ONNX_RANK:
        raise ShapeError(f"The shape of {name} has {len(sizes)} axes, and the limit is {MAX_ONNX_RANK}.")
    return sizes


def _read_size(name: str, size: object) -> int | str | None:
    if isinstance(size, Expr):
        return size.name or to_full_text(size)
    if isinstance(size, str) and size.strip().removeprefix("-").isdecimal():
        size = int(Decimal(size))  # int() refuses a long text
    if size is None or isinstance(size, str):
        return (size or "").strip() or None
    if isinstance(size, bool) or not isinstance(size, numbers.Integral) or whole_number(f"in {name}", size) < -1:
        raise ShapeError(f"A size of {name} is a whole number, a name, or None or -1 to leave it open, not {size!r}.")
    return None if size == -1 else int(size)

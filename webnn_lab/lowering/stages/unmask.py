"""Removes the cuts that a mask would need: what it picks out is computed for every element, and chosen afterwards."""

from __future__ import annotations

import copy

import onnx

from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.stages.rowwise_proof import Guard, Rows, count_name, selections
from webnn_lab.lowering.stages.steps import Cut
from webnn_lab.models.editing import Edit
from webnn_lab.models.model import Model
from webnn_lab.models.nodes import DTYPE_CODES, Node
from webnn_lab.symbolic.expr import Shape, product

_END = 2**63 - 1


def without_masks(shapes: Shapes) -> tuple[Model, list[Cut]]:
    """An equal model without the NonZero nodes that are not needed, and why each is not."""
    model, reasons = shapes.model, dict[Node, str]()
    if model.opsets.get("", 1) < 11 or not any(node.op == "NonZero" for node in model.body.nodes):
        return model, []
    scatters: dict[Node, Rows] = {}
    guards: dict[Node, list[Guard]] = {}
    for selection in selections(shapes):
        reasons |= dict.fromkeys(selection.nonzeros, "all elements are computed, and the mask chooses among them")
        scatters |= selection.scatters
        guards |= selection.guards
    full = [node for node in model.body.nodes if _must_be_all_true(shapes, node)]
    reasons |= dict.fromkeys(full, "the model only runs if every element is true, which the graph checks")
    if not reasons:
        return model, []
    edit, checks = Edit(model), []
    for node in model.body.nodes:
        edit.stem = node.name
        mask = _whole_mask(shapes, node, reasons)
        if node in reasons:
            _all_coordinates(edit, node, len(_shape(shapes, node.inputs[0])))
            if node in full and count_name(shapes, node):
                checks.append(onnx.ValueInfoProto(name=_check_all_true(edit, node)))
        elif mask is not None and node.op == "GatherND":
            _all_rows(edit, node, len(_shape(shapes, mask)))
        elif mask is not None and node in scatters:
            _chosen(edit, shapes, node, mask)
        elif node in scatters:
            _scattered_if_true(edit, shapes, node, _guarded(edit, shapes, node, guards[node]), scatters[node])
        elif node in guards:
            proto = copy.copy(node.proto)
            proto.input[:] = _guarded(edit, shapes, node, guards[node])
            edit.nodes.append(proto)
        else:
            edit.keep(node)
    return edit.finish(outputs=checks), [Cut(node.name, node.op, reason) for node, reason in reasons.items()]


def _shape(shapes: Shapes, name: str) -> Shape:
    return shapes[name].shape or ()


def _must_be_all_true(shapes: Shapes, node: Node) -> bool:
    """A traced mixture of experts has this: it was exported with every expert in use."""
    if node.op != "NonZero" or node.domain:
        return False
    mask, found = _shape(shapes, node.inputs[0]), _shape(shapes, node.outputs[0])
    return bool(mask and found) and shapes[node.outputs[0]].value is None and found[1] == product(mask)


def _check_all_true(edit: Edit, node: Node) -> str:
    """A further output that cannot be computed if an element is false. The original model fails then too."""
    edit.stem = f"{node.name}/needs_every_element_true"
    misses = edit.op("Cast", edit.op("Not", _flags(edit, node.inputs[0])), to=DTYPE_CODES["int32"])
    count = edit.op("ReduceSum", edit.reshape(misses, [-1]))
    return edit.op("Gather", edit.op("Cast", edit.numbers([1]), to=DTYPE_CODES["float32"]), count)


def _whole_mask(shapes: Shapes, node: Node, dense: dict[Node, str]) -> str | None:
    """The mask, if a node is x[mask] or x[mask] = y."""
    if node.op not in ("GatherND", "ScatterND") or node.domain or node.attributes.get("batch_dims"):
        return None
    transpose = shapes.producers.get(node.inputs[1])
    if transpose is None or transpose.op != "Transpose" or transpose.attributes.get("perm", [1, 0]) != [1, 0]:
        return None
    nonzero = shapes.producers.get(transpose.inputs[0])
    if nonzero is None or nonzero not in dense or node.attributes.get("reduction", "none") != "none":
        return None
    mask = _shape(shapes, nonzero.inputs[0])
    return nonzero.inputs[0] if _shape(shapes, node.inputs[0])[: len(mask)] == mask else None


def _all_coordinates(edit: Edit, node: Node, rank: int) -> None:
    """What NonZero gives when every element is true."""
    mask, rows = node.inputs[0], []
    for axis in range(rank):
        places = edit.op("Range", edit.numbers(0), edit.size(mask, axis), edit.numbers(1))
        places = edit.reshape(places, [-1] + [1] * (rank - axis - 1))
        rows.append(edit.op("Flatten", edit.op("Expand", places, edit.op("Shape", mask)), axis=0))
    edit.op("Concat", *rows, axis=0, output=node.outputs[0])


def _all_rows(edit: Edit, node: Node, rank: int) -> None:
    sizes = edit.op("Shape", node.inputs[0])
    count = edit.op("ReduceProd", edit.cut(sizes, 0, 0, rank))
    shape = edit.op("Concat", count, edit.cut(sizes, 0, rank, _END), axis=0)
    edit.op("Reshape", node.inputs[0], shape, output=node.outputs[0])


def _flags(edit: Edit, mask: str) -> str:
    return edit.op("Cast", mask, to=DTYPE_CODES["bool"])


def _chosen(edit: Edit, shapes: Shapes, node: Node, mask: str) -> None:
    data, _, updates = node.inputs
    rank, more = len(_shape(shapes, mask)), len(_shape(shapes, data)) - len(_shape(shapes, mask))
    flags = edit.reshape(_flags(edit, mask), [0] * rank + [1] * more)
    edit.op("Where", flags, edit.op("Reshape", updates, edit.op("Shape", data)), data, output=node.outputs[0])


def _if_selected(edit: Edit, shapes: Shapes, rows: Rows, x: str, otherwise: str) -> str:
    """`x` in the rows that the mask selects. It is aligned with `rows` from the last axis, as broadcasting does."""
    elements = edit.op("Size", rows.mask)
    is_empty = edit.op("Cast", edit.op("Equal", elements, edit.numbers(0)), to=DTYPE_CODES["int64"])
    block = edit.op("Div", edit.size(rows.tensor, rows.axis), edit.op("Add", elements, is_empty))
    repeats = edit.op("Concat", edit.numbers([1]), edit.reshape(block, [1]), axis=0)
    flags = edit.op("Expand", edit.reshape(_flags(edit, rows.mask), [-1, 1]), repeats)
    flags = edit.reshape(flags, [-1] + [1] * (len(_shape(shapes, rows.tensor)) - rows.axis - 1))
    return edit.op("Where", flags, x, otherwise)


def _guarded(edit: Edit, shapes: Shapes, node: Node, guards: list[Guard]) -> list[str]:
    """The inputs of a node, with safe numbers in the rows that are not selected."""
    inputs = list(node.inputs)
    for position, safe, rows in guards:
        dtype = DTYPE_CODES[shapes.tensors[inputs[position]].dtype or ""]
        number = edit.op("Cast", edit.numbers(safe), to=dtype)
        inputs[position] = _if_selected(edit, shapes, rows, inputs[position], number)
    return inputs


def _scattered_if_true(edit: Edit, shapes: Shapes, node: Node, inputs: list[str], rows: Rows) -> None:
    """The rows whose element is false go to a spare slice, which is put before the data and cut off again."""
    data, indices, updates = inputs
    along = rows.axis if node.op == "ScatterElements" else 0
    indices = edit.op("Cast", indices, to=DTYPE_CODES["int64"])
    has_more_coordinates = node.op == "ScatterND" and _shape(shapes, node.inputs[1])[-1] != 1
    first = edit.cut(indices, -1, 0, 1) if has_more_coordinates else indices
    # A lookup, unlike a sum, moves negative indices rightly, and fails for one that would reach the spare slice.
    one = edit.numbers(1)
    places = edit.op("Range", one, edit.op("Add", edit.size(data, along), one), one)
    moved = _if_selected(edit, shapes, rows, edit.op("Gather", places, first), edit.numbers(0))
    if has_more_coordinates:
        moved = edit.op("Concat", moved, edit.cut(indices, -1, 1, _END), axis=-1)
    spared = edit.op("Concat", edit.cut(data, along, 0, 1), data, axis=along)
    edit.cut(edit.op(node.op, spared, moved, updates, **node.attributes), along, 1, _END, output=node.outputs[0])

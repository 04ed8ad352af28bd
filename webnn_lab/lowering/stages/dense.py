"""Removes the cuts that a mask would need: what it picks out is computed for every element, and chosen afterwards."""

from __future__ import annotations

from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.stages.rows import selections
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
    scatters: dict[Node, tuple[str, int]] = {}
    for selection in selections(shapes):
        reasons |= dict.fromkeys(selection.nonzeros, "all elements are computed, and the mask chooses among them")
        scatters |= {node: (selection.mask, axis) for node, axis in selection.scatters.items()}
    for node in model.body.nodes:
        if node.op == "NonZero" and _must_be_all_true(shapes, node):
            reasons[node] = "the nodes after it only run if every element is true"
    if not reasons:
        return model, []
    edit = Edit(model)
    for node in model.body.nodes:
        edit.stem = node.name
        mask = _whole_mask(shapes, node, reasons)
        if node in reasons:
            _all_coordinates(edit, node, len(_shape(shapes, node.inputs[0])))
        elif mask is not None and node.op == "GatherND":
            _all_rows(edit, node, len(_shape(shapes, mask)))
        elif mask is not None and node in scatters:
            _chosen(edit, shapes, node, mask)
        elif node in scatters:
            _scattered_if_true(edit, shapes, node, *scatters[node])
        else:
            edit.keep(node)
    return edit.finish(), [Cut(node.name, node.op, reason) for node, reason in reasons.items()]


def _shape(shapes: Shapes, name: str) -> Shape:
    return shapes[name].shape or ()


def _must_be_all_true(shapes: Shapes, node: Node) -> bool:
    """A traced mixture of experts has this: it was exported with every expert in use."""
    mask, found = _shape(shapes, node.inputs[0]), _shape(shapes, node.outputs[0])
    return bool(mask and found) and shapes[node.outputs[0]].value is None and found[1] == product(mask)


def _whole_mask(shapes: Shapes, node: Node, dense: dict[Node, str]) -> str | None:
    """The mask, if a node is x[mask] or x[mask] = y."""
    if node.op not in ("GatherND", "ScatterND") or node.attributes.get("batch_dims"):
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


def _scattered_if_true(edit: Edit, shapes: Shapes, node: Node, mask: str, axis: int) -> None:
    """The rows whose element is false go to a spare slice, which is put before the data and cut off again."""
    data, indices, updates = node.inputs
    along = axis if node.op == "ScatterElements" else 0
    rank = len(_shape(shapes, indices))
    flags = edit.reshape(_flags(edit, mask), [-1, 1])
    block = edit.reshape(edit.op("Div", edit.size(indices, axis), edit.op("Size", mask)), [1])
    flags = edit.op("Expand", flags, edit.op("Concat", edit.numbers([1]), block, axis=0))
    flags = edit.reshape(flags, [-1] + [1] * (rank - axis - 1))
    indices = edit.op("Cast", indices, to=DTYPE_CODES["int64"])
    shift = edit.numbers(1)
    if node.op == "ScatterND":  # only the first coordinate moves
        depth = _shape(shapes, node.inputs[1])[-1]
        assert isinstance(depth, int)
        shift = edit.numbers([1] + [0] * (depth - 1))
    moved = edit.op("Where", edit.op("Less", indices, edit.numbers(0)), indices, edit.op("Add", indices, shift))
    spared = edit.op("Concat", edit.cut(data, along, 0, 1), data, axis=along)
    result = edit.op(node.op, spared, edit.op("Where", flags, moved, edit.numbers(0)), updates, **node.attributes)
    edit.cut(result, along, 1, _END, output=node.outputs[0])

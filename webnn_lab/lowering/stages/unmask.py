"""Removes the cuts that a mask would need: what it picks out is computed for every element, and chosen afterwards.

That is done only where it is proved to give the same results.
NonZero gives a row for each true element of a mask. Compare the model's own run with a dense run, in which NonZero
gives a row for every element. The proof goes through the nodes in order, and keeps these statements true:

- A tensor "has rows" if one axis consists of a block for each row. The block of a selected row is equal in both runs.
- A "counted" tensor holds a formula in the number of rows. It may only set the length of an axis that has rows.
- A "numbered" tensor has rows, but holds their positions, which differ between the runs. It may only index its own row.
- Every other tensor is equal in both runs. Rows become such a tensor only in a scatter, which skips the extra rows.

The extra rows may hold anything, so an operand that could make one of them fail is replaced there by a safe number.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx

from webnn_lab.inference.registry import MICROSOFT
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.stages.pipeline import Cut
from webnn_lab.models.editing import Edit
from webnn_lab.models.model import DTYPE_CODES, Model, Node
from webnn_lab.symbolic.expr import Expr, Shape, Size, product, symbol, symbols_of
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.tensor import is_float, is_integer
from webnn_lab.symbolic.walk import Substitution
from webnn_lab.webnn.operators import OPERATORS

_RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_ANY_OPERAND = {operator.onnx for operator in OPERATORS.values() if operator.elementwise} | {
    "CastLike", "Mod", "Sum", "Mean", "PRelu", "Concat", "MatMul", "Gemm", "FusedMatMul",
}  # fmt: skip
_FIRST_OPERAND = {
    "Identity", "Cast", "Clip", "Selu", "Celu", "Mish", "Swish", "Sinh", "Cosh", "Asin", "Acos", "Atan", "Transpose",
    "Expand", "ConstantOfShape", "Tile", "Split", "MatMulNBits", "QuickGelu", "FastGelu", "BiasGelu", "ArgMax",
    "ArgMin", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2",
    "ReduceSumSquare", "ReduceLogSumExp",
}  # fmt: skip
"""The operators of these two sets cannot mix the rows and leave their number as it is. The name of each set says which
operands may have rows."""
_ALONG_AN_AXIS = {"Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "TopK"}
_FROM_AN_AXIS_ON = {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"}
_BY_BATCH = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "InstanceNormalization"}
_GATHERS = {"Gather", "GatherND", "GatherElements"}
_SCATTERS = {"ScatterND", "ScatterElements"}
_TAKE_SIZES = {"Reshape": (1,), "Expand": (1,), "ConstantOfShape": (0,), "Range": (1,), "Slice": (2,)}
"""The inputs that may hold the number of rows."""
_COUNT = " rows"
"""The symbol for the number of true elements. No size of a model has this name in a formula."""


class _Mixed(Exception):
    """A row's result may depend on which other rows there are."""


class Rows(NamedTuple):
    """A tensor with a block along `axis` for each element of `mask`."""

    mask: str
    tensor: str
    axis: int


class Guard(NamedTuple):
    """An input of a node that must be `safe` in the rows that are not selected. It broadcasts with `rows`."""

    position: int
    safe: int
    rows: Rows


@dataclass
class Selection:
    """The NonZero nodes of one mask, the scatters in which their rows end, and the guards on the way."""

    mask: str
    nonzeros: list[Node] = field(default_factory=list)
    scatters: dict[Node, Rows] = field(default_factory=dict)
    """Each with the rows of its indices."""
    guards: dict[Node, list[Guard]] = field(default_factory=dict)


def _source(shapes: Shapes, name: str) -> str:
    """The tensor whose elements a mask has, in their order and each perhaps repeated."""
    while (node := shapes.producers.get(name)) is not None and not node.domain:
        before, after = shapes[node.inputs[0]].shape if node.inputs else None, shapes[name].shape
        if before is None or after is None:
            break
        if node.op == "Expand":
            before = (1,) * (len(after) - len(before)) + before
            first = next((axis for axis, size in enumerate(before) if size != after[axis]), len(after))
            if any(size != 1 for size in before[first:]):
                break
        elif node.op not in {"Identity", *_RESHAPES} and not (node.op == "Cast" and shapes[name].dtype == bool):
            break
        name = node.inputs[0]
    return name


def count_name(shapes: Shapes, node: Node) -> str | None:
    """If a node is a NonZero whose number of results depends on data, the symbol that it gave to that number."""
    if node.op != "NonZero" or node.domain or not shapes[node.inputs[0]].shape:
        return None
    count = shapes.tensors[node.outputs[0]].shape[1]
    return count.name if isinstance(count, Expr) and count.name in shapes.facts.unknowns else None


def selections(shapes: Shapes) -> Iterator[Selection]:
    """The masks whose rows may be computed for every element."""
    found: dict[str, Selection] = {}
    counts = {node: name for node in shapes.model.body.nodes if (name := count_name(shapes, node))}
    for node in counts:
        mask = _source(shapes, node.inputs[0])
        found.setdefault(mask, Selection(mask)).nonzeros.append(node)
    for selection in found.values():
        try:
            _Proof(shapes, selection, counts).run()
        except _Mixed:
            continue
        yield selection


class _Proof:
    def __init__(self, shapes: Shapes, selection: Selection, counts: dict[Node, str]) -> None:
        self.shapes, self.selection = shapes, selection
        elements = product(shapes[selection.mask].shape or ())
        in_rows: dict[str, Size] = {}
        for node in selection.nonzeros:
            repeats = shapes.facts.simplify(product(shapes[node.inputs[0]].shape or ()) // elements)
            in_rows[counts[node]] = symbol(_COUNT) * repeats
        self.own = set(in_rows)
        self.others = {name for node, name in counts.items() if node not in selection.nonzeros}
        self.substitute = Substitution(in_rows)
        self.numbered: set[str] = set()

    def shape(self, name: str) -> Shape:
        shape = self.shapes[name].shape
        if shape is None:
            raise _Mixed
        return tuple(self.substitute(size) for size in shape)

    def axis(self, name: str) -> int | None:
        """The one axis along which a tensor has the rows, each as a block of the same length; or None."""
        if not name or self.own.isdisjoint(symbols_of(*self.shapes[name].shape or ())):
            return None
        shape = self.shape(name)
        axes = [axis for axis, size in enumerate(shape) if _COUNT in symbols_of(size)]
        if len(axes) != 1 or not self.others.isdisjoint(symbols_of(*shape)):
            raise _Mixed
        block = Substitution({_COUNT: 1})(shape[axes[0]])
        if shape[axes[0]] != block * symbol(_COUNT):
            raise _Mixed
        return axes[0]

    def rows(self, name: str) -> Rows | None:
        axis = self.axis(name)
        return None if axis is None else Rows(self.selection.mask, name, axis)

    def is_counted(self, name: str) -> bool:
        values = map(self.shapes.facts.simplify, self.shapes.tensors[name].value or ()) if name else ()
        return not self.own.isdisjoint(symbols_of(*values))

    def run(self) -> None:
        self.check_constraints()
        for node in self.shapes.model.body.nodes:
            involved = [name for name in node.reads() if self.axis(name) is not None or self.is_counted(name)]
            if involved and not all(self.shapes.tensors[name].known for name in node.outputs if name):
                self.check(node)
        if any(self.axis(name) is not None or self.is_counted(name) for name in self.shapes.model.outputs):
            raise _Mixed

    def check_constraints(self) -> None:
        """The model must run at any number of rows from 1 on. Otherwise its shapes may not hold in the dense run, and
        the rows may be paired by position with a tensor of the same length, as in x[mask] = y or x[a] = y[b].
        """
        facts = Facts(self.shapes.facts)
        facts.declare(_COUNT, 1)
        for constraint in self.shapes.facts.constraints:
            if not self.own.isdisjoint(symbols_of(constraint.condition)):
                if not facts.proves(self.substitute(constraint.condition)):
                    raise _Mixed

    def check(self, node: Node) -> None:
        counted = [index for index, name in enumerate(node.inputs) if self.is_counted(name)]
        is_a_function = (node.domain, node.op, node.proto.overload) in self.shapes.model.functions
        if node.graphs or is_a_function or node.domain not in ("", MICROSOFT):
            raise _Mixed
        if not set(counted) <= set(_TAKE_SIZES.get(node.op, ())):
            raise _Mixed
        numbered = [index for index, name in enumerate(node.inputs) if name in self.numbered]
        if node.op in _SCATTERS and self.axis(node.inputs[0]) is None and not numbered:
            self.selection.scatters[node] = self.scattered_rows(node)
        elif any(self.axis(name) is None for name in node.outputs if name):
            raise _Mixed
        elif node.op == "Range" and counted:
            self.numbered.update(node.outputs)
        elif numbered != [1] or not self.indexes_own_row(node):
            if not self.keeps_rows_apart(node):
                raise _Mixed
            if numbered:
                self.numbered.update(filter(None, node.outputs))
        if guards := list(self.guards(node)):
            self.selection.guards[node] = guards

    def guards(self, node: Node) -> Iterator[Guard]:
        """A row that is not selected must not index out of range, divide by zero, or overflow a narrowed integer."""
        tensors = self.shapes.tensors
        operands = [self.rows(name) for name in node.inputs]
        gives_integers = is_integer(tensors[node.outputs[0]].dtype)
        for position, (name, rows) in enumerate(zip(node.inputs, operands)):
            if position == 1 and node.op in ("Div", "Mod") and gives_integers:
                if not tensors[name].known or not all(isinstance(x, int) and x for x in tensors[name].value or ()):
                    yield Guard(position, 1, rows or next(filter(None, operands)))
            elif rows is not None and name not in self.numbered:
                producer = self.shapes.producers[name]
                is_index = position == 1 and node.op in _GATHERS | _SCATTERS
                is_rounded = node.op in ("Cast", "CastLike") and gives_integers and is_float(tensors[name].dtype)
                is_looked_up = producer.op in _GATHERS and is_integer(tensors[name].dtype)
                may_spread_nan = node.op == "Conv"  # Chromium's depthwise kernel reads beyond its windows
                if is_index or is_rounded or is_looked_up or may_spread_nan:
                    yield Guard(position, 0, rows)

    def scattered_rows(self, node: Node) -> Rows:
        _, indices, updates = node.inputs
        rows, shape = self.rows(indices), self.shape(indices)
        if rows is None or rows.axis != self.axis(updates):
            raise _Mixed
        if node.op == "ScatterElements" and rows.axis != node.attributes.get("axis", 0) % len(shape):
            raise _Mixed
        if node.op == "ScatterND" and (not isinstance(shape[-1], int) or shape[-1] == 0):
            raise _Mixed
        return rows

    def indexes_own_row(self, node: Node) -> bool:
        """As in x[:, 0] = y: the first coordinate is the number of the row, and the others do not depend on it."""
        data, indices = node.inputs[:2]
        columns = self.shapes.tensors[indices].columns
        if node.op not in ("ScatterND", "GatherND") or node.attributes.get("batch_dims"):
            return False
        if not columns or self.axis(data) != 0 or self.axis(indices) != 0:
            return False
        first, *others = columns
        if first is None or first.base != 0 or first.steps[0] != 1 or any(step != 0 for step in first.steps[1:]):
            return False
        fixed = all(x is not None and x.steps[0] == 0 and self.own.isdisjoint(symbols_of(x.base)) for x in others)
        return fixed and self.shape(data)[0] == self.shape(indices)[0]

    def keeps_rows_apart(self, node: Node) -> bool:
        """For a node whose outputs all have the rows."""
        result, op = node.outputs[0], node.op
        axis, axes = self.axis(result), [self.axis(name) for name in node.inputs]
        if axis is None:
            return False
        shape = self.shape(result)
        if op in _RESHAPES:
            return axes[0] is not None and product(self.shape(node.inputs[0])[: axes[0]]) == product(shape[:axis])
        if any(own is not None and self.shape(name)[own] != shape[axis] for name, own in zip(node.inputs, axes)):
            return False
        if op in _GATHERS | _SCATTERS:
            return self.indexing_keeps_rows_apart(node, axis, axes)
        if op in _ANY_OPERAND:
            return True
        if any(own is not None for own in axes[1:]):
            return False
        if op in _FIRST_OPERAND:
            return True
        # The operand must have the rows itself: masked_scatter slices as many elements from a tensor that has none.
        return axes[0] == axis and self.spares_the_axis(node, axis, len(shape))

    def spares_the_axis(self, node: Node, axis: int, rank: int) -> bool:
        """For a node whose first operand alone has the rows, on the same axis and as many as its result."""
        op = node.op
        if op in _FROM_AN_AXIS_ON:
            return bool(axis < node.attributes.get("axis", -1) % rank)
        if op in ("Softmax", "LogSoftmax", "Hardmax") and self.shapes.model.opsets.get("", 1) < 13:
            return bool(axis < node.attributes.get("axis", 1) % rank)
        if op in _ALONG_AN_AXIS:
            return bool(axis != node.attributes.get("axis", -1) % rank)
        if op in _BY_BATCH:
            return axis == 0 and not any(node.outputs[1:])  # the indices of a MaxPool count through the batch
        if op == "CumSum":
            return self.numbers(node, 1)[0] % rank != axis
        if op == "Slice":
            return not any(node.inputs[4:]) or min(self.numbers(node, 4)) > 0
        if op == "Pad":
            pads = self.numbers(node, 1)
            return len(pads) == 2 * rank and not any(node.inputs[3:]) and pads[axis] == pads[rank + axis] == 0
        return False

    def indexing_keeps_rows_apart(self, node: Node, axis: int, axes: Sequence[int | None]) -> bool:
        along = node.attributes.get("axis", 0) % len(self.shape(node.inputs[0]))
        if node.op == "Gather":
            return axes[0] is None or (axes[1] is None and axes[0] != along)
        if node.op == "GatherND":
            return axes[0] is None and not node.attributes.get("batch_dims")
        if node.op == "GatherElements" and axes[0] is None:
            return bool(along == axis)
        return node.op != "ScatterND" and along != axis and set(axes) == {axis}

    def numbers(self, node: Node, index: int) -> Sequence[int]:
        values = self.shapes.tensors[node.inputs[index]].value
        if not values or not all(isinstance(value, int) for value in values):
            raise _Mixed
        return values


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

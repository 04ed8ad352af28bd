"""Proves that what a mask picks out could be computed for every element instead.

NonZero gives a row for each true element of a mask. If every node after it treats each row by itself, until the rows
are scattered into a tensor of ordinary shape, then the other rows do no harm: they only must not be scattered.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.nodes import Node
from webnn_lab.symbolic.expr import Expr, Shape, Size, product, symbol, symbols_of
from webnn_lab.symbolic.tensor import Tensor, is_integer
from webnn_lab.symbolic.walk import Substitution
from webnn_lab.webnn.operators import OPERATORS

_RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_ROW_BY_ROW = {operator.onnx for operator in OPERATORS.values() if operator.elementwise} | {
    "Identity", "Cast", "CastLike", "Clip", "Mod", "Sum", "Mean", "PRelu", "Selu", "Celu", "Mish", "Swish", "Sinh",
    "Cosh", "Asin", "Acos", "Atan", "Transpose", "Expand", "ConstantOfShape", "Tile", "Concat", "Split", "MatMul",
    "Gemm", "MatMulNBits", "FusedMatMul", "QuickGelu", "FastGelu", "BiasGelu", "ArgMax", "ArgMin", "ReduceSum",
    "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp",
}  # fmt: skip
"""These cannot mix the rows and still leave their number as it is."""
_ALONG_AN_AXIS = {"Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "TopK"}
_FROM_AN_AXIS_ON = {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"}
_BY_BATCH = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "InstanceNormalization"}
_TAKE_SIZES = {"Reshape": (1,), "Expand": (1,), "ConstantOfShape": (0,), "Range": (1,), "Slice": (2,)}
"""The inputs that may hold the number of rows."""


class _Mixed(Exception):
    """A row's result may depend on which other rows there are."""


@dataclass
class Selection:
    """The NonZero nodes of one mask, and the scatters in which their rows end."""

    mask: str
    nonzeros: list[Node] = field(default_factory=list)
    scatters: dict[Node, int] = field(default_factory=dict)
    """Each with the axis of its indices along which the rows lie."""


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


def selections(shapes: Shapes) -> Iterator[Selection]:
    """The masks whose rows may be computed for every element."""
    found: dict[str, Selection] = {}
    for node in shapes.model.body.nodes:
        if node.op == "NonZero" and not node.domain and shapes[node.inputs[0]].shape:
            if isinstance(count := shapes[node.outputs[0]].shape[1], Expr) and count.name in shapes.unknowns:  # type: ignore[index]
                mask = _source(shapes, node.inputs[0])
                found.setdefault(mask, Selection(mask)).nonzeros.append(node)
    counts = {name for each in found.values() for node in each.nonzeros for name in _count_names(shapes, node)}
    for selection in found.values():
        try:
            _Proof(shapes, selection, counts).run()
        except _Mixed:
            continue
        yield selection


def _count_names(shapes: Shapes, nonzero: Node) -> frozenset[str]:
    return frozenset(symbols_of(*shapes[nonzero.outputs[0]].shape or ()))


class _Proof:
    def __init__(self, shapes: Shapes, selection: Selection, all_counts: set[str]) -> None:
        self.shapes, self.selection = shapes, selection
        self.count = " rows"  # no size of a model has this name in a formula
        elements = product(shapes[selection.mask].shape or ())
        in_rows: dict[str, Size] = {}
        for node in selection.nonzeros:
            (name,) = _count_names(shapes, node)
            repeats = shapes.facts.simplify(product(shapes[node.inputs[0]].shape or ()) // elements)
            in_rows[name] = symbol(self.count) * repeats
        self.own, self.others = set(in_rows), all_counts - set(in_rows)
        self.substitute = Substitution(in_rows)
        self.positions: set[str] = set()
        """Tensors that hold the numbers of rows, which differ once all rows are there."""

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
        axes = [axis for axis, size in enumerate(shape) if self.count in symbols_of(size)]
        if len(axes) != 1 or not self.others.isdisjoint(symbols_of(*shape)):
            raise _Mixed
        block = Substitution({self.count: 1})(shape[axes[0]])
        if shape[axes[0]] != block * symbol(self.count):
            raise _Mixed
        return axes[0]

    def holds_count(self, name: str) -> bool:
        values = map(self.shapes.facts.simplify, self.shapes.tensors[name].value or ()) if name else ()
        return not self.own.isdisjoint(symbols_of(*values))

    def run(self) -> None:
        for node in self.shapes.model.body.nodes:
            involved = [name for name in node.reads() if self.axis(name) is not None or self.holds_count(name)]
            if involved and not all(self.shapes.tensors[name].known for name in node.outputs if name):
                self.check(node)
        if any(self.axis(name) is not None or self.holds_count(name) for name in self.shapes.model.outputs):
            raise _Mixed

    def check(self, node: Node) -> None:
        counted = [index for index, name in enumerate(node.inputs) if self.holds_count(name)]
        if node.graphs or not set(counted) <= set(_TAKE_SIZES.get(node.op, ())):
            raise _Mixed
        numbered = [index for index, name in enumerate(node.inputs) if name in self.positions]
        if node.op in ("ScatterND", "ScatterElements") and self.axis(node.inputs[0]) is None and not numbered:
            self.selection.scatters[node] = self.scattered_axis(node)
            return
        outputs = [name for name in node.outputs if name]
        if any(self.axis(name) is None for name in outputs):
            raise _Mixed
        if node.op in ("ScatterND", "GatherND") and numbered == [1] and self.indexes_own_row(node):
            return
        if node.op == "Range" or numbered:
            self.positions.update(outputs)
        if node.op != "Range" and not self.keeps_rows_apart(node):
            raise _Mixed

    def scattered_axis(self, node: Node) -> int:
        _, indices, updates = node.inputs
        axis = self.axis(indices)
        if axis is None or axis != self.axis(updates):
            raise _Mixed
        rank = len(self.shape(indices))
        if node.op == "ScatterElements" and axis != node.attributes.get("axis", 0) % rank:
            raise _Mixed
        if node.op == "ScatterND" and (axis == rank - 1 or not isinstance(self.shape(indices)[-1], int)):
            raise _Mixed
        return axis

    def indexes_own_row(self, node: Node) -> bool:
        """As in x[:, 0] = y: the first coordinate is the number of the row, and the others do not depend on it."""
        data, indices = node.inputs[:2]
        columns = self.shapes.tensors[indices].columns
        if not columns or node.attributes.get("batch_dims") or self.axis(data) != 0 or self.axis(indices) != 0:
            return False
        first, *others = columns
        if first is None or first.base != 0 or first.steps[0] != 1 or any(step != 0 for step in first.steps[1:]):
            return False
        fixed = all(x is not None and x.steps[0] == 0 and self.own.isdisjoint(symbols_of(x.base)) for x in others)
        return fixed and self.shape(data)[0] == self.shape(indices)[0]

    def keeps_rows_apart(self, node: Node) -> bool:
        """For a node whose outputs all have the rows."""
        result, op = node.outputs[0], node.op
        axis, rank = self.axis(result), len(self.shape(result))
        assert axis is not None
        if op in _RESHAPES:
            old = self.axis(node.inputs[0])
            return old is not None and product(self.shape(node.inputs[0])[:old]) == product(self.shape(result)[:axis])
        rows = {self.shape(name)[own] for name in node.inputs if (own := self.axis(name)) is not None}
        if not rows <= {self.shape(result)[axis]}:
            return False
        if op in ("Div", "Mod") and is_integer(self.shapes.tensors[result].dtype):
            return self.axis(node.inputs[1]) is None  # another row might divide by zero
        if op in _ROW_BY_ROW:
            return True
        if op in _ALONG_AN_AXIS or op in _FROM_AN_AXIS_ON:
            flattens = op in _FROM_AN_AXIS_ON or (op in ("Softmax", "LogSoftmax", "Hardmax") and self.opset < 13)
            chosen = node.attributes.get("axis", 1 if flattens and op not in _FROM_AN_AXIS_ON else -1) % rank
            return bool(axis < chosen if flattens else axis != chosen)
        if op in _BY_BATCH:
            return axis == 0 and all(self.axis(name) is None for name in node.inputs[1:])
        return self.indexing_keeps_rows_apart(node, axis, rank)

    def indexing_keeps_rows_apart(self, node: Node, axis: int, rank: int) -> bool:
        axes = [self.axis(name) for name in node.inputs]
        match node.op:
            case "CumSum":
                return self.numbers(node, 1)[0] % rank != axis
            case "Slice":
                return len(node.inputs) < 5 or not node.inputs[4] or min(self.numbers(node, 4)) > 0
            case "Pad":
                pads = self.numbers(node, 1)
                return len(pads) == 2 * rank and not any(node.inputs[3:]) and pads[axis] == pads[rank + axis] == 0
            case "Gather":
                chosen = node.attributes.get("axis", 0) % len(self.shape(node.inputs[0]))
                return axes[0] is None or (axes[1] is None and axes[0] != chosen)
            case "GatherND":
                return axes[0] is None and not node.attributes.get("batch_dims")
            case "GatherElements" | "ScatterElements":
                along_rows = node.attributes.get("axis", 0) % rank == axis
                return bool(along_rows if axes[0] is None else not along_rows and set(axes) == {axis})
        return False

    @property
    def opset(self) -> int:
        return self.shapes.model.opsets.get("", 1)

    def numbers(self, node: Node, index: int) -> Sequence[int]:
        x: Tensor = self.shapes.tensors[node.inputs[index]]
        if not x.value or not all(isinstance(value, int) for value in x.value):
            raise _Mixed
        return x.value

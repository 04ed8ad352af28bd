"""The Builder that lowerings write to. Each call is simplified, folded, shared and kept within the target's limits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from webnn_lab.base.caps import MAX_TAPS
from webnn_lab.inference.context import Context
from webnn_lab.inference.registry import Registry
from webnn_lab.lowering.blockers import Blocked
from webnn_lab.lowering.mismatch_kinds import KINDS
from webnn_lab.passes import empties, folding, fusions, legalise
from webnn_lab.symbolic.expr import Expr, Size, product, symbols_of
from webnn_lab.symbolic.tensor import Tensor, integer_range, is_float, static
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.limits import Limits
from webnn_lab.webnn.nodes import Mismatch, Node, Operand
from webnn_lab.webnn.operators import DATA_TYPES, OPERATORS
from webnn_lab.webnn.replay import empty_constant
from webnn_lab.weights import Array, Weight, numpy_type

lowers = Registry()
"""A lowering gets an operand for each input that it annotates as `Operand`, and the inferred `Tensor` for others."""

WIDENED = {"int4": "int8", "uint4": "uint8", "int2": "int8", "uint2": "uint8", "int16": "int32", "uint16": "int32"}


class Lowering(Builder):
    def __init__(self, c: Context, limits: Limits, *, optimize: bool, proposal: bool, literal: bool) -> None:
        super().__init__(empty_tensors=True, max_bytes=limits.max_bytes)
        self.c, self.limits = c, limits
        self.optimize, self.proposal, self.literal = optimize, proposal, literal
        self.index_type = "int64" if "int64" in limits.of("input", "").types else "int32"
        self.label = self.op = ""
        """The name and the operator of the ONNX node that is being lowered."""
        self.given: Sequence[Tensor | None] = ()
        self.out: Sequence[Tensor] = ()
        """What inference found for that node's inputs and outputs."""
        self.wanted: Sequence[bool] = ()
        """Which of its outputs are used."""
        self.notes: list[tuple[Mismatch, int]] = []
        """Each bridge, with the number of nodes that there were when it began."""
        self.whole: set[Operand] = set()
        """Floats that are known to hold whole numbers which fit the type that they are cast to."""
        self.dequantised_bytes = 0
        """How much the quantised constants so far take as floats."""
        self._shared: dict[Any, list[Operand]] = {}

    @property
    def given_type(self) -> str:
        """The ONNX type of the node's first input, for which WebNN may use another."""
        return (self.given[0] and self.given[0].dtype) or ""

    def note(self, kind: str, onnx: object = "", webnn: object = "", result: str = "") -> None:
        """Record a bridge. The nodes that follow count as its cost."""
        entry = KINDS[kind]
        record = Mismatch(
            kind, self.label, self.op, str(onnx) or entry.onnx, str(webnn) or entry.webnn, 0, result or entry.result
        )
        if not any(record[:2] == earlier[:2] for earlier, _ in self.notes[-12:]):
            self.notes.append((record, len(self.nodes)))

    def _call(self, op: str, *positional: Any, **keywords: Any) -> Any:
        """As the Builder's, but a number or a formula may stand for a scalar operand."""
        parameters = OPERATORS[op].required
        typed = [x for p, x in zip(parameters, positional) if isinstance(x, Operand) and p.name != "condition"]
        args = [
            self.scalar(x, typed[0].dtype) if p.kind == "operand" and isinstance(x, int | float | Expr) else x
            for p, x in zip(parameters, positional)
        ]
        return super()._call(op, *args, **keywords)

    def emit(self, op: str, args: Mapping[str, Any], label: str = "") -> list[Operand]:
        label = label or self.label
        if (retyped := legalise.retyped(self, op, args, fallback=False)) is not None:
            return retyped
        node = self.check(op, args, label)
        if all(x.shape is not None for x in node.outputs):
            if all(0 in x.dims for x in node.outputs):
                self.note("empty-tensor", "a tensor without elements", "dropped")
                return [empty_constant(self, x) for x in node.outputs]
            shorter = fusions.simplify(self, node) or empties.guard(self, node)
            if shorter is not None:
                return [shorter]
            if len(node.outputs) == 1 and (weight := folding.fold(node)) is not None:
                return [self.array(weight)]
        key = (
            op,
            *[(name, value if not isinstance(value, float) else repr(value)) for name, value in node.args.items()],
        )
        if key not in self._shared or not (self.optimize or op == "constant"):
            on_chain = self.literal and all(x.tensor.known for x in node.outputs)  # the interpreter computes these
            legal = (
                None
                if on_chain
                else legalise.retyped(self, op, node.args, fallback=True) or legalise.reranked(self, node)
            )
            self._shared[key] = legal or self.add_node(node)
        return list(self._shared[key])

    def type_of(self, x: Tensor) -> str:
        """The WebNN type that stands for a tensor's."""
        dtype = x.dtype or "an unknown type"
        if dtype == "bool":
            return "uint8"
        if dtype == "float64" and not x.data:
            self.note("missing-type", "float64 on constants and sizes", "float32", "approximate")
            return "float32"
        if dtype in WIDENED:
            self.note("missing-type", dtype, WIDENED[dtype], "exact")
        elif dtype not in DATA_TYPES:
            raise Blocked("missing-type", f"WebNN has no {dtype}")
        elif dtype == "int64" and self.index_type != dtype:
            self.note("optional-type", "int64", "int32, so values must fit 32 bits")
            return self.index_type
        return WIDENED.get(dtype, dtype)

    def array(self, values: Weight | Array | Sequence[Any], dtype: str | None = None, name: str = "") -> Operand:
        """A constant, with the `name` that it has in the model if it is not computed. Small equal ones are shared."""
        weight = values if isinstance(values, Weight) else Weight.of(np.asarray(values))
        if dtype is not None and dtype != weight.dtype:
            narrow = weight.dtype == "int64" and not is_float(dtype)
            weight = weight.map(
                (lambda a: np.clip(a, *integer_range(dtype))) if narrow else np.asarray, dtype, weight.shape
            )
        if weight.nbytes > 4096 or not weight.available:
            return self._constant(weight, name)
        with np.errstate(over="ignore"):
            data = weight.read()
        key = (weight.dtype, weight.shape, data.tobytes(), name if weight.nbytes > 64 else "")
        if key not in self._shared:
            self._shared[key] = [self._constant(Weight.of(data), name)]
        return self._shared[key][0]

    def _constant(self, weight: Weight, name: str) -> Operand:
        operand = self.constant(weight, name=name or "folded")
        operand.computed = not name
        return operand

    def scalar(self, value: float | Size, dtype: str) -> Operand:
        if isinstance(value, Expr):
            return self.sizes([value], (), dtype)
        with np.errstate(over="ignore"):
            return self.array(np.array(value).astype(numpy_type(dtype)), name="scalar")

    def sizes(self, values: Sequence[Any], shape: Sequence[Size], dtype: str) -> Operand:
        """A constant whose elements may be formulas."""
        if not symbols_of(*values):
            return self.array(np.array(values).reshape(static(shape) or ()), dtype)
        self.check_open(values)
        carrier = "float32" if dtype == "float16" else dtype  # not every JavaScript engine has Float16Array
        return self.cast(self.emit("constant", {"dataType": carrier, "shape": shape, "values": values})[0], dtype)

    def iota(self, count: Size, start: Size = 0, step: Size = 1, dtype: str = "int32", after: int = 0) -> Operand:
        """`start + step*i` for i below `count`, with `after` further axes of size 1."""
        carrier = "float32" if dtype == "float16" else dtype
        (ramp,) = self.emit("constant", {"dataType": carrier, "shape": [count], "start": start, "step": step})
        return self.reshape(self.cast(ramp, dtype), (count,) + (1,) * after)

    def full(self, shape: Sequence[Size], value: float | Operand, dtype: str) -> Operand:
        return self.expand(value if isinstance(value, Operand) else self.scalar(value, dtype), shape)

    def check_open(self, sizes: Sequence[Any]) -> None:
        if None in sizes or not symbols_of(*sizes) <= self.facts.declared.keys():
            raise Blocked("operand-to-option", "a value that WebNN needs at build time is only known at run time")

    def numbers(self, values: Tensor | Sequence[Any]) -> list[Any]:
        """The elements of an attribute, or of an input that must be constant."""
        result = [self.c.facts.simplify(value) for value in self.c.values(values)]
        if not all(isinstance(value, int | float) for value in result):
            raise Blocked("operand-to-option", "a value that WebNN needs as a number is not constant")
        if isinstance(values, Tensor):
            self.note("operand-to-option", "an input tensor", f"the numbers {result}"[:80], "exact")
        return result

    def number(self, x: Operand | float | None) -> float | None:
        """The value of a constant with one element, else None."""
        if not isinstance(x, Operand):
            return x
        single = x.weight is not None and x.weight.available and math.prod(x.weight.shape) == 1
        return x.weight.read().item() if single and x.weight else None

    def axis(self, axis: int, x: Operand | int) -> int:
        if axis >= 0:
            return axis
        resolved = axis + (x if isinstance(x, int) else x.rank)
        self.note("negative-axis", f"axis {axis}", f"axis {resolved}")
        return resolved

    def cut(self, x: Operand, axis: int, start: Size, count: Size, step: int = 1) -> Operand:
        """`count` elements along one axis."""
        starts: list[Size] = [0] * x.rank
        sizes, strides = list(x.dims), [1] * x.rank
        spans = self.facts.max((count - 1) * step + 1, 0) if step > 1 else count
        starts[axis], sizes[axis], strides[axis] = start, spans, step
        return self.slice(x, starts, sizes, strides=strides if step > 1 else None)

    def parts(self, x: Operand, axis: int, count: int) -> list[Operand]:
        size = x.dims[axis] // count
        return [self.cut(x, axis, size * i, size) for i in range(count)]

    def padded(self, x: Operand, amounts: Mapping[int, tuple[Size, Size]], value: float = 0) -> Operand:
        """Constant padding before and after on some axes. A negative amount crops."""
        pairs = [amounts.get(axis, (0, 0)) for axis in range(x.rank)]
        before, after = ([self.facts.max(pair[side], 0) for pair in pairs] for side in (0, 1))
        x = self.pad(x, before, after, value=value or None)
        starts = [grown - pair[0] for grown, pair in zip(before, pairs)]
        return self.slice(
            x,
            starts,
            [size - start - grown + pair[1] for size, start, grown, pair in zip(x.dims, starts, after, pairs)],
        )

    def on_axis(self, x: Operand, axis: int, rank: int) -> Operand:
        """A vector or a scalar, shaped to broadcast along one axis of a tensor of this rank."""
        return self.reshape(x, [product(x.dims) if i == axis else 1 for i in range(rank)])

    def moved(self, x: Operand, source: int, target: int) -> Operand:
        order = [axis for axis in range(x.rank) if axis != source]
        order.insert(target, source)
        return self.transpose(x, permutation=order)

    def lowest(self, dtype: str) -> float:
        return -math.inf if is_float(dtype) else integer_range(dtype)[0]

    def highest(self, dtype: str) -> float:
        return math.inf if is_float(dtype) else integer_range(dtype)[1]

    def taps(self, count: Size) -> range:
        """The positions of a filter that is spelled out one position at a time."""
        if not isinstance(count, int) or count > MAX_TAPS:
            raise Blocked("no-primitive", f"its filter is spelled out, which takes at most {MAX_TAPS} positions a side")
        return range(count)

    def mismatches(self, kept: Sequence[Node]) -> list[Mismatch]:
        """The bridges, each with the nodes that it added to the finished graph. One node per ONNX node is free."""
        alive, records = set(kept), []
        ends = [start for _, start in self.notes[1:]] + [len(self.nodes)]
        labels: dict[str, int] = {}
        for node in kept:
            labels[node.label] = labels.get(node.label, -1) + 1
        for (record, start), end in zip(self.notes, ends):
            added = min(
                sum(node in alive and node.label == record.node for node in self.nodes[start:end]),
                labels.get(record.node, 0),
            )
            labels[record.node] = labels.get(record.node, 0) - added
            records.append(record._replace(nodes_added=added))
        return records

    def placeholder(self, x: Tensor, operands: Sequence[Operand]) -> Operand:
        """Stands for a result that could not be lowered, so that the nodes after it are still examined."""
        node = Node("identity", {"input": tuple(operands)}, self.label)
        dtype = {"bool": "uint8", "int64": self.index_type, **WIDENED}.get(x.dtype or "", x.dtype)
        node.outputs = [Operand(Tensor(dtype, x.shape, ranked=x.ranked), "blocked", self._owner, node)]
        return self.add_node(node)[0]

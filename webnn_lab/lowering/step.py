"""`Step`: the ONNX node that is being lowered, and what inference knows of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from webnn_lab.inference.context import Context
from webnn_lab.symbolic.expr import Shape
from webnn_lab.symbolic.tensor import Tensor

T = TypeVar("T")


class Step(NamedTuple):
    """Ask the step about the model's tensors, and the builder's `facts` about operands. The step's `context` may know
    more, such as sizes that come from data, but only the builder's facts go into the graph.
    """

    op: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    wanted: Sequence[bool]
    """Which of the outputs are used."""
    context: Context
    is_read_as_floats: bool = False
    """Whether the results are only ever cast to floats, so that rounding them first is no more than rounding."""

    @property
    def shape(self) -> Shape:
        """Of the first output."""
        return self.outputs[0].shape

    @property
    def input_type(self) -> str:
        """The ONNX type of the first input, for which WebNN may use another."""
        first = self.inputs[0]
        return "" if first is None else first.dtype or ""

    @property
    def used_outputs(self) -> list[Tensor]:
        return [x for x, used in zip(self.outputs, self.wanted) if used]

    def simplify(self, size: T) -> T:
        simple: T = self.context.facts.simplify(size)
        return simple

    def values(self, x: Tensor | Sequence[Any]) -> list[Any]:
        """The elements of an attribute or an input: numbers, formulas, or None where they are not known."""
        return [self.simplify(value) for value in self.context.values(x)]

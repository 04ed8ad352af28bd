"""The steps of a pipeline that are not WebNN graphs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from webnn_lab.models.model import Model
from webnn_lab.symbolic.expr import Shape


class Cut(NamedTuple):
    """A node that WebNN cannot run, or that would have needed a cut, and why."""

    node: str
    op: str
    reason: str


class Described(NamedTuple):
    """The type of a tensor, and a number or a formula for each axis."""

    dtype: str
    shape: Shape


@dataclass(frozen=True)
class HostStep:
    """A small ONNX model that runs outside WebNN. The shapes of its outputs give the `sizes` their values."""

    model: Model
    cuts: tuple[Cut, ...]
    outputs: dict[str, Described]
    sizes: tuple[str, ...]


@dataclass(frozen=True)
class Noise:
    """An input that the host fills with random numbers, in place of the model's `node`."""

    name: str
    node: str
    tensor: Described
    distribution: Literal["normal", "uniform"]
    parameters: tuple[float, float]
    """The mean and the standard deviation, or the lower and the upper end."""
    seed: float | None

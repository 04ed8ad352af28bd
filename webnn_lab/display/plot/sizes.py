"""Plots of how large a model's tensors are."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from webnn_lab.base.errors import LabError, ShapeError, unknown_name
from webnn_lab.display.plot.axes import COLOURS, axes, legend_above, plain, size_axis, styles
from webnn_lab.evidence.memory import bytes_of, is_activation, peak_memory
from webnn_lab.evidence.witnesses import Point, Witnesses
from webnn_lab.inference.resolve import shapes_of
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.loading import Source
from webnn_lab.symbolic.constraints import is_batch
from webnn_lab.symbolic.expr import Size, symbols_of
from webnn_lab.symbolic.text import shape_text, sizes_text
from webnn_lab.symbolic.walk import Evaluator


def trace(
    shapes: Shapes | Source,
    sizes: Mapping[str, Any] | Sequence[Mapping[str, int]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The size of each computed tensor along the graph, a line for each set of sizes.

    Shape arithmetic is left out. Where a size depends on data the line has a gap, which is shaded.
    """
    shapes = shapes_of(shapes)
    frame, ax = shapes.trace(sizes), axes(ax)
    groups = (
        frame[[shapes[name].value is None for name in frame["tensor"]]].groupby("sizes", sort=False)
        if len(frame)
        else ()
    )
    for index, ((label, rows), colour) in enumerate(zip(groups, itertools.cycle(COLOURS))):
        steps, known = range(len(rows)), rows["bytes"].astype(float)
        ax.plot(steps, known.where(known > 0), drawstyle="steps-mid", linewidth=1, color=colour, label=plain(label))
        if index == 0 and known.isna().any():
            shade = {"color": "#888888", "alpha": 0.25, "linewidth": 0, "label": "no formula in the input sizes"}
            ax.fill_between(steps, 0, 1, known.isna().tolist(), transform=ax.get_xaxis_transform(), **shade)  # type: ignore[arg-type]
    ax.set(xlabel="tensor, in the order of computation")
    size_axis(ax)
    legend_above(ax, 1 if any(len(str(label)) > 50 for label, _ in groups) else 2)
    return ax


def _points(
    shapes: Shapes, dim: str | None, values: Iterable[int] | None, sizes: Mapping[str, int] | None
) -> tuple[str, list[Point], str]:
    """The size that varies, the valid points, and a label for its axis that names the other sizes."""
    witnesses = Witnesses(shapes.constraints, sizes)
    if not witnesses.free:
        raise LabError(f"{shapes.model.name} has no open size to plot against.")
    dim = dim or next((name for name in witnesses.free if not is_batch(name)), witnesses.free[0])
    if dim not in witnesses.free:
        raise ShapeError(unknown_name("free size", dim, witnesses.free))
    others = {name: witnesses.typical[name] for name in witnesses.free if name != dim}
    points = (
        witnesses.spread(dim) if values is None else [shapes.constraints.example(others | {dim: v}) for v in values]
    )
    return dim, points, plain(dim) + (f", with {plain(sizes_text(others))}" if others else "")


def growth(
    shapes: Shapes | Source,
    dim: str | None = None,
    tensors: str | Iterable[str] | None = None,
    *,
    values: Iterable[int] | None = None,
    sizes: Mapping[str, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The bytes of some tensors against one size; by default the largest few that grow differently.

    `values` are those of `dim`, by default its valid range. `sizes` sets the others.
    """
    shapes = shapes_of(shapes)
    dim, points, label = _points(shapes, dim, values, sizes)
    at = [Evaluator(point) for point in points]
    if tensors is None:
        first: dict[Size | None, str] = {}
        for name in filter(lambda name: is_activation(shapes, name), shapes):
            first.setdefault(bytes_of(shapes, name), name)
        varying = [size for size in first if dim in symbols_of(size) and at[-1](size) is not None]
        tensors = [first[size] for size in sorted(varying, key=at[-1], reverse=True)[:4]]
    ax = axes(ax, 3.8)
    for name, style in zip([tensors] if isinstance(tensors, str) else tensors, styles()):
        heights = [each(bytes_of(shapes, name)) for each in at]
        if None in heights:
            raise ShapeError(f"The size of {name} has no formula in the input sizes: {shapes[name]}.")
        text = plain(f"{'…' * (len(name) > 55)}{name[-55:]}: {shape_text(shapes[name].shape)}", 120)
        ax.plot([point[dim] for point in points], heights, label=text, markevery=max(len(points) // 8, 1), **style)
    ax.set(xlabel=label)
    size_axis(ax, "linear")
    legend_above(ax, 1)
    return ax


def memory(
    shapes: Shapes | Source,
    dim: str | None = None,
    *,
    values: Iterable[int] | None = None,
    sizes: Mapping[str, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """`peak_memory` against one size. `values` and `sizes` are as for `growth`. On the same axes, models add lines."""
    shapes = shapes_of(shapes)
    if (peak := peak_memory(shapes)) is None:
        raise ShapeError(
            f"The peak memory of {shapes.model.name} has no formula: a size or a branch depends on data. "
            "Pin the deciding input with infer(values=)."
        )
    dim, points, label = _points(shapes, dim, values, sizes)
    ax = axes(ax)
    colour = COLOURS[len(ax.lines) % len(COLOURS)]
    ax.plot(
        [p[dim] for p in points], [Evaluator(p)(peak) for p in points], color=colour, label=plain(shapes.model.name)
    )
    size_axis(ax, "linear")
    ax.set(xlabel=label, ylabel="peak activation memory (bytes)")
    legend_above(ax)
    return ax

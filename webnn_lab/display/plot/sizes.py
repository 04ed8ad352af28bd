"""Plots of how large a model's tensors are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from matplotlib.axes import Axes

from webnn_lab.analysis.find_sizes import SizeFinder, SizePoint
from webnn_lab.analysis.memory import bytes_of, is_activation, peak_memory
from webnn_lab.base.errors import LabError, ShapeError
from webnn_lab.base.text import ending
from webnn_lab.display.plot.axes import COLOURS, axes, legend_above, plain, size_axis, styles
from webnn_lab.inference.resolve import ModelLike, shapes_of
from webnn_lab.inference.shapes import Shapes
from webnn_lab.inference.typical import main_size
from webnn_lab.symbolic.expr import Size, symbols_of
from webnn_lab.symbolic.text import shape_text, sizes_text
from webnn_lab.symbolic.walk import Evaluator


def _points(
    shapes: Shapes, dim: str | None, values: Iterable[int] | None, sizes: Mapping[str, int] | None
) -> tuple[str, list[SizePoint], str]:
    """The size that varies, the valid points, and a label for its axis that names the other sizes."""
    start = shapes.typical(sizes)
    witnesses = SizeFinder(shapes.constraints, start)
    if not witnesses.free:
        raise LabError(f"{shapes.model.name} has no open size to plot against.")
    dim = main_size(shapes.constraints, start, dim)
    others = {name: start[name] for name in witnesses.free if name != dim}
    if values is not None:
        points = [shapes.constraints.example(others | {dim: value}) for value in values]
    else:  # where few values are valid, those at even distances may all miss
        points = max(witnesses.spread(dim), shapes.ladder(dim, sizes).points, key=len)
    others |= {name: value for name, value in start.items() if name in shapes.constraints.traced}
    points = [{**others, **point} for point in points]
    return dim, points, plain(dim) + (f", with {plain(sizes_text(others))}" if others else "")


def growth(
    shapes: ModelLike,
    dim: str | None = None,
    tensors: str | Iterable[str] | None = None,
    *,
    values: Iterable[int] | None = None,
    sizes: Mapping[str, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The bytes of some tensors against one size; by default the largest few that grow differently.

    `values` are those of `dim`, by default its valid range. `sizes` sets the others, which are else typical.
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
        text = plain(f"{ending(name, 56)}: {shape_text(shapes[name].shape)}", 120)
        ax.plot([point[dim] for point in points], heights, label=text, markevery=max(len(points) // 8, 1), **style)
    ax.set(xlabel=label)
    size_axis(ax, "linear")
    legend_above(ax, 1)
    return ax


def memory(
    shapes: ModelLike,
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

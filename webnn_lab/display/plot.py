"""Plots. Each takes `ax=None`, returns the axes, and leaves matplotlib's global state alone."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from webnn_lab.errors import LabError, unknown_name
from webnn_lab.inference.loading import Source
from webnn_lab.inference.shapes import Shapes, infer

__all__ = ["latency", "trace"]
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's palette, which readers with any colour vision can tell apart."""


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(8, 3.4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    return ax


def _plain(label: object) -> str:
    """A name as matplotlib shows it literally: `$` starts mathematics, and a legend skips a leading `_`."""
    return " " * str(label).startswith("_") + str(label).replace("$", r"\$")


def trace(
    shapes: Shapes | Source,
    sizes: Mapping[str, Any] | Sequence[Mapping[str, int]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The size of each computed tensor along the graph, a line for each set of sizes. Shape arithmetic is left out."""
    shapes = shapes if isinstance(shapes, Shapes) else infer(shapes)
    frame, ax = shapes.trace(sizes), _axes(ax)
    frame = frame[[shapes[name].value is None for name in frame["tensor"]]].dropna(subset="bytes")
    for (label, rows), colour in zip(frame.groupby("sizes", sort=False), itertools.cycle(COLOURS)):
        ax.plot(
            range(len(rows)),
            rows["bytes"].astype(float),
            drawstyle="steps-mid",
            linewidth=1,
            color=colour,
            label=_plain(label),
        )
    ax.set(xlabel="tensor, in the order of computation", ylabel="size (bytes)", yscale="log")
    ax.yaxis.set_major_formatter(ticker.EngFormatter(unit="B"))
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax


def latency(results: pd.DataFrame, dim: str | None = None, ax: Axes | None = None) -> Axes:
    """The median latency of a `sweep` against one size, with a band between the quartiles."""
    sizes = list(results.columns[: list(results.columns).index("backend")])
    varied = [name for name in sizes if results[name].nunique() > 1]
    dim = dim or next(iter(sorted(varied or sizes, key=lambda name: -results[name].nunique())), "")
    if dim not in sizes:
        raise LabError(unknown_name("size", dim, sizes))
    others = [name for name in varied if results.groupby(dim)[name].nunique().max() > 1]
    ax, groups = _axes(ax), results[results["status"] == "ok"].groupby(["backend", "variant", *others], sort=False)
    for (key, rows), colour, marker in zip(groups, itertools.cycle(COLOURS), itertools.cycle("os^Dv")):
        rows = rows.sort_values(dim)
        label = ", ".join([str(key[0]), str(key[1]), *[f"{name}={size}" for name, size in zip(others, key[2:])]])
        ax.plot(rows[dim], rows["median_ms"], marker=marker, markersize=4, color=colour, label=_plain(label))
        ax.fill_between(rows[dim], rows["q1_ms"], rows["q3_ms"], color=colour, alpha=0.2, linewidth=0)
    ax.set(xlabel=_plain(dim), ylabel="median latency (ms)")
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False, fontsize="small")
    return ax

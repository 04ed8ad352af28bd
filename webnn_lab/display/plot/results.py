"""Plots of tables of results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from webnn_lab.base.errors import LabError, unknown_name
from webnn_lab.base.text import figure_text
from webnn_lab.display.plot.axes import COLOURS, axes, legend_above, need_columns, plain, styles
from webnn_lab.evidence.answers import details

_RESULTS = {"exact": "#CFE6F5", "conditional": "#56B4E9", "approximate": "#E69F00", "blocked": "#000000"}
"""From best to worst."""


def _rate(tokens_per_second: float, builds: float) -> str:
    if math.isnan(tokens_per_second):
        return "failed"
    return f"{figure_text(tokens_per_second)} tokens/s, {builds:.0f} {'build' if builds == 1 else 'builds'}"


def decoding(results: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The time of each strategy in a `decode`, split into building and running, with its rate."""
    need_columns(results, ["backend", "strategy", "build_s", "run_s", "builds", "tokens_per_second"], "decode()")
    ax, places = axes(ax, 1.2 + 0.32 * len(results), grid="x"), range(len(results))
    building, running = results["build_s"].astype(float).fillna(0), results["run_s"].astype(float).fillna(0)
    ax.barh(places, running, color=COLOURS[0], label="running")
    bars = ax.barh(places, building, left=running, color=COLOURS[4], label="building")
    rates = list(map(_rate, results["tokens_per_second"].astype(float), results["builds"].astype(float)))
    ax.bar_label(bars, rates, padding=4, fontsize="small")
    ax.set_yticks(places, [plain(f"{a}, {b}") for a, b in zip(results["backend"], results["strategy"])])
    ax.set(xlabel="time for the whole run (s)", ylabel="back end and strategy", ylim=(len(results) - 0.5, -0.5))
    ax.set_xlim(0, 1.45 * (building + running).max() or 1)
    legend_above(ax)
    return ax


def steps(results: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The time of a step in a `decode` against the length of the cache, with a line for each row."""
    need_columns(results, ["backend", "strategy", "cache_lengths", "step_ms_by_length"], "decode()")
    ax = axes(ax)
    for row, style in zip(results.to_dict("records"), styles()):
        label, marks = plain(f"{row['backend']}, {row['strategy']}"), max(len(row["cache_lengths"]) // 12, 1)
        ax.plot(row["cache_lengths"], row["step_ms_by_length"], label=label, linewidth=1, markevery=marks, **style)
    ax.set(xlabel="tokens in the cache", ylabel="time for a token, without builds (ms)", ylim=(0, None))
    legend_above(ax, 3)
    return ax


def mismatches(results: pd.DataFrame | Mapping[str, pd.DataFrame], ax: Axes | None = None) -> Axes:
    """Which model meets which kind of mismatch, how often, and with what worst result.

    It takes a `survey`, or a dict from a model's name to its `mismatches`.
    """
    if isinstance(results, Mapping):
        for frame in results.values():
            need_columns(frame, ["kind", "result"], "survey(), or a dict of results of mismatches()")
        rows = pd.concat([frame.assign(model=name, uses=1) for name, frame in results.items()])
    else:
        rows = details(results, "mismatches")
    need_columns(rows, ["kind", "result"], "a survey() in which at least one model could be read")
    rows = rows.assign(rank=rows["result"].map(list(_RESULTS).index))
    cells = rows.groupby(["kind", "model"], sort=False).agg(uses=("uses", "sum"), rank=("rank", "max")).reset_index()
    kinds, models = list(cells["kind"].value_counts().index), list(dict.fromkeys(rows["model"]))
    ax = axes(ax, 2.6 + 0.2 * len(kinds), min(max(6, 4 + 0.36 * len(models)), 40), grid=None)
    for kind, model, uses, rank in cells.to_numpy():
        x, y, colour = models.index(model), kinds.index(kind), list(_RESULTS.values())[rank]
        ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="white"))
        ax.text(x, y, uses, ha="center", va="center", fontsize=7, color="white" if colour == "#000000" else "black")
    ax.xaxis.tick_top()
    ax.set_xticks(range(len(models)), [plain(m, 40) for m in models], rotation=45, ha="left", rotation_mode="anchor")
    ax.set_yticks(range(len(kinds)), kinds)
    ax.tick_params(length=0, labelsize="small")
    ax.set(xlim=(-0.5, len(models) - 0.5), ylim=(len(kinds) - 0.5, -0.5))
    ax.set(xlabel="model (each cell counts the uses)", ylabel="kind of mismatch")
    handles = [Patch(facecolor=colour, label=result) for result, colour in _RESULTS.items()]
    ax.legend(handles=handles, title="worst result", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def figures(table: pd.DataFrame, columns: Sequence[str], unit: str, ax: Axes | None = None) -> Axes:
    """Some columns of an `answer` as bars, for each model that has them all. `unit` labels the axis."""
    for name in columns:
        if name not in table:
            raise LabError(unknown_name("column", name, table.columns))
    rows, thickness = table[list(columns)].dropna().astype(float), 0.8 / len(columns)
    ax, places = axes(ax, 1.2 + len(rows) * (0.1 + 0.13 * len(columns)), grid="x"), np.arange(len(rows))
    for index, (name, colour) in enumerate(zip(columns, itertools.cycle(COLOURS))):
        shifted = places - 0.4 + thickness * (index + 0.5)
        bars = ax.barh(shifted, rows[name], thickness, color=colour, label=plain(name.replace("_", " ")))
        ax.bar_label(bars, fmt=figure_text, padding=2, fontsize="x-small")
    ax.set_yticks(places, list(map(plain, rows.index)), fontsize="small")
    ax.set(xlabel=plain(unit), ylabel=plain(rows.index.name or ""), ylim=(len(rows) - 0.5, -0.5))
    ax.margins(x=0.08)
    legend_above(ax, 4)
    return ax

"""Small diagrams: one shape chain, a model's partitions, and a pipeline."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.text import Text

from webnn_lab.analysis.chains import Chain, ChainStep, chains_of, value_text
from webnn_lab.analysis.opening import Subject
from webnn_lab.base.errors import LabError, unknown_name
from webnn_lab.base.text import ending
from webnn_lab.display.plot.axes import COLOURS, axes, legend_above, need_columns, plain
from webnn_lab.inference.shapes import Shapes
from webnn_lab.lowering.stages.pipeline import Pipeline, describe

_MAX_STEPS = 24
_END = object()
"""Stands for the node that takes a chain's result."""
_SIDES = {"webnn": ("in WebNN", COLOURS[0]), "fallback": ("falls back to the framework", COLOURS[4])}


def _choose(chains: list[Chain], consumer: str | None) -> Chain:
    found = [each for each in chains if consumer in (None, each.consumer)]
    if not found:
        names = dict.fromkeys(each.consumer for each in chains)
        raise LabError(unknown_name("node with a chain", consumer, names) if chains else "There is no shape chain.")
    return max(found, key=lambda each: (len(each.steps) <= _MAX_STEPS // 2, bool(each.sources), len(each.steps)))


def _colour(step: ChainStep) -> str:
    if step.node is _END:
        return "#F5D9A8"
    return "#CFE6F5" if step.op in ("Shape", "Size", "shape") else "#F0F0F0"


def _connect(ax: Axes, source: Text, target: Text) -> None:
    ends = {"patchA": source.get_bbox_patch(), "patchB": target.get_bbox_patch()}
    arrow = {"arrowstyle": "->", "color": "#666666", "shrinkA": 0, "shrinkB": 1, **ends}
    ax.annotate("", target.get_position(), source.get_position(), arrowprops=arrow, zorder=4)


def chain(subject: Subject | Shapes, consumer: str | None = None, ax: Axes | None = None) -> Axes:
    """One shape chain of a model or a graph, with the value after each operator.

    `consumer` is the node that it ends at, as in `shape_chains`. By default it is the longest that is easy to read.
    """
    chains, facts = chains_of(subject)
    chosen = _choose(chains, consumer)
    steps = [
        *chosen.steps[-_MAX_STEPS:],
        ChainStep(_END, chosen.consumer_op, chosen.end, [s.node for s in chosen.steps[-1:]]),
    ]
    heights: dict[object, int] = {_END: 0}
    for step in reversed(steps):  # each sits just above the first step that reads it
        for node in step.reads:
            heights[node] = max(heights.get(node, 0), heights.get(step.node, 0) + 1)
    rows: dict[int, list[ChainStep]] = {}
    for step in steps:
        rows.setdefault(heights.get(step.node, 1), []).append(step)
    widest = max(map(len, rows.values()))
    ax = axes(ax, 0.5 + 0.68 * len(rows), min(max(6, 2.4 * widest), 12), grid=None)
    boxes: dict[object, Text] = {}
    for height, row in rows.items():
        for index, step in enumerate(row):
            last = step.node is _END
            shown = f"takes it as {chosen.operand}" if last else value_text(step.result, facts)
            lines = [step.op, *textwrap.wrap(shown, max(24, 90 // len(row)), max_lines=2, placeholder="…")]
            box = {"boxstyle": "round,pad=0.3", "facecolor": _colour(step), "edgecolor": "#888888"}
            place = (index + 0.5) / len(row), height
            boxes[step.node] = ax.text(
                *place, "\n".join(map(plain, lines)), ha="center", va="center", size=8, color="black", bbox=box
            )
    for step in steps:
        for source, target in [(boxes[n], boxes[step.node]) for n in step.reads if n in boxes]:
            _connect(ax, source, target)
    cut = f", the last {_MAX_STEPS} of {len(chosen.steps)} steps" if len(chosen.steps) > _MAX_STEPS else ""
    ax.set_title(plain(f"The shape chain into {chosen.consumer or chosen.consumer_op}") + cut, fontsize="medium")
    ax.set(xlim=(0, 1), ylim=(-0.5, max(rows) + 0.5))
    ax.set_axis_off()
    return ax


def partitions(results: pd.DataFrame | Mapping[str, pd.DataFrame], ax: Axes | None = None) -> Axes:
    """A model's `partitions` in the order in which they run. A dict of such results gives a bar for each."""
    frames = results if isinstance(results, Mapping) else {getattr(results, "attrs", {}).get("support", ""): results}
    for frame in frames.values():
        need_columns(frame, ["side", "nodes"], "partitions()")
    ax = axes(ax, 1.2 + 0.36 * len(frames), grid=None)
    for place, frame in enumerate(frames.values()):
        nodes, colours = frame["nodes"], [_SIDES[side][1] for side in frame["side"]]
        ax.barh(place, nodes, 0.7, nodes.cumsum() - nodes, color=colours)
        taken = nodes[frame["side"] == "webnn"]
        note = f"  {taken.sum()} of {nodes.sum()} nodes, in {len(taken)}"
        ax.text(nodes.sum(), place, note, va="center", fontsize="small")
    ax.set_yticks(range(len(frames)), list(map(plain, frames)))
    ax.set(
        xlabel="nodes in order; the text gives those in WebNN, and its partitions",
        ylabel="support",
        ylim=(len(frames) - 0.5, -0.5),
    )
    ax.set_xlim(0, 1.45 * max(1, *[frame["nodes"].sum() for frame in frames.values()]))
    legend_above(ax, handles=[Patch(facecolor=colour, label=label) for label, colour in _SIDES.values()])
    return ax


def pipeline(stages: Pipeline, ax: Axes | None = None) -> Axes:
    """The steps of a `split` model from top to bottom: where each cut falls, and why."""
    if not isinstance(stages, Pipeline):
        raise LabError("This plot takes the result of split().")
    rows = stages.rows()
    ax, above = axes(ax, 0.5 + 0.85 * len(rows), grid=None), None
    for row in rows:
        title, colour = ("WebNN graph", "#CFE6F5") if row.kind == "graph" else ("On the host", "#F5D9A8")
        lines = [title, *textwrap.wrap(describe(row), 100, max_lines=2, placeholder="…")]
        box = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": "#888888"}
        words = "\n".join(plain(line, 110) for line in lines)
        here = ax.text(0.5, row.step, words, ha="center", va="center", size=9, color="black", bbox=box)
        if above is not None:
            _connect(ax, above, here)
        above = here
    ax.set_title(plain(f"{ending(stages.name, 48)}: {stages.headline()}", 120), fontsize="medium")
    ax.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
    ax.set_axis_off()
    return ax

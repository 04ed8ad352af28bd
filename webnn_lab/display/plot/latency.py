"""The latency of a sweep against one size."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from webnn_lab.base.errors import LabError, unknown_name
from webnn_lab.base.text import figure_text, shorten
from webnn_lab.display.plot.axes import COLOURS, axes, need_columns, plain, styles
from webnn_lab.symbolic.text import sizes_text

Measure: TypeAlias = Literal["median_ms", "build_ms", "first_ms"]
_MEASURES = {"median_ms": "median latency (ms)", "build_ms": "build (ms)", "first_ms": "first run (ms)"}
_MOST_REASONS, _LINE_LENGTH = 4, 130


class _Gap(NamedTuple):
    """A point without a time. `at` is None if the plotted size is not known for it."""

    what: Literal["skipped", "failed"]
    at: int | None
    who: str
    reason: str


def _size_columns(results: pd.DataFrame) -> list[str]:
    """Those before `backend`; and in concatenated sweeps those of later models, which come after `note`."""
    columns = list(results.columns)
    later = columns[columns.index("note") + 1 :] if "note" in columns and "measurement" not in columns else []
    sizes = results[columns[: columns.index("backend")] + later].select_dtypes("number")
    return [str(name) for name in sizes if results.empty or sizes[name].notna().any()]


def _gaps(results: pd.DataFrame, dim: str, several_models: bool) -> list[_Gap]:
    gaps = [_Gap("skipped", each["sizes"].get(dim), "", each["reason"]) for each in results.attrs.get("skipped", ())]
    for row in results[results["status"] != "ok"].to_dict("records"):
        parts = [row["backend"], row["variant"], row["model"] if several_models else None]
        at = int(row[dim]) if dim and pd.notna(row[dim]) else None
        gaps.append(_Gap("failed", at, ", ".join(map(str, filter(pd.notna, parts))), str(row.get("note", ""))))
    return gaps


def _mark(ax: Axes, gaps: Sequence[_Gap]) -> None:
    """A sign on the axis for each, and the reasons below it."""
    for what, marker, colour in (("skipped", "s", "#777777"), ("failed", "X", COLOURS[1])):
        if places := sorted({gap.at for gap in gaps if gap.what == what and gap.at is not None}):
            ax.scatter(places, [0] * len(places), 50, colour, marker=marker, label=what, clip_on=False, zorder=5)
    groups: dict[tuple[str, str], list[_Gap]] = {}
    for gap in gaps:
        groups.setdefault((gap.what, gap.reason), []).append(gap)
    reasons = []
    for (what, reason), group in groups.items():
        places = sorted({gap.at for gap in group if gap.at is not None})
        where = f" at {', '.join(map(str, places))}" if places else ""
        who = "; ".join(dict.fromkeys(gap.who for gap in group))
        reasons.append(f"{what.capitalize()}{where}{f' ({who})' if who else ''}: {' '.join(reason.split())}")
    wrap = textwrap.TextWrapper(_LINE_LENGTH, subsequent_indent="    ", max_lines=3, placeholder=" …").wrap
    text = "\n".join(plain(line, 2 * _LINE_LENGTH) for each in shorten(reasons, _MOST_REASONS) for line in wrap(each))
    if text:
        ax.annotate(text, (0, 0), (0, -42), xycoords="axes fraction", textcoords="offset points", va="top", size=7.5)


def _title(results: pd.DataFrame, fixed: Mapping[str, int]) -> str:
    models = [str(name) for name in results["model"].dropna().unique()] if "model" in results else []
    title = ", ".join(models) or str(results.attrs.get("model", "Latency"))
    title += f", with {sizes_text(fixed)}" if fixed else ""
    title += " (interrupted)" if results.attrs.get("interrupted") else ""
    return "\n".join(map(plain, textwrap.wrap(title, 80, max_lines=2, placeholder=" …")))


def latency(
    results: pd.DataFrame, dim: str | None = None, ax: Axes | None = None, *, measure: Measure = "median_ms"
) -> Axes:
    """The median latency of a `sweep` against one size, with a band between the quartiles.

    The title names the model and the sizes that stay fixed. Points that were skipped or failed are marked, with their
    reasons. `measure` may also be "build_ms" or "first_ms".
    """
    need_columns(results, ["backend", "variant", "status", *_MEASURES], "sweep()")
    sizes, skipped = _size_columns(results), results.attrs.get("skipped", ())
    values = {
        name: {*results[name].dropna(), *[each["sizes"].get(name) for each in skipped]} - {None} for name in sizes
    }
    dim = dim or max(sizes, key=lambda name: len(values[name]), default="")
    for what, name, choices in (("size", dim, sizes or [""]), ("measure", measure, _MEASURES)):
        if name not in choices:
            raise LabError(unknown_name(what, name, choices))
    varied = [name for name in sizes if len(values[name]) > 1]
    others = [name for name in varied if name != dim and results.groupby(dim)[name].nunique().max() > 1]
    several_models = "model" in results and results["model"].nunique() > 1
    if several_models:
        others.insert(0, "model")
    gaps = _gaps(results, dim, several_models)
    ax, measured = axes(ax, 4.4 if gaps else 3.6, 8.5), results[results["status"] == "ok"]
    for (key, rows), style in zip(
        measured.groupby(["backend", "variant", *others], sort=False, dropna=False), styles()
    ):
        rows = rows.sort_values(dim) if dim else rows
        places = rows[dim].astype(float) if dim else [0.0] * len(rows)
        named = [f"{name}={value}" for name, value in zip(others, key[2:]) if pd.notna(value)]
        ax.plot(places, rows[measure], label=plain(", ".join([str(key[0]), str(key[1]), *named])), **style)
        if measure == "median_ms":
            ax.fill_between(places, rows["q1_ms"], rows["q3_ms"], color=style["color"], alpha=0.2, linewidth=0)
    _mark(ax, gaps)
    if measured.empty:
        ax.text(0.5, 0.5, "No point was measured.", transform=ax.transAxes, ha="center")
        ax.set(ylim=(0, 1), yticks=[])
    fixed = {name: int(*values[name]) for name in sizes if len(values[name]) == 1 and name != dim}
    ax.set_title(_title(results, fixed), fontsize="medium", loc="left")
    ax.set(xlabel=plain(dim or "the model has no open size"), ylabel=_MEASURES[measure])
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.yaxis.set_major_formatter(lambda number, place: figure_text(number))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax

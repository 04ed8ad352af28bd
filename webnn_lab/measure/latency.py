"""`sweep`: latency across sizes, back ends and variants."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from webnn_lab.base.errors import LabError, ShapeError, at_least, unknown_name
from webnn_lab.base.progress import with_progress
from webnn_lab.inference.resolve import infer
from webnn_lab.lowering.convert import convert
from webnn_lab.measure.results import stamp
from webnn_lab.models.model import Model
from webnn_lab.passes.dynamic import make_dynamic
from webnn_lab.runtime.feeds import make_feeds
from webnn_lab.runtime.running import Subject, backend_list, is_browser, open_session, open_subject, probe
from webnn_lab.runtime.session import Feeds, Placement, Session, Timing
from webnn_lab.symbolic.points import size_grid
from webnn_lab.webnn.graph import Graph

VARIANTS = ("original", "pinned", "dynamic")
_MEASURES = ["build_ms", "first_ms", "median_ms", "q1_ms", "q3_ms", "spread_ms", "transfer_ms"]


def interleaved(sessions: Mapping[Any, Session], repeats: int, warmup: int) -> dict[Any, list[Timing] | LabError]:
    """Time bound sessions in turns, so that a change in the machine's load meets all alike."""
    results: dict[Any, list[Timing] | LabError] = {key: [] for key in sessions}
    for turn in range(int(warmup) + int(repeats)):
        for key in list(sessions)[:: -1 if turn % 2 else 1]:
            if isinstance(timings := results[key], list):
                try:
                    timing = sessions[key].time()
                except LabError as error:
                    results[key] = error
                else:
                    timings += [timing] if turn >= warmup else []
    return results


def summarise(timings: Sequence[Timing]) -> dict[str, Any]:
    low, median, high = np.percentile([1e3 * timing.run for timing in timings], [25, 50, 75])
    transfers = [1e3 * timing.transfer for timing in timings if timing.transfer is not None]
    return {
        "median_ms": median, "q1_ms": low, "q3_ms": high, "spread_ms": high - low,
        "transfer_ms": np.median(transfers) if transfers else np.nan, "repeats": len(timings),
    }  # fmt: skip


class _Sweep:
    def __init__(self, subject: Model | Graph, values: Mapping[str, Any] | None, tf32: bool) -> None:
        self.subject, self.values, self.tf32 = subject, values, tf32
        self.shared: dict[tuple[str, str], Session] = {}
        """The sessions that serve all sizes."""

    @functools.cached_property
    def graph(self) -> Graph:
        return self.subject if isinstance(self.subject, Graph) else convert(self.subject, values=self.values)

    def session(
        self, backend: str, variant: str, dims: dict[str, int], stack: contextlib.ExitStack
    ) -> tuple[Session, float]:
        """A session, and the seconds that building it took at this point."""
        if variant == "pinned":
            graph, start = self.graph, time.perf_counter()
            if is_browser(backend):
                page = stack.enter_context(open_session(graph, dims, backend))
                return page, page.build_seconds
            return stack.enter_context(
                open_session(graph.specialize(dims), dims, backend, self.tf32)
            ), time.perf_counter() - start
        if (backend, variant) in self.shared:
            return self.shared[backend, variant], 0
        subject = self.subject if variant == "original" else make_dynamic(self.graph.with_formulas)
        self.shared[backend, variant] = session = open_session(subject, dims, backend, self.tf32)
        return session, session.build_seconds

    def point(
        self, pairs: list[tuple[str, str]], dims: dict[str, int], feeds: Feeds, repeats: int, warmup: int
    ) -> list[dict[str, Any]]:
        rows: dict[tuple[str, str], dict[str, Any]] = {}
        sessions = {}
        with contextlib.ExitStack() as stack:
            for backend, variant in pairs:
                row = rows[backend, variant] = {
                    **dims,
                    "backend": backend,
                    "variant": variant,
                    "status": "ok",
                    "note": "",
                }
                try:
                    session, seconds = self.session(backend, variant, dims, stack)
                    row.update(
                        build_ms=1e3 * seconds, first_ms=1e3 * session.first(feeds), **session.placement._asdict()
                    )
                    sessions[backend, variant] = session
                except LabError as error:
                    row.update(status="failed", note=str(error))
            for key, timings in interleaved(sessions, repeats, warmup).items():
                rows[key].update(
                    summarise(timings) if isinstance(timings, list) else {"status": "failed", "note": str(timings)}
                )
        return list(rows.values())


def sweep(
    subject: Subject,
    dims: Mapping[str, Any] | Sequence[Mapping[str, int]] | None = None,
    *,
    backends: str | Iterable[str] = "cpu",
    variants: str | Iterable[str] | None = None,
    values: Mapping[str, Any] | None = None,
    repeats: int = 15,
    warmup: int = 3,
    tf32: bool = False,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Measure latency at each combination of `dims`, such as `{"batch": 1, "length": [8, 64, 512]}`.

    The variants are the "original" model, its WebNN graph "pinned" and built for each size, and the "dynamic" graph
    of the proposal. A browser has only the second. `build_ms` is 0 where an earlier build is reused, and `spread_ms`
    is the range between the quartiles. A point that fails is a row with its reason. Sizes that the model does not
    accept are skipped, and listed in `attrs["skipped"]`. If interrupted, this returns the rows so far.
    """
    subject = open_subject(subject)
    known = subject if isinstance(subject, Graph) else infer(subject, values=values)
    offered = VARIANTS[isinstance(subject, Graph) :]
    chosen = offered if variants is None else [variants] if isinstance(variants, str) else list(variants)
    for variant in set(chosen) - set(offered):
        raise LabError(unknown_name("variant", variant, offered))
    pairs = [(b, v) for b in backend_list(backends) for v in chosen if v == "pinned" or not is_browser(b)]
    at_least(1, repeats=repeats)
    at_least(0, warmup=warmup)
    if not pairs:
        raise LabError('There is nothing to measure: a browser runs only the "pinned" variant.')
    for backend in dict(pairs):
        probe(backend)
    points = size_grid(dims)
    for point in points:
        known.constraints.read(point)  # a misspelt name is an error, not a point to skip
    work, rows, skipped, interrupted = _Sweep(subject, values, tf32), [], [], False
    try:
        for point in with_progress(points, "sweep", "point", progress):
            try:
                sizes = known.constraints.example(point)
            except ShapeError as error:
                skipped.append({"sizes": {name: int(size) for name, size in point.items()}, "reason": str(error)})
                continue
            measured = work.point(pairs, sizes, make_feeds(known, sizes, seed=seed), repeats, warmup)
            rows += [{**point, **row} for row in measured]
    except KeyboardInterrupt:
        interrupted = True
    finally:
        for session in work.shared.values():
            session.close()
    sizes_given = dict.fromkeys([*known.constraints.minimums, *[name for point in points for name in point]])
    frame = pd.DataFrame(
        rows, columns=[*sizes_given, "backend", "variant", *_MEASURES, "repeats", *Placement._fields, "status", "note"]
    )
    frame = frame.astype(
        {
            **dict.fromkeys(_MEASURES, float),
            "repeats": "Int64",
            "nodes_elsewhere": "Int64",
            "software_adapter": "boolean",
        }
    )
    stamp(
        frame,
        subject if isinstance(subject, Model) else None,
        warmup=warmup,
        tf32=tf32,
        skipped=skipped,
        interrupted=interrupted,
    )
    return frame

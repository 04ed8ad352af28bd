"""`decode`: what dynamic shapes are worth to a decoder whose cache grows with every token."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import pandas as pd

from webnn_lab.base.errors import LabError, at_least, unknown_name
from webnn_lab.inference.resolve import ModelLike, infer
from webnn_lab.inference.shapes import Shapes
from webnn_lab.measure.results import stamp
from webnn_lab.models.model import Model
from webnn_lab.passes.dynamic import make_dynamic
from webnn_lab.runtime.feeds import make_feeds, model_feeds
from webnn_lab.runtime.graphs import Graphs
from webnn_lab.runtime.running import backend_list, is_browser, open_session, probe
from webnn_lab.runtime.session import Session
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Array

Strategy: TypeAlias = Literal["rebuild", "buckets", "fixed", "dynamic"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)


class NotADecoder(LabError):
    """A model whose inputs `decode` cannot make sense of."""


class _Decoder:
    """Finds a decoder's tokens, mask, positions and cache among its inputs, by their names and shapes."""

    def __init__(self, shapes: Shapes) -> None:
        model = shapes.model
        self.shapes, inputs = shapes, [name for name in model.inputs if name not in shapes.pinned_values]
        self.caches = [name for name in inputs if len(shapes[name].shape or ()) == 4]
        self.mask, self.positions = (next((n for n in inputs if word in n), None) for word in ("mask", "position"))
        others = [name for name in inputs if name not in (*self.caches, self.mask, self.positions)]
        renamed = [name.replace("past_key_values", "present") for name in self.caches]
        self.presents = renamed if set(renamed) <= set(model.outputs) else model.outputs[1:]
        if len(others) != 1 or not self.caches or len(self.presents) != len(self.caches):
            raise NotADecoder(
                f"{model.name} is not a decoder that can be driven: it needs token ids, a cache of rank 4 with an "
                "output for each part, and at most a mask and positions besides. "
                f"Its inputs are {', '.join(inputs[:8])}."
            )
        self.ids = others[0]
        self.counts_rows = "GroupQueryAttention" in model.operators
        """Whether it puts a new row straight after the valid ones, rather than after the whole cache."""
        self.can_pad = self.mask is not None and (self.positions is not None or self.counts_rows)

    def start(self, prompt: int | Sequence[int], seed: int) -> tuple[list[int], dict[str, Array]]:
        """The prompt's tokens, and feeds for one row with an empty cache."""
        batch, length = self.shapes[self.ids].shape or ()
        past = (self.shapes[self.caches[0]].shape or ())[2]
        if isinstance(batch, int) and batch != 1:
            raise NotADecoder(f"decode drives one row, but the batch size is fixed at {batch}.")
        count = len(prompt) if isinstance(prompt, Iterable) else prompt
        sizes = {str(size): n for size, n in ((batch, 1), (length, count), (past, 0)) if not isinstance(size, int)}
        feeds = make_feeds(self.shapes, sizes, seed=seed)
        return list(prompt) if isinstance(prompt, Iterable) else feeds[self.ids][0].tolist(), feeds

    def feeds(self, last: Mapping[str, Array], new: list[int], filled: int, capacity: int) -> dict[str, Array]:
        """Inputs for some new tokens, with the `filled` rows of the cache padded to `capacity`."""
        padding = [(0, 0), (0, 0), (0, capacity - filled), (0, 0)]
        feeds = {name: np.pad(last[name][:, :, :filled], padding) for name in self.caches}
        rows = {
            self.ids: new,
            self.mask: [1] * filled + [0] * (capacity - filled) + [1] * len(new),
            self.positions: list(range(filled, filled + len(new))),
        }
        feeds |= {name: np.array([row], last[name].dtype) for name, row in rows.items() if name}
        return feeds | self.shapes.pinned_values

    def grown(self, outputs: Mapping[str, Array], filled: int, capacity: int, count: int) -> dict[str, Array]:
        """The valid rows of the new cache."""
        start = filled if self.counts_rows else capacity
        rows = [*range(filled), *range(start, start + count)]
        return {name: outputs[present][:, :, rows] for name, present in zip(self.caches, self.presents)}


class _Task(NamedTuple):
    """What every strategy is to do: some `tokens` after the `prompt`, from `feeds` with an empty cache."""

    decoder: _Decoder
    prompt: list[int]
    feeds: dict[str, Array]
    tokens: int
    bucket: int
    maximum: int

    def capacity(self, strategy: Strategy | Literal["original"], filled: int) -> int:
        """The rows of the cache that a step is fed, of which `filled` are valid."""
        if filled and strategy == "fixed":
            return self.maximum
        if strategy == "buckets":
            return min(-(-filled // self.bucket) * self.bucket, self.maximum)
        return filled


def _generate(
    task: _Task, subject: Model | Graph, backend: str, strategy: Strategy | Literal["original"]
) -> dict[str, object]:
    decoder, new, state = task.decoder, task.prompt, task.feeds
    model = decoder.shapes.model
    tokens: list[int] = []
    builds, build_seconds, run_seconds, filled, needed, attended = 0, 0.0, 0.0, 0, 0, 0
    session: Session | None = None
    built_for = None
    with contextlib.ExitStack() as stack:
        while len(tokens) < task.tokens:
            capacity = task.capacity(strategy, filled)
            feeds = decoder.feeds(state, new, filled, capacity)
            dims = decoder.shapes.constraints.check(model_feeds(model, feeds)[1])
            if session is None or (strategy not in ("original", "dynamic") and dims != built_for):
                stack.close()
                begun = time.perf_counter()
                session, built_for = stack.enter_context(open_session(subject, dims, backend, optimize=True)), dims
                build_seconds += session.build_seconds if is_browser(backend) else time.perf_counter() - begun
                builds += 1
            outputs = session.run(feeds)
            run_seconds += session.run_seconds
            needed, attended = needed + (filled + len(new)) * len(new), attended + (capacity + len(new)) * len(new)
            state, filled = feeds | decoder.grown(outputs, filled, capacity, len(new)), filled + len(new)
            new = [int(outputs[model.outputs[0]][0, -1].argmax())]
            tokens += new
    assert session is not None
    return {
        "model": model.name, "backend": backend, "strategy": strategy,
        "tokens_per_second": task.tokens / (build_seconds + run_seconds),
        "builds": builds, "build_s": build_seconds, "run_s": run_seconds, "padded_work": 1 - needed / attended,
        "tokens": tokens, **session.placement._asdict(), "note": session.note,
    }  # fmt: skip


def decode(
    model: ModelLike,
    prompt: int | Sequence[int] = 8,
    tokens: int = 16,
    *,
    backends: str | Iterable[str] = "cpu",
    strategies: Strategy | Iterable[Strategy] = STRATEGIES,
    bucket: int = 16,
    maximum: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Decode greedily after a prompt (token ids, or a number of random ones), under each strategy for a growing cache.

    "rebuild" builds for every shape. "buckets" pads the cache to the next multiple of `bucket`, and "fixed" to
    `maximum` (by default just enough); each also builds once for the prompt. "dynamic" is one graph of the proposal,
    which no browser runs. The first row is the "original" model on the CPU, and `same_tokens` compares with it.
    The rate counts building and running, but not our own handling of the cache between steps. `padded_work` is the
    share of attended positions that were padding.
    """
    shapes = infer(model)
    decoder, chosen = _Decoder(shapes), [strategies] if isinstance(strategies, str) else list(strategies)
    for strategy in chosen:
        if strategy not in STRATEGIES:
            raise LabError(unknown_name("strategy", strategy, STRATEGIES))
    if not decoder.can_pad and {"buckets", "fixed"} & set(chosen):
        raise LabError(
            f"{shapes.model.name} has no mask and positions to hide padding with. Leave out buckets and fixed."
        )
    at_least(1, tokens=tokens, bucket=bucket, prompt=len(prompt) if isinstance(prompt, Sized) else prompt)
    tokens, bucket = int(tokens), int(bucket)  # a NumPy integer could be narrow or unsigned
    ids, feeds = decoder.start(prompt, seed)
    longest = len(ids) + tokens - 2
    maximum = longest if maximum is None else maximum
    at_least(longest, maximum=maximum)
    places = backend_list(backends)
    for backend in places:
        probe(backend)
    converted = Graphs(shapes)
    graphs = {backend: converted[backend] for backend in places}
    task = _Task(decoder, ids, feeds, tokens, bucket, int(maximum))
    rows = [_generate(task, shapes.model, "cpu", "original")]
    for backend, graph in graphs.items():
        rows += [_generate(task, graph, backend, strategy) for strategy in chosen if strategy != "dynamic"]
        if "dynamic" in chosen and not is_browser(backend):
            rows.append(_generate(task, make_dynamic(graph), backend, "dynamic"))
    frame = pd.DataFrame([row | {"same_tokens": row["tokens"] == rows[0]["tokens"]} for row in rows])
    stamp(frame, shapes.model, prompt=list(map(int, ids)), bucket=bucket, maximum=maximum, tf32=False)
    return frame

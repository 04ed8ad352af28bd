"""One greedy generation: its prompt and other inputs, made up or checked, and the record of what happened."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from webnn_lab.backend.feeds import checked_feeds, make_feeds
from webnn_lab.backend.session import Feeds, Placement
from webnn_lab.base.errors import LabError, ShapeError, unknown_name
from webnn_lab.decoding.graphs import DecoderGraphs, DecoderPart
from webnn_lab.decoding.layout import Layout
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.conventions import named_like
from webnn_lab.symbolic.expr import Size
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Array

Strategy: TypeAlias = Literal["rebuild", "buckets", "fixed", "dynamic"]
StrategyOrOriginal: TypeAlias = Strategy | Literal["original"]


class Task(NamedTuple):
    """Some `tokens` after the `prompt`. `feeds` are the encoder's, or without one the decoder's constant inputs."""

    prompt: list[int]
    feeds: Feeds
    tokens: int
    bucket: int
    maximum: int

    def capacity(self, strategy: StrategyOrOriginal, filled: int) -> int | None:
        """How many earlier tokens the graph for a step takes, or None if its cache is not padded."""
        if filled and strategy == "fixed":
            return self.maximum
        if filled and strategy == "buckets":
            return min(-(-filled // self.bucket) * self.bucket, self.maximum)
        return None

    def prompt_steps(self, layout: Layout) -> list[list[int]]:
        return [[token] for token in self.prompt] if layout.one_at_a_time else [self.prompt]


@dataclass
class Generation:
    """Each list has an entry for each token. The times are in seconds, and do not overlap."""

    tokens: list[int] = field(default_factory=list)
    running: list[float] = field(default_factory=list)
    """Writing the inputs, handling the cache, running, reading the logits and choosing."""
    building: list[float] = field(default_factory=list)
    """The back end's own work of loading weights and building graphs."""
    converting: float = 0.0
    """Our own work of making what the back end builds from."""
    builds: int = 0
    logits: list[Array] = field(default_factory=list)
    """Kept only for the original model."""
    placement: Placement | None = None
    note: str = ""


def input_shapes(
    layout: Layout, graph: Graph, count: int, past: int, width: int, source: int
) -> Mapping[str, tuple[int, ...]]:
    """For `count` tokens after a cache of `past` positions, a mask of some `width`, and `source` encoder positions."""
    lengths = {layout.ids: count, layout.positions: count, layout.mask: width, layout.states_mask: source}
    cached = {cache.input: past for cache in layout.caches} | {cache.input: source for cache in layout.cross}
    shapes = {}
    for name, x in graph.inputs.items():
        shape = [size if isinstance(size, int) else 1 for size in x.dims]
        if name in lengths:
            shape[-1] = lengths[name]
        elif name in cached:
            shape[2] = cached[name]
        elif name == layout.states:
            shape[1] = source
        shapes[name] = tuple(shape)
    return shapes


def _named(pairs: Iterable[tuple[Size, int]]) -> dict[str, int]:
    return {str(size): number for size, number in pairs if not isinstance(size, int)}


def _first_feeds(shapes: Shapes, layout: Layout, count: int, seed: int) -> dict[str, Array]:
    """Feeds for one sequence of `count` tokens with an empty cache."""
    batch, length = shapes[layout.ids].shape or ()
    past = (shapes[layout.caches[0].input].shape or ())[2]
    return make_feeds(shapes, _named([(batch, 1), (length, count), (past, 0)]), seed=seed)


def prompt_ids(shapes: Shapes, layout: Layout, prompt: int | Sequence[int], seed: int) -> list[int]:
    if not isinstance(prompt, Iterable):
        seeds = range(seed, seed + (prompt if layout.one_at_a_time else 1))
        return [token for own in seeds for token in _first_feeds(shapes, layout, prompt, own)[layout.ids][0].tolist()]
    for token in prompt:
        if not isinstance(token, numbers.Integral) or not 0 <= int(token) < (layout.vocabulary or np.inf):
            ids = f" from 0 to {layout.vocabulary - 1}" if layout.vocabulary else ""
            raise LabError(f"The prompt must be token ids{ids}, but it holds {token!r}.")
    return [int(token) for token in prompt]


def _encoder_feeds(shapes: Shapes, given: Mapping[str, Any] | None, seed: int) -> dict[str, Array]:
    names = [name for name in shapes.model.inputs if name not in shapes.fixed_values]
    if given is None:
        return make_feeds(shapes, _named([((shapes[names[0]].shape or (1,))[0], 1)]), seed=seed)
    feeds = dict(given)
    for name in names:
        if named_like(name, "mask") and name not in feeds and feeds:
            feeds[name] = np.ones(np.shape(next(iter(given.values())))[:2], shapes.tensors[name].dtype)
    return checked_feeds(shapes, feeds)[0]


def constant_feeds(
    shapes: Mapping[DecoderPart, Shapes], layout: Layout, given: Mapping[str, Any] | None, seed: int
) -> dict[str, Array]:
    """The encoder's inputs, or without an encoder those of the decoder that stand for its results."""
    if given is not None and not isinstance(given, Mapping):
        raise LabError(f"feeds must be a dict from names to arrays, not a {type(given).__name__}.")
    if "encoder" in shapes:
        feeds = _encoder_feeds(shapes["encoder"], given, seed)
    else:
        needed = [name for name in (layout.states, *[c.input for c in layout.cross if c.output is None]) if name]
        allowed = [name for name in (*needed, layout.states_mask) if name]
        for name in given or {}:
            if name not in allowed:
                raise LabError(unknown_name("input that stays the same at every step", name, allowed))
        made_up = _first_feeds(shapes["prompt"], layout, 1, seed)
        if given and (missing := [name for name in needed if name not in given]):
            raise LabError(f"feeds lacks {', '.join(missing)}.")
        feeds = checked_feeds(shapes["prompt"], made_up | dict(given or {}))[0]
        feeds = {name: feeds[name] for name in given or needed}
    for name, x in feeds.items():
        if x.ndim > 1 and len(x) != 1:
            raise LabError(f"decode generates one sequence, but the feed {name} has a batch of {len(x)}.")
    return feeds


def source_length(graphs: DecoderGraphs, feeds: Mapping[str, Array]) -> int:
    """How many positions the encoder gives, or 0 for a decoder that attends to none."""
    layout = graphs.layout
    if "encoder" in graphs.graphs:
        shapes = graphs.graphs["encoder"].compute_shapes({name: x.shape for name, x in feeds.items()})
        return next(iter(shapes.values()))[1]
    if layout.states is not None:
        return int(feeds[layout.states].shape[1])
    return int(feeds[layout.cross[0].input].shape[2]) if layout.cross else 0


def check_reach(graphs: DecoderGraphs, task: Task, strategies: Iterable[StrategyOrOriginal]) -> None:
    """Raise now if the model does not take the prompt, or the last step of some strategy."""
    layout, source = graphs.layout, source_length(graphs, task.feeds)
    longest = len(task.prompt) + task.tokens - 2
    if layout.position_count is not None and longest >= layout.position_count:
        name = graphs.graphs["step"].name
        raise ShapeError(
            f"The prompt and the tokens need {longest + 1} positions, but {name} has {layout.position_count}."
        )
    steps: list[tuple[DecoderPart, int, int | None, int]] = [("prompt", 0, None, len(task.prompt_steps(layout)[0]))]
    if task.tokens > 1:
        steps += [("step", longest, task.capacity(strategy, longest), 1) for strategy in strategies]
    for role, filled, capacity, count in steps:
        graph, plan = graphs.graphs[role], layout.plan(filled, capacity, count)
        try:
            graph.checked_sizes(graph.sizes_of(input_shapes(layout, graph, count, plan.past, len(plan.mask), source)))
        except ShapeError as error:
            what = "the prompt" if role == "prompt" else f"a cache of {capacity or filled} tokens"
            raise ShapeError(f"{graph.name} does not take {what}. {error}") from None

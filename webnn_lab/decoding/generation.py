"""One greedy generation: what is asked for, and what was seen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from webnn_lab.backend.session import Feeds, Placement
from webnn_lab.decoding.layout import Layout
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Array

Strategy: TypeAlias = Literal["rebuild", "buckets", "fixed", "dynamic"]
Contender: TypeAlias = Strategy | Literal["original"]


class Task(NamedTuple):
    """Some `tokens` after the `prompt`. `feeds` are the encoder's, or without one the decoder's constant inputs."""

    prompt: list[int]
    feeds: Feeds
    tokens: int
    bucket: int
    maximum: int

    def capacity(self, strategy: Contender, filled: int) -> int | None:
        """How many earlier tokens the graph for a step takes, or None if its cache is not padded."""
        if filled and strategy == "fixed":
            return self.maximum
        if filled and strategy == "buckets":
            return min(-(-filled // self.bucket) * self.bucket, self.maximum)
        return None

    def prompt_steps(self, layout: Layout) -> list[list[int]]:
        return [[token] for token in self.prompt] if layout.one_at_a_time else [self.prompt]


@dataclass
class Trace:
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
    """For `count` tokens after a cache of `past` rows, a mask of some `width`, and `source` rows from the encoder."""
    lengths = {layout.ids: count, layout.positions: count, layout.mask: width, layout.states_mask: source}
    rows = {cache.input: past for cache in layout.caches} | {cache.input: source for cache in layout.cross}
    shapes = {}
    for name, x in graph.inputs.items():
        shape = [size if isinstance(size, int) else 1 for size in x.dims]
        if name in lengths:
            shape[-1] = lengths[name]
        elif name in rows:
            shape[2] = rows[name]
        elif name == layout.states:
            shape[1] = source
        shapes[name] = tuple(shape)
    return shapes

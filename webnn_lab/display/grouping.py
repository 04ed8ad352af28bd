"""How the explorer and the plots group tensors: by the module that computes them, and by how fast they grow."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from webnn_lab.analysis.view import GraphView, ScopePath, Vertex
from webnn_lab.symbolic.constraints import Constraints, is_batch
from webnn_lab.symbolic.expr import Expr, Shape, symbols_of
from webnn_lab.symbolic.facts import Facts
from webnn_lab.symbolic.walk import Evaluator

_STRETCHES = 8


class Folder(NamedTuple):
    scope: ScopePath
    label: str
    parent: int | None
    nodes: Sequence[Vertex]
    """With those of the folders inside it."""


class Layer(NamedTuple):
    """A stretch of a list of tensors."""

    label: str
    start: int
    stop: int


class Outline:
    """`folders[0]` is the whole graph. A scope with one node is no folder, nor is one that holds only another scope."""

    def __init__(self, view: GraphView) -> None:
        self.view = view
        wrappers = {scope[:-1] for scope, nodes in view.scopes.items() if scope and nodes == view.scopes[scope[:-1]]}
        root: ScopePath = ()
        while root in wrappers:
            root = view.nodes[0].scope[: len(root) + 1]
        self.folders = [Folder(root, view.name, None, view.nodes)]
        nearest: dict[ScopePath, int] = {(): 0}
        for scope, nodes in view.scopes.items():  # each comes after the one that it is in
            if scope:
                parent = nearest[scope] = nearest[scope[:-1]]
                if 1 < len(nodes) < len(view.nodes) and scope not in wrappers:
                    nearest[scope] = len(self.folders)
                    self.folders.append(Folder(scope, self._path(scope, parent), parent, nodes))
        self.folder_of = {node: nearest[node.scope] for node in view.nodes}

    def _path(self, scope: ScopePath, within: int) -> str:
        return "/".join(scope[len(self.folders[within].scope) :])

    def ancestry(self, node: Vertex) -> list[int]:
        """The folders that hold a node, from the whole graph inwards."""
        chain = [self.folder_of[node]]
        while (parent := self.folders[chain[-1]].parent) is not None:
            chain.append(parent)
        return chain[::-1]

    def layers(self, tensors: Sequence[str]) -> list[Layer]:
        """Computed tensors in their order, cut where the layer changes. Without scopes, cut evenly and named so."""
        chains = [self.ancestry(self.view.producers[name]) for name in tensors]
        counts = Counter(folder for chain in chains for folder in chain)
        own = Counter(chain[-1] for chain in chains)
        if 2 * own[0] > len(tensors):
            step = -(-len(tensors) // _STRETCHES)
            starts = range(0, len(tensors), step)
            return [Layer(f"from {tensors[start]}", start, min(start + step, len(tensors))) for start in starts]
        split = {folder for folder, count in counts.items() if count > 0.3 * len(tensors) and count > 2 * own[folder]}
        trunk = max((folder for folder, count in counts.items() if count > 0.6 * len(tensors)), default=0)

        def label(chain: list[int]) -> str:
            folder = next((folder for folder in chain[1:] if folder not in split), chain[-1])
            within = trunk if trunk in chain and trunk != folder else 0
            return self._path(self.folders[folder].scope, within)

        found, start = [], 0
        for text, run in itertools.groupby(map(label, chains)):
            found.append(Layer(text, start, start + len(list(run))))
            start = found[-1].stop
        return found


Pace: TypeAlias = Literal["constant", "linear", "quadratic", "faster", "unknown"]
_NEAR, _FAR = 2**18, 2**26
_OFFSETS = (0, 1, 3, 7)
"""A remainder is 0 at a power of two, but not at all of these distances from it."""
_WORDS = {0.0: "bounded", 1.0: "linear", 2.0: "quadratic", 3.0: "cubic"}


class Growth(NamedTuple):
    pace: Pace
    """By the size in which it grows fastest."""
    text: str
    """Such as "quadratic in length; linear in batch"."""


class Growths:
    """How fast tensors grow with each size: the degree of a formula, measured at sizes far beyond any rounding.

    A derived size, such as the length of a mask, counts as the sizes that it depends on.
    """

    def __init__(self, constraints: Constraints, facts: Facts) -> None:
        self.constraints, self.facts = constraints, facts
        free = [name for name in constraints.minimums if name not in constraints.followers]
        self._free = sorted(free, key=is_batch)
        self._degrees = functools.cache(self._measure)

    def of(self, shape: Shape | None) -> Growth:
        if shape is None:
            return Growth("unknown", "unknown")
        unknown = symbols_of(*shape) - {*self.constraints.minimums, *self.constraints.flags}
        if unknown:
            from_data = all(
                name in self.facts.unknowns and self.facts.unknowns[name].kind == "data" for name in unknown
            )
            return Growth("unknown", "depends on data" if from_data else "unknown")
        total: dict[str, float] = {}
        for size in shape:
            if isinstance(size, Expr):
                if (degrees := self._degrees(size)) is None:
                    return Growth("unknown", "unknown")
                for name, degree in degrees.items():
                    total[name] = total.get(name, 0) + degree
        return _described({name: total[name] for name in self._free if name in total})

    def _sizes_behind(self, size: Expr) -> frozenset[str]:
        names = size.symbols
        while more := symbols_of(*[self.constraints.followers.get(name, 0) for name in names]) - names:
            names |= more
        return names

    def _measure(self, size: Expr) -> Mapping[str, float] | None:
        degrees = {}
        for name in self._sizes_behind(size).intersection(self._free):
            near, far = (self._largest(size, name, value) for value in (_NEAR, _FAR))
            if near is None or far is None:
                return None
            slope = (math.log2(far) - math.log2(near)) / math.log2(_FAR // _NEAR)
            degrees[name] = round(2 * slope) / 2
        return degrees

    def _largest(self, size: Expr, name: str, value: int) -> int | None:
        found, needed = [], self._sizes_behind(size)
        others = {key: self._others[key] for key in needed if key in self._others}
        for offset in _OFFSETS:
            for flag in (0, 1) if self.constraints.flags else (0,):
                point = others | dict.fromkeys(self.constraints.flags, flag) | {name: value + offset}
                found.append(Evaluator(self.constraints.follow(point, needed))(size))
        return None if None in found else max(1, *found)

    @functools.cached_property
    def _others(self) -> dict[str, int]:
        return {name: max(self.constraints.range(name)[0], 256) for name in self.constraints.minimums}


def _described(degrees: Mapping[str, float]) -> Growth:
    by_degree: dict[float, list[str]] = {}
    for name, degree in sorted(degrees.items(), key=lambda item: -item[1]):
        by_degree.setdefault(degree, []).append(name)
    parts = [f"{_WORDS.get(degree, f'power {degree:g}')} in {', '.join(names)}" for degree, names in by_degree.items()]
    highest = max(by_degree, default=0)
    paces: tuple[Pace, ...] = ("constant", "linear", "quadratic", "faster")
    return Growth(paces[min(max(math.ceil(highest), 0), 3)], "; ".join(parts) or "constant")

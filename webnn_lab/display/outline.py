"""A graph's scopes as a reader wants them: folders that are worth opening, and the layers along its length."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from webnn_lab.analysis.view import GraphView, ScopePath, Vertex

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

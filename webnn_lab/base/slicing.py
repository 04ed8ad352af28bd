"""The two operations under every cut of a graph. They serve ONNX's nodes and WebNN's alike.

A tensor is whatever a node lists in `outputs`: a name in ONNX, an operand in WebNN. The nodes are in an order that can
run, and `reads` gives the tensors that a node waits for. Leaving a tensor out of `reads` cuts the graph there.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar


class _HasOutputs(Protocol):
    @property
    def outputs(self) -> Sequence[Hashable]: ...


_Node = TypeVar("_Node", bound=_HasOutputs)


def nodes_for(
    nodes: Sequence[_Node], wanted: Iterable[Hashable], reads: Callable[[_Node], Iterable[Hashable]]
) -> list[_Node]:
    """The nodes that some tensors depend on, in their order."""
    needed, kept = set(wanted), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(reads(node))
    return kept[::-1]


class NodeIndex(Generic[_Node]):
    """Answers `nodes_for` many times about one graph. Each answer takes time for its own nodes only."""

    def __init__(self, nodes: Iterable[_Node] = ()) -> None:
        self.nodes: list[_Node] = []
        self.positions: dict[Hashable, int] = {}
        """For each tensor, the position of the node that computes it."""
        self.extend(nodes)

    def extend(self, nodes: Iterable[_Node]) -> None:
        for node in nodes:
            self.positions.update({x: len(self.nodes) for x in node.outputs if x != ""})
            self.nodes.append(node)

    def nodes_for(
        self, wanted: Iterable[Hashable], reads: Callable[[_Node], Iterable[Hashable]], follow: Callable[[Any], bool]
    ) -> list[_Node]:
        """The search goes back only through the tensors that it is told to `follow`."""
        pending, found = list(wanted), set()
        while pending:
            x = pending.pop()
            if x in self.positions and self.positions[x] not in found and follow(x):
                found.add(self.positions[x])
                pending += reads(self.nodes[self.positions[x]])
        return [self.nodes[position] for position in sorted(found)]


def earliest_stages(
    nodes: Iterable[_Node],
    reads: Callable[[_Node], Iterable[Hashable]],
    arrivals: Mapping[Any, int],
    parity: Callable[[_Node], int | None] = lambda _: None,
) -> dict[Any, int]:
    """The first stage in which each tensor can exist. One that no node computes has its stage in `arrivals`, or 0.

    Where two sides alternate, a node's `parity` is 0 if it can run only in even stages, and 1 if only in odd ones.
    """
    stages = dict(arrivals)
    for node in nodes:
        stage = max((stages.get(x, 0) for x in reads(node) if x != ""), default=0)  # "" is ONNX's absent tensor
        if parity(node) not in (None, stage % 2):
            stage += 1
        stages.update(dict.fromkeys(node.outputs, stage))
    return stages

"""The partitions that onnxruntime-web really makes, from its log and from the WebNN graphs that it builds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from webnn_lab.backend.provider_log import Offer, Verdict


class WebPartition(NamedTuple):
    verdicts: list[Verdict]
    input_bytes: dict[str, int] | None
    """The inputs of its WebNN graph. None for nodes that fall back."""


def _node_of(label: str, nodes: set[str]) -> str:
    """The provider labels an operator with its node's name, and may add an underscore and a part's name."""
    while label and label not in nodes:
        label = label.rpartition("_")[0]
    return label


def web_partitions(offer: Offer) -> tuple[list[WebPartition], list[str]]:
    """The WebNN partitions, each after the nodes that fall back before its first one in the log.

    The second result names the nodes that WebNN takes, but that left no label in any graph. Each is counted with the
    partition before it in the log.
    """
    taken = {verdict.node for verdict in offer.verdicts if verdict.supported}
    places = {_node_of(label, taken): index for index, built in enumerate(offer.built) for label in built.labels}
    on_webnn: list[list[Verdict]] = [[] for _ in offer.built]
    before: list[list[Verdict]] = [[] for _ in range(len(offer.built) + 1)]
    current = begun = 0
    for verdict in offer.verdicts:
        if verdict.supported:
            current = places.get(verdict.node, current)
            begun = max(begun, current + 1)
            on_webnn[current].append(verdict)
        else:
            before[begun].append(verdict)

    def in_order() -> Iterator[WebPartition]:
        for index, fallbacks in enumerate(before):
            if fallbacks:
                yield WebPartition(fallbacks, None)
            if index < len(offer.built):
                yield WebPartition(on_webnn[index], offer.built[index].input_bytes)

    return list(in_order()), sorted(taken - places.keys()) if len(offer.built) > 1 else []

"""Brings a graph that was made for other limits within those of the context that is to run it."""

from __future__ import annotations

import weakref

from webnn_lab.passes.legalise import blockers
from webnn_lab.passes.pipeline import fit
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.limits import Limits

_fitted: weakref.WeakKeyDictionary[Graph, tuple[Limits, Graph | None]] = weakref.WeakKeyDictionary()


def _within(graph: Graph, limits: Limits) -> Graph | None:
    if graph.as_written or not blockers(graph, limits):
        return None
    legal = fit(graph, limits)
    added = legal.provenance.ledger[len(graph.provenance.ledger) :]
    if blockers(legal, limits) or not (graph.provenance.converted or all(row.result == "exact" for row in added)):
        return None
    return legal


def fitted(graph: Graph, limits: Limits) -> Graph:
    """The graph itself if it fits, or cannot be made to: then the browser's own refusal is the best message.

    A converted graph takes the bridges that converting for these limits would have. Any other takes only exact ones.
    """
    if graph not in _fitted or _fitted[graph][0] != limits:
        _fitted[graph] = limits, _within(graph, limits)
    return _fitted[graph][1] or graph

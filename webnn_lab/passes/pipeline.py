"""The order of the passes."""

from __future__ import annotations

from webnn_lab.passes.empties import guard_empties
from webnn_lab.passes.folding import fold
from webnn_lab.passes.fusions import fuse
from webnn_lab.passes.legalise import legalise
from webnn_lab.passes.sharing import share
from webnn_lab.passes.workarounds import work_round_faults
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.limits import Limits


def finish(graph: Graph, limits: Limits, *, optimize: bool) -> Graph:
    """From what the lowerings wrote to a graph that an implementation takes, unless it has `blockers`."""
    graph = fold(graph)
    if optimize:
        graph = fuse(share(graph))  # the patterns of fusions ask whether two operands are the same one
    return fit(guard_empties(graph), limits, optimize=optimize)


def fit(graph: Graph, limits: Limits, *, optimize: bool = True) -> Graph:
    """The passes that depend on the implementation. They come last, so that nothing undoes them."""
    graph = share(legalise(graph, limits), only_constants=not optimize)
    return work_round_faults(graph) if limits.has_chromium_faults else graph

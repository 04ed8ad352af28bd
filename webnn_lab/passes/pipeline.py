"""The order of the passes."""

from __future__ import annotations

from webnn_lab.passes.chromium.expansion import note_expansion
from webnn_lab.passes.chromium.workarounds import work_around_faults
from webnn_lab.passes.empties import guard_empties
from webnn_lab.passes.fusions import fuse
from webnn_lab.passes.legalise import legalise
from webnn_lab.passes.legalise_types import without_int64
from webnn_lab.passes.plain import remember
from webnn_lab.passes.quantised import for_fusion, keep_tied
from webnn_lab.passes.simplify import fold, share, simplify_checks
from webnn_lab.webnn.graph import Graph
from webnn_lab.webnn.limits import Limits


def finish(graph: Graph, limits: Limits, *, optimize: bool) -> Graph:
    """From what the lowerings wrote to a graph that an implementation takes, unless it has `blockers`."""
    graph = fold(keep_tied(graph) if optimize else graph)
    if optimize:
        graph = fuse(share(graph))  # the patterns of fusions ask whether two operands are the same one
    return fit(guard_empties(simplify_checks(graph)), limits, optimize=optimize)


def fit(graph: Graph, limits: Limits, *, optimize: bool = True) -> Graph:
    """The passes that depend on the implementation. They come last, so that nothing undoes them."""
    dequantises_slowly = limits.has_chromium_faults and "uint4" not in limits.of("constant", "").types
    if not dequantises_slowly:
        graph = for_fusion(graph)
    if not limits.has_int64:
        graph = without_int64(graph)
    graph = simplify_checks(share(legalise(graph, limits), only_constants=not optimize))
    if not limits.has_chromium_faults:
        return graph
    mended = work_around_faults(graph)
    return remember(note_expansion(mended) if dequantises_slowly else mended, plain=graph)

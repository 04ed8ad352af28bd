"""The parts of a JavaScript module that are not its graphs: the loader, the session and the generation loop."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from importlib import resources

from webnn_lab.decoding.layout import Layout, NotADecoder, layout_of
from webnn_lab.passes.chromium import expansion
from webnn_lab.webnn.graph import Graph


def script(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def runtime_parts(*, expands: bool) -> Iterable[str]:
    yield from map(script, ("weights.js", "helpers.js", "session.js"))
    if expands:
        yield f"const $EXPANSION_BUDGET = {expansion.EXPANSION_BUDGET};\n"
        yield script("expansion.js")


def decoder_parts(layout: Layout, graphs: Mapping[str, str], source_mask: str | None = None) -> Iterable[str]:
    """`graphs` has the code for the "prompt" and "step" graphs, and for an "encoder" with its `source_mask`."""
    described = {
        "ids": layout.ids,
        "logits": layout.logits,
        "mask": layout.mask,
        "positions": layout.positions,
        "caches": [cache._asdict() for cache in layout.caches],
        "cross": [cache._asdict() for cache in layout.cross],
        "states": layout.states,
        "statesMask": layout.states_mask,
        "sourceMask": source_mask,
        "padding": layout.padding,
        "oneAtATime": layout.one_at_a_time,
        "vocabulary": layout.vocabulary,
        "positionCount": layout.position_count,
    }
    entries = {"layout": json.dumps(described).replace("<", "\\u003c"), **graphs}
    yield "const $DECODER = {\n" + "".join(f"  {key}: {code},\n" for key, code in entries.items()) + "};\n"
    yield script("decoder.js")


def own_decoder_parts(graph: Graph) -> Iterable[str]:
    """The generation loop, if this one graph can serve both the prompt and the steps after it."""
    if graph.target == "proposal" or graph.is_static:
        return []
    try:
        layout = layout_of(graph)
    except NotADecoder:
        return []
    if any(graph.provenance.types.get(name) == "bool" for name in graph.provenance.values):
        return []  # it is one branch of a merged decoder
    return decoder_parts(layout, {"prompt": "$GRAPH", "step": "$GRAPH"})

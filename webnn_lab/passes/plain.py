"""A converted graph remembers its form without Chromium's workarounds, which is the one that runs natively.

The memory belongs to one `Graph` object. A graph that was rewritten, or saved and read, has none, and runs as it is.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable

from webnn_lab.webnn.graph import Graph

_plain_forms: weakref.WeakKeyDictionary[Graph, Callable[[], Graph]] = weakref.WeakKeyDictionary()


def plain_form(graph: Graph) -> Graph:
    return _plain_forms[graph]() if graph in _plain_forms else graph


def remember(graph: Graph, plain: Graph) -> Graph:
    if graph.nodes != plain.nodes:
        _plain_forms[graph] = lambda: plain
    return graph


def on_both_forms(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """Apply a pass. The plain form gets it too, when it is first asked for."""
    result = change(graph)
    if result is not graph and (earlier := _plain_forms.get(graph)):
        _plain_forms[result] = functools.cache(lambda: change(earlier()))
    return result

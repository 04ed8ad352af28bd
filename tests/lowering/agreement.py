"""One check for an operator: it agrees with onnxruntime at open sizes, for both targets."""

from support import assert_close, random_feeds, session

import webnn_lab as wl


def assert_agrees(model, backend, sizes, tolerance=1e-5, feeds=None, targets=("spec", "proposal"), ranges=(-9, 9)):
    """`feeds` changes the random inputs. A browser builds each shape anew, so it runs the proposal at one size."""
    reference = session(model)
    for target in targets:
        graph = wl.convert(model, target=target)
        for dims in sizes[-1:] if (backend, target) == ("browser", "proposal") else sizes:
            given = random_feeds(model, dims, ranges)
            given = feeds(given) if feeds else given
            assert_close(wl.run(graph, given, backend), reference(given), tolerance)

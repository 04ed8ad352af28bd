"""What it costs in Chromium to keep NaN and huge values from becoming plausible numbers, and to check values.

Give it the models, each optionally with its sizes, as in `model.onnx:batch_size=1,sequence_length=128`.
"""

import contextlib
import random
import statistics
import sys
from dataclasses import replace
from unittest import mock

from common import MINILM, print_environment, spread

import webnn_lab as wl
from webnn_lab.backend.browser import BrowserSession

BUILDS, RUNS = 7, 30


def unguarded():
    return mock.patch("webnn_lab.passes.chromium.workarounds.keep_non_finite", lambda graph, then: graph)


def measure(argument):
    model, _, sizes = argument.partition(":")
    sizes = {name: int(size) for name, size in (pair.split("=") for pair in sizes.split(",") if pair)}
    guarded = wl.convert(model)
    with unguarded():
        bare = replace(wl.convert(model), checks=())
    feeds = wl.make_feeds(model, sizes)
    contenders = [("with", guarded.exposed.graph or guarded, contextlib.nullcontext), ("without", bare, unguarded)]
    medians = {"with": [], "without": []}
    for _ in range(BUILDS):  # two builds of one graph differ by a few percent, so each ratio has builds of its own
        with contextlib.ExitStack() as stack:
            sessions, times = {}, {"with": [], "without": []}
            for name, graph, patch in random.sample(contenders, 2):
                with patch():
                    sessions[name] = stack.enter_context(BrowserSession(graph, guarded.constraints.complete(sizes)))
                sessions[name].first(feeds)
            for _ in range(RUNS):
                for name, session in sessions.items():
                    times[name].append(session.time().run * 1000)
        for name, each in times.items():
            medians[name].append(statistics.median(each))
    ratios = [a / b for a, b in zip(medians["with"], medians["without"])]
    milliseconds = statistics.median(medians["with"])
    print(f"| {model} | {len(guarded.nodes)} ({len(bare.nodes)}) | {milliseconds:.1f} ms | {spread(ratios, 3)} |")


if __name__ == "__main__":
    print_environment()
    print("| Model | Nodes (without) | Time | Ratio |")
    for argument in sys.argv[1:] or [f"{MINILM}:batch_size=1,sequence_length=128"]:
        measure(argument)

"""Runs under pywebnn's own Python, which has no webnn_lab. Each line of input is a request, and gets a line back.

{"run": graph, "feeds": npz, "to": npz} loads a file and computes it.
{"build": expression, ...} does the same with a graph from pywebnn's builder `b`, whose inputs are the feeds.
With "save", pywebnn then saves the graph to that path.
"""

import json
import os
import sys

import numpy as np
import webnn


def graph_of(request, context, feeds):
    if "run" in request:
        return webnn.MLGraph.load(request["run"])
    b = context.create_graph_builder()
    operands = {name: b.input(name, list(x.shape), x.dtype.name) for name, x in feeds.items()}
    return b.build({"y": eval(request["build"], {"b": b, "np": np, **operands})})


def answer(request):
    context = webnn.ML().create_context(accelerated=False)
    feeds = dict(np.load(request["feeds"]))
    graph = graph_of(request, context, feeds)
    np.savez(request["to"], **context.compute(graph, feeds))
    if "save" in request:
        graph.save(request["save"])


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the library prints is no answer
    for line in sys.stdin:
        try:
            answer(json.loads(line))
            error = None
        except BaseException as raised:  # a panic in Rust is no Exception
            error = f"{type(raised).__name__}: {raised}"
        print(json.dumps(error), file=answers, flush=True)

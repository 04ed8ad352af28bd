"""Parity, latency, decoding and partitions on every GPU back end of this machine, written to one results file.

It needs no network: it uses the bundled models, and MiniLM too if that is in the Hub's cache.
"""

import argparse
import os
import sys

os.environ["HF_HUB_OFFLINE"] = "1"

import pandas as pd
from common import MINILM

import webnn_lab as wl
from webnn_lab.measure.results import stamp


def measurements(backends, repeats):
    models = [wl.load("tiny_transformer")]
    try:
        models.append(wl.load(MINILM))
    except wl.LabError:
        print("MiniLM is not in the cache, so it is left out.")
    for model in models:
        yield "parity", wl.compare(model, dims={"batch_size": 2, "sequence_length": [1, 37]}, backends=backends)
        lengths = {"batch_size": 1, "sequence_length": [16, 128, 512]}
        yield "latency", wl.sweep(model, lengths, backends=["cpu", *backends], repeats=repeats)
        for backend in [name for name in backends if not name.startswith("browser")]:
            sizes = {"batch_size": 1, "sequence_length": 128}
            yield "partitions", wl.partition_cost(model, sizes, backend=backend, repeats=repeats)
    yield "decoding", wl.decode("tiny_decoder", backends=backends)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", default=os.path.join(os.environ.get("OUT", "data"), "gpu.json"))
    parser.add_argument("--repeats", type=int, default=30)
    args = parser.parse_args()
    table = wl.backends().set_index("backend").loc[["cuda", "webgpu", "browser:gpu"]]
    print(table.to_string())
    if not table.available.any():
        sys.exit("No GPU back end works here.")
    frames = [
        pd.DataFrame(frame).assign(measurement=name, model=frame.attrs["model"], sha256=frame.attrs["sha256"])
        for name, frame in measurements(list(table.index[table.available]), args.repeats)
    ]
    results = pd.concat(frames, ignore_index=True)
    stamp(results, None, tf32=False)
    print("Wrote", wl.save_results(results, args.output))


if __name__ == "__main__":
    main()

"""What the benchmarks share."""

import gc
import os
import statistics
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ROOT = Path(__file__).resolve().parents[1]
MODELS = {path.stem: path for folder in ("data", "tests/fixtures") for path in (ROOT / folder).glob("models/*.onnx")}
MINILM = "Xenova/all-MiniLM-L6-v2"
SMOL_NAME = "SmolLM2-135M-Instruct, int4"
SMOL_PROMPT = [1, 4093, 198, 19161, 253, 986, 1977, 563, 253, 33059, 30, 2, 198, 1, 520, 9531, 198]
"""In SmolLM2's chat format, a request for a long story about a lighthouse."""


def race(functions, rounds):
    """The median seconds of each function. They take turns, after one round of warm-up."""
    seconds = {name: [] for name in functions}
    for _ in range(rounds + 1):
        for name, function in functions.items():
            gc.collect()
            start = time.perf_counter()
            function()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def spread(figures, digits):
    """The median, with the least and the most."""
    if len(figures) == 1:
        return f"{figures[0]:.{digits}f}"
    return f"{statistics.median(figures):.{digits}f} ({min(figures):.{digits}f} to {max(figures):.{digits}f})"


def print_environment():
    from webnn_lab.backend.machine import environment

    print(environment())

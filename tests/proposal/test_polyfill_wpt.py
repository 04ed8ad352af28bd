"""The polyfill's shape rules and its interpreter, held against web-platform-tests' vectors for today's WebNN."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from conformance import array, ulps
from support import shared

from webnn_lab.proposal.in_browser import call_in_worker

pytestmark = pytest.mark.long
HARNESS = Path(__file__).with_name("polyfill_wpt.js").read_text("utf-8")
INTERPRETED = """abs add cast ceil clamp concat cumulative_sum div equal exp expand floor gather gatherElements greater
    greater_or_equal identity lesser lesser_or_equal log logical_and logical_not logical_or logical_xor max min mul neg
    not_equal pad pow reciprocal reduce_max reduce_min reduce_product reduce_sum relu reshape reverse sign slice split
    sqrt sub tile transpose triangular where"""


def read(paths):
    return [vector for path in paths for vector in json.loads(path.read_text("utf-8"))["tests"]]


def test_shapes_with_names_and_at_real_sizes(browser):
    vectors = read(sorted(shared("conformance").glob("*.json")))
    for vector in vectors:
        for entry in [*vector["graph"]["inputs"].values(), *vector["graph"]["expectedOutputs"].values()]:
            del entry["data"]
    results = call_in_worker(HARNESS, "shapes", {"vectors": vectors})
    taken = [(vector, result) for vector, result in zip(vectors, results, strict=True) if result["native"]]
    assert len(taken) > 1600
    assert [(vector["name"], result["error"]) for vector, result in taken if "error" in result] == []
    for vector, result in taken:
        graph = vector["graph"]
        sizes = {
            f"{k} {axis}": n for k, x in graph["inputs"].items() for axis, n in enumerate(x["descriptor"]["shape"])
        }
        for name, entry in graph["expectedOutputs"].items():
            shape = entry["descriptor"]["shape"]
            assert result["withNumbers"][name] == result["computed"][name] == shape, vector["name"]
            assert result["types"][name] == entry["descriptor"]["dataType"], vector["name"]
            for claimed, size in zip(result["withNames"][name] or shape, shape, strict=True):
                assert sizes.get(claimed, size if isinstance(claimed, str) else claimed) == size, vector["name"]


def test_the_interpreter_computes_what_the_operators_mean(browser):
    def small(vector):
        entries = [*vector["graph"]["inputs"].values(), *vector["graph"]["expectedOutputs"].values()]
        return all(math.prod(entry["descriptor"]["shape"]) <= 1000 for entry in entries)

    vectors = list(filter(small, read(shared(f"conformance/{name}.json") for name in INTERPRETED.split())))
    assert len(vectors) > 700
    wrong = []
    for vector, result in zip(vectors, call_in_worker(HARNESS, "onHost", {"vectors": vectors}), strict=True):
        assert "error" not in result, (vector["name"], result["error"])
        for name, entry in vector["graph"]["expectedOutputs"].items():
            ours, want = array(entry | {"data": result["outputs"][name]}), array(entry)
            differs = ~((ours == want) | ((ours != ours) & (want != want)))
            in_ulps = vector["tolerance"]["metricType"] == "ULP" and want.dtype.kind == "f"
            a, b = (ulps(x[differs]) if in_ulps else x[differs].astype(float) for x in (ours, want))
            if not (np.abs(a - b) <= vector["tolerance"]["value"]).all():
                wrong.append(vector["name"])
    assert wrong == []

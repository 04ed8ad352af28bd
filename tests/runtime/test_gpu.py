"""The GPU providers. CI runs WebGPU on a software adapter; the CUDA cases run wherever CUDA is."""

import importlib.metadata
import os
import subprocess
import sys

import onnxruntime as ort
import pytest
from support import ROOT, unavailable

import webnn_lab as wl
from webnn_lab.runtime import providers, running


@pytest.fixture(params=["webgpu", "cuda"])
def gpu(request):
    try:
        running.probe(request.param)
    except wl.BackendError as error:
        if request.param == "cuda":
            pytest.skip("CUDA (docs/backends.md)")
        unavailable("WebGPU (docs/backends.md)", error)
    return request.param


@pytest.mark.parametrize("name", ["tiny_transformer", "tiny_decoder", "tiny_unet"])
def test_parity_rows_say_where_they_ran(gpu, name):
    result = wl.compare(name, backends=gpu)
    assert result.ok and set(result.subject) == {"original", "converted"}
    assert set(result.provider) == {providers.PROVIDERS[gpu]} and result.nodes_elsewhere.notna().all()
    if gpu == "webgpu" and "lvp_icd" in os.environ.get("VK_ICD_FILENAMES", ""):
        assert False not in set(result.software_adapter)


def test_timing_reports_transfers_apart(gpu):
    frame = wl.sweep("tiny_decoder", {"past_sequence_length": [0, 4]}, backends=gpu, repeats=2, progress=False)
    assert set(frame.status) == {"ok"} and len(frame) == 6 and frame.transfer_ms.notna().all()


def test_decoding_and_partitions(gpu):
    assert wl.decode("tiny_decoder", 3, 4, backends=gpu).same_tokens.all()
    assert wl.partition_cost("tiny_transformer", backend=gpu, repeats=1).relative_error.max() < 1e-4


def test_the_benchmark_needs_no_network(gpu, tmp_path):
    command = [sys.executable, ROOT / "benchmarks" / "gpu.py", "--repeats", "1", "--output", tmp_path / "gpu.json"]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"HF_HUB_CACHE": str(tmp_path)})
    results = wl.load_results(tmp_path / "gpu.json")
    assert set(results[results.backend == gpu].measurement) == {"parity", "latency", "partitions", "decoding"}


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_is_listed_but_does_not_start_is_an_error(monkeypatch):
    if "CUDAExecutionProvider" in ort.get_available_providers():
        pytest.skip("this needs a build without CUDA, to stand in for one whose driver is missing")
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])
    with pytest.raises(wl.BackendError, match="CUDAExecutionProvider"):
        running.probe("cuda")


def test_two_installs_over_each_other_are_noticed(monkeypatch):
    both = {"onnxruntime": ["onnxruntime", "onnxruntime-gpu"]}
    monkeypatch.setattr(importlib.metadata, "packages_distributions", lambda: both)
    assert "installed over each other" in wl.backends().set_index("backend").note["cpu"]

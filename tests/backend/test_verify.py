import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, fault, fixture, parse, shared

import webnn_lab as wl
from webnn_lab.backend.shape_process import ShapeProcess

CAPPED = """
import resource, sys
import webnn_lab as wl
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
frame = wl.infer(sys.argv[1]).verify()
assert frame.agrees.all() and frame.runs.any()
print(frame.to_csv())
"""


def verify_in_4_gib(path):
    if sys.platform != "linux":
        pytest.skip("Linux, which enforces a memory limit")
    return subprocess.run([sys.executable, "-c", CAPPED, path], check=True, capture_output=True, text=True).stdout


@pytest.mark.long
def test_sizes_past_a_huge_limit_are_skipped_and_it_says_so():
    lines = verify_in_4_gib(fixture("faults/verify_past_huge_limit.onnxtxt")).splitlines()
    assert ["Skipped: the feeds would have 8,000,000,008" in line for line in lines if "1000000001" in line] == [True]


def test_given_sizes_keep_to_the_cap_too():
    frame = wl.infer(parse("(float[n] x) => (float[] y)", "y = Relu(x)")).verify([{"n": 3}, {"n": 2**27}])
    assert frame.runs.isna().tolist() == frame.agrees.isna().tolist() == [False, True] and frame.accepted.all()


def test_small_feeds_that_make_a_huge_tensor_are_skipped():
    model = parse("(float[n,1] x) => (float[] y)", "t = Transpose(x) y = Add(x, t)")
    frame = wl.infer(model, {"n": wl.Bounds(max=20_000)}).verify()
    assert [row.sizes for row in frame.itertuples() if "Skipped" in row.note] == [{"n": 20_000}, {"n": 20_001}]


def test_sizes_are_found_for_a_limit_that_data_hides():
    """The shape of the reshape is data to the pass, so no constraint says that n must be 64."""
    body = "z = Mul(k, zero) w = Add(z, side) y = Reshape(x, w)"
    model = parse("(float[n] x, int64[2] k) => (float[] y)", body, "int64 zero = {0}, int64[2] side = {8, 8}")
    frame = wl.infer(model).verify()
    assert {"n": 64} in list(frame.sizes[frame.runs])


@pytest.mark.long
@pytest.mark.parametrize("name", ["magika_standard_v3_3", "silero_vad", "yunet_s_dynamic"])
def test_real_models_run_and_agree(name):
    assert verify_in_4_gib(shared(f"real/{name}.onnx"))


@pytest.mark.long
def test_a_crash_is_a_row_and_the_later_sizes_still_run(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = wl.infer(fault("verify_empty_scan")).verify([{"B": 2, "T": 1}, {"B": 2, "T": 3}])
    assert table.runs.tolist() == table.accepted.tolist() == [False, True] and table.agrees.all()
    assert table.tensors[1] == 2 and not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="Signals are POSIX")
@pytest.mark.parametrize(
    ("name", "words", "runs"), [("SIGSEGV", "crashed with SIGSEGV", [False]), ("SIGKILL", "memory", [])]
)
@pytest.mark.long
def test_any_death_of_the_process_is_a_row(name, words, runs, monkeypatch):
    ask, asked = ShapeProcess._ask, []

    def dying(self, request):
        asked.append(request)
        if len(asked) == 2:
            self._child.send_signal(getattr(signal, name))
        return ask(self, request)

    monkeypatch.setattr(ShapeProcess, "_ask", dying)
    table = wl.infer(parse("(float[n] x) => (float[] y)", "y = Relu(x)")).verify([{"n": 2}, {"n": 3}])
    assert words in table.note[0] and table.runs.dropna().tolist() == table.agrees.dropna().tolist() == [*runs, True]


@pytest.mark.long
def test_a_script_without_a_main_guard_runs_once_with_external_data(tmp_path):
    model = parse("(float[n, 1] x) => (float[] y)", "y = Add(x, w)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(999, np.float32), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "s.py").write_text("import webnn_lab as wl\nprint(wl.infer('m.onnx').verify().runs.all())\n")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "s.py"], cwd=tmp_path, env=environment, check=True, capture_output=True)
    assert done.stdout.split() == [b"True"]


def test_a_model_that_onnxruntime_cannot_load_is_an_error():
    with pytest.raises(wl.BackendError, match="cannot load"):
        wl.infer(parse("(float[n] x) => (float[] y)", "y = custom.Own(x)")).verify()


def test_the_peak_is_that_of_a_few_tensors(monkeypatch):
    """Each of the nine tensors has 82 MB. Two are alive at once."""
    if sys.platform != "linux":
        pytest.skip("Linux, which records the peak memory of a process")
    shapes, peaks = ShapeProcess.shapes, []

    def measured(self, feeds):
        found = shapes(self, feeds)
        peaks.append(int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self._child.pid}/status").read_text())[1]))
        return found

    monkeypatch.setattr(ShapeProcess, "shapes", measured)
    assert wl.infer(fault("verify_memory")).verify([{"N": 2}]).tensors[0] == 9
    assert peaks[0] < 5 * 82_000


def test_a_model_whose_least_size_is_huge_has_only_skipped_rows():
    table = wl.infer(
        parse("(float[N] x) => (float[] y)", "y = Reshape(x, s)", "int64[2] s = {1000000000, -1}")
    ).verify()
    assert len(table) and table.note.str.contains("memory cap").all()

"""The real onnxruntime-gpu wheel, as far as it goes without a GPU. It downloads about 2 GB: `pytest -m slow`."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Linux")]

USE = """
import numpy as np
import webnn_lab as wl
from webnn_lab.backend.native import DeviceBinding
from webnn_lab.backend.native import NativeSession

model = wl.load("tiny_decoder")
assert wl.compare(model).ok
# The calls that time a GPU, on this wheel's own classes, with the host's memory for the device's.
feeds = wl.make_feeds(model, {"past_sequence_length": 0})
with NativeSession(model) as session:
    bound = DeviceBinding(session.session, "cpu", feeds)
    assert bound.time().transfer > 0
    np.testing.assert_array_equal(bound.binding.copy_outputs_to_cpu()[0], session.run(feeds)["logits"])
try:
    print(set(wl.sweep(model, backends="cuda", repeats=1, progress=False).status))
except wl.BackendError as error:
    print(error)
"""


def test_the_wheel_says_once_what_it_lacks(tmp_path):
    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "LD_LIBRARY_PATH": ""}
        done = subprocess.run(
            [tmp_path / "venv/bin/python", *arguments], capture_output=True, text=True, env=environment
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    needed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    install = ["-m", "pip", "install", "--no-compile", "--no-cache-dir"]
    try:
        subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
        python(*install, *[name.replace("onnxruntime", "onnxruntime-gpu") for name in needed])
        bare = python("-c", USE)
        python(*install, "onnxruntime-gpu[cuda,cudnn]")
        complete = python("-c", USE)
    finally:
        shutil.rmtree(tmp_path / "venv", ignore_errors=True)
    print(bare, complete, sep="\n")
    if not any("libcublasLt.so.13" in line for line in os.popen("/sbin/ldconfig -p")):
        assert bare.startswith("CUDA's libraries are missing") and bare.count("libcublasLt.so.13") == 1
    if shutil.which("nvidia-smi"):
        assert complete == "{'ok'}\n"
    else:
        assert complete.startswith("NVIDIA's driver is missing") and len(complete.splitlines()) == 2
        assert "CUDA 13" in complete and "7.5" in complete

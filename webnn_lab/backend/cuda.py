"""All that only CUDA needs: its libraries, and the name of its device."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import io
import os
import shutil
import subprocess
import sys

import onnxruntime as ort

from webnn_lab.base.errors import BackendError

INSTALL_CUDA = 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'
_FIRST_WITHOUT_VOLTA = 13
"""This CUDA release dropped the cards before sm_75."""


def _built_for() -> int | None:
    """The major version of CUDA that the installed onnxruntime was built for, if it says."""
    return int(ort.cuda_version.partition(".")[0]) if getattr(ort, "cuda_version", "") else None


def requirements() -> str:
    if (major := _built_for()) is None:
        return "Check the driver."
    card = "an NVIDIA card"
    if major >= _FIRST_WITHOUT_VOLTA:
        card += " of compute capability 7.5 (Turing) or later"
    return f"onnxruntime-gpu {ort.__version__} needs CUDA {major}, cuDNN 9, and {card} with a driver for that CUDA."


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library, winmode=0)  # on Windows, this searches PATH as the provider does
    except OSError:
        return False
    return True


@functools.cache
def _preload() -> None:
    """Load the libraries that pip installed. onnxruntime would print a line for each that it misses."""
    with contextlib.redirect_stdout(io.StringIO()):
        ort.preload_dlls()


def load_libraries() -> None:
    """Raise one error that names all that is missing, where onnxruntime would log the first and use the CPU."""
    _preload()
    if (major := _built_for()) is None:
        return
    names = ("cublasLt", "cublas", "cudart")
    if sys.platform == "win32":
        libraries, driver = [f"{name}64_{major}.dll" for name in names], "nvcuda.dll"
    else:
        libraries, driver = [*[f"lib{name}.so.{major}" for name in names], "libcurand.so.10"], "libcuda.so.1"
    problems = []
    if missing := [library for library in libraries if not _loads(library)]:
        problems.append(f"CUDA's libraries are missing: {', '.join(missing)}. To get them, run: {INSTALL_CUDA}")
    if not _loads(driver):
        problems.append(f"NVIDIA's driver is missing: {driver} was not found.")
    if problems:
        raise BackendError("\n".join([*problems, requirements()]))


@functools.cache
def device_name() -> str:
    if not (tool := shutil.which("nvidia-smi")):
        return "CUDA device 0"
    index = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = [tool, "--query-gpu=name", "--format=csv,noheader", f"--id={index}"]
    answer = subprocess.run(query, capture_output=True, encoding="utf-8", check=False)
    return answer.stdout.strip() if answer.returncode == 0 else "CUDA device 0"

"""This machine: the hardware and the versions that a result was measured with, and the folder for caches."""

from __future__ import annotations

import contextlib
import datetime
import functools
import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any

from webnn_lab.base.version import VERSION


@functools.cache
def processor() -> str:
    with contextlib.suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text("utf-8"), re.MULTILINE):
            return match[1]
    return platform.processor() or platform.machine()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "webnn-lab")


def versions() -> dict[str, str]:
    found = {"webnn-lab": VERSION, "python": platform.python_version()}
    for name in ("onnx", "onnxruntime", "onnxruntime-gpu", "onnxruntime-ep-webgpu", "numpy"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def environment() -> dict[str, Any]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    hardware = {"processor": processor(), "cores": cores, "system": f"{platform.system()} {platform.machine()}"}
    return {"date": datetime.date.today().isoformat(), "hardware": hardware, "versions": versions()}

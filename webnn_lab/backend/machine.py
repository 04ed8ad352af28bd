"""This machine: its hardware, the installed versions, and the folders for caches and temporary files."""

from __future__ import annotations

import contextlib
import datetime
import functools
import importlib.metadata
import os
import platform
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from webnn_lab.base import VERSION
from webnn_lab.base.errors import BackendError


@functools.cache
def processor() -> str:
    with contextlib.suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text("utf-8"), re.MULTILINE):
            return match[1]
    return platform.processor() or platform.machine()


def cache_folder() -> Path:
    return platformdirs.user_cache_path("webnn-lab", appauthor=False)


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


_ADVICE = "Make room there, or set TMPDIR to another folder."
_SPARE_BYTES = 8 << 20
"""What a browser needs for its own files."""


class ScratchError(BackendError):
    """Temporary files cannot be written, which is no fault of the graph or of the back end."""


@contextlib.contextmanager
def scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ScratchError(f"Cannot use the temporary folder: {error.strerror or error}. {_ADVICE}") from None


def need_room(folder: Path, length: int = 0) -> None:
    """Raise if the folder's disk is full. This explains a failure in a process that does not say so itself."""
    with scratch_errors():
        free = shutil.disk_usage(folder).free
    if free < length + _SPARE_BYTES:
        raise ScratchError(f"No space is left in the temporary folder {folder}: {free} bytes are free. {_ADVICE}")

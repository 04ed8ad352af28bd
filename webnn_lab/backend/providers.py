"""Finds onnxruntime's execution providers, and never lets one stand in for another."""

from __future__ import annotations

import functools
import importlib.metadata
import os
from typing import NamedTuple

import onnxruntime as ort

from webnn_lab.backend.cuda import INSTALL_CUDA, device_name, load_libraries
from webnn_lab.backend.machine import processor
from webnn_lab.backend.session import UNVERIFIED
from webnn_lab.base.errors import BackendError, unknown_name

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "webgpu": "WebGpuExecutionProvider"}
INSTALL_WEBGPU = 'pip install ".[gpu]" in the checkout, or pip install onnxruntime-ep-webgpu'
_SOFTWARE = ("llvmpipe", "lavapipe", "swiftshader", "basic render", "software")


class Provider(NamedTuple):
    name: str
    device: str
    software: bool | None
    memory: str | None = None
    """onnxruntime's name for the device's memory, if tensors can be bound there."""
    handle: ort.OrtEpDevice | None = None


def overwritten_install() -> str | None:
    """A warning if several onnxruntime distributions share one folder. pip does not object to that."""
    names = sorted(set(importlib.metadata.packages_distributions().get("onnxruntime", [])))
    return f"{' and '.join(names)} are installed over each other. Run: {INSTALL_CUDA}" if len(names) > 1 else None


@functools.cache
def _register_webgpu() -> None:
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError:
        raise BackendError(f"The webgpu back end needs its plugin: {INSTALL_WEBGPU}.") from None
    try:
        ort.register_execution_provider_library("webnn_lab_webgpu", plugin.get_library_path())
    except Exception as error:  # onnxruntime's errors share no base class
        raise BackendError(f"The WebGPU plugin does not load: {error}") from None


def _webgpu() -> Provider:
    _register_webgpu()
    devices = [device for device in ort.get_ep_devices() if device.ep_name == PROVIDERS["webgpu"]]
    if not devices:
        raise BackendError("The WebGPU plugin found no GPU. It needs a Vulkan, Direct3D 12 or Metal driver.")
    hardware = devices[0].device
    described = {**hardware.metadata, **devices[0].ep_metadata}
    name = described.get("Description") or f"{hardware.vendor} device {hardware.device_id:#x}".strip()
    is_gpu = hardware.type == ort.OrtHardwareDeviceType.GPU and not any(word in name.lower() for word in _SOFTWARE)
    if not is_gpu:
        return Provider(PROVIDERS["webgpu"], f"software adapter on {processor()}", True, "webgpu", devices[0])
    # With the switch on, the driver may have picked a software adapter although a GPU is present.
    software = None if os.environ.get("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER") == "1" else False
    return Provider(PROVIDERS["webgpu"], name, software, "webgpu", devices[0])


def other_providers() -> list[str]:
    return [name for name in ort.get_available_providers() if name not in PROVIDERS.values()]


def find_provider(backend: str) -> Provider:
    name, available = PROVIDERS.get(backend, backend), ort.get_available_providers()
    if name == PROVIDERS["cpu"]:
        return Provider(name, processor(), False)
    if name == PROVIDERS["webgpu"]:
        return _webgpu()
    if name == PROVIDERS["cuda"]:
        if name not in available:
            raise BackendError(overwritten_install() or f"The cuda back end needs onnxruntime-gpu: {INSTALL_CUDA}")
        load_libraries()
        return Provider(name, device_name(), False, "cuda")
    if name not in available:
        others = other_providers()
        raise BackendError(
            unknown_name("back end", backend, [*PROVIDERS, "browser", "browser:gpu", "browser:npu", *others])
        )
    return Provider(name, UNVERIFIED, None)

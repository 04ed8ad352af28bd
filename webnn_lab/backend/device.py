"""Timing with the inputs and outputs in a GPU's memory. CUDA and WebGPU take the same calls."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping

import numpy as np
import onnxruntime as ort

from webnn_lab.backend.session import Timing
from webnn_lab.weights import Array


class DeviceBinding:
    """`memory` is onnxruntime's name for the device. `ort.copy_tensors` is avoided: the CUDA provider lacks it."""

    def __init__(self, session: ort.InferenceSession, memory: str, feeds: Mapping[str, Array | ort.OrtValue]) -> None:
        self.session, self.binding = session, session.io_binding()
        self.uploads: list[Callable[[], object]] = []
        for name, feed in feeds.items():
            if isinstance(feed, ort.OrtValue):  # such as int4, which no array can update: binding it copies it
                self.uploads.append(functools.partial(self.binding.bind_ortvalue_input, name, feed))
                continue
            value = ort.OrtValue.ortvalue_from_shape_and_type(feed.shape, feed.dtype, memory, 0)
            self.binding.bind_ortvalue_input(name, value)
            if feed.size:
                self.uploads.append(functools.partial(value.update_inplace, feed))
        for output in session.get_outputs():
            self.binding.bind_output(output.name, memory, 0)
        self.fence = None
        if memory == "webgpu":  # its synchronize does not wait for the queue, but reading one number back does
            self.fence = ort.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32), memory, 0)
        self.time()  # this allocates the outputs, which later runs reuse

    def _now(self) -> float:
        """The time at which the device has finished all that it was given."""
        self.binding.synchronize_inputs()
        self.binding.synchronize_outputs()
        if self.fence is not None:
            self.fence.numpy()
        return time.perf_counter()

    def time(self) -> Timing:
        start = time.perf_counter()
        for upload in self.uploads:
            upload()
        uploaded = self._now()
        self.session.run_with_iobinding(self.binding)
        computed = self._now()
        self.binding.copy_outputs_to_cpu()
        return Timing(computed - uploaded, uploaded - start + time.perf_counter() - computed)

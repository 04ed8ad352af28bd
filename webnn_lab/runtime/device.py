"""Timing with the inputs and outputs in a GPU's memory. CUDA and WebGPU take the same calls."""

from __future__ import annotations

import time

import numpy as np
import onnxruntime as ort

from webnn_lab.runtime.session import Feeds, Timing


class DeviceBinding:
    """`memory` is onnxruntime's name for the device. `ort.copy_tensors` is avoided: the CUDA provider lacks it."""

    def __init__(self, session: ort.InferenceSession, memory: str, feeds: Feeds) -> None:
        self.session, self.binding = session, session.io_binding()
        self.uploads = []
        for name, array in feeds.items():
            value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype, memory, 0)
            self.binding.bind_ortvalue_input(name, value)
            if array.size:
                self.uploads.append((value, array))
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
        for value, array in self.uploads:
            value.update_inplace(array)
        uploaded = self._now()
        self.session.run_with_iobinding(self.binding)
        computed = self._now()
        self.binding.copy_outputs_to_cpu()
        return Timing(computed - uploaded, uploaded - start + time.perf_counter() - computed)

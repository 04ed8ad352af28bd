"""Sessions on onnxruntime."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from webnn_lab.base.errors import BackendError
from webnn_lab.formats.onnx_export import export
from webnn_lab.models.model import Model
from webnn_lab.runtime.providers import PROVIDERS, Provider, find_provider
from webnn_lab.runtime.session import Feeds, Placement, Session, Timing
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Weight, numpy_type

_INLINE_BYTES = 1 << 26
"""A model with more weights than this reaches onnxruntime through a file, which has no 2 GB limit."""


def serialised(proto: onnx.ModelProto, weights: Sequence[tuple[onnx.TensorProto, Weight]], folder: Path) -> bytes | str:
    """The model's bytes, or the path of a file in `folder` with the weights beside it."""
    large = sum(weight.nbytes for _, weight in weights) > _INLINE_BYTES
    with (folder / "weights").open("wb") as file:
        for tensor, weight in weights:
            if not large or weight.nbytes < 1 << 16:
                tensor.raw_data = b"".join(weight.chunks())
                continue
            file.write(bytes(-file.tell() % 4096))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", "weights"), ("offset", file.tell()), ("length", weight.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            file.writelines(weight.chunks())
    data: bytes = proto.SerializeToString()
    if large:
        (folder / "model.onnx").write_bytes(data)
    return str(folder / "model.onnx") if large else data


class NativeSession(Session):
    """`expose` adds tensors of a model to its outputs. `overrides` are onnxruntime's free dimension overrides."""

    def __init__(
        self,
        subject: Model | Graph,
        backend: str = "cpu",
        *,
        expose: Sequence[str] = (),
        optimize: bool = True,
        tf32: bool = False,
        overrides: Mapping[str, int] | None = None,
        save_optimized: Path | None = None,
    ) -> None:
        self.provider = provider = find_provider(backend)
        self._folder = tempfile.TemporaryDirectory(prefix="webnn-lab-", ignore_cleanup_errors=True)
        folder = Path(self._folder.name)
        start = time.perf_counter()
        proto, weights = export(subject) if isinstance(subject, Graph) else subject.detach()
        extra = [name for name in expose if name not in subject.outputs]
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in extra)
        self.outputs = [*subject.outputs, *extra]
        types = subject.types(subject.inputs | subject.outputs) if isinstance(subject, Graph) else {}
        self._bytes = {
            name: (numpy_type(t), t.replace("int4", "int8")) for name, t in types.items() if t.endswith("int4")
        }
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads would slow other sessions
        # This would requantise activations wherever a dequantised weight feeds a product, and change the result.
        options.add_session_config_entry("session.disable_quant_qdq", str(int(isinstance(subject, Graph))))
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if save_optimized:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.optimized_model_filepath = str(save_optimized)
        for name, size in (overrides or {}).items():
            options.add_free_dimension_override_by_name(name, size)
        self._profiling = options.enable_profiling = provider.name != PROVIDERS["cpu"]
        options.profile_file_prefix = str(folder / "profile")
        # With static shapes onnxruntime picks this fusion, whose CPU kernel is slower than the two operators.
        unwanted = ["SkipLayerNormFusion"] if isinstance(subject, Graph) and provider.name == PROVIDERS["cpu"] else []
        self.session = _create(serialised(proto, weights, folder), options, provider, tf32, unwanted)
        self.build_seconds = time.perf_counter() - start
        self.placement = Placement(provider.name, provider.device, None if self._profiling else 0, provider.software)

    def run(self, feeds: Feeds) -> dict[str, Any]:
        inputs = {name: x.astype(self._bytes[name][1]) if name in self._bytes else x for name, x in feeds.items()}
        try:
            start = time.perf_counter()
            results = self.session.run(None, inputs)
            self.run_seconds = time.perf_counter() - start
        except Exception as error:  # onnxruntime's errors share no base class
            raise BackendError(f"onnxruntime failed on {self.provider.name}: {str(error).strip()}") from None
        if self._profiling:
            self._read_profile()
        return {
            name: x.astype(self._bytes[name][0]) if name in self._bytes else x for name, x in zip(self.outputs, results)
        }

    def _read_profile(self) -> None:
        """The profile of the first run names the provider of every node."""
        self._profiling = False
        events = json.loads(Path(self.session.end_profiling()).read_text("utf-8"))
        nodes = {e["name"]: e["args"] for e in events if e.get("cat") == "Node" and "provider" in e.get("args", {})}
        elsewhere = sum(args["provider"] != self.provider.name for args in nodes.values())
        self.placement = self.placement._replace(nodes_elsewhere=elsewhere)
        if nodes and elsewhere == len(nodes):
            raise BackendError(f"{self.provider.name} took none of the {len(nodes)} nodes: all ran on the CPU.")

    def first(self, feeds: Feeds) -> float:
        self._feeds, self._device = dict(feeds), None
        results = self.run(feeds)
        if self.provider.memory is not None:
            self._device = _DeviceBinding(self.session, self.provider, self._feeds, list(results.values()))
        return self.run_seconds

    def time(self) -> Timing:
        if self._device is not None:
            return self._device.time()
        self.run(self._feeds)
        return Timing(self.run_seconds, None)

    def close(self) -> None:
        self._device = self.session = None
        self._folder.cleanup()


def _create(source: bytes | str, options: Any, provider: Provider, tf32: bool, unwanted: list[str]) -> Any:
    try:
        if provider.handle is not None:
            options.add_provider_for_devices([provider.handle], {})
            session = ort.InferenceSession(source, options, enable_fallback=0)
        else:
            settings = {"use_tf32": int(tf32)} if provider.name == PROVIDERS["cuda"] else {}
            session = ort.InferenceSession(
                source, options, [(provider.name, settings)], enable_fallback=0, disabled_optimizers=unwanted
            )
    except Exception as error:  # onnxruntime's errors share no base class
        raise BackendError(f"onnxruntime cannot load this on {provider.name}: {str(error).strip()}") from None
    if provider.name not in session.get_providers():
        raise BackendError(
            f"{provider.name} is installed but did not start, so the CPU would be used. Check the driver."
        )
    session.disable_fallback()
    return session


class _DeviceBinding:
    """Inputs and outputs that stay in a GPU's memory."""

    def __init__(self, session: Any, provider: Provider, feeds: Feeds, results: list[Any]) -> None:
        self.session, self.binding = session, session.io_binding()
        self.inputs, self.outputs = [], []
        # WebGPU's synchronize does not wait for the queue, but reading one number back does.
        self.fence = [self._pair(provider, np.zeros(1, np.float32))[::-1]] if provider.memory == "webgpu" else []
        for name, array in feeds.items():
            host, device = self._pair(provider, array)
            self.binding.bind_ortvalue_input(name, device)
            self.inputs.append((host, device))
        for output, array in zip(session.get_outputs(), results):
            host, device = self._pair(provider, array)
            self.binding.bind_ortvalue_output(output.name, device)
            self.outputs.append((device, host))

    def _pair(self, provider: Provider, array: Any) -> tuple[Any, Any]:
        host = ort.OrtValue.ortvalue_from_numpy(np.array(array))
        if not array.size:
            return host, host
        return host, ort.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype, provider.memory, 0)

    def _copy(self, pairs: list[tuple[Any, Any]]) -> None:
        for source, target in pairs:
            if source is not target:
                ort.copy_tensors([source], [target])

    def time(self) -> Timing:
        start = time.perf_counter()
        self._copy(self.inputs)
        self.binding.synchronize_inputs()
        self._copy(self.fence)
        uploaded = time.perf_counter()
        self.session.run_with_iobinding(self.binding)
        self.binding.synchronize_outputs()
        self._copy(self.fence)
        computed = time.perf_counter()
        self._copy(self.outputs)
        return Timing(computed - uploaded, uploaded - start + time.perf_counter() - computed)

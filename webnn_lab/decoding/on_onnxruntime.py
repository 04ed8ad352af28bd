"""The generation loop on onnxruntime. It takes the same steps as decoder.js, with the cache on the device."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime as ort

from webnn_lab.backend.machine import scratch_errors
from webnn_lab.backend.native import NativeSession, onnxruntime_errors
from webnn_lab.decoding.graphs import DecoderGraphs, DecoderPart
from webnn_lab.decoding.layout import CachePlan
from webnn_lab.decoding.task import Generation, StrategyOrOriginal, Task, input_shapes, source_length
from webnn_lab.formats.onnx_export import for_onnxruntime
from webnn_lab.inference.shapes import Shapes
from webnn_lab.models.model import Model
from webnn_lab.passes.builder_helpers import SMALL_BYTES
from webnn_lab.passes.dynamic import make_dynamic
from webnn_lab.passes.rewrite import Rewrite, rewrite
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.graph import Graph
from webnn_lab.weights import Array, Region, Weight, numpy_type

_DeviceFeeds = Mapping[str, "Array | ort.OrtValue"]


class _BoundSession(NativeSession):
    """A session whose outputs can stay on its device."""

    def step(self, feeds: _DeviceFeeds, kept: Iterable[str], read: Iterable[str] = ()) -> dict[str, ort.OrtValue]:
        """The outputs that are `kept` on the device, and those that are `read` back."""
        places = dict.fromkeys(kept, self.provider.memory or "cpu") | dict.fromkeys(read, "cpu")
        return self._retrying(lambda: self._step(feeds, places))

    def _step(self, feeds: _DeviceFeeds, places: Mapping[str, str]) -> dict[str, ort.OrtValue]:
        with onnxruntime_errors(f"failed on {self.provider.name}"):
            binding = self.session.io_binding()
            for name, x in feeds.items():
                if isinstance(x, np.ndarray):
                    binding.bind_cpu_input(name, x)
                else:
                    binding.bind_ortvalue_input(name, x)
            for name, place in places.items():
                binding.bind_output(name, place, 0)
            self.session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            binding.clear_binding_inputs()  # the outputs keep the binding alive
        if self._profiling:
            self._read_profile()
        values = binding.get_outputs()
        if self.provider.memory is not None:
            for value in values:  # WebGPU crashes if a buffer is freed after the session that made it
                value.made_by = self.session
        return dict(zip(places, values))


def prepared(graphs: DecoderGraphs, folder: Path) -> dict[DecoderPart, Graph]:
    """The graphs in onnxruntime's form, with their weights computed once and kept in a folder for all builds."""
    forms: dict[Graph, Graph] = {}
    for role, graph in graphs.graphs.items():
        if graph not in forms:
            forms[graph] = _spilled(for_onnxruntime(graph), folder / role)
    return {role: forms[graph] for role, graph in graphs.graphs.items()}


def _spilled(graph: Graph, path: Path) -> Graph:
    stored = {}
    with scratch_errors(), path.open("wb") as file:
        for x in graph.constants:
            if (weight := x.weight) and weight.nbytes > SMALL_BYTES and not isinstance(weight.source, Region):
                region = Region(path, file.tell(), weight.nbytes, None)
                stored[x] = replace(x, weight=Weight(weight.dtype, weight.shape, region))
                file.writelines(weight.chunks())
    return rewrite(graph, lambda b, node: None, constants=stored)


def _with_spare_positions(graph: Graph, names: Iterable[str], length: int) -> Graph:
    """These inputs become longer, and the model reads their end. So a step's output can be the next step's input."""
    b = Rewrite(graph)
    for name in names:
        x = graph.inputs[name]
        b.inputs[name] = longer = replace(x, tensor=x.tensor._replace(shape=(*x.dims[:2], length, x.dims[3])))
        b.substitute(x, b.cut(longer, 2, length - x.dims[2], x.dims[2]))
    return replace(b.run(lambda b, node: None), inputs=b.inputs)


class OnnxRuntimeGenerator:
    """One generation under one strategy. `graphs` are the `prepared` ones."""

    def __init__(
        self,
        task: Task,
        decoder: DecoderGraphs,
        graphs: Mapping[DecoderPart, Graph],
        shapes: Mapping[DecoderPart, Shapes],
        backend: str,
        strategy: StrategyOrOriginal,
    ) -> None:
        self.task, self.decoder, self.layout, self.graphs = task, decoder, decoder.layout, graphs
        self.shapes, self.backend, self.strategy = shapes, backend, strategy
        self.record = Generation()
        self._session: _BoundSession | None = None
        self._built_for: Hashable = None
        self._building = 0.0
        self._values: dict[str, Array | ort.OrtValue] = {}
        """The cache, and what stays the same at every step."""
        self._filled = self._length = 0
        self._source = source_length(decoder, task.feeds)

    def generate(self) -> Generation:
        record, pending = self.record, self.task.prompt_steps(self.layout)
        with contextlib.closing(self):
            while len(record.tokens) < self.task.tokens:
                start, converting, self._building = time.perf_counter(), record.converting, 0.0
                if not record.tokens:
                    self._encode()
                logits = [self._advance(tokens) for tokens in pending][-1]
                record.tokens.append(int(logits.argmax()))
                pending = [record.tokens[-1:]]
                record.running.append(time.perf_counter() - start - self._building - (record.converting - converting))
                record.building.append(self._building)
                if self.strategy == "original":
                    record.logits.append(logits.astype(np.float32))
            assert self._session is not None
            record.placement, record.note = self._session.placement, self._session.note
        return record

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
        self._session = None

    def _subject(
        self, role: DecoderPart, shapes: Mapping[str, tuple[int, ...]], plan: CachePlan | None
    ) -> Model | Graph:
        graph = self.graphs[role]
        if self.strategy == "original":
            return self.shapes[role].model
        if self.strategy == "dynamic":
            return make_dynamic(graph, keep_static_options=True)
        graph = graph.specialize(graph.sizes_of(shapes))
        if plan is None or plan.length == plan.past:
            return graph
        return _with_spare_positions(graph, [cache.input for cache in self.layout.caches], plan.length)

    def _open(
        self, role: DecoderPart, shapes: Mapping[str, tuple[int, ...]], plan: CachePlan | None = None
    ) -> _BoundSession:
        key: Hashable = self.graphs[role], tuple(shapes.values())
        if self.strategy == "original":
            key = role == "encoder"
        elif self.strategy == "dynamic":
            key = self.graphs[role]
        if self._session is None or key != self._built_for:
            start = time.perf_counter()
            self.close()
            closed = time.perf_counter()
            subject = self._subject(role, shapes, plan)
            ours = time.perf_counter() - closed
            self._session, self._built_for = _BoundSession(subject, self.backend), key
            ours += self._session.export_seconds
            self._building += time.perf_counter() - start - ours
            self.record.converting += ours
            self.record.builds += 1
        return self._session

    def _encode(self) -> None:
        layout, given = self.layout, dict(self.task.feeds)
        if "encoder" in self.graphs:
            session = self._open("encoder", {name: x.shape for name, x in given.items()})
            found = {
                layout.states: next(iter(session.run(given).values())),
                layout.states_mask: given.get(self.decoder.source_mask or ""),
            }
            given = {name: x for name, x in found.items() if name and x is not None}
        types = self.graphs["step"].types(self.graphs["step"].inputs)
        self._values = {name: np.ascontiguousarray(x, numpy_type(types[name])) for name, x in given.items()}

    def _advance(self, tokens: list[int]) -> Array:
        """Feed some tokens, and return the logits of the last."""
        layout, filled = self.layout, self._filled
        role: DecoderPart = "step" if filled else "prompt"
        graph, plan = self.graphs[role], layout.plan(filled, self.task.capacity(self.strategy, filled), len(tokens))
        shapes = input_shapes(layout, graph, len(tokens), plan.past, len(plan.mask), self._source)
        session = self._open(role, shapes, plan)
        if plan.length != self._length:
            self._grow(plan.length)
        per_token = {layout.ids: tokens, layout.mask: plan.mask, layout.positions: range(filled, filled + len(tokens))}
        feeds = dict(self._values)
        for name in graph.inputs.keys() - feeds.keys():
            dtype = numpy_type(graph.provenance.types.get(name, graph.inputs[name].dtype))
            values = per_token[name] if name in per_token else graph.provenance.values.get(name)
            if values is None:  # an empty cache, a part that this branch does not read, or a mask that hides nothing
                feeds[name] = np.ones(shapes[name], dtype)
            else:
                feeds[name] = np.array(values, dtype).reshape(shapes[name])
        computed = layout.caches if filled else layout.caches + layout.cross
        kept = {cache.output: cache.input for cache in computed if cache.output}
        results = session.step(feeds, kept, [layout.logits])
        self._values |= {name: results[output] for output, name in kept.items()}
        self._filled, self._length = filled + len(tokens), results[next(iter(kept))].shape()[2]
        logits = results[layout.logits].numpy()
        last: Array = logits.reshape(-1, logits.shape[-1])[-1]
        return last

    def _grow(self, length: int) -> None:
        """Pad the cache with zeros to a greater length, by a graph, so that it stays on the device."""
        start, b = time.perf_counter(), Builder()
        none, added = [0, 0, 0, 0], [0, 0, length - self._length, 0]
        amounts = (added, none) if self.layout.padding == "before" else (none, added)
        names = {f"grown{index}": cache.input for index, cache in enumerate(self.layout.caches)}
        outputs = {}
        for output, name in names.items():
            x = self.graphs["step"].inputs[name]
            outputs[output] = b.pad(b.input(name, x.dtype, [1, x.dims[1], self._length, x.dims[3]]), *amounts)
        graph = b.build(outputs)
        ours = time.perf_counter() - start
        with _BoundSession(graph, self.backend) as session:
            self.record.converting += ours + session.export_seconds
            results = session.step({name: self._values[name] for name in names.values()}, names)
        self._values |= {name: results[output] for output, name in names.items()}
        self._length = length

"""Checks inferred shapes against onnxruntime."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from webnn_lab.backend.feeds import make_feeds, model_feeds, sizes_and_flags, with_fixed
from webnn_lab.backend.session import Feeds, SizeGrid, SizeValues
from webnn_lab.backend.shape_process import DoesNotRun, Killed, ShapeProcess
from webnn_lab.base.errors import ShapeError
from webnn_lab.inference.inputs import named_shape
from webnn_lab.inference.resolve import ModelLike, inline_branches, shapes_of
from webnn_lab.inference.shapes import Shapes
from webnn_lab.symbolic.constraints import Constraints, is_batch
from webnn_lab.symbolic.expr import Shape, symbols_of
from webnn_lab.symbolic.parse import size_grid
from webnn_lab.symbolic.walk import Evaluator

MAX_ELEMENTS = 1 << 26
"""In all the feeds together; and, at sizes that we chose, in any one tensor. As float32 that is 256 MiB."""
_USUAL_SIZES = (1, 2, 3, 4, 8, 16, 32, 64, 80, 128, 224, 256, 512, 1024, 2048, 4096, 16000)
_MOST_TRIES = 200


class _VerifiedSizes(NamedTuple):
    """`runs` and `agrees` are None for sizes that were skipped."""

    sizes: SizeValues
    accepted: bool
    runs: bool | None
    tensors: int
    wrong: int
    agrees: bool | None
    note: str


def boundary_sizes(constraints: Constraints) -> list[SizeValues]:
    """The least valid sizes, a typical set, and each size at and just past its limits, under each flag."""
    typical = constraints.example()
    points = [constraints.nearest(dict.fromkeys(typical, 0)), typical]
    for name in constraints.minimums:
        low, high, step = constraints.range(name)
        for value in (low + step, low + 36 * step, high or low):
            with contextlib.suppress(ShapeError):  # valid sizes may lie too far apart to be found
                points.append(constraints.nearest({name: value}))
        for value in (low - 1, low + 1 if step > 1 else 0, (high or -1) + 1):
            if max(constraints.minimums[name], 1) <= value < 2**63 and name not in constraints.followers:
                points.append(typical | {name: value})
    for flag in constraints.flags:
        points = [point | {flag: value} for point in points for value in (0, 1)]
    return list({tuple(point.items()): point for point in points}.values())


def _usual_sizes(constraints: Constraints) -> Iterator[SizeValues]:
    """Sizes that models tend to be made for: all alike, then one at a time with the others as small as can be."""
    least = dict.fromkeys(constraints.minimums, 1)
    for size in _USUAL_SIZES:
        groups = [[name for name in least if not is_batch(name)], *[[name] for name in least]]
        for names in groups:
            with contextlib.suppress(ShapeError):
                yield constraints.nearest(least | dict.fromkeys(names, size), keep=names)


def _elements(shape: Shape | None, at: Evaluator) -> int:
    """A size that depends on data counts as 1."""
    return math.prod(1 if (number := at(size)) is None else max(number, 0) for size in shape or ())


class _Verifier:
    def __init__(self, shapes: Shapes, feeds: Feeds | None) -> None:
        self.shapes, self.feeds = shapes, feeds
        self.process: ShapeProcess | None = None
        self.taken: Mapping[str, str] = {}
        """The branches that the process runs. Only one process lives at a time, since each holds the weights."""
        self.dynamic_shapes = {info.shape for info in shapes.values() if symbols_of(*info.shape or ())}

    def close(self) -> None:
        if self.process is not None:
            self.process.close()

    def _input_shapes(self, sizes: SizeValues) -> dict[str, list[int]]:
        """The shapes of the feeds, at sizes that the constraints may forbid."""
        constraints = self.shapes.constraints
        values = constraints.read(constraints.example()) | constraints.read(sizes)
        return {
            name: [values.get(size, 1) if isinstance(size, str) else size for size in named_shape(name, kind) or ()]
            for name, kind in self.shapes.model.inputs.items()
        }

    def _too_large(self, sizes: SizeValues, chosen_by_us: bool) -> str:
        """Why these sizes are skipped, or "". Formulas tell that without building anything."""
        if self.feeds is not None:
            return ""
        if (count := sum(math.prod(shape) for shape in self._input_shapes(sizes).values())) > MAX_ELEMENTS:
            return f"Skipped: the feeds would have {count:,} elements, and the memory cap is {MAX_ELEMENTS:,}."
        at = Evaluator(sizes)
        if chosen_by_us and (count := max((_elements(s, at) for s in self.dynamic_shapes), default=0)) > MAX_ELEMENTS:
            return f"Skipped: a tensor would have {count:,} elements, and the memory cap is {MAX_ELEMENTS:,}."
        return ""

    def _feeds_at(self, sizes: SizeValues) -> Feeds:
        with contextlib.suppress(ShapeError):
            return make_feeds(self.shapes, sizes)
        valid = make_feeds(self.shapes, {flag: sizes[flag] for flag in self.shapes.constraints.flags if flag in sizes})
        return {name: np.resize(valid[name], shape) for name, shape in self._input_shapes(sizes).items()}

    def real_shapes(self, sizes: SizeValues, taken: Mapping[str, str]) -> dict[str, list[int]]:
        """What onnxruntime computes."""
        if self.process is None or taken != self.taken:
            self.close()
            model, shapes = inline_branches(self.shapes.model, taken), self.shapes
            made = [name for node in model.body.nodes for name in node.outputs if name in shapes]
            tensors = [name for name in made if shapes.tensors[name].dtype and not shapes.tensors[name].container]
            self.process, self.taken = ShapeProcess(model, tensors), taken
        return self.process.shapes({**(self.feeds or self._feeds_at(sizes)), **self.shapes.fixed_values})

    def row(self, sizes: SizeValues, chosen_by_us: bool) -> _VerifiedSizes:
        constraints = self.shapes.constraints
        if not constraints.minimums.keys() <= sizes.keys() or constraints.flags:
            with contextlib.suppress(ShapeError):
                sizes = constraints.example(sizes)
        try:
            ours, accepted, note = self.shapes.evaluate(sizes), True, ""
        except ShapeError as error:
            ours, accepted, note = {}, False, str(error)
        if reason := self._too_large(sizes, chosen_by_us):
            return _VerifiedSizes(sizes, accepted, None, 0, 0, None, reason)
        broken = None if accepted else constraints.broken(sizes)
        try:
            real, runs = self.real_shapes(sizes, self.shapes.branches_taken(sizes) if accepted else {}), True
        except Killed as error:
            return _VerifiedSizes(sizes, accepted, None, 0, 0, None, str(error))
        except DoesNotRun as error:
            real, runs, note = {}, False, f"{note} {error}".strip()
        checked = [name for name in real if isinstance(ours.get(name), tuple)]
        wrong = [
            f"{name}: ours {list(ours[name])}, onnxruntime {real[name]}"
            for name in checked
            if len(ours[name]) != len(real[name]) or any(a not in (None, b) for a, b in zip(ours[name], real[name]))
        ]
        users_bound = broken is not None and not broken.node
        agrees = (accepted == runs and not wrong) or users_bound
        return _VerifiedSizes(sizes, accepted, runs, len(checked), len(wrong), agrees, "; ".join(wrong[:3]) or note)

    def sizes_that_run(self) -> SizeValues | None:
        """Asks onnxruntime. The constraints cannot tell where a limit lies in a branch that data chooses."""
        for point in itertools.islice(_usual_sizes(self.shapes.constraints), _MOST_TRIES):
            if not self._too_large(point, chosen_by_us=True):
                with contextlib.suppress(DoesNotRun):
                    self.real_shapes(point, {})
                    return point
        return None


def verify(model: ModelLike, sizes: SizeGrid | None = None, feeds: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """The work of `Shapes.verify`."""
    shapes = shapes_of(model)
    if feeds is not None:
        feeds = model_feeds(shapes.model, with_fixed(shapes, feeds))[0]
        sizes = [sizes_and_flags(shapes, feeds)]
    points = boundary_sizes(shapes.constraints) if sizes is None else size_grid(sizes)
    with contextlib.closing(_Verifier(shapes, feeds)) as verifier:
        rows = [verifier.row(point, chosen_by_us=sizes is None) for point in points]
        if sizes is None and not any(row.runs for row in rows) and (found := verifier.sizes_that_run()) is not None:
            rows.append(verifier.row(found, chosen_by_us=True))
    frame = pd.DataFrame(rows, columns=list(_VerifiedSizes._fields))
    frame.insert(0, "model", shapes.model.name)
    if any(row.runs is None for row in rows):
        return frame.astype({"runs": "boolean", "agrees": "boolean"})
    return frame

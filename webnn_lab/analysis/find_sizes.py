"""Valid sizes at which something happens. What is found is certain; finding nothing proves nothing."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from webnn_lab.base.errors import ShapeError
from webnn_lab.symbolic.constraints import Constraints, is_batch
from webnn_lab.symbolic.expr import symbols_of
from webnn_lab.symbolic.logic import Truth
from webnn_lab.symbolic.walk import Evaluator

SizePoint: TypeAlias = dict[str, int]
_NEARBY = [*range(66), 127, 128, 255, 256, 1023]
"""How many steps above its least value each size is tried."""
_FAR = 2**32
UINT32_MAX = 2**32 - 1


class SizeFinder:
    """Varies one size at a time, with the others at `typical` values. By default those are small, with a batch of 1."""

    def __init__(self, constraints: Constraints, typical: Mapping[str, int] | None = None) -> None:
        self.constraints = constraints
        wishes = {name: 1 for name in constraints.minimums if is_batch(name)}
        self.typical = constraints.example(typical) if typical else constraints.nearest(wishes)
        self.free = [name for name in constraints.minimums if name not in constraints.followers]

    def along(self, name: str, value: int, start: SizePoint | None = None) -> SizePoint | None:
        """The typical sizes with one of them changed, or None if that is not valid."""
        point = self.constraints.follow({**(start or self.typical), name: value})
        return None if self.constraints.outside(point) or self.constraints.broken(point) else point

    def spread(self, name: str, count: int = 41) -> list[SizePoint]:
        """Valid sizes at even distances, from the least value of one size to its limit, or well past the typical."""
        low, high, step = self.constraints.range(name)
        steps = ((high or max(1024, 4 * self.typical[name])) - low) // step
        values = dict.fromkeys(low + step * (steps * i // (count - 1)) for i in range(count))
        return list(filter(None, (self.along(name, value) for value in values)))

    @functools.cached_property
    def points(self) -> list[SizePoint]:
        """The typical sizes, the least, and many with one size changed; under each value of a flag."""
        constraints, starts = self.constraints, []
        for flags in [dict.fromkeys(constraints.flags, value) for value in (0, 1)]:
            for wishes in (self.typical, dict.fromkeys(self.typical, 0), constraints.example()):
                with contextlib.suppress(ShapeError):
                    starts.append(constraints.nearest(wishes | flags, keep=flags))
        found: list[SizePoint | None] = list(starts)
        for name in self.free:
            low, high, step = constraints.range(name)
            values = [low + step * steps for steps in _NEARBY]
            if high is not None:
                values.append(high)
            found += [self.along(name, value, start) for start in starts[::3] for value in values]
        return list({tuple(point.items()): point for point in found if point is not None}.values())

    @functools.cached_property
    def evaluators(self) -> list[tuple[SizePoint, Callable[[Any], Any]]]:
        return [(point, functools.cache(Evaluator(point))) for point in self.points]

    def find(self, cond: Truth, further: Iterable[SizePoint] = ()) -> SizePoint | None:
        """Valid sizes at which a condition holds, those that it mentions first."""
        if cond is False:
            return None
        tried: list[tuple[SizePoint, Callable[[Any], Any]]] = [*self.evaluators, *[(p, Evaluator(p)) for p in further]]
        point = next((point for point, at in tried if at(cond) is True), None)
        return point and dict(sorted(point.items(), key=lambda item: item[0] not in symbols_of(cond)))

    def crossing(self, name: str, passes: Callable[[SizePoint], bool]) -> tuple[SizePoint, SizePoint] | None:
        """Two neighbouring valid values of a size: one at which a test does not pass yet, and one at which it does."""
        low, high, step = self.constraints.range(name)

        def beyond(steps: int) -> bool:
            point = self.along(name, low + step * steps)
            return point is None or passes(point)

        below = max(0, (self.typical[name] - low) // step) if beyond(0) else 0
        above = (min(high or _FAR, _FAR) - low) // step
        while above - below > 1:
            middle = (below + above) // 2
            below, above = (below, middle) if beyond(middle) else (middle, above)
        last, first = (self.along(name, low + step * steps) for steps in (below, above))
        return (last, first) if last and first and passes(first) and not passes(last) else None

"""Points to run at: a number for each size."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from webnn_lab.base.errors import FormatError, LabError, ShapeError
from webnn_lab.symbolic.expr import Expr
from webnn_lab.symbolic.parse import parse_size
from webnn_lab.symbolic.walk import Evaluator, whole_number


def plain_sizes(sizes: Any) -> Any:
    """A pandas Series as a dict, and a DataFrame as a list of dicts. Anything else stays as it is."""
    if (pandas := sys.modules.get("pandas")) is not None:
        if isinstance(sizes, pandas.Series):
            return sizes.to_dict()
        if isinstance(sizes, pandas.DataFrame):
            return sizes.to_dict("records")
    return sizes


def size_grid(given: Mapping[str, Any] | Sequence[Mapping[str, int]] | None) -> list[dict[str, Any]]:
    """A list of dicts of sizes, from such a list or from one dict whose values may be lists."""
    sizes = plain_sizes(given)
    if sizes is None or isinstance(sizes, Mapping):
        for name, v in (sizes or {}).items():
            if isinstance(v, range) and v:  # before it is listed
                whole_number(name, max(v.start, v.stop))
        axes = {
            name: list(v) if isinstance(v, Iterable) and not isinstance(v, str) else [v]
            for name, v in (sizes or {}).items()
        }
        return [dict(zip(axes, point)) for point in itertools.product(*axes.values())]
    points = [plain_sizes(point) for point in sizes] if isinstance(sizes, Iterable) else [sizes]
    if not all(isinstance(point, Mapping) for point in points):
        raise LabError(
            f"Give sizes as a dict such as {{'batch': 1, 'length': [8, 64]}}, or a list of dicts; not {sizes!r}."
        )
    return [dict(point) for point in points]


def evaluate_strictly(size: Expr, dims: Mapping[str, int]) -> int:
    values = {name: whole_number(name, value) for name, value in dims.items()}
    for name in size.symbols - values.keys():
        try:  # a name such as "length / 2" follows from its parts
            value = Evaluator(values)(parse_size(name))
        except FormatError:
            continue
        if value is not None:
            values[name] = value
    result: int | None = Evaluator(values)(size)
    if result is None:
        missing = ", ".join(sorted(size.symbols - values.keys()))
        raise ShapeError(f"{size} needs a value for {missing}." if missing else f"{size} is undefined at {values}.")
    return result

"""Checks the arguments of a call against the operator table."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from webnn_lab.base.errors import unknown_name
from webnn_lab.symbolic.expr import Expr
from webnn_lab.webnn.nodes import Operand, leaves
from webnn_lab.webnn.operators import ENUMS, Operator, Parameter

MAX_SIZE = 2**31 - 1
_UNSIGNED = ("uint", "size")


class Refusal(Exception):
    """Why the arguments are not valid, as a clause."""


def bind(operator: Operator, positional: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments by name. As in JavaScript, the options may also come as one last dict."""
    names = [parameter.name for parameter in operator.required]
    if positional and isinstance(positional[-1], Mapping):
        positional, keywords = positional[:-1], {**positional[-1], **keywords}
    if len(positional) > len(names):
        raise Refusal(f"it takes only {', '.join(names)} by position; give options by name")
    for name in keywords.keys() & names[: len(positional)]:
        raise Refusal(f"{name} is given twice")
    return dict(zip(names, positional)) | dict(keywords)


def normalise(operator: Operator, args: Mapping[str, Any]) -> dict[str, Any]:
    """The given arguments in the table's order, as plain Python values."""
    for name in args.keys() - operator.parameters.keys():
        raise Refusal(unknown_name("option", name, operator.parameters).rstrip("."))
    result = {}
    for name, parameter in operator.parameters.items():
        value = args.get(name)
        if value is None:
            if parameter.required:
                raise Refusal(f"{name} is missing")
        elif not parameter.many or (name == "splits" and isinstance(value, numbers.Integral)):
            result[name] = _one(parameter, value)
        elif isinstance(value, Iterable) and not isinstance(value, str | Mapping) and getattr(value, "ndim", None) != 0:
            result[name] = tuple([_one(parameter, item) for item in value])
        else:
            raise Refusal(f"{name} must be a list, not {value!r}")
    return result


def _one(parameter: Parameter, value: Any) -> Any:
    kind, name = parameter.kind, parameter.name
    if kind == "operand":
        if isinstance(value, Operand):
            return value
        raise Refusal(f"{name} must be an operand, not {str(value)[:40]!r}; wrap data with constant()")
    if kind in ENUMS:
        if kind == "type" and isinstance(value, np.dtype | type):
            value = np.dtype(value).name
        if isinstance(value, str) and value in ENUMS[kind]:
            return value
        raise Refusal(f"{name} must be one of {', '.join(ENUMS[kind])}, not {value!r}")
    if kind == "bool":
        if isinstance(value, bool | np.bool_ | int) and value in (0, 1):
            return bool(value)
        raise Refusal(f"{name} must be true or false, not {value!r}")
    if kind in ("double", "number"):
        if isinstance(value, int | float | np.integer | np.floating) and (
            value.bit_length() < 1000 if isinstance(value, int) else math.isfinite(value)
        ):
            return int(value) if kind == "number" and isinstance(value, numbers.Integral) else float(value)
        if kind == "number" and isinstance(value, float | np.floating):
            return float(value)
        raise Refusal(f"{name} must be a {'finite ' * (kind == 'double')}number, not {value!r}")
    if isinstance(value, Expr) and kind != "uint":
        return value
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        hint = "; for a dynamic size pass operand.shape[axis], or use the Dynamic operator" * isinstance(value, str)
        raise Refusal(f"{name} takes whole numbers, not {value!r}{hint}")
    if kind in _UNSIGNED and not 0 <= value < 2**32:
        raise Refusal(f"{name} takes unsigned 32-bit numbers, not {value}")
    return int(value)


def check_operands(operator: Operator, args: Mapping[str, Any], owner: object) -> None:
    for name, value in args.items():
        parameter = operator.parameters[name]
        if parameter.kind != "operand":
            continue
        operands = list(leaves([value]))
        if not operands:
            raise Refusal(f"{name} cannot be empty")
        wanted = args[parameter.like] if parameter.like else operands[0]
        for operand in operands:
            low, high = parameter.ranks
            if operand.owner is not owner:
                raise Refusal(f"{name} belongs to another builder")
            if operand.dtype != wanted.dtype:
                raise Refusal(f"{name} must have the type {wanted.dtype}, not {operand.dtype}")
            if parameter.types and operand.dtype not in parameter.types:
                raise Refusal(f"{name} must be one of {', '.join(parameter.types)}, not {operand.dtype}")
            if operand.tensor.ranked and not low <= operand.rank <= high:
                ranks = (
                    low if low == high else f"{low} to {high}" if high < 8 or operand.rank > high else f"{low} or more"
                )
                raise Refusal(f"{name} must have rank {ranks}")

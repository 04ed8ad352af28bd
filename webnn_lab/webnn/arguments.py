"""Checks the arguments of a call against the operator table."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping

import numpy as np

from webnn_lab.base.errors import unknown_name
from webnn_lab.symbolic.expr import Expr
from webnn_lab.webnn.nodes import Arguments, Operand, leaves
from webnn_lab.webnn.operators import MAX_RANK, TYPE_SETS, Operator, Parameter

MAX_SIZE = 2**31 - 1


class Refusal(Exception):
    """Why the arguments are not valid, as a clause."""


def bind(operator: Operator, positional: tuple[object, ...], keywords: Arguments) -> dict[str, object]:
    """Arguments by name. As in JavaScript, the options may also come as one last dict."""
    names = [parameter.name for parameter in operator.required]
    if positional and isinstance(options := positional[-1], Mapping):
        positional, keywords = positional[:-1], {**options, **keywords}
    if len(positional) > len(names):
        raise Refusal(f"it takes only {', '.join(names)} by position; give options by name")
    for name in keywords.keys() & names[: len(positional)]:
        raise Refusal(f"{name} is given twice")
    return dict(zip(names, positional)) | dict(keywords)


def normalise(operator: Operator, args: Arguments) -> Arguments:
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


def _one(parameter: Parameter, value: object) -> object:
    kind, name = parameter.kind, parameter.name
    if kind == "operand":
        if not isinstance(value, Operand):
            raise Refusal(f"{name} must be an operand, not {str(value)[:40]!r}; wrap data with constant()")
        return value
    if kind == "enum":
        return _choice(parameter, value)
    if kind == "bool":
        if not isinstance(value, bool | np.bool_ | int) or value not in (0, 1):
            raise Refusal(f"{name} must be true or false, not {value!r}")
        return bool(value)
    if kind in ("double", "number"):
        return _number(parameter, value)
    return _whole_number(parameter, value)


def _choice(parameter: Parameter, value: object) -> str:
    if isinstance(value, np.dtype | type) and parameter.choices == TYPE_SETS["any"]:
        value = np.dtype(value).name
    if not isinstance(value, str) or value not in parameter.choices:
        raise Refusal(f"{parameter.name} must be one of {', '.join(parameter.choices)}, not {value!r}")
    return value


def _number(parameter: Parameter, value: object) -> float:
    """A "double" is a finite float. A "number" is WebNN's MLNumber, which may be any float or a large integer."""
    if isinstance(value, int | np.integer) and int(value).bit_length() < 1000:
        return int(value) if parameter.kind == "number" else float(value)
    if isinstance(value, float | np.floating) and (parameter.kind == "number" or math.isfinite(value)):
        return float(value)
    wanted = "a finite number" if parameter.kind == "double" else "a number"
    raise Refusal(f"{parameter.name} must be {wanted}, not {value!r}")


def _whole_number(parameter: Parameter, value: object) -> int | Expr:
    if isinstance(value, Expr) and parameter.kind != "uint":
        return value
    if isinstance(value, str):
        hint = "for a dynamic size pass operand.shape[axis], or use the Dynamic operator"
        raise Refusal(f"{parameter.name} takes whole numbers, not {value!r}; {hint}")
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise Refusal(f"{parameter.name} takes whole numbers, not {value!r}")
    if parameter.kind != "offset" and not 0 <= value < 2**32:
        raise Refusal(f"{parameter.name} takes unsigned 32-bit numbers, not {value}")
    return int(value)


def named_operands(args: Arguments) -> list[tuple[str, Operand]]:
    """Each operand with the name of its parameter."""
    return [(name, x) for name, value in args.items() for x in leaves([value]) if isinstance(x, Operand)]


def check_owner(args: Arguments, owner: object) -> None:
    for name, x in named_operands(args):
        if x.owner is not owner:
            raise Refusal(f"{name} belongs to another builder")


def check_agreement(operator: Operator, args: Arguments) -> None:
    """Operands that must have one type do, and each has a rank that the operator takes."""
    for name, value in args.items():
        parameter = operator.parameters[name]
        if parameter.kind != "operand":
            continue
        operands = value if parameter.many else (value,)
        if not operands:
            raise Refusal(f"{name} cannot be empty")
        wanted = args[parameter.like] if parameter.like else operands[0]
        low, high = parameter.ranks
        for x in operands:
            if x.dtype != wanted.dtype:
                raise Refusal(f"{name} must have the type {wanted.dtype}, not {x.dtype}")
            if x.tensor.ranked and not low <= x.rank <= high:
                raise Refusal(f"{name} must have rank {_ranks_text(low, high, x.rank)}")


def _ranks_text(low: int, high: int, given: int) -> str:
    if low == high:
        return str(low)
    return f"{low} or more" if high == MAX_RANK and given < low else f"{low} to {high}"


def check_types(operator: Operator, args: Arguments) -> None:
    for name, x in named_operands(args):
        types = operator.parameters[name].types
        if types and x.dtype not in types:
            raise Refusal(f"{name} must be one of {', '.join(types)}, not {x.dtype}")

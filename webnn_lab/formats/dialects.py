"""Spellings that other tools write in `.webnn` files, as the WebNN calls that they mean."""

from __future__ import annotations

from typing import Any

from webnn_lab.base.errors import FormatError
from webnn_lab.symbolic.expr import Size, ceildiv, floordiv, product
from webnn_lab.webnn.builder import Builder
from webnn_lab.webnn.operators import Operator
from webnn_lab.webnn.rules import relaid

RENAMED = {"globalAveragePool": "averagePool2d", "globalMaxPool": "maxPool2d"}
_OPTIONS = {"to": "dataType", "roundingType": "outputShapeRounding", "k": "diagonal"}


def by_name(operator: Operator, inputs: list[Any], options: dict[str, Any]) -> dict[str, Any]:
    """All arguments by name. Positional operands beyond the required ones fill the operand options in order."""
    flat = [
        item
        for value in inputs
        for item in (value if isinstance(value, list) and all(isinstance(v, str) for v in value) else [value])
    ]
    names, values = (
        [item for item in flat if isinstance(item, str)],
        [item for item in flat if not isinstance(item, str)],
    )
    args = {_OPTIONS.get(name, name): value for name, value in options.items()}
    free = [p for p in operator.parameters.values() if p.name not in args]
    slots = [p for p in free if p.kind == "operand"]
    if slots and slots[0].many:
        args[slots[0].name], names = names, []
    others = [p for p in free if p.required and p.kind != "operand"]
    values += names[len(slots) :]  # upstream drops what is not an operand; WebNN's order says what it is
    if len(values) > len(others):
        raise FormatError(f"{operator.name} is given too many arguments")
    return args | {p.name: value for p, value in [*zip(slots, names), *zip(others, values)]}


def translate(b: Builder, op: str, args: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Resolve what ONNX converters leave behind: negative axes, -1, autoPad, sparse slices, capitals."""
    x = args.get("input") or next(iter(args.get("inputs") or ()), None)
    for name in args.keys() & {"dataType", "outputDataType"}:
        args[name] = args[name].lower()
    if x is None or x.shape is None:
        return op, args
    rank = x.rank + (len(args["axes"]) if op == "unsqueeze" else 0)
    if args.get("axis") is not None and args["axis"] < 0:
        args["axis"] += rank
    if args.get("axes") is not None:
        args["axes"] = [axis + rank if axis < 0 else axis for axis in args["axes"]]
    if op.startswith("gather"):
        args.pop("shape", None)
    elif op == "reshape" and "newShape" not in args and "axes" in args:
        op = "squeeze"
    elif op == "reshape" and -1 in args.get("newShape", ()):
        rest = floordiv(product(x.dims), -product(args["newShape"]))
        args["newShape"] = [rest if size == -1 else size for size in args["newShape"]]
    elif op == "slice" and "ends" in args:
        args = _dense_slice(b, args)
    elif op == "layerNormalization" and args.get("scale") is not None:
        # convert-onnx names only the first normalised axis, or none for the last. The scale's rank gives the rest.
        first, axes = x.rank - args["scale"].rank, args.get("axes")
        args["axes"] = list(range(first, x.rank)) if axes is None or axes == [first] else axes
    elif op.endswith("uantizeLinear"):
        _complete_quantization(b, op, args)
    if (auto := args.pop("autoPad", "explicit")) != "explicit":
        args["padding"] = _same_padding(b, op, args, auto)
    if op in ("squeeze", "unsqueeze"):  # rustnn has these without the proposal
        shape = b.check(op, args).outputs[0].shape
        return ("reshape", {"input": x, "newShape": shape}) if shape is not None else (op, args)
    return op, args


def _clamped(b: Builder, index: int, size: Size) -> Size:
    if index >= 2**31 - 1:
        return size
    return b.facts.max(size + index, 0) if index < 0 else b.facts.min(index, size)


def _dense_slice(b: Builder, args: dict[str, Any]) -> dict[str, Any]:
    x, count = args["input"], len(args["starts"])
    starts: list[Size] = [0] * x.rank
    sizes, strides = list(x.dims), [1] * x.rank
    for axis, start, end, step in zip(
        args.get("axes") or range(count), args["starts"], args["ends"], args.get("steps") or [1] * count
    ):
        first, last = (_clamped(b, index, x.dims[axis]) for index in (start, end))
        starts[axis], sizes[axis], strides[axis] = first, last - first, step
    return {"input": x, "starts": starts, "sizes": sizes, "strides": strides}


def _complete_quantization(b: Builder, op: str, args: dict[str, Any]) -> None:
    x, scale = args["input"], args["scale"]
    if "zeroPoint" not in args:
        args["zeroPoint"] = b.expand(b.constant(0, x.dtype if op == "dequantizeLinear" else "uint8"), scale.dims)
    for name in ("scale", "zeroPoint"):  # before 2025 these could broadcast from a lower rank
        if args[name].rank < x.rank:
            args[name] = b.reshape(args[name], (1,) * (x.rank - args[name].rank) + args[name].dims)


def _same_padding(b: Builder, op: str, args: dict[str, Any], auto: str) -> list[Size]:
    if auto not in ("same-upper", "same-lower"):
        raise FormatError(f"autoPad must be same-upper or same-lower, not {auto!r}")
    sides = relaid(args["input"].dims, args.get("inputLayout", args.get("layout", "nchw")), "hw")
    kernel = (
        relaid(args["filter"].dims, args.get("filterLayout", "oihw"), "hw")
        if "filter" in args
        else args["windowDimensions"]
    )
    padding = []
    for size, k, stride, dilation in zip(sides, kernel, args.get("strides", [1, 1]), args.get("dilations", [1, 1])):
        reach = (k - 1) * dilation + 1
        needed = reach - stride if op == "convTranspose2d" else (ceildiv(size, stride) - 1) * stride + reach - size
        small = b.facts.max(needed, 0) // 2
        padding += [small, b.facts.max(needed, 0) - small][:: 1 if auto == "same-upper" else -1]
    return padding

"""The WebNN operators, as one table that drives the Builder, validation and every format.

A signature lists the parameters, then after `|` the options, each as `name:kind` with an optional `=default`.
An operand's kind is a set of types, or `^other` for the type of another operand, with its ranks in brackets.
https://www.w3.org/TR/webnn/
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, cast

from webnn_lab.webnn import rules

DATA_TYPES = ("float32", "float16", "int32", "uint32", "int64", "uint64", "int8", "uint8")
PACKED_TYPES = ("int4", "uint4")
"""Not in the specification, but browsers take them for quantised weights."""
TYPE_SETS = {
    "any": (*DATA_TYPES, *PACKED_TYPES),
    "float": ("float32", "float16"),
    "signed": ("float32", "float16", "int64", "int32", "int8"),
    "summable": ("float32", "float16", "int32", "uint32", "int64", "uint64"),
    "image": ("float32", "float16", "uint8", "int8"),
    "index": ("int32", "uint32", "int64"),
    "quantized": ("uint8", "int8", "uint32", "int32", *PACKED_TYPES),
    "flag": ("uint8",),
}
ENUMS = {
    "type": TYPE_SETS["any"],
    "layout": ("nchw", "nhwc"),
    "convFilter": ("oihw", "hwio", "ohwi", "ihwo"),
    "transposeFilter": ("iohw", "hwoi", "ohwi"),
    "gruLayout": ("zrn", "rzn"),
    "lstmLayout": ("iofg", "ifgo"),
    "activation": ("relu", "sigmoid", "tanh"),
    "direction": ("forward", "backward", "both"),
    "padMode": ("constant", "edge", "reflection"),
    "rounding": ("floor", "ceil"),
    "interpolation": ("nearest-neighbor", "linear"),
}
MAX_RANK = 64
ParameterKind: TypeAlias = Literal["operand", "enum", "bool", "double", "number", "uint", "size", "offset"]
"""A "size" is unsigned and an "offset" is signed. Unlike a "uint", both may be formulas."""


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: ParameterKind
    required: bool
    many: bool = False
    default: str | float | None = None
    types: tuple[str, ...] = ()
    like: str | None = None
    """The operand whose type this one must have."""
    ranks: tuple[int, int] = (0, MAX_RANK)
    choices: tuple[str, ...] = ()
    """The values of an enum."""


@dataclass(frozen=True)
class Operator:
    name: str
    parameters: dict[str, Parameter]
    rule: rules.ShapeRule
    onnx: str | None = None
    """The ONNX operator that means the same, where there is one."""
    returns_list: bool = False
    elementwise: bool = False
    gives_flags: bool = False
    """Whether the result is uint8, whatever the type of the operands."""
    reduces: bool = False
    proposal: bool = False
    twin: str | None = None
    """For a `*Dynamic` operator, the static one that it mirrors."""

    @property
    def required(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters.values() if parameter.required]


OPERATORS: dict[str, Operator] = {}
_SPELLING = re.compile(r"(\w+):(\^?\w+)(\*?)(?:\[(\d)(?:(-)(\d?))?\])?(?:=(\S+))?")


def _parameter(text: str, required: bool) -> Parameter:
    match = _SPELLING.fullmatch(text)
    assert match, text
    name, kind, many, low, dash, high, default = match.groups()
    if kind in TYPE_SETS or kind[0] == "^":
        ranks = (int(low or 0), int(high or MAX_RANK) if dash or not low else int(low))
        like = kind[1:] if kind[0] == "^" else None
        return Parameter(name, "operand", required, bool(many), None, TYPE_SETS.get(kind, ()), like, ranks)
    if kind in ENUMS:
        return Parameter(name, "enum", required, bool(many), default, choices=ENUMS[kind])
    return Parameter(name, cast(ParameterKind, kind), required, bool(many), default and json.loads(default))


def _define(names: str, signature: str, rule: rules.ShapeRule, **traits: Any) -> None:
    """`names` holds one or more operators, each with its ONNX equivalent after a slash if there is one."""
    required, _, optional = signature.partition("|")
    parameters = [_parameter(text, True) for text in required.split()] + [
        _parameter(text, False) for text in optional.split()
    ]
    for spelling in names.split():
        name, _, onnx = spelling.partition("/")
        OPERATORS[name] = Operator(name, {p.name: p for p in parameters}, rule, onnx or None, **traits)


def _elementwise(signature: str, names: str, *, gives_flags: bool = False, proposal: bool = False) -> None:
    """Here a third part after a colon names the arithmetic that shape chains follow."""
    for spelling in names.split():
        name, _, arithmetic = spelling.partition(":")
        rule = rules.elementwise(arithmetic or None, "uint8" if gives_flags else None)
        _define(name, signature, rule, elementwise=True, gives_flags=gives_flags, proposal=proposal)


def _reductions(names: str, types: str, arithmetic: str | None = None) -> None:
    _define(names, f"input:{types} | axes:uint* keepDimensions:bool=false", rules.reduce(arithmetic), reduces=True)


_elementwise("a:any b:^a", "add/Add:add sub/Sub:sub mul/Mul:mul div/Div:div max/Max:max min/Min:min pow/Pow:pow")
_elementwise("a:any b:^a", "equal/Equal:eq notEqual:ne", gives_flags=True)
_elementwise("a:any b:^a", "greater/Greater:gt greaterOrEqual/GreaterOrEqual:ge", gives_flags=True)
_elementwise("a:any b:^a", "lesser/Less:lt lesserOrEqual/LessOrEqual:le", gives_flags=True)
_elementwise("a:flag b:^a", "logicalAnd/And:and logicalOr/Or:or logicalXor/Xor:xor")
_elementwise("a:flag", "logicalNot/Not:not")
_elementwise("a:any", "isNaN/IsNaN isInfinite/IsInf", gives_flags=True)
_elementwise("input:signed", "abs/Abs:abs neg/Neg:neg sign/Sign:sign relu/Relu:relu")
_elementwise("input:float", "ceil/Ceil:ceil floor/Floor:floor roundEven/Round:round sqrt/Sqrt:sqrt")
_elementwise("input:float", "reciprocal/Reciprocal:reciprocal cos/Cos sin/Sin tan/Tan erf/Erf exp/Exp log/Log")
_elementwise(
    "input:float", "gelu/Gelu hardSwish/HardSwish sigmoid/Sigmoid softplus/Softplus softsign/Softsign tanh/Tanh"
)
_elementwise("input:float | alpha:double=1", "elu/Elu")
_elementwise("input:float | alpha:double=0.01", "leakyRelu/LeakyRelu")
_elementwise("input:float | alpha:double=0.2 beta:double=0.5", "hardSigmoid/HardSigmoid")
_elementwise("input:float | alpha:double=1 beta:double=0", "linear")
_elementwise("input:signed slope:^input", "prelu")
_elementwise("condition:flag trueValue:any falseValue:^trueValue", "where/Where:where")
_define("triangular", "input:any[2-] | upper:bool=true diagonal:offset=0", rules.elementwise(None))
_define("identity/Identity", "input:any", rules.identity)
_define("cast", "input:any dataType:type", rules.cast)
_define("clamp", "input:any | minValue:number maxValue:number", rules.clamp, elementwise=True)
_define("softmax/Softmax", "input:float[1-] axis:uint", rules.along_axis)
_define("cumulativeSum", "input:summable[1-] axis:uint | exclusive:bool=false reversed:bool=false", rules.along_axis)
_define("quantizeLinear", "input:float scale:^input zeroPoint:quantized", rules.quantization)
_define("dequantizeLinear", "input:quantized scale:float zeroPoint:^input", rules.quantization)

_reductions("reduceL1/ReduceL1 reduceSumSquare/ReduceSumSquare", "summable")
_reductions("reduceL2/ReduceL2 reduceMean/ReduceMean", "float")
_reductions("reduceLogSum/ReduceLogSum reduceLogSumExp/ReduceLogSumExp", "float")
_reductions("reduceSum/ReduceSum", "summable", "add")
_reductions("reduceProduct/ReduceProd", "summable", "mul")
_reductions("reduceMax/ReduceMax", "any", "max")
_reductions("reduceMin/ReduceMin", "any", "min")
_define(
    "argMax/ArgMax argMin/ArgMin",
    "input:any[1-] axis:uint | keepDimensions:bool=false outputDataType:type=int32",
    rules.arg_extreme,
)

_define("matmul/MatMul", "a:float[2-] b:^a[2-]", rules.matmul)
_define(
    "gemm",
    "a:float[2] b:^a[2] | c:^a[0-2] alpha:double=1 beta:double=1 aTranspose:bool=false bTranspose:bool=false",
    rules.gemm,
)
_AFFINE = " scale:^input[1] bias:^input[1] epsilon:double=1e-5"
_define(
    "batchNormalization", "input:float[1-] mean:^input[1] variance:^input[1] | axis:uint=1" + _AFFINE, rules.batch_norm
)
_define("instanceNormalization", "input:float[4] | layout:layout=nchw" + _AFFINE, rules.instance_norm)
_define("layerNormalization", "input:float | axes:uint*" + _AFFINE.replace("[1]", ""), rules.layer_norm)

_WINDOW = " padding:size* strides:uint* dilations:uint*"
_CONV = f"input:float[4] filter:^input[4] | {_WINDOW} groups:uint=1 inputLayout:layout=nchw bias:^input[1]"
_POOL = (
    f"[4] | windowDimensions:size* {_WINDOW} layout:layout=nchw outputShapeRounding:rounding=floor outputSizes:size*"
)
_define("conv2d", _CONV + " filterLayout:convFilter=oihw", rules.conv2d)
_define(
    "convTranspose2d",
    _CONV + " filterLayout:transposeFilter=iohw outputPadding:uint* outputSizes:size*",
    rules.conv_transpose2d,
)
_define("averagePool2d/AveragePool l2Pool2d/LpPool", "input:float" + _POOL, rules.pool2d)
_define("maxPool2d/MaxPool", "input:any" + _POOL, rules.pool2d)
_RESAMPLE = "input:image[4] | mode:interpolation=nearest-neighbor scales:double* axes:uint* "
_define("resample2d", _RESAMPLE + "sizes:size*", rules.resample2d)

_define("reshape", "input:any newShape:size*", rules.reshape)
_define("expand", "input:any newShape:size*", rules.expand)
_define("slice", "input:any starts:size* sizes:size* | strides:uint*", rules.slice_)
_define("pad", "input:any beginningPadding:size* endingPadding:size* | mode:padMode=constant value:number=0", rules.pad)
_define("tile", "input:any repetitions:size*", rules.tile)
_define("split", "input:any[1-] splits:size* | axis:uint=0", rules.split, returns_list=True)
_define("concat", "inputs:any*[1-] axis:uint", rules.concat)
_define("transpose", "input:any | permutation:uint*", rules.transpose)
_define("reverse", "input:any | axes:uint*", rules.reverse)
_define("gather/Gather", "input:any[1-] indices:index | axis:uint=0", rules.gather)
_define("gatherElements/GatherElements", "input:any[1-] indices:index[1-] | axis:uint=0", rules.elements)
_define(
    "scatterElements/ScatterElements",
    "input:any[1-] indices:index[1-] updates:^input[1-] | axis:uint=0",
    rules.elements,
)
_define("gatherND/GatherND", "input:any[1-] indices:index[1-]", rules.by_coordinates)
_define("scatterND/ScatterND", "input:any[1-] indices:index[1-] updates:^input", rules.by_coordinates)

_LAYER = (
    "input:float[3] weight:^input[3] recurrentWeight:^input[3] steps:size hiddenSize:uint | bias:^input[2]"
    " recurrentBias:^input[2] initialHiddenState:^input[3] returnSequence:bool=false direction:direction=forward"
)
_CELL = (
    "input:float[2] weight:^input[2] recurrentWeight:^input[2] hiddenState:^input[2] {} hiddenSize:uint"
    " | bias:^input[1] recurrentBias:^input[1]"
)
_GRU = " resetAfter:bool=true layout:gruLayout=zrn activations:activation*"
_LSTM = " layout:lstmLayout=iofg activations:activation* peepholeWeight:^input"
_define("gru/GRU", _LAYER + _GRU, rules.recurrent(3), returns_list=True)
_define("gruCell/GRU", _CELL.format("") + _GRU, rules.recurrent(3))
_define("lstm/LSTM", _LAYER + _LSTM + "[2] initialCellState:^input[3]", rules.recurrent(4), returns_list=True)
_define("lstmCell/LSTM", _CELL.format("cellState:^input[2]") + _LSTM + "[1]", rules.recurrent(4), returns_list=True)

# The dynamic shape proposal: webmachinelearning/webnn pull request 945. It does not state the types of shape
# operands, so any index type is accepted.
_define("shape", "input:any", rules.shape, proposal=True)
_define("range", "start:summable[0-1] limit:^start[0-1] delta:^start[0-1]", rules.range_, proposal=True)
_elementwise("a:any b:^a", "modulusFloor:mod modulusTruncate:fmod", proposal=True)
_define("squeeze", "input:any | axes:uint*", rules.squeeze, proposal=True)
_define("unsqueeze", "input:any axes:uint*", rules.unsqueeze, proposal=True)
_define("reshapeTo2d/Flatten", "input:any | axis:uint=1", rules.reshape_to_2d, proposal=True)
for _twin, _signature in {
    "reshape": "input:any newShape:index[1]",
    "expand": "input:any newShape:index[1]",
    "slice": "input:any starts:index[1] sizes:index[1] | strides:uint*",
    "pad": "input:any beginningPadding:index[1] endingPadding:index[1]",
    "split": "input:any[1-] splits:index[1] | axis:uint=0",
    "resample2d": _RESAMPLE + "sizes:index[1]",
    "tile": "input:any repetitions:index[1]",
}.items():
    _define(
        f"{_twin}Dynamic", _signature, OPERATORS[_twin].rule, proposal=True, twin=_twin, returns_list=_twin == "split"
    )

# Not an operator of WebNN: a constant whose elements are formulas, or `start + step*i`. It is computed from the
# sizes when a graph is built for them.
_define("constant", "dataType:type shape:size* | values:offset* start:offset step:offset", rules.formula_constant)

BLOCKED = Operator("blocked", {"inputs": _parameter("inputs:any*", True)}, rules.identity, returns_list=True)
"""What a `BlockedNode` has for an operator. No builder offers it."""

"""The ranks that operators take, whatever their attributes. They are checked before a rule is called.

A limit stands here if the operator's text sets it and onnxruntime's kernel holds to it. Range, for one, is missing:
its text asks for scalars, but the kernel also runs on vectors of one element.
"""

from __future__ import annotations

from collections.abc import Sequence

from webnn_lab.inference.context import Context
from webnn_lab.inference.forms import unknown_version
from webnn_lab.inference.registry import MICROSOFT
from webnn_lab.symbolic.tensor import Tensor

Span = tuple[int, int | None]
"""The least rank, and the greatest if there is one."""

ANY, SOME, BATCHED, SPATIAL = (0, None), (1, None), (2, None), (3, None)
VECTOR, MATRIX, VOLUME = (1, 1), (2, 2), (3, 3)

_REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
_STANDARD: dict[str, Sequence[Span]] = {
    "AffineGrid": (VOLUME, VECTOR),
    "Attention": (ANY, ANY, ANY, (1, 4)),
    "BatchNormalization": (SOME, SOME, SOME, SOME, SOME),
    "CenterCropPad": (ANY, (0, 1)),
    "Col2Im": (VOLUME, VECTOR, VECTOR),
    "ConstantOfShape": (SOME,),
    "Conv": (SPATIAL, SPATIAL, VECTOR),
    "ConvInteger": (SPATIAL, SPATIAL),
    "ConvTranspose": (SPATIAL, SPATIAL, VECTOR),
    "CumSum": (SOME,),
    "DeformConv": (SPATIAL, SPATIAL, SPATIAL, VECTOR, SPATIAL),
    "DepthToSpace": ((4, 4),),
    "Det": (BATCHED,),
    "EyeLike": (MATRIX,),
    "GlobalAveragePool": (SPATIAL,),
    "GlobalLpPool": (SPATIAL,),
    "GlobalMaxPool": (SPATIAL,),
    "GridSample": (SPATIAL,),
    "GroupNormalization": (BATCHED,),
    "GRU": (VOLUME, VOLUME, VOLUME, MATRIX, VECTOR, VOLUME),
    "InstanceNormalization": (SPATIAL, VECTOR, VECTOR),
    "LRN": (SPATIAL,),
    "LSTM": (VOLUME, VOLUME, VOLUME, MATRIX, VECTOR, VOLUME, VOLUME, MATRIX),
    "MaxUnpool": (SPATIAL, SPATIAL, VECTOR),
    "NegativeLogLikelihoodLoss": (BATCHED, SOME, VECTOR),
    "OneHot": (ANY, ANY, VECTOR),
    "Pad": (ANY, ANY, ANY, VECTOR),
    "QLinearConv": (SPATIAL, ANY, ANY, SPATIAL),
    "Reshape": (ANY, VECTOR),
    "RNN": (VOLUME, VOLUME, VOLUME, MATRIX, VECTOR, VOLUME),
    "RotaryEmbedding": ((3, 4), (2, 3), (2, 3)),
    "ScatterND": (SOME, SOME),
    "Slice": (ANY, VECTOR, VECTOR, VECTOR, VECTOR),
    "SoftmaxCrossEntropyLoss": (BATCHED, SOME, VECTOR),
    "SpaceToDepth": ((4, 4),),
    "Split": (ANY, (0, 1)),
    "Squeeze": (ANY, VECTOR),
    "STFT": ((2, 3), ANY, SOME),
    "Tile": (ANY, (0, 1)),
    "TopK": (SOME, VECTOR),
    "Trilu": (BATCHED,),
    "Unsqueeze": (ANY, (0, 1)),
} | {f"Reduce{name}": (ANY, VECTOR) for name in _REDUCTIONS}
_MICROSOFT: dict[str, Sequence[Span]] = {
    "Attention": (VOLUME, MATRIX, VECTOR, (1, 4)),
    "DynamicQuantizeLSTM": (VOLUME,),
    "EmbedLayerNormalization": (MATRIX, MATRIX, MATRIX, MATRIX, MATRIX, VECTOR, VECTOR),
    "FastGelu": (SOME,),
    "FusedConv": (SPATIAL, SPATIAL, VECTOR),
    "GatherBlockQuantized": (SOME, ANY, SOME, SOME),
    "GroupQueryAttention": (VOLUME, ANY, ANY, ANY, ANY, ANY, ANY, MATRIX, MATRIX),
    "MultiHeadAttention": ((3, 5), (3, 5), (3, 4), VECTOR, (1, 3)),
    "QLinearGlobalAveragePool": (SPATIAL,),
    "RotaryEmbedding": ((3, 4), (0, 2), MATRIX, MATRIX),
    "SkipLayerNormalization": ((2, 3), (2, 3), VECTOR, VECTOR, VECTOR),
    "SkipSimplifiedLayerNormalization": ((2, 3), (2, 3), VECTOR, VECTOR),
}
RANKS = {"": _STANDARD, MICROSOFT: _MICROSOFT}
"""By domain and operator, the ranks of the first inputs. Those after them are free."""


def check_ranks(c: Context, inputs: Sequence[Tensor | None]) -> None:
    assert c.node is not None
    if unknown_version(c.node, c.opsets):
        return
    for x, span in zip(inputs, RANKS.get(c.node.domain, {}).get(c.node.op, ())):
        if x is not None and x.ranked:
            c.need_rank(x, *span)

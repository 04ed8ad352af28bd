"""What input may ask of us. Each limit is far above what real models need, and the manual lists them all."""

MAX_TEXT_BYTES = 4 << 30
"""Bytes in a text file: a graph, a manifest, a table of results or a model in ONNX's text syntax."""
MAX_GRAPH_BYTES = (2 << 30) - 1
"""Bytes in an ONNX file besides its large initializers. This is protobuf's own limit."""
MAX_SUBGRAPH_DEPTH = 32
"""Levels of subgraphs within subgraphs. protobuf reads no deeper file."""
MAX_DEPTH = 64
"""Levels of function calls and subgraphs together."""
MAX_BODIES = 100_000
"""Function calls, branches and turns of loops in one pass, plus ten for each node of the model."""
MAX_UNROLLED = 512
"""Turns of a loop, or steps of a recurrent layer, that a conversion spells out."""
MAX_TAPS = 4096
"""Positions along one side of a filter that a conversion spells out."""
MAX_ONNX_RANK = 256
"""Axes of an ONNX tensor."""
MAX_FORMULA_LENGTH = 1_000_000
"""Characters in a formula. A longer name of a size stays an opaque name."""
MAX_FORMULA_DEPTH = 400
"""Levels of brackets in a formula. Those that we write stay below it, since their large parts get names."""
MAX_NUMBER_BITS = 1024
"""Bits in a number on the way to a size. A size itself must fit int64."""
MAX_FOLDED_BYTES = 16 << 20
"""Bytes in a constant that folding makes from smaller ones. A larger one is not refused, but left to the graph."""

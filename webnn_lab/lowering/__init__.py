"""ONNX to WebNN: the walk, the lowering of each operator, and the kinds of mismatch."""

"""Read-only analyses of an ONNX model or a WebNN graph: one view of either, shape chains and memory."""

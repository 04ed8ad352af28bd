"""ONNX to WebNN: lowerings, fusions, targets and the catalogue of mismatches."""

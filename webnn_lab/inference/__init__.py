"""Loading ONNX models, and inferring a formula for each of their tensors."""

"""Size expressions, what is known about them, and shape arithmetic. Knows neither ONNX nor WebNN."""

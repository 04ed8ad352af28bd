"""Graphs as files and as code: .webnn text, JSON, weights, JavaScript and ONNX."""

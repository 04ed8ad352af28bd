"""ONNX as data: reading, the Hub, the bundled examples, and cutting models apart."""

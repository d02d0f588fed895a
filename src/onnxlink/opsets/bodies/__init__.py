"""Operators written in terms of simpler ones: onnx's bodies, and our own where those fail."""

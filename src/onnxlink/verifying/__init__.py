"""The result against its sources, in onnxruntime."""

"""The vocabulary on protos. It knows nothing of files, opset history or pipelines."""

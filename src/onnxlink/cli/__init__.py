"""The `onnxlink` command. Nothing here imports onnx until a command runs, so help is quick."""

from onnxlink.cli.app import main

__all__ = ["main"]

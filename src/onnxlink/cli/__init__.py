"""The `onnxlink` command. Nothing here imports onnx until a command runs, so help is quick."""

from onnxlink.cli.commands import main

__all__ = ["main"]

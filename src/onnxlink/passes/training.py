"""Dropping the training graphs of a model that they no longer describe."""

from __future__ import annotations

from onnx import ModelProto

from onnxlink._report import Report


def drop_training_info(model: ModelProto, result: str, part: str = "") -> Report:
    """`result` is what the warning calls the outcome, such as "the edited model"."""
    if not model.training_info:
        return Report()
    del model.training_info[:]
    what = f"the training_info of {part}" if part else "the training_info"
    return Report(dropped=[what], warnings=[f"Dropped {what}: it does not describe {result}."])

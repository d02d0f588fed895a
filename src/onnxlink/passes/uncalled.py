"""Removing the functions that have lost their last call."""

from __future__ import annotations

from collections.abc import Collection

from onnx import ModelProto

from onnxlink.graph.calls import CallGraph, FunctionId, function_id
from onnxlink.graph.edit import remove_where


def uncalled(model: ModelProto) -> set[FunctionId]:
    return CallGraph(model).uncalled() if model.functions else set()


def remove_uncalled(model: ModelProto, never_called: Collection[FunctionId]) -> list[FunctionId]:
    """Returns those that went. The functions `never_called` stay, with all that they call."""
    if not model.functions:
        return []
    calls = CallGraph(model)
    needed = calls.reachable([*calls.root_uses, *never_called])
    remove_where(model.functions, lambda function: function_id(function) not in needed)
    return [id_ for id_ in calls.functions if id_ not in needed]

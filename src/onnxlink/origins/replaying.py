"""Values that a replay works out without running a model."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TypeProto, helper

from onnxlink.linking.parts import Feed
from onnxlink.origins.artifact import Artifact, Runner, Values


def empty_value(type_: TypeProto) -> Any:
    if not type_.HasField("tensor_type"):
        return [] if type_.HasField("sequence_type") else None
    sizes = [max(dimension.dim_value, 0) for dimension in type_.tensor_type.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(type_.tensor_type.elem_type)
    return np.zeros(sizes if 0 in sizes else [0, *sizes[1:]], dtype)


def with_defaults(model: Artifact, feeds: Values) -> Values:
    unfed = {value.name for value in model.graph.input} - feeds.keys()
    stored = (tensor for tensor in model.graph.initializer if tensor.name in unfed)
    defaults = {tensor.name: model.skeleton.array_of(tensor) for tensor in stored}
    return feeds | {name: array for name, array in defaults.items() if array is not None}


def cast(runner: Runner, value: Any, feed: Feed) -> Any:
    for element_type in feed.casts:
        value = runner.cast(value, element_type)
    return value


def size_in_bytes(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(size_in_bytes, value)) if isinstance(value, list) else np.asarray(value).nbytes

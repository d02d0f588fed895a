"""Values that a replay works out without running a model."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TypeProto, helper, numpy_helper

from onnxlink.linking.wires import Feed
from onnxlink.origins.artifact import Artifact, Values


def empty_value(type_: TypeProto) -> Any:
    if not type_.HasField("tensor_type"):
        return [] if type_.HasField("sequence_type") else None
    sizes = [max(dimension.dim_value, 0) for dimension in type_.tensor_type.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(type_.tensor_type.elem_type)
    return np.zeros(sizes if 0 in sizes else [0, *sizes[1:]], dtype)


def with_defaults(model: Artifact, feeds: Values) -> Values:
    unfed = {value.name for value in model.graph.input} - feeds.keys()
    defaults = [model.skeleton.loaded(t) for t in model.graph.initializer if t.name in unfed]
    return feeds | {tensor.name: numpy_helper.to_array(tensor) for tensor in defaults if tensor}


def cast(value: Any, feed: Feed) -> Any:
    for element_type in feed.casts:
        value = value.astype(helper.tensor_dtype_to_np_dtype(element_type))
    return value

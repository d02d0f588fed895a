"""Attribute values. onnx's helpers are slow, so the usual kinds are read and written directly."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from onnxlink.graph.edit import copy_of

_INT, _INTS, _FLOATS = AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOATS

# Of another number than 0 or 1, some kernels ask if it is 1, and others if it is not 0.
FLAGS = frozenset(
    "align_corners allowzero antialias ceil_mode center_point_box channels_last count_include_pad "
    "detect_negative detect_positive do_rotary exclude_outside exclusive fmod input_forget "
    "interleaved inverse is_causal keepdims largest linear_before_reset noop_with_empty_axes "
    "onesided past_present_share_buffer periodic reverse rotary_interleaved saturate "
    "select_last_index sorted training_mode transA transB transBatchA transBatchB unidirectional "
    "upper".split()
)


def value_of(attribute: AttributeProto) -> Any:
    kind = attribute.type
    if kind == _INT:
        return attribute.i
    if kind == _INTS:
        return attribute.ints[:]
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def attribute_of(name: str, value: Any) -> AttributeProto:
    """An empty list holds integers."""
    if isinstance(value, int):
        return AttributeProto(name=name, type=_INT, i=int(value))
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return AttributeProto(name=name, type=_FLOATS, floats=value.ravel().tolist())
    if isinstance(value, np.ndarray):
        return AttributeProto(name=name, type=_INTS, ints=value.ravel().tolist())
    if isinstance(value, list) and set(map(type, value)) <= {int}:
        return AttributeProto(name=name, type=_INTS, ints=value)
    return helper.make_attribute(name, value)


def attribute_named(name: str, attribute: AttributeProto) -> AttributeProto:
    copy = copy_of(attribute)
    copy.name = name
    return copy

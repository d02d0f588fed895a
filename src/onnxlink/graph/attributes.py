"""Attribute values. onnx's helpers are slow, so the usual kinds are read and written directly."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from onnxlink.graph.edit import copy_of

_INT, _INTS, _FLOATS = AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOATS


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

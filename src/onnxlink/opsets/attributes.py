"""Attribute values. onnx's helpers are slow, so the usual kinds are read and written directly."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import AttributeProto, helper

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
    if isinstance(value, np.ndarray):
        items = value.ravel().tolist()
        if value.dtype.kind == "f":
            return AttributeProto(name=name, type=_FLOATS, floats=items)
        return AttributeProto(name=name, type=_INTS, ints=items)
    if isinstance(value, list) and set(map(type, value)) <= {int}:
        return AttributeProto(name=name, type=_INTS, ints=value)
    return helper.make_attribute(name, value)

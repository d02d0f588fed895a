"""Attribute values. onnx's helpers are slow, so the usual kinds are read and written directly."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from onnxlink.graph.edit import copy_of

_INT, _INTS, _FLOATS = AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOATS
_MOST_AXES = 8


def value_of(attribute: AttributeProto) -> Any:
    kind = attribute.type
    if kind == _INT:
        return attribute.i
    if kind == _INTS:
        return attribute.ints[:]
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def attribute_of(name: str, value: Any) -> AttributeProto:
    """An empty list holds integers. The result may be shared, and must not be changed."""
    if isinstance(value, int):
        return AttributeProto(name=name, type=_INT, i=int(value))
    if isinstance(value, np.ndarray):
        items = value.ravel().tolist()
        if value.dtype.kind == "f":
            return AttributeProto(name=name, type=_FLOATS, floats=items)
        return _integers(name, items)
    if isinstance(value, list) and set(map(type, value)) <= {int}:
        return _integers(name, value)
    return helper.make_attribute(name, value)


def _integers(name: str, values: list[int]) -> AttributeProto:
    if len(values) <= _MOST_AXES:
        return _axes(name, *values)
    return AttributeProto(name=name, type=_INTS, ints=values)


@lru_cache(maxsize=256)  # a model has few distinct ones
def _axes(name: str, *values: int) -> AttributeProto:
    return AttributeProto(name=name, type=_INTS, ints=values)


def attribute_named(name: str, attribute: AttributeProto) -> AttributeProto:
    copy = copy_of(attribute)
    copy.name = name
    return copy

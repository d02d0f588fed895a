"""Attribute values as people write them, given the types that the operator's schema asks for."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, helper, numpy_helper
from onnx.defs import OpSchema

from onnxlink._errors import LinkError
from onnxlink.graph import types

_ELEMENT_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type")
_LISTS = (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS)
_WHOLE = (AttributeProto.INT, AttributeProto.INTS)
_REAL = (AttributeProto.FLOAT, AttributeProto.FLOATS)
_PLAIN = (*_WHOLE, *_REAL, AttributeProto.STRING, AttributeProto.STRINGS)


def make_attribute(name: str, value: Any, schema: OpSchema | None) -> AttributeProto:
    """`alpha=1` is a float, `axes=1` a list, and `to=np.float32` or `to="float"` a type."""
    declared = None if schema is None else schema.attributes.get(name)
    kind = None if declared is None else _kind(declared)
    try:
        if name in _ELEMENT_TYPE_ATTRIBUTES and kind == AttributeProto.INT:
            value = _element_type(value)
        value = _as_kind(value, kind)
        is_empty = isinstance(value, list) and not value
        return helper.make_attribute(name, value, attr_type=kind if is_empty else None)
    except (TypeError, ValueError, KeyError):
        raise LinkError(f"The attribute {name!r} cannot be {value!r}.") from None


def follow_schema(node: NodeProto, schema: OpSchema) -> None:
    """Mend the attributes whose type the text parser guessed from a literal."""
    for attribute in node.attribute:
        declared = schema.attributes.get(attribute.name)
        is_literal = attribute.type in _PLAIN and not attribute.ref_attr_name
        if is_literal and declared is not None and _kind(declared) != attribute.type:
            value = helper.get_attribute_value(attribute)
            attribute.CopyFrom(make_attribute(attribute.name, value, schema))


def _kind(declared: Any) -> Any:
    return int(declared.type)


def _as_kind(value: Any, kind: int | None) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        is_tensor = kind == AttributeProto.TENSOR or (not kind and isinstance(value, np.ndarray))
        if is_tensor:
            return numpy_helper.from_array(np.asarray(value))
        value = value.tolist()
    is_list = isinstance(value, list | tuple | range)
    items = list(value) if is_list else [value]
    if kind in _REAL:
        items = [float(item) if isinstance(item, int) else item for item in items]
    return items if is_list or kind in _LISTS else items[0]


def _element_type(value: Any) -> Any:
    if isinstance(value, bytes):
        value = value.decode()
    return types.element_code(value) if isinstance(value, str | type | np.dtype) else value

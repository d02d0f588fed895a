"""The text formats that onnx knows by their file endings."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from onnx import ModelProto, TensorProto, serialization

from onnxlink._errors import LinkError
from onnxlink._text import decoded
from onnxlink.graph.metadata import SHARED_BY
from onnxlink.storage.encoding import unknown_fields
from onnxlink.storage.weights import VALUE_FIELDS, MemoryWeight


def text_format(path: Path) -> str | None:
    name = serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def parse(data: bytes, format_: str) -> ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):  # onnx calls its own syntax experimental
            return serialization.registry.get(format_).deserialize_proto(
                decoded(data), ModelProto()
            )
    except Exception as error:  # each format's parser has errors of its own
        detail = " ".join(str(error).split())[:200]
        raise LinkError(f"it is not an ONNX model in the {format_} format: {detail}") from error


def render(model: ModelProto, format_: str) -> bytes:
    """`model` as text, but only if that text reads back as the same model."""
    try:
        with warnings.catch_warnings(action="ignore"):
            data: bytes = serialization.registry.get(format_).serialize_proto(model)
        difference = _first_difference(model, parse(data, format_))
    except (ValueError, RuntimeError):
        difference = "names or values"
    if difference:
        raise LinkError(
            f"the {format_} format would not keep this model's {difference}. Write .onnx instead."
        )
    return data


def _first_difference(first: Any, second: Any) -> str | None:
    """The path of a field that differs. Absent equals empty, and tensors go by their values."""
    if first == second:
        return None
    if unknown_fields(first):
        return "unknown fields"
    is_tensor = isinstance(first, TensorProto)
    if is_tensor and _values(first) != _values(second):
        return "values"
    # A link's own note on a shared weight is not worth refusing a format for.
    is_noted = is_tensor and [entry.key for entry in first.metadata_props] == [SHARED_BY]
    skipped = (*VALUE_FIELDS, "metadata_props") if is_noted else VALUE_FIELDS
    for field in first.DESCRIPTOR.fields:
        if is_tensor and field.name in skipped:
            continue
        own, other = getattr(first, field.name), getattr(second, field.name)
        repeated = hasattr(own, "extend")
        if field.message_type is None and not field.containing_oneof:
            if repr(own) != repr(other):  # by text, so that NaN equals NaN
                return str(field.name)
        elif len(own) != len(other) if repeated else _presence_differs(first, second, field.name):
            return str(field.name)
        elif field.message_type is None:
            if own != other:
                return str(field.name)
        else:
            for pair in zip(own, other, strict=True) if repeated else [(own, other)]:
                if inner := _first_difference(*pair):
                    return f"{field.name}.{inner}"
    return None


def _presence_differs(first: Any, second: Any, name: str) -> bool:
    return bool(first.HasField(name) != second.HasField(name))


def _values(tensor: TensorProto) -> object:
    weight = MemoryWeight(tensor)
    if weight.has_raw_form:
        return weight.raw()
    return [getattr(tensor, field)[:] for field in VALUE_FIELDS]

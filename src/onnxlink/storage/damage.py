"""Finding damage once, as a model comes in, so that no pass has to expect it.

protobuf hands over text that is not UTF-8 as bytes, and takes any number for an element type.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto, TensorProto, ValueInfoProto

from onnxlink._errors import InvalidModelError, listing, warn
from onnxlink.storage.encoding import MAX_NESTING
from onnxlink.storage.weights import held_size, require_fit
from onnxlink.storage.wrong_files import TOO_DEEP

_Field = descriptor_pb2.FieldDescriptorProto
_ELEMENT_FIELDS = ("elem_type", "key_type", "data_type")
_LISTED_FIELDS = (*_ELEMENT_FIELDS, "ir_version", "version")
_ELEMENT_TYPES = frozenset(TensorProto.DataType.values())
_UNREADABLE = (DecodeError, EncodeError, ValueError)
_MOST_AXES, _LONGEST_AXIS = 200, 2**62
_INT32 = range(-(2**31), 2**31)  # onnx's checker holds versions in it

# Text that nothing refers to. Runtimes take it in any encoding.
_REMARKS = ("doc_string", "denotation", "producer_name", "producer_version")
_LABELS = ("onnx.ModelProto.domain", "onnx.GraphProto.name", "onnx.NodeProto.name")


def admit(model: ModelProto, subject: str = "The model", encoded: bytes | None = None) -> None:
    """Refuse a weightless model that is damaged. Remarks that are not UTF-8 are mended in place.

    `encoded` is what the model was parsed from, which saves serializing it.
    """
    try:
        merged = _merged(model, encoded)
    except _UNREADABLE:
        if mended := list(_mend(model, depth=0, is_remark=False)):
            warn(
                f"{subject} has text that is not valid UTF-8: {listing(mended, 1, str)}. "
                "Its odd bytes are now spelt as \\xNN."
            )
        try:
            merged = _merged(model)
        except _UNREADABLE:
            raise InvalidModelError("it is damaged, or its graph alone exceeds 2 GB.") from None
    numbers = set(_listed_numbers(merged))
    if unknown := {n for field, n in numbers if field in _ELEMENT_FIELDS} - _ELEMENT_TYPES:
        raise InvalidModelError(
            f"it has the element type {min(unknown)}, which onnx {onnx.__version__} does not know. "
            "It is damaged, or needs a newer onnx."
        )
    if absurd := [number for _, number in numbers if number not in _INT32]:
        raise InvalidModelError(f"it has the version {max(absurd)}, so it is damaged.")
    if not all(value.name for value in model.graph.input[:]):
        raise InvalidModelError("one of its inputs has no name, so it is damaged.")
    first: dict[str, ValueInfoProto] = {}
    for value in model.graph.input[:]:
        earlier = first.setdefault(value.name, value)
        if earlier is not value and earlier.type != value.type:
            raise InvalidModelError(f"its input {value.name!r} has two types, so it is damaged.")


def require_readable_depth(result: ModelProto) -> None:
    """Nesting parts in each other can make a model that no program could load."""
    try:
        _merged(result)
    except _UNREADABLE:
        if _depth(result) > MAX_NESTING:
            raise InvalidModelError(f"The result is not a valid model: {TOO_DEEP}") from None


@contextmanager
def deepening() -> Iterator[None]:
    """Around work that puts a graph inside another. Any pass may be the first to parse that."""
    try:
        yield
    except DecodeError:
        raise InvalidModelError(f"The result is not a valid model: {TOO_DEEP}") from None


def not_utf8(what: str, text: bytes) -> InvalidModelError:
    return InvalidModelError(f"{what} {text[:80]!r} is not valid UTF-8, so the model is damaged.")


def require_possible_shape(tensor: TensorProto) -> None:
    shape = tensor.dims[:]
    if shape and (len(shape) > _MOST_AXES or min(shape) < 0 or max(shape) >= _LONGEST_AXIS):
        raise InvalidModelError(f"tensor {tensor.name!r}: its shape {shape[:8]} is not possible.")


def require_fitting_values(tensor: TensorProto) -> None:
    if (size := held_size(tensor)) is not None:
        require_fit(tensor, size)


def _merged(model: ModelProto, encoded: bytes | None = None) -> Any:
    return _merging_type().FromString(encoded or model.SerializeToString())


@cache
def _merging_type() -> Any:
    """ModelProto declared again, so that one parse checks a model without a walk in Python.

    As proto3, its text must be UTF-8. With its lists made singular, all the nodes merge into
    one, and so on. Only element types and versions are repeated, so all of those are listed.
    """
    file = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    file.syntax = "proto3"
    del file.enum_type[:]
    messages = list(file.message_type)
    for message in messages:  # grows as it is read
        messages += message.nested_type
        del message.enum_type[:], message.oneof_decl[:]
        for field in message.field:
            field.ClearField("oneof_index")
            field.ClearField("options")
            if field.type == _Field.TYPE_ENUM:
                field.type = _Field.TYPE_INT32
                field.ClearField("type_name")
            is_number = field.type in (_Field.TYPE_INT32, _Field.TYPE_INT64)
            is_listed = is_number and field.name in _LISTED_FIELDS
            field.label = _Field.LABEL_REPEATED if is_listed else _Field.LABEL_OPTIONAL
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def _listed_numbers(merged: Any) -> Iterator[tuple[str, int]]:
    for field, value in merged.ListFields():
        if field.message_type is not None:
            yield from _listed_numbers(value)
        elif field.name in _LISTED_FIELDS:
            yield from ((field.name, number) for number in set(value[:]))


def _mend(message: Any, depth: int, is_remark: bool) -> Iterator[str]:
    """Escape the remarks that are not UTF-8, and yield where. Other such text is an error."""
    if depth > MAX_NESTING:
        raise InvalidModelError(TOO_DEEP)
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in _items(value):
                yield from _mend(item, depth + 1, field.name == "metadata_props")
        elif field.type == field.TYPE_STRING:
            owner = "metadata" if is_remark else message.DESCRIPTOR.name.removesuffix("Proto")
            for text in (item for item in _items(value) if isinstance(item, bytes)):
                if not (is_remark or field.name in _REMARKS or field.full_name in _LABELS):
                    raise not_utf8(f"the {owner} {field.name}", text)
                setattr(message, field.name, text.decode(errors="backslashreplace"))
                yield f"the {owner} {field.name} {text[:40]!r}"


def _depth(model: ModelProto) -> int:
    level: list[Any] = [model]
    depth = -1
    while level:
        fields = (pair for message in level for pair in message.ListFields())
        level = [item for field, value in fields if field.message_type for item in _items(value)]
        depth += 1
    return depth


def _items(value: Any) -> list[Any]:
    return list(value) if hasattr(value, "extend") else [value]

"""The little of protobuf's wire format that it takes to keep weights out of protobuf."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import NodeProto

VARINT, FIXED64, SIZED, GROUP_START, GROUP_END, FIXED32 = range(6)
MAX_NESTING = 100
MAX_MESSAGE_SIZE = 2**31 - 1
_LONGEST_HEAD = 20  # two varints: a tag, and a length or a value

# Each item of these messages' lists is a field, and a tree ensemble has millions. One that shows
# this many fields without a payload is such a list.
_LIST_HOLDERS, _LONG_LIST = ("AttributeProto", "TensorProto"), 32

# The fields through which each message can hold tensors.
TENSOR_HOLDERS = {
    "ModelProto": ("graph", "functions", "training_info"),
    "TrainingInfoProto": ("initialization", "algorithm"),
    "GraphProto": ("node", "initializer", "sparse_initializer"),
    "FunctionProto": ("node", "attribute_proto"),
    "NodeProto": ("attribute",),
    "AttributeProto": ("t", "tensors", "g", "graphs", "sparse_tensor", "sparse_tensors"),
    "SparseTensorProto": ("values", "indices"),
}
# The fields of a tensor whose bytes are the little-endian values, with the size of one value.
BYTE_FIELDS = {"raw_data": 1, "float_data": 4, "double_data": 8}

Read = Callable[[int, int], bytes]  # offset, size
Chunk = TypeVar("Chunk")


class TruncatedError(DecodeError):
    """A field runs past the end of the bytes."""


class TooDeepError(DecodeError):
    """Messages nest deeper than protobuf reads."""


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            raise TruncatedError
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
    raise DecodeError("a number is too long")


def _sized_fields(
    read: Read, position: int, end: int, wanted: Container[int], most_others: float
) -> Iterator[tuple[int, int, int, int]]:
    """For each wanted field with a length: its number, and where it, its value and the next start.

    The search ends after `most_others` other fields.
    """
    open_groups = others = 0
    while position < end and others < most_others:
        head = read(position, min(_LONGEST_HEAD, end - position))
        tag, used = _read_varint(head, 0)
        kind, size = tag & 7, 0
        if kind in (VARINT, SIZED):
            value, used = _read_varint(head, used)
            size = value if kind == SIZED else 0
        elif kind in (FIXED32, FIXED64):
            size = 4 if kind == FIXED32 else 8
        elif kind in (GROUP_START, GROUP_END):
            open_groups += 1 if kind == GROUP_START else -1
        if kind > FIXED32 or not 0 < tag >> 3 < 2**29 or not 0 <= open_groups <= MAX_NESTING:
            raise DecodeError("a field has no valid tag")
        start, position = position, position + used + size
        if position > end:
            raise TruncatedError
        if kind == SIZED and not open_groups and tag >> 3 in wanted:
            yield tag >> 3, start, position - size, position
        else:
            others += 1


@cache
def _routes(message: str) -> dict[int, str | int]:
    """By field number: the message to descend into, or the value size of a tensor's byte field."""
    fields: Any = NodeProto.DESCRIPTOR.file.message_types_by_name[message].fields_by_name
    if message == "TensorProto":
        return {fields[name].number: size for name, size in BYTE_FIELDS.items()}
    return {fields[name].number: fields[name].message_type.name for name in TENSOR_HOLDERS[message]}


def replace_payloads(
    read: Read,
    size: int,
    message: str,
    *,
    matters: Callable[[int, int], bool],
    replace: Callable[[int, int], Chunk],
    length: Callable[[Chunk | bytes], int],
    skips_lists: bool = False,
) -> list[Chunk | bytes]:
    """A message of `size` bytes, with the bytes of some tensors replaced.

    Only fields for which `matters(start, end)` holds are looked into. The lengths of all the
    messages around a replacement are brought up to date. With `skips_lists`, whatever follows a
    long list in the same attribute or tensor is left as it is.
    """

    def rewritten(start: int, end: int, message: str, depth: int) -> list[Chunk | bytes]:
        if depth > MAX_NESTING:
            raise TooDeepError
        routes = _routes(message)
        chunks: list[Chunk | bytes] = []
        copied = start
        most_others = _LONG_LIST if skips_lists and message in _LIST_HOLDERS else math.inf
        for number, head_at, first, last in _sized_fields(read, start, end, routes, most_others):
            if not matters(first, last):
                continue
            if isinstance(route := routes[number], str):
                try:
                    inner = rewritten(first, last, route, depth + 1)
                except TruncatedError:  # the file is long enough, so this is other damage
                    raise DecodeError("a field runs past the end of its message") from None
            elif (last - first) % route == 0:
                inner = [replace(first, last)]
            else:
                raise DecodeError("a list of floats ends in the middle of one")
            head = varint(number << 3 | SIZED) + varint(sum(map(length, inner)))
            chunks += [read(copied, head_at - copied) + head, *inner]
            copied = last
        return [*chunks, read(copied, end - copied)]

    return rewritten(0, size, message, 0)


def unknown_fields(message: Any) -> bytes:
    """The fields of `message` that this version of onnx does not know, serialized."""
    return b"".join(_encode_unknown(UnknownFieldSet(message)))  # type: ignore[arg-type]


def _encode_unknown(fields: Iterable[Any]) -> Iterator[bytes]:
    for field in fields:
        yield varint(field.field_number << 3 | field.wire_type)
        if field.wire_type == VARINT:
            yield varint(field.data)
        elif field.wire_type == SIZED:
            yield varint(len(field.data)) + field.data
        elif field.wire_type == GROUP_START:
            yield from _encode_unknown(field.data)
            yield varint(field.field_number << 3 | GROUP_END)
        else:
            yield field.data.to_bytes(4 if field.wire_type == FIXED32 else 8, "little")


def copy_without(source: Any, target: Any, skipped: Iterable[str]) -> None:
    """Copy all fields but `skipped`, without reading those."""
    left_out = set(skipped)
    for field in source.DESCRIPTOR.fields:
        if field.name in left_out:
            continue
        value = getattr(source, field.name)
        if hasattr(value, "extend"):
            if value:
                getattr(target, field.name).MergeFrom(value)
        elif not source.HasField(field.name):
            continue
        elif field.message_type is not None:
            getattr(target, field.name).CopyFrom(value)
        elif isinstance(value, bytes) and field.type == field.TYPE_STRING:
            # Text that is not UTF-8 can be parsed but not assigned.
            target.MergeFromString(varint(field.number << 3 | SIZED) + varint(len(value)) + value)
        else:
            setattr(target, field.name, value)
    target.MergeFromString(unknown_fields(source))

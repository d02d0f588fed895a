"""Where the bytes of a large tensor are, and the stub that stands for it in a graph.

A stub is an external tensor whose location starts with `#`. onnx's checker and shape inference
take it without looking for a file. It has all the tensor's fields but the values, so a pass edits
its name, dims or doc string as it would those of any tensor.
"""

from __future__ import annotations

import math
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from onnxlink._errors import LinkError
from onnxlink.storage.encoding import BYTE_FIELDS, SIZED, copy_without, varint
from onnxlink.storage.files import SourceFile

# Smaller tensors stay in the graph, because shape inference reads axes and shapes from them.
LARGE = 1024

VALUE_FIELDS = (
    "raw_data",
    "float_data",
    "double_data",
    "int32_data",
    "int64_data",
    "uint64_data",
    "string_data",
)
PLACEMENT_FIELDS = ("data_location", "external_data")
_DESCRIBING_FIELDS = tuple(
    field.name
    for field in TensorProto.DESCRIPTOR.fields
    if field.name not in (*VALUE_FIELDS, *PLACEMENT_FIELDS)
)
_FIELD_DTYPES = {
    "float_data": np.float32,
    "double_data": np.float64,
    "int32_data": np.int32,
    "int64_data": np.int64,
    "uint64_data": np.uint64,
}
STUB_PREFIX = "#onnxlink-"


@cache
def _element_bits(element_type: int) -> int | None:
    """Read from the type's name. onnx 1.18 gives float32 as the numpy type of the narrow floats."""
    if element_type == TensorProto.BOOL:
        return 8
    if element_type not in TensorProto.DataType.values():
        return None
    width = re.search(r"\d+", TensorProto.DataType.Name(element_type))
    unnumbered: dict[int, int] = {TensorProto.FLOAT: 32, TensorProto.DOUBLE: 64}
    return int(width[0]) if width else unnumbered.get(element_type)


def raw_size(tensor: TensorProto) -> int | None:
    """The bytes that the tensor's shape calls for; None for strings and unknown types."""
    bits = _element_bits(tensor.data_type)
    return None if bits is None else (math.prod(tensor.dims[:]) * bits + 7) // 8


def nominal_size(tensor: TensorProto) -> int:
    """The size of a tensor, without reading it. A string counts as eight bytes."""
    size = raw_size(tensor)
    return 8 * math.prod(tensor.dims[:]) if size is None else size


def is_small_and_sound(tensor: TensorProto) -> bool:
    """A quick test that the many constants of an export pass. The others may be sound too."""
    size = _small_size(tensor.data_type, *tensor.dims[:])
    return size is not None and len(tensor.raw_data) == size and not tensor.data_location


@lru_cache(maxsize=1024)
def _small_size(element_type: int, *dims: int) -> int | None:
    size = raw_size(TensorProto(data_type=element_type, dims=dims))
    is_usual = len(dims) <= 8 and all(count > 0 for count in dims)
    return size if is_usual and size is not None and size < LARGE else None


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def external_entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data[:]}


def stub_key(tensor: TensorProto) -> str | None:
    if is_external(tensor) and tensor.external_data:
        location = tensor.external_data[0].value
        if isinstance(location, str) and location.startswith(STUB_PREFIX):
            return location
    return None


def make_stub(stub: TensorProto, like: TensorProto) -> str:
    """Fill the empty `stub` to stand for `like`. Returns a key that no other model has."""
    # Random, since models are pickled from one process to another and a fork copies a counter.
    key = f"{STUB_PREFIX}{secrets.randbits(96)}"
    copy_without(like, stub, (*VALUE_FIELDS, *PLACEMENT_FIELDS))
    stub.data_location = TensorProto.EXTERNAL
    stub.external_data.add(key="location", value=key)
    return key


def placement_of(tensor: TensorProto) -> TensorProto:
    """The fields that a stub uses for itself, as `tensor` has them."""
    placement = TensorProto(external_data=tensor.external_data[:])
    if tensor.HasField("data_location"):
        placement.data_location = tensor.data_location
    return placement


def unstub(stub: TensorProto, weight: Weight) -> None:
    """Make a stub an ordinary tensor that lacks only its values."""
    require_fit(stub, weight.size)
    for field in PLACEMENT_FIELDS:
        stub.ClearField(field)
    stub.MergeFrom(weight.placement)


def require_fit(tensor: TensorProto, size: int) -> None:
    expected = raw_size(tensor)
    if expected is not None and expected != size and not tensor.HasField("segment"):
        raise LinkError(
            f"tensor {tensor.name!r}: its data length of {size:,} bytes does not fit its shape "
            f"{tensor.dims[:]}, which needs {expected:,}."
        )


def held_size(tensor: TensorProto) -> int | None:
    """The bytes that the values in `tensor` come to, or None if it has none or is of strings."""
    if tensor.HasField("raw_data"):
        return len(tensor.raw_data)
    if not _has_plain_values(tensor):
        return None
    field, size = _value_field(tensor.data_type)
    return len(getattr(tensor, field)) * size or None


def _has_plain_values(tensor: TensorProto) -> bool:
    """True if each item of the typed field is a whole number of the bytes of `raw_data`."""
    bits = _element_bits(tensor.data_type)
    return bits is not None and bits.bit_count() == 1


@cache
def _value_field(element_type: int) -> tuple[str, int]:
    """The typed field, and the bytes that each of its items stands for."""
    field = helper.tensor_dtype_to_field(element_type)
    return field, BYTE_FIELDS.get(field) or max((_element_bits(element_type) or 0) // 8, 1)


def set_bytes(tensor: TensorProto, field: str, data: bytes) -> None:
    if field == "raw_data":
        tensor.raw_data = data
    else:
        number = TensorProto.DESCRIPTOR.fields_by_name[field].number
        tensor.MergeFromString(varint(number << 3 | SIZED) + varint(len(data)) + data)


@dataclass(frozen=True)
class DiskWeight:
    """A range of a file that holds a tensor's little-endian values."""

    placement: TensorProto
    field: str  # where the values go in a tensor
    file: SourceFile
    offset: int
    size: int

    def restore(self, stub: TensorProto) -> None:
        unstub(stub, self)
        set_bytes(stub, self.field, self.read(0, self.size))

    def read(self, start: int, size: int) -> bytes:
        return self.file.read(self.offset + start, min(size, self.size - start))


@dataclass(frozen=True, eq=False)
class MemoryWeight:
    """A tensor borrowed from a proto. It may itself point to data that was never loaded."""

    tensor: TensorProto

    field = "raw_data"

    @property
    def size(self) -> int:
        return nominal_size(self.tensor)

    @property
    def placement(self) -> TensorProto:
        return placement_of(self.tensor)

    @property
    def has_raw_form(self) -> bool:
        tensor = self.tensor
        if raw_size(tensor) is None or tensor.HasField("segment"):
            return False
        return tensor.HasField("raw_data") or _has_plain_values(tensor)

    def restore(self, stub: TensorProto) -> None:
        require_fit(stub, self.size)
        description = TensorProto()
        copy_without(stub, description, PLACEMENT_FIELDS)
        stub.CopyFrom(self.tensor)  # reading the values out first would copy them twice
        stub.DiscardUnknownFields()
        for field in _DESCRIBING_FIELDS:
            stub.ClearField(field)
        stub.MergeFrom(description)

    def raw(self) -> bytes:
        """The values as `raw_data` holds them, whichever field they are in."""
        tensor = self.tensor
        if tensor.HasField("raw_data"):
            data = tensor.raw_data
        else:
            field, size = _value_field(tensor.data_type)
            values = np.array(getattr(tensor, field)[:], _FIELD_DTYPES[field])
            if tensor.data_type == TensorProto.BOOL:
                values = values != 0
            data = values.astype(f"<{'f' if field in BYTE_FIELDS else 'u'}{size}").tobytes()
        require_fit(tensor, len(data))
        return data


@dataclass(frozen=True, eq=False)
class ComputedWeight:
    """Values that are worked out whenever they are needed, so that only one weight is held."""

    compute: Callable[[], NDArray[Any]]
    size: int
    field = "raw_data"

    @property
    def placement(self) -> TensorProto:
        return TensorProto()

    def restore(self, stub: TensorProto) -> None:
        unstub(stub, self)
        stub.raw_data = self.raw()

    def raw(self) -> bytes:
        values = self.compute()
        return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()


Weight = DiskWeight | MemoryWeight | ComputedWeight


def byte_reader(weight: Weight) -> Callable[[int, int], bytes]:
    """A function from (start, size) to those bytes of the weight."""
    if isinstance(weight, DiskWeight):
        return weight.read
    data = weight.raw()  # protobuf hands out no part of a field without copying all of it
    return lambda start, size: data[start : start + size]

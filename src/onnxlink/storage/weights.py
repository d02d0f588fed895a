"""Where the bytes of a large tensor are, and the stub that stands for it in a graph.

A stub is an external tensor whose location starts with `#`. onnx's checker and shape inference
take it without looking for a file.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from onnx import TensorProto, helper, numpy_helper

from onnxlink._errors import LinkError
from onnxlink.storage.encoding import SIZED, copy_without, varint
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
_PACKED_BITS = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4}
_PACKED_BITS |= {"FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
_STUB_PREFIX = "#onnxlink-"
_stub_numbers = itertools.count()


@cache
def _element_bits(element_type: int) -> int | None:
    if element_type == TensorProto.STRING or element_type not in helper.get_all_tensor_dtypes():
        return None
    packed = _PACKED_BITS.get(TensorProto.DataType.Name(element_type))
    return packed or 8 * helper.tensor_dtype_to_np_dtype(element_type).itemsize


def raw_size(tensor: TensorProto) -> int | None:
    """The bytes that the tensor's shape calls for; None for strings and unknown types."""
    bits = _element_bits(tensor.data_type)
    return None if bits is None else (math.prod(tensor.dims[:]) * bits + 7) // 8


def nominal_size(tensor: TensorProto) -> int:
    """The size of a tensor, without reading it. A string counts as eight bytes."""
    size = raw_size(tensor)
    return 8 * math.prod(tensor.dims[:]) if size is None else size


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def external_entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data[:]}


def stub_key(tensor: TensorProto) -> str | None:
    if is_external(tensor) and tensor.external_data:
        location = tensor.external_data[0].value
        if isinstance(location, str) and location.startswith(_STUB_PREFIX):
            return location
    return None


def make_stub(stub: TensorProto, like: TensorProto) -> str:
    """Fill the empty `stub` to stand for `like`. Returns a key that no other model has."""
    key = f"{_STUB_PREFIX}{next(_stub_numbers)}"
    if like.HasField("name") and isinstance(like.name, str):
        stub.name = like.name
    stub.dims.extend(like.dims[:])
    stub.data_type = like.data_type
    stub.data_location = TensorProto.EXTERNAL
    stub.external_data.add(key="location", value=key)
    return key


def overwrite(stub: TensorProto, tensor: TensorProto) -> None:
    """Copy `tensor` over a stub, which keeps the name it has been given since."""
    name = stub.name
    stub.CopyFrom(tensor)
    if name and name != tensor.name:
        stub.name = name


def set_bytes(tensor: TensorProto, field: str, data: bytes) -> None:
    if field == "raw_data":
        tensor.raw_data = data
    else:
        number = TensorProto.DESCRIPTOR.fields_by_name[field].number
        tensor.MergeFromString(varint(number << 3 | SIZED) + varint(len(data)) + data)


@dataclass(frozen=True)
class DiskWeight:
    """A range of a file that holds a tensor's little-endian values."""

    header: TensorProto  # the tensor without its values
    field: str  # where the values go in a tensor
    file: SourceFile
    offset: int
    size: int

    def restore(self, stub: TensorProto) -> None:
        overwrite(stub, self.header)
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
    def header(self) -> TensorProto:
        header = TensorProto()
        copy_without(self.tensor, header, VALUE_FIELDS)
        return header

    @property
    def has_raw_form(self) -> bool:
        return raw_size(self.tensor) is not None and not self.tensor.HasField("segment")

    def restore(self, stub: TensorProto) -> None:
        overwrite(stub, self.tensor)

    def raw(self) -> bytes:
        """The values as `raw_data` holds them, whichever field they are in."""
        tensor = self.tensor
        try:
            if not tensor.HasField("raw_data"):
                tensor = numpy_helper.from_array(numpy_helper.to_array(tensor))
            if len(data := tensor.raw_data) == self.size:
                return data
        except ValueError:
            pass
        raise LinkError(
            f"The data of the tensor {self.tensor.name!r} does not fit its shape "
            f"{self.tensor.dims[:]}."
        )


Weight = DiskWeight | MemoryWeight


def byte_reader(weight: Weight) -> Callable[[int, int], bytes]:
    """A function from (start, size) to those bytes of the weight."""
    if isinstance(weight, DiskWeight):
        return weight.read
    data = weight.raw()  # protobuf hands out no part of a field without copying all of it
    return lambda start, size: data[start : start + size]

"""Arrays of every element type, including those that onnxruntime does not take from numpy."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnxlink.graph import types
from onnxlink.origins.artifact import CannotRun
from onnxlink.storage.weights import raw_size

_NUMPY_TYPES = frozenset(
    "bool string float16 float double complex64 complex128 "
    "int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
)


def is_native(element_name: str) -> bool:
    """True if numpy itself has the type."""
    return element_name in _NUMPY_TYPES


def is_float(dtype: Any) -> bool:
    return dtype.kind in "fc" or "float" in dtype.name


def is_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype)


def dtype_of(element_type: int) -> Any:
    name = types.element_name(element_type)
    if element_type not in helper.get_all_tensor_dtypes():
        raise CannotRun(f"this onnx has no arrays of {name}")
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    if not is_native(name) and not _is_extension(dtype):
        raise CannotRun(f"arrays of {name} need onnx 1.19 or later")
    return dtype


def element_type_of(array: Any) -> int:
    if array.dtype.kind in "OUS":
        return TensorProto.STRING
    return int(helper.np_dtype_to_tensor_dtype(array.dtype))


def needs_wrapping(value: Any) -> bool:
    return isinstance(value, np.ndarray) and _is_extension(value.dtype)


def wrapped(array: Any, onnxruntime: Any) -> Any:
    """An OrtValue with the bytes of the array, packed as ONNX packs them."""
    if not needs_wrapping(array):
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
    tensor = numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    if data := tensor.raw_data:
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def unwrapped(value: Any) -> Any:
    if is_native(types.element_name(value.element_type())):
        return np.array(value.numpy())
    dtype_of(value.element_type())
    tensor = TensorProto(data_type=value.element_type(), dims=value.shape())
    size = raw_size(tensor)
    tensor.raw_data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return numpy_helper.to_array(tensor)


def _is_extension(dtype: Any) -> bool:
    return bool(dtype.type.__module__.startswith("ml_dtypes"))

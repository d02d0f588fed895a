"""What the forward pass knows of one value."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, helper

from onnxlink.analysis.arithmetic import MOST_VALUES
from onnxlink.analysis.surroundings import Array
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.types import Shape, Size
from onnxlink.storage.skeleton import Skeleton

_INTEGERS = frozenset(
    getattr(TensorProto, name)
    for name in "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64".split()
)
# Runtimes compute half precision in single precision at will, so its values are never known.
_FLOATS = frozenset({TensorProto.FLOAT, TensorProto.DOUBLE})
_MOST_FLOATS = 16  # enough for the scales of a Resize


@dataclass(frozen=True, eq=False)
class Known:
    """A type in which equal symbols are equal sizes, and for a small tensor perhaps its values.

    Values that are known in part have the dtype object. Each is then a number, the symbol of a
    size, or None.
    """

    type: TypeProto = field(default_factory=TypeProto)
    values: Array | None = None
    must_stay: bool = False  # floats and what follows from them tell sizes, but never fold
    is_obscured: bool = False  # its rank was lost at an operator or input that tells nothing

    @classmethod
    def of_shape(cls, element_type: int, shape: Shape | None) -> Known:
        return cls(helper.make_tensor_type_proto(element_type, shape))

    @classmethod
    def of_array(cls, array: Array, *, must_stay: bool = False) -> Known:
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        type_ = helper.make_tensor_type_proto(element_type, array.shape)
        if not _is_worth_knowing(element_type, array.size):
            return cls(type_)
        return cls(type_, array, must_stay or element_type in _FLOATS)

    @classmethod
    def of_tensor(cls, tensor: TensorProto | SparseTensorProto, skeleton: Skeleton) -> Known:
        """Large weights stay on disk."""
        size = math.prod(tensor.dims[:])
        if isinstance(tensor, TensorProto) and _is_worth_knowing(tensor.data_type, size):
            array = skeleton.array_of(tensor)
            if array is not None:
                return cls.of_array(array)
        return cls(types.type_of_tensor(tensor))

    @cached_property
    def shape(self) -> Shape | None:
        """None for all but a tensor of known rank."""
        return types.shape_of(self.type) if self.type.HasField("tensor_type") else None

    @property
    def element_type(self) -> int:
        return self.type.tensor_type.elem_type

    @property
    def constant(self) -> Array | None:
        """The values, if all are known."""
        return None if self.values is None or self.values.dtype == object else self.values

    @property
    def truth(self) -> bool | None:
        """The value of a condition."""
        constant = self.constant
        return None if constant is None or constant.size != 1 else bool(constant.item())

    @property
    def is_foldable(self) -> bool:
        return self.constant is not None and not self.must_stay

    def with_values(self, values: Array, *, must_stay: bool = False) -> Known:
        """The same integer tensor, with values that may be known only in part."""
        if all(isinstance(value, int) for value in values.flat):
            values = values.astype(helper.tensor_dtype_to_np_dtype(self.element_type))
        type_ = helper.make_tensor_type_proto(self.element_type, values.shape)
        return Known(type_, values, must_stay)

    def with_symbols(self, new: Callable[[str], Size]) -> Known:
        type_ = copy_of(self.type)
        for dimension in types.dimensions(type_):
            if dimension.dim_param:
                types.set_size(dimension, new(dimension.dim_param))
        values = self.values
        if values is not None and values.dtype == object:
            renamed = [new(each) if isinstance(each, str) else each for each in values.flat]
            values = np.array(renamed, object).reshape(values.shape)
        return replace(self, type=type_, values=values)

    def key(self) -> Hashable:
        """Equal for two values of which the same is known."""
        values = None if self.values is None else repr(self.values.tolist())
        return self.type.SerializeToString(), values, self.must_stay, self.is_obscured


Visible = ChainMap[str, Known]


def _is_worth_knowing(element_type: int, size: int) -> bool:
    if element_type in _INTEGERS:
        return size <= MOST_VALUES
    return element_type in _FLOATS and size <= _MOST_FLOATS

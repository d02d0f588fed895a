"""What is known of one value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, TypeProto, helper

from onnxlink.graph import types
from onnxlink.graph.constants import SMALL, Array
from onnxlink.graph.edit import copy_of
from onnxlink.infer import formulas
from onnxlink.infer.sizes import UNKNOWN, Expression, Size, Symbol, substitute

Shape = tuple[Size, ...]

MOST_VALUES = 1024  # of an integer tensor whose elements are followed
FLOATS = frozenset({TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE})
INTEGERS = frozenset(
    getattr(TensorProto, name)
    for name in "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64".split()
)


class Known(NamedTuple):
    """Only what holds in every run. `Known()` knows nothing."""

    element: int = 0
    shape: Shape | None = None
    values: tuple[Any, ...] | None = None  # flat: numbers, sizes and UNKNOWN
    # For a sequence, a map or an optional: its serialized type without the tensor's element type
    # and shape. Those two then hold for every tensor in it.
    container: bytes = b""
    rank_varies: bool = False  # from run to run, so that no declared rank can be right
    onnx_shape: Shape | None = None  # what onnx infers, where that is wrong
    rank_is_declared: bool = False  # or the shape follows from one that is, so it is not proved

    @classmethod
    def of_type(cls, type_: TypeProto, size: Callable[[int, int | str | None], Size]) -> Known:
        """`size` gives the size of an axis, from its number and what `type_` declares."""
        tensor, declared = types.tensor_part(type_), types.shape_of(type_)
        shape = None if declared is None else tuple(size(*pair) for pair in enumerate(declared))
        container = b""
        if not type_.HasField("tensor_type") and types.is_known(type_):
            bare = copy_of(type_)
            if tensor is not None:
                types.tensor_part(bare).Clear()
            container = bare.SerializeToString()
        return cls(0 if tensor is None else tensor.elem_type, shape, None, container)

    @classmethod
    def of_array(cls, element: int, array: Array) -> Known:
        values = array.ravel().tolist()
        return cls(
            element, array.shape, tuple(map(as_value, values) if element in FLOATS else values)
        )

    @property
    def has_type(self) -> bool:
        return bool(self.element or self.container)

    @property
    def proved_shape(self) -> Shape | None:
        return None if self.rank_is_declared else self.shape

    @property
    def is_constant(self) -> bool:
        return self.values is not None and not any(isinstance(v, Expression) for v in self.values)

    @property
    def truth(self) -> bool | None:
        """The value of a condition."""
        return bool(self.values[0]) if self.values and self.is_constant else None

    def array(self) -> Array | None:
        if not self.is_constant:
            return None
        dtype = helper.tensor_dtype_to_np_dtype(self.element)
        return np.array(self.values, dtype).reshape(fixed(self.shape) or ())

    def as_type(self, write: Callable[[Size], int | str | None]) -> TypeProto:
        """`write` gives what to declare for a size."""
        type_ = TypeProto.FromString(self.container) if self.container else TypeProto()
        tensor = types.tensor_part(type_) if self.container else type_.tensor_type
        if self.element:
            tensor.elem_type = self.element
            if self.shape is not None:
                tensor.shape.SetInParent()
                for size in self.shape:
                    types.set_size(tensor.shape.dim.add(), write(size))
        return type_

    def as_onnx_infers(self) -> Known:
        return self._replace(shape=self.onnx_shape or self.shape)

    def with_symbols(self, new: Callable[[Symbol], Size]) -> Known:
        def replaced(sizes: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
            return sizes and tuple(
                substitute(s, new) if isinstance(s, Expression) else s for s in sizes
            )

        return self._replace(
            shape=replaced(self.shape),
            values=replaced(self.values),
            onnx_shape=replaced(self.onnx_shape),
        )

    def describe(self) -> str:
        """`float[batch,past + seq]`"""
        return types.describe(self.as_type(formulas.describe))


def fixed(sizes: Sequence[Any] | None) -> tuple[int, ...] | None:
    """The sizes, if all are numbers."""
    return tuple(sizes) if sizes is not None and all(isinstance(s, int) for s in sizes) else None


def is_followed(element: int, shape: Sequence[Size] | None) -> bool:
    """True if the elements of such a tensor are worth knowing."""
    most = MOST_VALUES if element in INTEGERS else SMALL if element in FLOATS else -1
    numbers = fixed(shape)
    return numbers is not None and math.prod(numbers) <= most and max(numbers, default=0) < 2**20


def as_value(number: float) -> Any:
    """NaN equals nothing and -0.0 equals 0.0, so neither can be part of a key."""
    return (
        UNKNOWN if math.isnan(number) or (not number and math.copysign(1, number) < 0) else number
    )


def either(first: Known, second: Known) -> Known:
    """What holds for a value that may be one or the other."""
    if first == second:
        return first
    if not first.has_type or not second.has_type:
        return Known(first.element or second.element, container=first.container or second.container)
    if first.container != second.container:  # an optional on one side only
        return Known()
    common = Known(first.element, container=first.container)
    if first.shape is None or second.shape is None:
        return common._replace(rank_varies=first.rank_varies or second.rank_varies)
    if len(first.shape) != len(second.shape):
        return common._replace(rank_varies=True)
    shape = tuple(a if a == b else UNKNOWN for a, b in zip(first.shape, second.shape, strict=True))
    return common._replace(
        shape=shape,
        onnx_shape=first.onnx_shape or second.onnx_shape,
        rank_is_declared=first.rank_is_declared or second.rank_is_declared,
    )


def declaration_of(known: Known) -> TypeProto:
    """The type to declare for a value. It is shared, and must not be changed."""
    return _declaration_of(known._replace(values=None))


def without_declared_numbers(type_: TypeProto, known: Known) -> TypeProto:
    """A copy of a value's type with only the numbers that are proved."""
    copy = copy_of(type_)
    for dimension, size in zip(
        types.dimensions(copy), known.shape or repeat(UNKNOWN), strict=False
    ):
        if not isinstance(size, int):
            dimension.ClearField("dim_value")
    return copy


@lru_cache(maxsize=1024)  # a model has few distinct types
def _declaration_of(known: Known) -> TypeProto:
    type_ = known.as_type(_declarable)
    # onnx's checker and onnxruntime reject a declaration that contradicts onnx's inference.
    if known.onnx_shape and len(known.onnx_shape) != len(known.shape or ()):
        types.forget_shape(type_)
    for dimension, wrong in zip(types.dimensions(type_), known.onnx_shape or (), strict=False):
        if isinstance(wrong, int) and wrong != types.size_of(dimension):
            dimension.ClearField("value")
    return type_


def _declarable(size: Size) -> int | str | None:
    """A number, or the name of an input's axis, or what was declared after an unknown operator."""
    if isinstance(size, int | Symbol):
        return size if isinstance(size, int) else size.label
    named = formulas.by_name(size)
    if isinstance(named, int):  # equal names are no proof
        return None if any(symbol.axis for symbol in size.symbols) else named
    return named.label if isinstance(named, Symbol) else None


def may_hold_sizes(known: Known) -> bool:
    """True if a shape may depend on this tensor's contents."""
    return is_followed(known.element, known.shape) and len(known.shape or ()) <= 1


def is_lossless(source: int, target: int) -> bool:
    """True if the element type `target` holds every value of `source`."""
    if not {source, target} <= FLOATS | INTEGERS:
        return False
    old, new = map(helper.tensor_dtype_to_np_dtype, (source, target))
    # numpy takes a double to hold any integer.
    return np.can_cast(old, new) and (old.kind == "f" or new.kind != "f" or old.itemsize < 8)

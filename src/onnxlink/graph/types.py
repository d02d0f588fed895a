"""Reading, comparing and printing the types of values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    SparseTensorProto,
    TensorProto,
    TensorShapeProto,
    TypeProto,
    helper,
)

from onnxlink._errors import LinkError, suggestion
from onnxlink.fast import NameScan, NodeTable, declared_sizes
from onnxlink.graph.constants import values_of
from onnxlink.graph.edit import copy_of
from onnxlink.graph.walk import all_graphs, declarations

Dimension = TensorShapeProto.Dimension
Size = int | str | None  # fixed, symbolic or unknown
Shape = tuple[Size, ...]

_UNKNOWN = ("", "?", "None", "-1")  # how exporters write "any size", besides a negative number
_TENSOR_KINDS = ("tensor_type", "sparse_tensor_type")


@cache
def element_name(element_type: int) -> str:
    known = element_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(element_type).lower() if known else f"type {element_type}"


def element_code(dtype: Any) -> int:
    """From a name, a numpy dtype or a code. ONNX's names come first: its `float` has 32 bits."""
    codes = {name.lower(): code for name, code in TensorProto.DataType.items() if code}
    if isinstance(dtype, str) and dtype.lower() in codes:
        return codes[dtype.lower()]
    if isinstance(dtype, int) and dtype in codes.values():
        return dtype
    with suppress(TypeError, ValueError, KeyError):
        if dtype is not None:  # to numpy, that is a double
            return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    raise LinkError(f"{dtype!r} is not an element type. {suggestion(str(dtype), codes)}")


def size_of(dimension: Dimension) -> Size:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    return None if dimension.dim_param in _UNKNOWN else dimension.dim_param


def means_unknown(written: int | str) -> bool:
    return written < 0 if isinstance(written, int) else written in _UNKNOWN


def set_size(dimension: Dimension, size: Size) -> None:
    if isinstance(size, int):
        dimension.dim_value = size
    elif size is not None:
        dimension.dim_param = size
    else:
        dimension.ClearField("value")


def content(type_: TypeProto) -> TypeProto | None:
    """The type inside a sequence, an optional or a map."""
    kind = type_.WhichOneof("value")
    if kind == "map_type":
        return type_.map_type.value_type
    return getattr(type_, kind).elem_type if kind in ("sequence_type", "optional_type") else None


def tensor_part(type_: TypeProto) -> Any:
    """The tensor type at the bottom of `type_`, or None."""
    if type_.HasField("tensor_type"):  # the usual case, and much quicker
        return type_.tensor_type
    while (inner := content(type_)) is not None:
        type_ = inner
    kind = type_.WhichOneof("value")
    return getattr(type_, kind) if kind in _TENSOR_KINDS else None


def dimensions(type_: TypeProto) -> list[Dimension]:
    tensor = tensor_part(type_)
    return [] if tensor is None else tensor.shape.dim[:]


def shape_of(type_: TypeProto) -> Shape | None:
    """The shape of the tensors in `type_`, or None if their rank is not known."""
    return _shape_in(type_.SerializeToString())


@lru_cache(maxsize=4096)  # a model has few distinct types, and each size is slow to read
def _shape_in(serialized: bytes) -> Shape | None:
    tensor = tensor_part(TypeProto.FromString(serialized))
    if tensor is None or not tensor.HasField("shape"):
        return None
    return tuple(map(size_of, tensor.shape.dim[:]))


def rank_of(type_: TypeProto) -> int | None:
    shape = shape_of(type_)
    return None if shape is None else len(shape)


def fixed_sizes(type_: TypeProto) -> dict[int, int]:
    """By axis, the sizes that a runtime checks at an input. It does so for tensors only."""
    shape = shape_of(type_) if type_.HasField("tensor_type") else None
    return {axis: size for axis, size in enumerate(shape or ()) if isinstance(size, int)}


def forget_unknown_sizes(type_: TypeProto) -> None:
    """Clear `-1`, `?` and the like, which inference would take for numbers and symbols."""
    for dimension in dimensions(type_):
        if size_of(dimension) is None:
            dimension.ClearField("value")


def forget_sizes(type_: TypeProto) -> None:
    for dimension in dimensions(type_):
        dimension.ClearField("value")


def forget_axes(type_: TypeProto, axes: Iterable[int]) -> None:
    for axis in axes:
        dimensions(type_)[axis].ClearField("value")


def forget_shape(type_: TypeProto) -> None:
    if (tensor := tensor_part(type_)) is not None:
        tensor.ClearField("shape")


def forget_declared_unknowns(model: ModelProto, table: NodeTable | None = None) -> None:
    """`forget_unknown_sizes`, for every value that the model declares. `table` is its graph's."""
    values = [value for function in model.functions for value in function.value_info[:]]
    if any(map(means_unknown, declared_sizes(table or model.graph))):
        values += [value for graph in all_graphs(model.graph) for value in declarations(graph)]
    for value in values:
        forget_unknown_sizes(value.type)


def is_known(type_: TypeProto) -> bool:
    tensor = tensor_part(type_)
    return bool(tensor.elem_type) if tensor is not None else type_.HasField("opaque_type")


def with_element(type_: TypeProto, element_type: int) -> TypeProto:
    changed = copy_of(type_)
    changed.tensor_type.elem_type = element_type
    return changed


def type_of_tensor(tensor: TensorProto | SparseTensorProto) -> TypeProto:
    return helper.make_tensor_type_proto(values_of(tensor).data_type, tensor.dims[:])


def describe(type_: TypeProto) -> str:
    """`float[batch,384]`, `seq(map(int64,float))`"""
    kind = type_.WhichOneof("value")
    if (inner := content(type_)) is not None:
        key = f"{element_name(type_.map_type.key_type)}," if kind == "map_type" else ""
        wrapper = {"sequence_type": "seq", "optional_type": "optional"}.get(kind or "", "map")
        return f"{wrapper}({key}{describe(inner)})"
    if kind not in _TENSOR_KINDS:
        return f"opaque({type_.opaque_type.name})" if kind else "unknown"
    shape = shape_of(type_)
    sizes = "" if shape is None else f"[{','.join('?' if s is None else str(s) for s in shape)}]"
    tensor = element_name(tensor_part(type_).elem_type) + sizes
    return tensor if kind == "tensor_type" else f"sparse({tensor})"


def kind_conflict(first: TypeProto, second: TypeProto) -> str | None:
    """Why no value can have both types, shapes aside."""
    kind, other_kind = first.WhichOneof("value"), second.WhichOneof("value")
    if kind is None or other_kind is None:
        return None
    if kind != other_kind or first.opaque_type != second.opaque_type:
        return "the kinds of value differ"
    if first.map_type.key_type != second.map_type.key_type:
        return "the key types differ"
    inner, other_inner = content(first), content(second)
    if inner is not None and other_inner is not None:
        return kind_conflict(inner, other_inner)
    elements = {t.elem_type for t in (tensor_part(first), tensor_part(second)) if t is not None}
    return "the element types differ" if len(elements - {0}) > 1 else None


def shape_conflict(first: TypeProto, second: TypeProto) -> str | None:
    shape, other = shape_of(first), shape_of(second)
    if shape is None or other is None:
        return None
    if len(shape) != len(other):
        return "the ranks differ"
    for axis, (size, other_size) in enumerate(zip(shape, other, strict=True)):
        if isinstance(size, int) and isinstance(other_size, int) and size != other_size:
            return f"the sizes of axis {axis} differ"
    return None


def conflict(first: TypeProto, second: TypeProto) -> str | None:
    """Why no value can have both types, or None if one can."""
    return kind_conflict(first, second) or shape_conflict(first, second)


def narrow(type_: TypeProto, other: TypeProto) -> None:
    """Add to `type_` what the agreeing type `other` knows."""
    if not is_known(type_) or (shape_of(type_) is None and shape_of(other) is not None):
        type_.CopyFrom(other)
    for dimension, size in zip(dimensions(type_), shape_of(other) or (), strict=False):
        if isinstance(size, int) or (size is not None and size_of(dimension) is None):
            set_size(dimension, size)


def covering(
    first: TypeProto,
    second: TypeProto,
    size: Callable[[Size, Size], Size] = lambda a, b: a if a == b else None,
) -> TypeProto:
    """The type that holds for the values of both."""
    both = copy_of(first)
    shape, other = shape_of(first), shape_of(second)
    if shape is not None and other is not None and len(shape) == len(other):
        for dimension, a, b in zip(dimensions(both), shape, other, strict=True):
            set_size(dimension, size(a, b))
    elif shape is not None:
        tensor_part(both).ClearField("shape")
    return both


def symbolic_dimensions(graph: GraphProto) -> Iterator[Any]:
    """Every dimension with a symbolic name, in subgraphs and sharding specs too."""
    scan = NameScan(graph)
    for scope in all_graphs(graph) if scan.has_subgraphs else [graph]:
        for value in declarations(scope):
            yield from [d for d in dimensions(value.type) if d.dim_param not in _UNKNOWN]
        for node in scope.node if scan.is_sharded else ():
            if node.device_configurations:
                specs = [spec for c in node.device_configurations for spec in c.sharding_spec]
                shardings = [
                    s for spec in specs for d in spec.sharded_dim for s in d.simple_sharding
                ]
                yield from (sharding for sharding in shardings if sharding.dim_param)


def forget_symbols(graph: GraphProto) -> None:
    """For a graph that goes where its symbolic names would promise equal sizes."""
    for dimension in symbolic_dimensions(graph):
        dimension.ClearField("dim_param")


def without_symbols(type_: TypeProto, keep: Callable[[str], bool] = lambda _: False) -> TypeProto:
    copy = copy_of(type_)
    for dimension in dimensions(copy):
        if dimension.dim_param and not keep(dimension.dim_param):
            dimension.ClearField("dim_param")
    return copy

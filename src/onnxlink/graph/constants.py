"""Constant nodes and stored tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, helper

from onnxlink.graph.edit import copy_of

Array = NDArray[Any]
Tensor = TensorProto | SparseTensorProto

SMALL = 16  # the elements of axes, a shape or a list of scales
MOST_MADE_DENSE = 2**24  # elements

INDEX_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
_LITERALS = {
    ("value_int", AttributeProto.INT): TensorProto.INT64,
    ("value_ints", AttributeProto.INTS): TensorProto.INT64,
    ("value_float", AttributeProto.FLOAT): TensorProto.FLOAT,
    ("value_floats", AttributeProto.FLOATS): TensorProto.FLOAT,
    ("value_string", AttributeProto.STRING): TensorProto.STRING,
    ("value_strings", AttributeProto.STRINGS): TensorProto.STRING,
}


def is_small(tensor: TensorProto) -> bool:
    """True for a scalar, axes or a shape. These stay near their readers; all else is a weight."""
    return math.prod(tensor.dims[:]) <= (SMALL if tensor.data_type in INDEX_TYPES else 1)


def is_constant(node: NodeProto) -> bool:
    return node.op_type == "Constant" and not node.domain and not node.overload


def constant_value(
    node: NodeProto, resolve: Callable[[AttributeProto], AttributeProto | None] = lambda a: a
) -> Tensor | None:
    """The value of a Constant node, however it is written. `resolve` follows a reference."""
    for written in node.attribute[:] if is_constant(node) else ():
        if (attribute := resolve(written)) is None or attribute.ref_attr_name:
            continue
        if written.name == "value" and attribute.HasField("t"):
            return attribute.t
        if written.name == "sparse_value" and attribute.HasField("sparse_tensor"):
            return attribute.sparse_tensor
        if element := _LITERALS.get((written.name, attribute.type)):
            value = helper.get_attribute_value(attribute)
            dims, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
            tensor = TensorProto(data_type=element, dims=dims)
            getattr(tensor, helper.tensor_dtype_to_field(element)).extend(values)
            return tensor
    return None


def constant_tensor(node: NodeProto) -> TensorProto | None:
    """The tensor that a Constant node holds as its `value`. Changing it changes the node."""
    if not is_constant(node) or len(node.output) != 1:
        return None
    return next((a.t for a in node.attribute[:] if a.name == "value" and a.HasField("t")), None)


def as_constants(graph: GraphProto) -> list[NodeProto]:
    """The initializers as Constant nodes, which a function's body can hold."""
    dense = [helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer]
    return dense + [
        helper.make_node("Constant", [], [sparse.values.name], sparse_value=sparse)
        for sparse in graph.sparse_initializer
    ]


def values_of(tensor: Tensor) -> TensorProto:
    """The part that has the name and the element type."""
    return tensor if isinstance(tensor, TensorProto) else tensor.values


def dense_array(tensor: Tensor, read: Callable[[TensorProto], Array | None]) -> Array | None:
    """None if the values cannot be read, or a sparse tensor is too large to be made dense."""
    if isinstance(tensor, TensorProto):
        return read(tensor)
    values, indices = read(tensor.values), read(tensor.indices)
    if values is None or indices is None or math.prod(tensor.dims[:]) > MOST_MADE_DENSE:
        return None
    try:
        dense = np.full(tensor.dims[:], "" if values.dtype == object else 0, values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (IndexError, ValueError):
        return None
    return dense


def tensor_named(name: str, tensor: TensorProto) -> TensorProto:
    copy = copy_of(tensor)
    copy.name = name
    return copy


def weights_of(graph: GraphProto) -> dict[str, Tensor]:
    tensors: list[Tensor] = [*graph.initializer[:], *graph.sparse_initializer[:]]
    return {values_of(tensor).name: tensor for tensor in tensors}


def as_key(array: Array) -> Hashable:
    content = tuple(array.flat) if array.dtype == object else array.tobytes()
    return array.dtype, array.shape, content


def held_tensors(graph: GraphProto) -> dict[str, Tensor]:
    """The weights, and the tensors of the Constant nodes."""
    held = {node.output[0]: t for node in graph.node if (t := constant_tensor(node)) is not None}
    return weights_of(graph) | held

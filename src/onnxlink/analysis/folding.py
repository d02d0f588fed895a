"""The values of small computed constants, such as the axes and pads that exporters assemble."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np
from onnx import AttributeProto, NodeProto, SparseTensorProto, TensorProto, helper

from onnxlink.analysis import arithmetic
from onnxlink.analysis.surroundings import Array, Surroundings
from onnxlink.graph import types
from onnxlink.graph.binding import substitute_attributes
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import Versions

_LITERALS = {
    ("value_int", AttributeProto.INT): "int64",
    ("value_ints", AttributeProto.INTS): "int64",
    ("value_float", AttributeProto.FLOAT): "float32",
    ("value_floats", AttributeProto.FLOATS): "float32",
    ("value_string", AttributeProto.STRING): "object",
    ("value_strings", AttributeProto.STRINGS): "object",
}


class FoldingFacts(Surroundings, Protocol):
    """What folding needs to know of the graph that a node is in."""

    versions: Versions

    def shape_of(self, name: str) -> types.Shape | None: ...

    def resolved(self, attribute: AttributeProto) -> AttributeProto | None: ...

    def array_of(self, tensor: TensorProto) -> Array | None: ...


def constant_value(node: NodeProto, known: FoldingFacts) -> Array | None:
    """The value of a Constant node."""
    for written in node.attribute[:]:
        if (attribute := known.resolved(written)) is None:
            continue
        if written.name == "value":
            return known.array_of(attribute.t)
        if written.name == "sparse_value":
            return _dense(attribute.sparse_tensor, known)
        if (values := literal(written.name, attribute)) is not None:
            return values
    return None


def literal(name: str, attribute: AttributeProto) -> Array | None:
    """The value of a Constant's attribute such as `value_ints`, if it is of the type it names."""
    dtype = _LITERALS.get((name, attribute.type))
    return None if dtype is None else np.array(helper.get_attribute_value(attribute), dtype)


def _dense(sparse: SparseTensorProto, known: FoldingFacts) -> Array | None:
    values, indices = known.array_of(sparse.values), known.array_of(sparse.indices)
    if values is None or indices is None:
        return None
    dense = np.full(sparse.dims[:], "" if values.dtype == object else 0, values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def fold(node: NodeProto, known: FoldingFacts) -> Array | None:
    """The node's output, if that is the same in every run."""
    if node.domain or not node.input or "" not in known.versions:
        return None
    if node.op_type == "Identity":
        return known.constant(node.input[0])
    if node.op_type == "CastLike":
        like = known.type_of(node.input[1])
        if like is None:
            return None
        node = helper.make_node("Cast", node.input[:1], node.output, to=like.tensor_type.elem_type)
    is_computed = node.op_type in arithmetic.OPERATORS or node.op_type in ("Shape", "Size")
    if not is_computed or len(node.output) != 1:
        return None
    node = copy_of(node)
    substitute_attributes(node, known.attribute)
    if node.op_type in ("Shape", "Size"):
        return _from_shape(node, known)
    feeds = {}
    for name in filter(None, node.input):
        value = known.constant(name)
        if value is None or value.size > arithmetic.MOST_VALUES or value.dtype.kind not in "biuf":
            return None
        feeds[name] = value
    results = arithmetic.evaluate(node, [feeds.get(name) for name in node.input])
    return None if results is None else results[0]


def _from_shape(node: NodeProto, known: FoldingFacts) -> Array | None:
    if (shape := known.shape_of(node.input[0])) is None:
        return None
    wanted = shape[arithmetic.axes_read(node)]
    sizes = [size for size in wanted if isinstance(size, int)]
    if len(sizes) < len(wanted):
        return None
    return np.array(sizes if node.op_type == "Shape" else math.prod(sizes), np.int64)

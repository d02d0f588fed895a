"""Giving an input or a weight its values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto, helper, numpy_helper

from onnxlink._errors import LinkError
from onnxlink._patterns import select
from onnxlink._report import Edit, Report
from onnxlink.graph import types
from onnxlink.graph.arrays import as_element_type
from onnxlink.graph.constants import SMALL, Array, Tensor, held_tensors, values_of
from onnxlink.graph.edit import remove_initializers, remove_inputs
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.metadata import SHARED_BY
from onnxlink.graph.walk import all_graphs
from onnxlink.passes.edit.fix import Sizes
from onnxlink.passes.redeclare import withdraw_downstream
from onnxlink.passes.weights import stored
from onnxlink.storage.encoding import MAX_MESSAGE_SIZE
from onnxlink.storage.skeleton import Skeleton


def bind_values(
    skeleton: Skeleton, values: Mapping[str, Any], sizes: Sizes, report: Report
) -> dict[str, Array]:
    """Make inputs constants, and replace weights. Returns the arrays, by name."""
    if not values:
        return {}
    graph, inputs = skeleton.proto.graph, feedable_inputs(skeleton.proto)
    weights = Weights(graph)
    bindable = dict.fromkeys([*inputs, *weights.places])
    arrays = {}
    for glob, given in values.items():
        if glob not in bindable and any(glob in node.output for node in graph.node):
            raise LinkError(
                f"{glob!r} is computed, and only an input or a weight can be bound. Make it an "
                f"input first: `onnxlink extract --from {glob}`."
            )
        for name in select(glob, bindable, "input or weight"):
            type_ = inputs[name].type if name in inputs else weights.type_of(name)
            arrays[name] = array = _array_for(name, type_, given)
            if name in inputs:
                sizes.narrow(inputs[name], array.shape)
            what = f"{given}" if np.ndim(given) == 0 else "an array"
            report.edited.append(Edit("bound", f"{name} to {what}: {types.describe(type_)}"))

    added = []
    for name, array in arrays.items():
        type_ = inputs[name].type if name in inputs else weights.type_of(name)
        tensor = _tensor(name, type_.tensor_type.elem_type, array)
        if name not in inputs and isinstance(old := weights.places[name][0][1], TensorProto):
            old.CopyFrom(stored(_described_like(old, tensor), skeleton))
        else:
            added.append((graph if name in inputs else weights.places[name][0][0], tensor))
    remove_inputs(graph, arrays.keys() & inputs.keys())
    for holder, tensor in added:
        if tensor.name not in inputs:  # a sparse weight, which becomes dense
            remove_initializers(holder, {tensor.name})
        holder.initializer.append(stored(tensor, skeleton))
    return arrays


class Weights:
    """The initializers and Constants of a graph and its subgraphs."""

    def __init__(self, graph: GraphProto) -> None:
        self.places: dict[str, list[tuple[GraphProto, Tensor]]] = {}  # by name
        for inner in all_graphs(graph):
            for name, tensor in held_tensors(inner).items():
                self.places.setdefault(name, []).append((inner, tensor))

    def type_of(self, name: str) -> TypeProto:
        (_, tensor), *others = self.places[name]
        if others:
            raise LinkError(
                f"{len(others) + 1} graphs have a weight named {name!r}. To be left with one, "
                "first bind the condition that chooses between them."
            )
        for entry in values_of(tensor).metadata_props:
            if entry.key == SHARED_BY:
                raise LinkError(
                    f"The equal weights {entry.value} are stored once, so binding {name!r} would "
                    "change them all. Bind it in its part first, or link with --no-dedupe."
                )
        return types.type_of_tensor(tensor)


def _array_for(name: str, type_: TypeProto, given: Any) -> Array:
    """A new array of the value's type. A number fills the shape."""
    subject = f"Cannot bind {name!r} ({types.describe(type_)})"
    if not type_.HasField("tensor_type") or not types.is_known(type_):
        raise LinkError(f"{subject}: it is not a tensor.")
    array, shape = (
        as_element_type(given, type_.tensor_type.elem_type, subject),
        types.shape_of(type_),
    )
    if array.ndim == 1 and shape is not None and len(shape) > 1:
        array = _in_shape(array, shape)
    if array.ndim:
        if problem := types.shape_conflict(type_, helper.make_tensor_type_proto(0, array.shape)):
            raise LinkError(f"{subject} to an array of shape {list(array.shape)}: {problem}.")
        return array
    numbers = [size for size in shape or () if isinstance(size, int)]
    if shape is None or len(numbers) < len(shape):
        raise LinkError(
            f"{subject} to a number, since its shape is not fixed. Fix it with --fix or --shape "
            "(fix=, shapes=), or bind an array."
        )
    if np.prod(numbers, dtype=float) * array.itemsize > MAX_MESSAGE_SIZE:
        raise LinkError(f"{subject} to a number: the tensor would exceed 2 GB.")
    return np.full(numbers, array)


def _in_shape(values: Array, shape: types.Shape) -> Array:
    """A flat list fills a fixed shape. With free sizes, it is one row along the last axis."""
    numbers = [size for size in shape if isinstance(size, int)]
    if len(numbers) == len(shape):
        return values.reshape(numbers) if values.size == np.prod(numbers) else values
    return values.reshape([1] * (len(shape) - 1) + [-1]) if values.size else values


def _tensor(name: str, element_type: int, array: Array) -> TensorProto:
    tensor = numpy_helper.from_array(array, name)
    if tensor.data_type == element_type:
        return tensor
    # onnx 1.18 has no numpy types for the narrow floats and integers.
    return helper.make_tensor(name, element_type, array.shape, array.ravel().tolist())


def _described_like(old: TensorProto, tensor: TensorProto) -> TensorProto:
    tensor.name = old.name
    if old.doc_string:
        tensor.doc_string = old.doc_string
    tensor.metadata_props.extend(old.metadata_props)
    return tensor


def withdraw_declarations(skeleton: Skeleton, weights: Mapping[str, Array]) -> None:
    """Withdraw the sizes that the old values of these weights may have decided."""
    if short := [
        name for name, array in weights.items() if array.ndim <= 1 and array.size <= SMALL
    ]:
        withdraw_downstream(skeleton.proto, short, ranks_too=False)

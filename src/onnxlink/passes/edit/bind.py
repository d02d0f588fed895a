"""Giving an input or a weight its values."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto, helper, numpy_helper

from onnxlink._errors import LinkError
from onnxlink._patterns import select
from onnxlink._report import Edit, Report
from onnxlink.graph import types
from onnxlink.graph.constants import SMALL, Array, constant_tensor
from onnxlink.graph.edit import remove_initializers, remove_inputs
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.walk import all_graphs
from onnxlink.passes.declarations import withdraw_downstream
from onnxlink.passes.edit.fix import Sizes
from onnxlink.passes.weights import stored
from onnxlink.storage.encoding import MAX_MESSAGE_SIZE
from onnxlink.storage.skeleton import Skeleton


def bind(
    skeleton: Skeleton, values: Mapping[str, Any], sizes: Sizes, report: Report
) -> dict[str, Array]:
    """Make inputs constants, and replace weights. Returns the arrays, by name."""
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
        if name not in inputs and (old := weights.places[name][0][1]) is not None:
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
        self._graph = graph
        self._sparse_types: dict[str, TypeProto] = {}

    @cached_property
    def places(self) -> dict[str, list[tuple[GraphProto, TensorProto | None]]]:
        """The graphs that hold a weight of each name, with its tensor unless that is sparse."""
        found: dict[str, list[tuple[GraphProto, TensorProto | None]]] = {}
        for graph in all_graphs(self._graph):
            held: dict[str, TensorProto | None] = {t.name: t for t in graph.initializer}
            held |= {n.output[0]: t for n in graph.node if (t := constant_tensor(n)) is not None}
            for sparse in graph.sparse_initializer:
                held[sparse.values.name] = None
                self._sparse_types[sparse.values.name] = types.type_of_tensor(sparse)
            for name, tensor in held.items():
                found.setdefault(name, []).append((graph, tensor))
        return found

    def type_of(self, name: str) -> TypeProto:
        (_, tensor), *others = self.places[name]
        if others:
            raise LinkError(
                f"{len(others) + 1} graphs have a weight named {name!r}. To be left with one, "
                "first bind the condition that chooses between them."
            )
        return self._sparse_types[name] if tensor is None else types.type_of_tensor(tensor)


def _array_for(name: str, type_: TypeProto, given: Any) -> Array:
    """A new array of the value's type. A number fills the shape."""
    subject = f"Cannot bind {name!r} ({types.describe(type_)})"
    if not type_.HasField("tensor_type") or not types.is_known(type_):
        raise LinkError(f"{subject}: it is not a tensor.")
    array, shape = _converted(given, type_.tensor_type.elem_type, subject), types.shape_of(type_)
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


def _converted(given: Any, element_type: int, subject: str) -> Array:
    """Floats may round to a narrower float. Nothing else may change."""
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    try:
        array = np.array(given)
    except ValueError:
        raise LinkError(f"{subject}: its rows differ in length.") from None
    if element_type == TensorProto.STRING:
        if all(isinstance(each, str) for each in array.flat):
            return array.astype(object)
        raise LinkError(f"{subject}: it takes strings.")
    if array.dtype.kind in "OUSMm" or (array.dtype.kind == "c" and dtype.kind != "c"):
        raise LinkError(f"{subject} to {given!r:.40}: it takes a number or an array of numbers.")
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        back = converted.astype(array.dtype)
        if "INT" in TensorProto.DataType.Name(element_type) or element_type == TensorProto.BOOL:
            changed = (back != array) | ((converted < 0) != (array < 0))
        else:
            changed = np.isfinite(array) & ~np.isfinite(converted)
    if changed.any():
        element = types.element_name(element_type)
        raise LinkError(f"{subject}: {element} cannot hold {array[changed].flat[0]}.")
    return converted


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


def withdraw_declarations(
    skeleton: Skeleton, bound: Mapping[str, Array], source: Skeleton
) -> set[str]:
    """Withdraw the sizes that a weight's old values may have decided. Returns the bound weights."""
    weights = bound.keys() - feedable_inputs(source.proto).keys()
    if short := [name for name in weights if bound[name].ndim <= 1 and bound[name].size <= SMALL]:
        withdraw_downstream(skeleton.proto, short, ranks_too=False)
    return weights

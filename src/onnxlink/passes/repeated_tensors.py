"""Stored tensors that share a name, which onnxruntime takes in the main graph alone."""

from __future__ import annotations

from collections import defaultdict

from onnx import GraphProto, NodeProto, TensorProto

from onnxlink._errors import InvalidModelError
from onnxlink.analysis.equal_tensors import are_equal
from onnxlink.graph.constants import Tensor, constant_value, tensor_named, values_of
from onnxlink.graph.edit import remove_at
from onnxlink.storage.skeleton import Skeleton


def define_each_once(skeleton: Skeleton) -> list[str]:
    """Keep the first of equal tensors. A Constant with the name of an input becomes its default.

    Returns the names that were defined more than once.
    """
    graph = skeleton.proto.graph
    moved = _constants_to_defaults(graph)
    constants = {at: held for at, node in enumerate(graph.node) if (held := _held_by(node))}
    by_name: dict[str, list[Tensor]] = defaultdict(list)
    for sparse in graph.sparse_initializer:
        by_name[sparse.values.name].append(sparse)
    extra_initializers, extra_nodes = [], []
    for at, initializer in enumerate(graph.initializer):
        if by_name[initializer.name]:
            extra_initializers.append(at)
        by_name[initializer.name].append(initializer)
    for at, (name, tensor) in constants.items():
        if by_name[name]:
            extra_nodes.append(at)
        by_name[name].append(tensor)
    repeated = [name for name, tensors in by_name.items() if len(tensors) > 1]
    for name in repeated:
        _require_equal(name, by_name[name], skeleton)
    remove_at(graph.initializer, extra_initializers)
    remove_at(graph.node, extra_nodes)
    return sorted({*moved, *repeated})


def _held_by(node: NodeProto) -> tuple[str, Tensor] | None:
    tensor = constant_value(node) if len(node.output) == 1 and node.output[0] else None
    return None if tensor is None else (node.output[0], tensor)


def _constants_to_defaults(graph: GraphProto) -> list[str]:
    inputs, moved = {value.name for value in graph.input}, {}
    for at, node in enumerate(graph.node):
        if (held := _held_by(node)) is None or held[0] not in inputs:
            continue
        moved[at], tensor = held
        if isinstance(tensor, TensorProto):
            graph.initializer.append(tensor_named(moved[at], tensor))
        else:
            values_of(tensor).name = moved[at]
            graph.sparse_initializer.append(tensor)
    remove_at(graph.node, moved)
    return list(moved.values())


def _require_equal(name: str, tensors: list[Tensor], skeleton: Skeleton) -> None:
    """onnxruntime 1.15 reads the last of them, and 1.32 an earlier one if they are large."""
    dense = [tensor for tensor in tensors if isinstance(tensor, TensorProto)]
    # Data that was never loaded can be compared only by its address.
    is_copy = all(tensor == tensors[0] for tensor in tensors)
    if len(dense) < len(tensors) or not (is_copy or are_equal(dense, skeleton)):
        raise InvalidModelError(
            f"Different tensors have the name {name!r}, and runtimes differ on which one counts. "
            "Export the model again, or remove all but one."
        )

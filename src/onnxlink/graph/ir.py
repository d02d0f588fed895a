"""The IR version that a model's types and features call for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto

from onnxlink.fast import nodes_of_each_kind
from onnxlink.graph import types
from onnxlink.graph.calls import display_name, function_id
from onnxlink.graph.imports import FIRST_IR_WITH_CONSTANT_INITIALIZERS, canonical
from onnxlink.graph.walk import (
    all_nodes,
    declarations,
    describe_node,
    initializer_names,
    subgraphs,
    tensors,
    training_graphs,
)

OLDEST_IR = 3  # the first with opset imports
FIRST_IR_WITH_FUNCTIONS = 8

# Element types are numbered in the order of their arrival. This is the last that each version has.
_LAST_ELEMENT = {3: 15, 4: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26, 14: 28}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_ATTRIBUTE_KINDS = {
    AttributeProto.SPARSE_TENSOR: 6,
    AttributeProto.SPARSE_TENSORS: 6,
    AttributeProto.TYPE_PROTO: 8,
    AttributeProto.TYPE_PROTOS: 8,
}


class Need(NamedTuple):
    version: int
    feature: str


def newest_need(model: ModelProto) -> Need:
    """The feature that came last. Metadata does not count, since older readers skip it."""
    return max(_needs(model), key=lambda need: need.version, default=Need(OLDEST_IR, "imports"))


def lowest_version(model: ModelProto) -> int:
    """The lowest IR version at which the model means the same without being changed."""
    has_weights = model.ir_version > OLDEST_IR and initializer_names(model.graph)
    floor = FIRST_IR_WITH_CONSTANT_INITIALIZERS if has_weights else OLDEST_IR
    return max(newest_need(model).version, floor)


def _needs(model: ModelProto) -> Iterator[Need]:
    if model.configuration:
        yield Need(11, f"the device configuration {model.configuration[0].name!r}")
    if model.training_info:
        yield Need(7, "the training_info")
    for function in model.functions:
        name = f"the function {display_name(function_id(function))!r}"
        yield Need(FIRST_IR_WITH_FUNCTIONS, name)
        if function.attribute_proto:
            yield Need(9, f"the attribute default in {name}")
        if function.overload:
            yield Need(10, f"the overload of {name}")
    if model.ir_version > OLDEST_IR:
        weights = set(initializer_names(model.graph))
        for name in (value.name for value in model.graph.input if value.name in weights):
            yield Need(4, f"the default of the input {name!r}")
    yield from _graph_needs(model.graph)
    graph = model.graph
    kinds = GraphProto(node=nodes_of_each_kind(graph))
    holders: list[GraphProto | FunctionProto] = [
        kinds,
        *training_graphs(model),
        *model.functions[:],
    ]
    for owner in holders:
        for node in all_nodes(owner):
            yield from _node_needs(node)
    for holder in (*graph.initializer[:], *graph.sparse_initializer[:], *holders):
        for tensor in tensors(holder):
            yield from _element_needs(tensor.data_type, f"the tensor {tensor.name!r}")


def _graph_needs(graph: GraphProto) -> Iterator[Need]:
    for note in graph.quantization_annotation[:1]:
        yield Need(5, f"the quantization annotation of {note.tensor_name!r}")
    for sparse in graph.sparse_initializer[:1]:
        yield Need(6, f"the sparse initializer {sparse.values.name!r}")
    for value in declarations(graph):
        yield from _type_needs(value.type, repr(value.name))


def _node_needs(node: NodeProto) -> Iterator[Need]:
    if node.device_configurations:
        yield Need(11, f"the device configuration of {describe_node(node)}")
    is_standard = not canonical(node.domain)
    if is_standard and node.op_type == "Optional":
        yield Need(8, f"the optional type of {describe_node(node)}")
    for attribute in node.attribute[:]:
        if version := _ATTRIBUTE_KINDS.get(attribute.type):
            yield Need(version, f"the attribute {attribute.name} of {describe_node(node)}")
            yield from _type_needs(attribute.tp, describe_node(node))
        elif is_standard and attribute.name in _TYPE_ATTRIBUTES:
            yield from _element_needs(attribute.i, describe_node(node))
    for graph in subgraphs(node):
        yield from _graph_needs(graph)
        for name in set(initializer_names(graph)) - {value.name for value in graph.input}:
            yield Need(4, f"the initializer {name!r} in a subgraph")


def _type_needs(type_: TypeProto, owner: str) -> Iterator[Need]:
    kind = type_.WhichOneof("value")
    if kind in ("optional_type", "sparse_tensor_type"):
        yield Need(8, f"the type {types.describe(type_)} of {owner}")
    if (inner := types.content(type_)) is not None:
        yield from _type_needs(inner, owner)
    elif (tensor := types.tensor_part(type_)) is not None:
        yield from _element_needs(tensor.elem_type, owner)


def _element_needs(element: int, owner: str) -> Iterator[Need]:
    if element > _LAST_ELEMENT[OLDEST_IR]:
        known = (version for version, last in _LAST_ELEMENT.items() if element <= last)
        version = next(known, max(_LAST_ELEMENT) + 1)
        yield Need(version, f"the element type {types.element_name(element)} of {owner}")

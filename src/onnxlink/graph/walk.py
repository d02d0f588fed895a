"""Ways through a model: its graphs, nodes, tensors and the names they define and read.

Loops here run over `field[:]`. protobuf ends a plain loop by raising IndexError, which costs
more than a short loop itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import TypeVar

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TrainingInfoProto,
    ValueInfoProto,
)

from onnxlink.fast import NameScan

Item = TypeVar("Item")

_attributes_of = attrgetter("attribute")

_TENSOR = AttributeProto.TENSOR
GRAPH_TYPES = frozenset({AttributeProto.GRAPH, AttributeProto.GRAPHS})
_PLAIN_TYPES = frozenset(
    {
        AttributeProto.INT,
        AttributeProto.INTS,
        AttributeProto.FLOAT,
        AttributeProto.FLOATS,
        AttributeProto.STRING,
        AttributeProto.STRINGS,
    }
)


def attribute_graphs(attribute: AttributeProto) -> list[GraphProto]:
    if attribute.type in _PLAIN_TYPES:
        return []
    return [attribute.g] if attribute.HasField("g") else attribute.graphs[:]


def subgraphs(node: NodeProto) -> list[GraphProto]:
    attributes = node.attribute
    return [g for a in attributes[:] for g in attribute_graphs(a)] if attributes else []


def default_graphs(function: FunctionProto) -> list[GraphProto]:
    return [g for attribute in function.attribute_proto[:] for g in attribute_graphs(attribute)]


def training_graphs(model: ModelProto) -> list[GraphProto]:
    return [
        getattr(info, name)
        for info in model.training_info[:]
        for name in ("initialization", "algorithm")
        if info.HasField(name)
    ]


def root_graphs(model: ModelProto) -> list[GraphProto]:
    return [model.graph, *training_graphs(model)]


def all_nodes(owner: GraphProto | FunctionProto) -> Iterator[NodeProto]:
    """Every node, those of subgraphs included."""
    for node in owner.node:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph)
    if isinstance(owner, FunctionProto):
        for graph in default_graphs(owner):
            yield from all_nodes(graph)


def with_inner_nodes(node: NodeProto) -> list[NodeProto]:
    """`node`, then every node of its subgraphs."""
    return [node, *(inner for graph in subgraphs(node) for inner in all_nodes(graph))]


def owners(model: ModelProto) -> list[GraphProto | FunctionProto]:
    """All that holds nodes and is not itself in a node."""
    return [*root_graphs(model), *model.functions]


def model_nodes(model: ModelProto) -> Iterator[NodeProto]:
    for owner in owners(model):
        yield from all_nodes(owner)


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """`graph`, then every graph inside it."""
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def graphs_inside(nodes: Iterable[NodeProto]) -> list[GraphProto]:
    """The subgraphs of these nodes, at any depth."""
    return [inner for node in nodes for graph in subgraphs(node) for inner in all_graphs(graph)]


def declarations(graph: GraphProto) -> list[ValueInfoProto]:
    return [*graph.value_info[:], *graph.output[:], *graph.input[:]]


def initializer_names(graph: GraphProto) -> list[str]:
    dense = [tensor.name for tensor in graph.initializer[:]]
    return dense + [sparse.values.name for sparse in graph.sparse_initializer[:]]


def defined_names(graph: GraphProto) -> list[str]:
    """The values that `graph` itself defines, in order."""
    names = [value.name for value in graph.input[:]] + initializer_names(graph)
    names += [name for node in graph.node for name in node.output[:]]
    return [name for name in dict.fromkeys(names) if name]


def reads(node: NodeProto) -> list[str]:
    """The values a node needs: its inputs, and what its subgraphs read from outside."""
    names = node.input[:]
    if "" in names:
        names = list(filter(None, names))
    for graph in subgraphs(node):
        names += free_names(graph)
    return names


def used_names(graph: GraphProto) -> list[str]:
    """The values that the nodes and outputs of `graph` need."""
    return [name for node in graph.node for name in reads(node)] + [v.name for v in graph.output[:]]


def free_names(graph: GraphProto) -> list[str]:
    """The values that `graph` reads from the scopes around it."""
    own = set(defined_names(graph))
    return [name for name in dict.fromkeys(used_names(graph)) if name and name not in own]


def tensors(message: object) -> Iterator[TensorProto]:
    """Every tensor in a proto: initializers, attributes and the halves of sparse ones."""
    inner: Iterable[object] = ()
    if isinstance(message, TensorProto):
        yield message
    elif isinstance(message, NodeProto):
        inner = _attribute_contents([message])
    elif isinstance(message, AttributeProto):
        inner = _contents(message)
    elif isinstance(message, GraphProto):
        yield from message.initializer[:]
        inner = [*message.sparse_initializer[:], *_attribute_contents(message.node)]
    elif isinstance(message, FunctionProto):
        inner = [*message.attribute_proto[:], *_attribute_contents(message.node)]
    elif isinstance(message, SparseTensorProto):
        inner = [getattr(message, f) for f in ("values", "indices") if message.HasField(f)]
    elif isinstance(message, TrainingInfoProto):
        inner = [message.initialization, message.algorithm]
    elif isinstance(message, ModelProto):
        inner = [message.graph, *message.functions, *message.training_info]
    for item in inner:
        if isinstance(item, TensorProto):
            yield item
        else:
            yield from tensors(item)


def node_tensors(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    return chain.from_iterable(map(tensors, _attribute_contents(nodes)))


def _attribute_contents(nodes: Iterable[NodeProto]) -> list[object]:
    """The tensors, sparse tensors and graphs in the attributes of `nodes`."""
    return [
        content
        for some in filter(None, map(_attributes_of, nodes))
        for a in some[:]
        if a.type not in _PLAIN_TYPES
        for content in _contents(a)
    ]


def _contents(attribute: AttributeProto) -> list[object]:
    if attribute.type == _TENSOR and attribute.HasField("t"):  # usual, and much quicker
        return [attribute.t]
    single: list[object] = []
    for name in ("t", "g", "sparse_tensor"):
        if attribute.HasField(name):
            single.append(getattr(attribute, name))
    return single or [*attribute.tensors, *attribute.graphs, *attribute.sparse_tensors]


def describe_node(node: NodeProto) -> str:
    if node.name:
        return f"node {node.name!r} ({node.op_type})"
    return f"the {node.op_type} node that makes {next(filter(None, node.output), '')!r}"


def reachable(
    starts: Iterable[Item], next_of: Callable[[Item], Iterable[Item]]
) -> dict[Item, None]:
    """`starts` and all that they lead to, depth first."""
    found: dict[Item, None] = {}
    pending = list(starts)
    while pending:
        if (item := pending.pop()) not in found:
            found[item] = None
            pending += next_of(item)
    return found


def by_name(values: Iterable[ValueInfoProto]) -> dict[str, ValueInfoProto]:
    return {value.name: value for value in values}


def node_count(model: ModelProto) -> int:
    """The nodes of the graph, its subgraphs and the functions."""
    return NameScan(model.graph).node_count + sum(NameScan(f).node_count for f in model.functions)

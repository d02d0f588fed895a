"""Storing the weights of a part once, however many graphs and functions read them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from onnx import FunctionProto, GraphProto, helper

from onnxlink.graph.calls import FunctionId, callee_id
from onnxlink.graph.edit import copy_of, move_initializers, remove_where
from onnxlink.graph.imports import FIRST_OPSET_WITH_INTEGER_CONSTANTS
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import (
    all_graphs,
    all_nodes,
    constant_tensor,
    default_graphs,
    free_names,
    initializer_names,
    subgraphs,
)
from onnxlink.passes.outline.constants import is_small
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import LARGE, nominal_size


@dataclass(frozen=True)
class NewInputs:
    """How the inputs of a function have changed."""

    kept: list[int]
    weights: list[str]


def lift_weights(part: Skeleton) -> None:
    """Make initializers of the main graph of the large Constants, and of the subgraphs' weights."""
    main = part.proto.graph
    names = Names.of_values(main)
    for graph in reversed(list(all_graphs(main))):
        ports = {value.name for value in (*graph.input, *graph.output)}
        held = {
            node.output[0]: t for node in graph.node if (t := constant_tensor(node)) is not None
        }
        held |= {} if graph is main else {tensor.name: tensor for tensor in graph.initializer}
        large = {n: t for n, t in held.items() if n not in ports and nominal_size(t) >= LARGE}
        new = {name: names.fresh(name) for name in large}
        lifted = [copy_of(tensor) for tensor in large.values()]
        Index(graph).remove_values(large)
        rename(graph, new)
        for tensor, name in zip(lifted, new.values(), strict=True):
            tensor.name = name
        main.initializer.extend(lifted)


def update_calls(graph: GraphProto, changes: Mapping[FunctionId, NewInputs]) -> bool:
    """Says if the graph calls one of the changed functions."""
    calls = [node for node in all_nodes(graph) if callee_id(node) in changes] if changes else []
    for call in calls:
        change, given = changes[callee_id(call)], dict(enumerate(call.input))
        call.input[:] = [given.get(position, "") for position in change.kept] + change.weights
    return bool(calls)


def update_inputs(
    function: FunctionProto, body: GraphProto, store: GraphProto, opset: int
) -> NewInputs:
    """Drop the inputs that the body no longer reads. A weight from `store` becomes a new one."""
    read = dict.fromkeys(
        n for graph in (body, *default_graphs(function)) for n in free_names(graph)
    )
    stored = set(initializer_names(store))
    for tensor in store.initializer if opset >= FIRST_OPSET_WITH_INTEGER_CONSTANTS else ():
        if tensor.name in read and is_small(tensor):
            body.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
            stored.remove(tensor.name)
    kept = [position for position, name in enumerate(function.input) if name in read]
    dropped = set(function.input) - read.keys()
    remove_where(body.value_info, lambda value: value.name in dropped)
    weights = [name for name in read if name in stored]
    function.input[:] = [function.input[position] for position in kept] + weights
    return NewInputs(kept, weights)


def settle_weights(graph: GraphProto, store: GraphProto, names: Collection[str]) -> None:
    """Move each of these weights to the innermost graph that holds all its readers."""
    index = Index(graph)
    own = set()
    inward: dict[tuple[int, int], list[str]] = {}  # by the position of a node, and of its subgraph
    for name in names:
        readers = [index.nodes[position] for position in index.readers.get(name, ())]
        if len(readers) == 1 and name not in readers[0].input:
            inner = [at for at, g in enumerate(subgraphs(readers[0])) if name in free_names(g)]
            if len(inner) == 1:
                inward.setdefault((index.readers[name][0], inner[0]), []).append(name)
                continue
        if index.is_read(name):
            own.add(name)
    move_initializers(store, graph, own)
    for (position, at), inner_names in inward.items():
        settle_weights(subgraphs(index.nodes[position])[at], store, inner_names)

"""Passing the weights of a part into the functions that it is put in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnx import FunctionProto, GraphProto, helper

from onnxlink.graph.calls import FunctionId, callee_id
from onnxlink.graph.constants import is_small
from onnxlink.graph.edit import remove_where
from onnxlink.graph.imports import FIRST_OPSET_WITH_INTEGER_CONSTANTS
from onnxlink.graph.walk import all_nodes, default_graphs, free_names, initializer_names


@dataclass(frozen=True)
class NewInputs:
    """How the inputs of a function have changed."""

    kept: list[int]
    weights: list[str]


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

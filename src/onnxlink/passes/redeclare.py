"""Declaring anew the values whose types or sizes a pass has changed."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from onnx import GraphProto, ModelProto, TypeProto, ValueInfoProto

from onnxlink.graph import types
from onnxlink.graph.calls import CallGraph, callee_id
from onnxlink.graph.edit import copy_of
from onnxlink.graph.index import Index
from onnxlink.graph.walk import all_nodes, declarations, subgraphs, with_inner_nodes
from onnxlink.infer import declared
from onnxlink.infer.facts import Facts
from onnxlink.infer.rules import SHAPE_READERS
from onnxlink.passes.stale_shapes import open_declarations
from onnxlink.storage.skeleton import Skeleton


def correct_values(facts: Facts, values: Iterable[ValueInfoProto]) -> None:
    """Let these values of the main graph declare what is known of them."""
    names = declared.input_dimensions(facts.graph)
    for value, known in [(value, facts.known(value.name)) for value in values]:
        declared.correct(value.type, known, names, needs_proof=True)


def redeclare(skeleton: Skeleton, changed: Collection[str], *, everywhere: bool = False) -> Facts:
    """Declare what is known of the values that depend on `changed`, or of all. Returns the facts.

    A number that is not proved goes where the data has changed, and where a Shape may read it.
    """
    main = Facts.of_model(skeleton)
    names, after = declared.input_dimensions(main.graph), main.index.depending_on(changed)
    has_readers = bool(main.context.calls.count(SHAPE_READERS))
    found = []
    for facts in main.with_subgraphs():
        for value in _inner_declarations(facts.graph, facts.is_main):
            is_changed = facts is main and value.name in after
            if is_changed or everywhere or facts is not main:
                is_exposed = has_readers and value.name in facts.index.readers
                found.append((value, facts.known(value.name), is_changed, is_exposed))
    for value, known, is_changed, is_exposed in found:
        declared.correct(value.type, known, names, needs_proof=is_changed)
        if is_exposed:
            wrong = declared.wrong_axes(types.shape_of(value.type), known.shape, needs_proof=True)
            types.forget_axes(value.type, wrong)
    return main


def withdraw_downstream(
    model: ModelProto, changed: Collection[str], *, ranks_too: bool
) -> set[str]:
    """Withdraw the declared sizes of `changed` and all that depends on it. Returns those values."""
    graph, index, calls = model.graph, Index(model.graph), CallGraph(model)
    made = index.depending_on(changed)
    positions = {index.producers[name] for name in made if name in index.producers}
    nodes = [index.nodes[position] for position in positions]
    made -= index.inputs
    values = [value for value in graph.value_info if value.name in made]
    nodes = [each for node in nodes for each in with_inner_nodes(node)]
    for id_ in calls.reachable(map(callee_id, nodes)):
        values += calls.functions[id_].value_info
        nodes += all_nodes(calls.functions[id_])
    for node in nodes:
        values += [value for each in subgraphs(node) for value in open_declarations(node, each)]
    outputs = [value for value in graph.output if value.name in made]
    for value in values + outputs:
        (types.forget_shape if ranks_too else types.forget_sizes)(value.type)
    return {value.name for value in values + outputs}


def _inner_declarations(graph: GraphProto, is_main: bool) -> list[ValueInfoProto]:
    return [*graph.value_info[:], *graph.output[:]] if is_main else declarations(graph)


def corrected_type(facts: Facts, value: ValueInfoProto) -> TypeProto:
    correct_values(facts, [copy := copy_of(value)])
    return copy.type

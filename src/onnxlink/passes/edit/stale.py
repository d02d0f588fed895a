"""Withdrawing the claims about values that an edit may have changed."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from onnxlink.graph import types
from onnxlink.graph.calls import CallGraph, callee_id
from onnxlink.graph.index import Index
from onnxlink.graph.walk import all_nodes, subgraphs, with_inner_nodes

_LOOP_COUNTER_AND_CONDITION = 2


def withdraw_downstream(model: ModelProto, changed: Iterable[str], *, ranks_too: bool) -> set[str]:
    """Withdraw the declared sizes of all that depends on `changed`. Returns those values."""
    graph, index = model.graph, Index(model.graph)
    nodes = [index.nodes[position] for position in index.downstream(changed)]
    made = {name for node in nodes for name in node.output}
    declared = [value for value in (*graph.value_info, *graph.output) if value.name in made]
    nodes = [each for node in nodes for each in with_inner_nodes(node)]
    calls = CallGraph(model)
    for id_ in calls.reachable(map(callee_id, nodes)):
        declared += calls.functions[id_].value_info
        nodes += all_nodes(calls.functions[id_])
    declared += [v for node in nodes for each in subgraphs(node) for v in _claims_in(each, node)]
    for value in declared:
        (types.forget_shape if ranks_too else types.forget_sizes)(value.type)
    return {value.name for value in declared}


def _claims_in(graph: GraphProto, node: NodeProto) -> list[ValueInfoProto]:
    """A runtime reads from a Loop's first declarations how to feed them."""
    kept = _LOOP_COUNTER_AND_CONDITION if node.op_type == "Loop" else 0
    return [*graph.input[kept:], *graph.value_info, *graph.output]

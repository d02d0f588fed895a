"""Which nodes are left without input types when inference fails on another."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from onnx import GraphProto, ModelProto, NodeProto

from onnxlink.analysis.inference import Inferred
from onnxlink.graph import types
from onnxlink.graph.calls import FunctionId, callee_id, function_id
from onnxlink.graph.walk import (
    all_nodes,
    declarations,
    function_graphs,
    initializer_names,
    reads,
    subgraphs,
    with_inner_nodes,
)


def with_typed_inputs(model: ModelProto, stopped: Collection[str]) -> set[str]:
    """The names of the nodes outside functions whose inputs all have types.

    As strict inference sees them: what the `stopped` nodes make has only its declared type.
    """

    def visit(graph: GraphProto, twin: GraphProto, outer: ChainMap[str, bool]) -> Iterator[str]:
        inferred = _typed_values(twin)
        is_typed = outer.new_child({value.name: value.name in inferred for value in graph.input})
        is_typed.update(dict.fromkeys(_typed_values(graph), True))
        for node, twin_node in zip(graph.node, twin.node, strict=True):
            if all(map(is_typed.get, filter(None, node.input))):
                yield node.name
            for inner, inner_twin in zip(subgraphs(node), subgraphs(twin_node), strict=True):
                yield from visit(inner, inner_twin, is_typed)
            if node.name not in stopped:
                is_typed.update(dict.fromkeys(inferred.intersection(node.output), True))

    return set(visit(model.graph, Inferred(model, follow_values=False).graph, ChainMap()))


class Dependents:
    """A snapshot of a model's functions. Every node must have a name of its own."""

    def __init__(self, model: ModelProto) -> None:
        self._readers: dict[str, list[str]] = defaultdict(list)  # of each node's outputs
        self._inside: dict[str, list[str]] = {}  # each node's subgraphs and callee
        self._callers: dict[str, list[str]] = {}  # of the function that each node is in
        members = {function_id(each): _names(all_nodes(each)) for each in model.functions}
        calls: dict[FunctionId, list[str]] = defaultdict(list)
        for function in model.functions:
            self._connect(function.node)
            for graph in function_graphs(function):
                self._connect(graph.node)
            for node in all_nodes(function):
                calls[callee_id(node)].append(node.name)
                self._inside[node.name] = members.get(callee_id(node)) or _inner_names(node)
                self._callers[node.name] = calls[function_id(function)]

    def add(self, failed: str, found: set[str]) -> None:
        """Add the dependents of a failed node to `found`, which holds those of others."""
        pending = list(self._readers.get(failed, ()))
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._readers[name] + self._inside[name]

    def of_removed(self, removed: Collection[str]) -> set[str]:
        """A call returns no types if a node is missing below it, and yet it does not fail."""
        found: set[str] = set()
        pending, seen = list(removed), set()
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                self.add(name, found)
                pending += self._callers.get(name, ())
        return found

    def _connect(self, nodes: Sequence[NodeProto]) -> None:
        """The nodes of one graph. A node reads whatever its subgraphs read from outside."""
        producers = {value: node.name for node in nodes for value in node.output}
        for node in nodes:
            for value in producers.keys() & reads(node):
                self._readers[producers[value]].append(node.name)


def _typed_values(graph: GraphProto) -> set[str]:
    declared = {value.name for value in declarations(graph) if types.is_known(value.type)}
    return declared.union(initializer_names(graph))


def _inner_names(node: NodeProto) -> list[str]:
    return _names(with_inner_nodes(node)[1:])


def _names(nodes: Iterable[NodeProto]) -> list[str]:
    return [node.name for node in nodes]

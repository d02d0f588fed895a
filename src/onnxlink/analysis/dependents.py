"""Which nodes in functions are left without input types when inference fails on another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from onnx import ModelProto, NodeProto

from onnxlink.graph.calls import FunctionId, callee_id, function_id
from onnxlink.graph.walk import all_nodes, function_graphs, reads, with_inner_nodes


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


def _inner_names(node: NodeProto) -> list[str]:
    return _names(with_inner_nodes(node)[1:])


def _names(nodes: Iterable[NodeProto]) -> list[str]:
    return [node.name for node in nodes]

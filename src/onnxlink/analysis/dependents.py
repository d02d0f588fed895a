"""Which nodes in functions are left without input types when inference fails on another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from onnx import ModelProto, NodeProto

from onnxlink.graph.calls import FunctionId, callee_id, function_id
from onnxlink.graph.walk import all_nodes, reads, with_inner_nodes


class Dependents:
    """A snapshot of a model's functions. Every node must have a name of its own."""

    def __init__(self, model: ModelProto) -> None:
        self._readers: dict[str, list[str]] = {}  # of each node's outputs
        self._inside: dict[str, list[str]] = {}  # each node's subgraphs and callee
        self._callers: dict[str, list[str]] = {}  # of the function that each node is in
        bodies = {function_id(f): list(all_nodes(f)) for f in model.functions}
        members = {id_: _names(nodes) for id_, nodes in bodies.items()}
        calls: dict[FunctionId, list[str]] = defaultdict(list)
        for id_, nodes in bodies.items():
            readers = defaultdict(list)
            for node in nodes:
                calls[callee_id(node)].append(node.name)
                for value in reads(node):
                    readers[value].append(node.name)
            for node in nodes:
                self._readers[node.name] = [n for value in node.output for n in readers[value]]
                self._inside[node.name] = members.get(callee_id(node)) or _inner_names(node)
                self._callers[node.name] = calls[id_]

    def add(self, failed: str, found: set[str]) -> None:
        """Add the dependents of a failed node to `found`, which only this class may have filled."""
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


def _inner_names(node: NodeProto) -> list[str]:
    return _names(with_inner_nodes(node)[1:])


def _names(nodes: Iterable[NodeProto]) -> list[str]:
    return [node.name for node in nodes]

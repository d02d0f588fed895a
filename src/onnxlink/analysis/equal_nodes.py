"""Finding the nodes that compute the same thing, by numbering values."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, MutableMapping

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from onnxlink.analysis.equal_tensors import equal_groups
from onnxlink.graph import schemas
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id
from onnxlink.graph.constants import constant_tensor
from onnxlink.graph.imports import versions_of
from onnxlink.graph.walk import all_graphs, all_nodes, attribute_graphs, with_inner_nodes
from onnxlink.storage.skeleton import Skeleton

Numbers = MutableMapping[str, Hashable]  # equal for values that are always equal


def repeated_nodes(skeleton: Skeleton) -> dict[int, int]:
    """For each node of the main graph that repeats an earlier one, the position of the first.

    Constants count by value. Random and unknown operators repeat nothing.
    """
    return _Numbering(skeleton).repeated_nodes()


class _Numbering:
    def __init__(self, skeleton: Skeleton) -> None:
        self._graph = skeleton.proto.graph
        self._versions, self._calls = versions_of(skeleton.proto), CallGraph(skeleton.proto)
        self._repeatable: dict[FunctionId, bool] = {}
        self._numbers: dict[Hashable, int] = {}
        # protobuf gives the same object for a tensor only while that is held.
        self._held: list[TensorProto] = []
        for graph in all_graphs(self._graph):
            self._held += [*graph.initializer, *filter(None, map(constant_tensor, graph.node))]
        self._first_equal = {id(tensor): at for at, tensor in enumerate(self._held)}
        for group in equal_groups(self._held, skeleton):
            self._first_equal.update((id(self._held[at]), group[0]) for at in group)

    def repeated_nodes(self) -> dict[int, int]:
        values = self._start(self._graph, {}, 0)
        first: dict[int, int] = {}
        found = {}
        for position, node in enumerate(self._graph.node):
            number = self._number(node, values, 0)
            if number is not None and first.setdefault(number, position) != position:
                found[position] = first[number]
        return found

    def _start(self, graph: GraphProto, values: Numbers, depth: int) -> Numbers:
        values.update((t.name, ("constant", self._first_equal[id(t)])) for t in graph.initializer)
        values.update((sparse.values.name, object()) for sparse in graph.sparse_initializer)
        values.update((value.name, ("input", depth, at)) for at, value in enumerate(graph.input))
        return values

    def _number(self, node: NodeProto, values: Numbers, depth: int) -> int | None:
        """Number the node's outputs, and the node itself if another could repeat it."""
        outputs = node.output[:]
        if (tensor := constant_tensor(node)) is not None:
            values[outputs[0]] = ("constant", self._first_equal[id(tensor)])
            return None
        if not any(outputs) or not self._is_repeatable(node):
            values.update((name, object()) for name in outputs)
            return None
        key = (
            callee_id(node),
            tuple(values.get(name, name) if name else "" for name in node.input[:]),
            frozenset(self._attribute(each, values, depth) for each in node.attribute[:]),
            tuple(map(bool, outputs)),
        )
        number = self._numbers.setdefault(key, len(self._numbers))
        values.update((name, (number, at)) for at, name in enumerate(outputs))
        return number

    def _attribute(self, attribute: AttributeProto, outer: Numbers, depth: int) -> Hashable:
        if not (graphs := attribute_graphs(attribute)):
            return attribute.SerializeToString()
        results = []
        for graph in graphs:
            values = self._start(graph, ChainMap({}, outer), depth + 1)
            for node in graph.node:
                self._number(node, values, depth + 1)
            results.append(tuple(values.get(value.name, value.name) for value in graph.output))
        return attribute.name, tuple(results)

    def _is_repeatable(self, node: NodeProto) -> bool:
        return all(map(self._is_deterministic, with_inner_nodes(node)))

    def _is_deterministic(self, node: NodeProto) -> bool:
        if node.op_type == "Dropout" and any(node.input[2:]):
            return False  # it may be in training mode
        callee = callee_id(node)
        if callee not in self._repeatable:
            self._repeatable[callee] = False  # for a function that calls itself
            if (function := self._calls.functions.get(callee)) is not None:
                self._repeatable[callee] = all(map(self._is_deterministic, all_nodes(function)))
            elif node.op_type not in schemas.RANDOM_OPERATORS:
                version = self._versions.get(node.domain, 0)
                self._repeatable[callee] = bool(
                    schemas.schema_at(node.domain, node.op_type, version)
                )
        return self._repeatable[callee]

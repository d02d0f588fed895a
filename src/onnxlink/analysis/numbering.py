"""Numbering values by how they are computed, whatever they are called."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, MutableMapping

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from onnxlink.graph.calls import callee_id
from onnxlink.graph.constants import constant_tensor, held_tensors
from onnxlink.graph.walk import attribute_graphs, tensors

Numbers = MutableMapping[str, Hashable]  # equal for values that are computed alike


class Numbering:
    """The numbers of all the graphs that it is given can be compared. They must be sorted."""

    def __init__(
        self,
        content_of: Callable[[TensorProto], Hashable],
        is_repeatable: Callable[[NodeProto], bool] = lambda _: True,
    ) -> None:
        self._content_of, self._is_repeatable = content_of, is_repeatable
        self._numbers: dict[Hashable, int] = {}

    def of_constants(self, graph: GraphProto) -> Numbers:
        held = held_tensors(graph).items()
        return {name: (*map(self._content_of, tensors(each)), *each.dims) for name, each in held}

    def of_values(
        self, graph: GraphProto, given: Numbers, outer: Numbers, depth: int = 0
    ) -> Numbers:
        """`given` has the inputs. The values that `outer` lacks all count as one."""
        own = {**self.of_constants(graph), **given}
        values = ChainMap(own, outer) if outer else own
        for node in graph.node:
            if constant_tensor(node) is None:
                number = self.of_node(node, values, depth)
                own.update((name, (number, at)) for at, name in enumerate(node.output[:]) if name)
        return values

    def of_graph(self, graph: GraphProto, outer: Numbers, depth: int = 0) -> Hashable:
        inputs: Numbers = {value.name: ("input", depth, at) for at, value in enumerate(graph.input)}
        values = self.of_values(graph, inputs, outer, depth + 1)
        return tuple(values.get(value.name) for value in graph.output)

    def of_node(self, node: NodeProto, values: Numbers, depth: int = 0) -> Hashable:
        if not self._is_repeatable(node):
            return object()
        attributes = frozenset(self._of_attribute(a, values, depth) for a in node.attribute[:])
        read = tuple(name and values.get(name) for name in node.input[:])
        key = callee_id(node), read, attributes, *map(bool, node.output[:])
        return self._numbers.setdefault(key, len(self._numbers))

    def _of_attribute(self, attribute: AttributeProto, outer: Numbers, depth: int) -> Hashable:
        if graphs := attribute_graphs(attribute):
            return attribute.name, *(self.of_graph(graph, outer, depth) for graph in graphs)
        if attribute.HasField("t"):
            return attribute.name, self._content_of(attribute.t)
        return attribute.SerializeToString()

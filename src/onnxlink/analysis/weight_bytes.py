"""The weight bytes that some nodes of a main graph need."""

from __future__ import annotations

from collections.abc import Iterable

from onnxlink.analysis.regions import Regions
from onnxlink.graph.calls import FunctionId, callee_id
from onnxlink.graph.walk import tensors, with_inner_nodes
from onnxlink.storage.weights import nominal_size


def bytes_in(proto: object) -> int:
    return sum(map(nominal_size, tensors(proto)))


class Scale:
    """The bytes in each initializer, node and function."""

    def __init__(self, regions: Regions) -> None:
        self.regions, self.index = regions, regions.index
        self.calls = regions.facts.context.calls
        graph = self.index.graph
        self.initializers = {t.name: nominal_size(t) for t in graph.initializer[:]}
        self.initializers |= {s.values.name: bytes_in(s) for s in graph.sparse_initializer[:]}
        self.nodes = [bytes_in(node) if node.attribute else 0 for node in self.index.nodes]
        self.functions = {id_: bytes_in(f) for id_, f in self.calls.functions.items()}

    def weigh(self, positions: Iterable[int]) -> int:
        return Load(self).add(positions).bytes


class Load:
    """A growing set of nodes, with the weights and functions that they need. Each counts once."""

    def __init__(self, scale: Scale) -> None:
        self._scale = scale
        self.bytes = 0
        self.positions: set[int] = set()
        self.initializers: set[str] = set()
        self.functions: set[FunctionId] = set()

    def add(self, positions: Iterable[int], values: Iterable[str] = ()) -> Load:
        """Add nodes, and the weights among `values`."""
        scale = self._scale
        pending = [*positions, *self._add_weights(values)]
        while pending:
            if (position := pending.pop()) not in self.positions:
                self.positions.add(position)
                self.bytes += scale.nodes[position]
                nodes = with_inner_nodes(scale.index.nodes[position]) if scale.functions else ()
                new = (id_ for id_ in map(callee_id, nodes) if id_ not in self.functions)
                called = scale.calls.reachable(new) - self.functions
                self.functions |= called
                self.bytes += sum(scale.functions[id_] for id_ in called)
                pending += self._add_weights(scale.index.reads[position])
        return self

    def _add_weights(self, names: Iterable[str]) -> list[int]:
        """Returns the nodes that make those which are not initializers."""
        scale, makers = self._scale, []
        for name in filter(scale.regions.is_weight, names):
            if name not in scale.initializers:
                makers.append(scale.index.producers[name])
            elif name not in self.initializers:
                self.initializers.add(name)
                self.bytes += scale.initializers[name]
        return makers

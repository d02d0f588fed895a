"""Which value of one model stands for which of another: by name, and else by structure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping

from onnx import NodeProto

from onnxlink.analysis.equal_tensors import Digests
from onnxlink.analysis.numbering import Numbering
from onnxlink.graph.calls import callee_id
from onnxlink.graph.constants import constant_tensor
from onnxlink.graph.index import Index
from onnxlink.origins.artifact import Artifact

# Two exports number their values alike, and mean other things by the numbers.
_LEAST_AGREEMENT = 0.9
_ROUNDS = 3


class Pairing:
    """`pairs` maps values of the main graph of `a` to those of `b`."""

    def __init__(self, a: Artifact, b: Artifact, ends: Mapping[str, str]) -> None:
        """`ends` pairs the inputs and the outputs."""
        self.a, self.b = a, b
        self.first, self.second = Index(a.graph), Index(b.graph)
        self.order = self.first.order()
        self.pairs = dict(ends)
        self._pair_by_name()
        if self.pairs.keys() >= self.first.producers.keys():
            return
        inputs = self.first.inputs.intersection(ends)
        numbering = Numbering(Digests(a.skeleton, b.skeleton).of)
        self._own = numbering.of_values(a.graph, {name: name for name in inputs}, {})
        self._other = numbering.of_values(b.graph, {ends[name]: name for name in inputs}, {})
        alike = {self._other[name]: name for name in self.second.producers}
        for name in self.first.producers:
            if name not in self.pairs and self._own[name] in alike:
                self.pairs[name] = alike[self._own[name]]
        for _ in range(_ROUNDS):
            self._pair_forward()
            self._pair_backward()

    def have_one_operator(self, name: str) -> bool:
        own, other = self.first.producer(name), self.second.producer(self.pairs.get(name, ""))
        return own is not None and other is not None and callee_id(own) == callee_id(other)

    def _pair_by_name(self) -> None:
        shared = self.first.producers.keys() & self.second.producers.keys()
        nodes = [(self.first.producer(name), self.second.producer(name)) for name in shared]
        # A tool that replaces a node keeps the output's name, and makes up new ones on the way.
        new = self.second.producers.keys() - shared
        clashes = sum(
            own.op_type != other.op_type and new.isdisjoint(other.input)
            for own, other in nodes
            if own is not None and other is not None
        )
        if clashes <= max(1, (1 - _LEAST_AGREEMENT) * len(shared)):
            self.pairs = {name: name for name in shared} | self.pairs

    def _pair_forward(self) -> None:
        """Pair the nodes that do the same to paired values, where there is no choice."""
        candidates: dict[Hashable, list[NodeProto]] = defaultdict(list)
        for node in self.second.nodes:
            read = [name for name in node.input if _is_activation(name, self.second)]
            candidates[callee_id(node), *map(self._other.get, read)].append(node)
        for node in (self.first.nodes[position] for position in self.order):
            read = [name for name in node.input if _is_activation(name, self.first)]
            if read and all(name in self.pairs for name in read):
                found = candidates.get((callee_id(node), *map(self._number_in_b, read)), [])
                if len(found) == 1 and not self._has_rival(node, read):
                    self._pair_outputs(node, found[0])

    def _has_rival(self, node: NodeProto, read: list[str]) -> bool:
        """Like the three products of attention, which differ only in their weights."""
        readers = (self.first.nodes[at] for at in self.first.readers[read[0]])
        return any(other.op_type == node.op_type and other is not node for other in readers)

    def _pair_backward(self) -> None:
        """Pair what two paired nodes of one kind read."""
        for node in (self.first.nodes[position] for position in reversed(self.order)):
            name = next(filter(self.have_one_operator, node.output), None)
            other = None if name is None else self.second.producer(self.pairs[name])
            if other is None:
                continue
            self._pair_outputs(node, other)
            # Operands may have changed places, so those that are paired already drop out.
            taken = {self._number_in_b(name) for name in node.input}
            offered = {self._other.get(name) for name in other.input}
            own = [name for name in node.input if self._number_in_b(name) not in offered]
            rest = [name for name in other.input if self._other.get(name) not in taken]
            for name, twin in zip(own, rest, strict=True) if len(own) == len(rest) else ():
                is_like = _is_activation(name, self.first) == _is_activation(twin, self.second)
                is_value = twin in self.second.producers or twin in self.second.inputs
                if name in self.first.producers and is_value and is_like:
                    self._guess(name, twin)

    def _number_in_b(self, name: str) -> Hashable:
        return self._other.get(self.pairs[name]) if name in self.pairs else self._own.get(name)

    def _pair_outputs(self, node: NodeProto, other: NodeProto) -> None:
        for name, twin in zip(node.output, other.output, strict=False):
            if name and twin:
                self._guess(name, twin)

    def _guess(self, name: str, twin: str) -> None:
        """A node that took in its reader gives the reader's value, under that value's name."""
        if self.pairs.get(twin) != twin:
            self.pairs.setdefault(name, twin)


def _is_activation(name: str, index: Index) -> bool:
    node = index.producer(name)
    return name in index.inputs if node is None else constant_tensor(node) is None

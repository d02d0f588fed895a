"""Sets of nodes in one graph, with the typed boundary around them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from onnx import NodeProto

from onnxlink._stack import lazy
from onnxlink.graph.calls import callee_id
from onnxlink.graph.index import Index
from onnxlink.graph.runtime_operators import MICROSOFT
from onnxlink.graph.walk import initializer_names
from onnxlink.infer.facts import Facts
from onnxlink.storage.skeleton import Skeleton

# What these make from weights alone is a weight too: the same numbers in another form.
_WEIGHT_FORMS = frozenset(
    "Constant ConstantOfShape Identity Cast CastLike QuantizeLinear DequantizeLinear Transpose "
    "Reshape Flatten Squeeze Unsqueeze Concat Slice Split".split()
)


@dataclass(frozen=True)
class Region:
    """Some nodes. What they read from outside, in subgraphs too, is in the order of first use."""

    positions: list[int]
    activations: list[str]
    weights: list[str]
    outputs: list[str]  # what is read outside or returned by the graph, in the order it is made


class Regions:
    """The regions of one sorted graph. Each costs time by its own size, not the graph's.

    For a function, pass the facts of its `body_graph`. Its inputs count as activations.
    """

    def __init__(self, facts: Facts, outer: Regions | None = None) -> None:
        self.facts, self.index, self._outer = facts, facts.index, outer

    @classmethod
    def of_main_graph(cls, skeleton: Skeleton) -> Regions:
        """The regions of a sorted copy of the model."""
        copy = skeleton.copy()
        Index(copy.proto.graph).sort()
        return cls(Facts.of_model(copy))

    def of(self, positions: Iterable[int]) -> Region:
        index, inside = self.index, set(positions)
        ordered = sorted(inside)
        read = dict.fromkeys(name for at in ordered for name in index.reads[at])
        inputs = [name for name in read if index.producers.get(name) not in inside]
        outputs = [
            name
            for at in ordered
            for name in index.nodes[at].output[:]
            if name in index.outputs or not inside.issuperset(index.readers.get(name, ()))
        ]
        activations = [name for name in inputs if not self.is_weight(name)]
        return Region(ordered, activations, list(filter(self.is_weight, inputs)), outputs)

    def is_weight(self, name: str) -> bool:
        """True if the value is an initializer or a Constant, or only another form of those."""
        if self._outer is not None and name not in self.index.defined:
            return self._outer.is_weight(name)
        return name in self._weights

    def makes_weights(self, position: int) -> bool:
        return any(name in self._weights for name in self.index.nodes[position].output[:])

    @lazy
    def _weights(self) -> set[str]:
        graph, index = self.facts.graph, self.index
        found = set(initializer_names(graph))
        # An empty default stands for an input that is not given.
        found -= {t.name for t in graph.initializer[:] if 0 in t.dims and t.name in index.inputs}

        def is_weight(name: str) -> bool:
            is_outer = self._outer is not None and name not in index.defined
            return name in found or (is_outer and self.is_weight(name))

        for node, names in zip(index.nodes, index.reads, strict=True):
            if self._only_changes_form(node) and all(map(is_weight, names)):
                found.update(filter(None, node.output))
        return found

    def _only_changes_form(self, node: NodeProto) -> bool:
        if node.op_type not in _WEIGHT_FORMS:
            return False
        id_ = callee_id(node)
        return id_[0] in ("", MICROSOFT) and id_ not in self.facts.context.calls.functions

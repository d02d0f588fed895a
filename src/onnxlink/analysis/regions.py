"""Sets of nodes in one graph, with the typed boundary around them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from onnx import NodeProto, TypeProto, helper

from onnxlink._stack import lazy
from onnxlink.analysis.facts import Context, Facts
from onnxlink.analysis.ranks import past_reshapes
from onnxlink.graph import types
from onnxlink.graph.calls import callee_id
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.index import Index
from onnxlink.graph.walk import initializer_names
from onnxlink.storage.skeleton import Skeleton

# What these make from weights alone is a weight too: the same numbers in another form.
_WEIGHT_FORMS = frozenset(
    "Constant ConstantOfShape Identity Cast CastLike QuantizeLinear DequantizeLinear Transpose "
    "Reshape Flatten Squeeze Unsqueeze Concat Slice Split".split()
)
_RUNTIME_DOMAIN = "com.microsoft"  # it has its own QuantizeLinear and DequantizeLinear


@dataclass(frozen=True)
class Region:
    """Some nodes. What they read from outside, in subgraphs too, is in the order of first use."""

    positions: list[int]
    activations: list[str]
    weights: list[str]
    outputs: list[str]  # what is read outside or returned by the graph, in the order it is made

    @property
    def inputs(self) -> list[str]:
        return self.activations + self.weights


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
        return cls(Context.of(copy).main_facts())

    def inner(self, node: NodeProto, position: int) -> Regions:
        """The regions of `subgraphs(node)[position]`."""
        return Regions(self.facts.inner(node, position), self)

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

    def between(self, inputs: Collection[str], outputs: Iterable[str]) -> Region:
        """The nodes that compute `outputs`, going back no further than `inputs`."""
        return self.of(self.index.upstream(outputs, inputs))

    def is_weight(self, name: str) -> bool:
        """Whether the value is an initializer or a Constant, or only another form of those."""
        if self._outer is not None and name not in self.index.defined:
            return self._outer.is_weight(name)
        return name in self._weights

    def makes_weights(self, position: int) -> bool:
        return any(name in self._weights for name in self.index.nodes[position].output[:])

    def type_of(self, name: str) -> TypeProto | None:
        """The type to declare for a value on a boundary, or None if its element type is unknown.

        The only symbolic sizes in it are those of the model's inputs. Inference numbers the
        symbols that it makes up anew on each run, so they would promise equal sizes by chance.
        """
        known = self.inferred_type(name)
        if known is None or not types.is_known(known):
            element = self.facts.element_type(name)
            return helper.make_tensor_type_proto(element, None) if element else None
        type_ = copy_of(known)
        for dimension in types.dimensions(type_):
            size = types.size_of(dimension)
            types.set_size(
                dimension, size if isinstance(size, int) or size in self._symbols else None
            )
        return type_

    def inferred_type(self, name: str) -> TypeProto | None:
        """What the facts say, with a rank wherever one can be found."""
        known = self.facts.shaped_type_of(name)
        if known is not None and types.shape_of(known) is None:
            return self._past_reshapes.shaped_type_of(name) or known
        return known

    @lazy
    def _past_reshapes(self) -> Facts:
        return past_reshapes(self.facts)

    @lazy
    def _symbols(self) -> set[types.Size]:
        inputs = feedable_inputs(self.facts.context.skeleton.proto).values()
        return {size for value in inputs for size in types.shape_of(value.type) or ()}

    @lazy
    def _weights(self) -> set[str]:
        graph, index = self.facts.graph, self.index
        found = set(initializer_names(graph))
        # An empty default stands for an input that is not given.
        found -= {t.name for t in graph.initializer[:] if 0 in t.dims and t.name in index.inputs}

        def is_weight(name: str) -> bool:
            return name in found or (self._outer is not None and self._is_outer_weight(name))

        for node, names in zip(index.nodes, index.reads, strict=True):
            if self._only_changes_form(node) and all(map(is_weight, names)):
                found.update(filter(None, node.output))
        return found

    def _is_outer_weight(self, name: str) -> bool:
        return name not in self.index.defined and self.is_weight(name)

    def _only_changes_form(self, node: NodeProto) -> bool:
        if node.op_type not in _WEIGHT_FORMS:
            return False
        id_ = callee_id(node)
        return id_[0] in ("", _RUNTIME_DOMAIN) and id_ not in self.facts.context.calls.functions

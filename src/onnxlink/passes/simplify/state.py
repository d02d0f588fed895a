"""What a sweep has learnt of one graph, up to the node at hand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable

from onnx import GraphProto, NodeProto

from onnxlink.graph.rename import rename
from onnxlink.graph.schemas import is_opaque
from onnxlink.graph.walk import (
    defined_names,
    free_names,
    graphs_inside,
    reads,
    subgraphs,
    with_inner_nodes,
)
from onnxlink.infer.sizes import Size
from onnxlink.passes.simplify.evaluate import Computation
from onnxlink.rewrite.guards import is_guard
from onnxlink.rewrite.place import Place


class GraphState:
    """Readers are counted as the rewrites go, so a rule sees at once what has become unread."""

    def __init__(self, place: Place, *, removes_unread: bool) -> None:
        self.facts, index = place.facts, place.facts.index
        self.aliases: dict[str, str] = {}  # values that are gone, and what stands for each
        self.by_number: dict[Hashable, NodeProto] = {}  # the first node that computes each thing
        self.by_sizes: dict[Hashable, str] = {}  # the first tensor that holds these sizes
        self.shapes: dict[Size, str] = {}  # the first output of a Shape that has this size
        self.unstored: dict[str, Computation] = {}  # constants too large to be worth storing
        self.absorbed: set[str] = set()  # the outputs of nodes that gave their name to another
        nested = [node for node in index.nodes if node.attribute and subgraphs(node)]
        # A subgraph that defines a name again would hide the outer value from its readers.
        self.hidden = {name for graph in graphs_inside(nested) for name in defined_names(graph)}
        notes = place.facts.graph.quantization_annotation
        self.fixed = index.outputs | {note.tensor_name for note in notes}  # these keep their names
        self.fixed.update(
            each.value for note in notes for each in note.quant_parameter_tensor_names
        )
        for node in nested:
            if any(map(is_opaque, with_inner_nodes(node))):
                self.fixed.update(name for graph in subgraphs(node) for name in free_names(graph))
        place.kept |= self.fixed
        place.kept.update(
            node.output[0] for node in index.nodes if node.output and is_guard(node.name)
        )
        self.uses = Counter(place.kept)
        self._unread: set[str] = set()  # the outputs of nodes that nothing needs
        for node, read in zip(index.nodes[::-1], index.reads[::-1], strict=True):
            if removes_unread and self._is_unneeded(node):
                self._unread.update(node.output)
            else:
                self.uses.update(read)

    def is_unread(self, node: NodeProto) -> bool:
        return not self._unread.isdisjoint(filter(None, node.output[:]))

    def renamed(self, node: NodeProto) -> NodeProto | None:
        """A copy that reads what stands for the values that are gone, if it read any."""
        new = {name: self.aliases[name] for name in reads(node) if name in self.aliases}
        if not new:
            return None
        rename(alone := GraphProto(node=[node]), new)
        return alone.node[0]

    def alias(self, name: str, other: str) -> None:
        self.aliases[name] = other
        self.add_readers([other])
        self.uses[other] += self.uses.pop(name, 0) - 1

    def add_readers(self, names: Iterable[str]) -> None:
        pending = list(names)
        while pending:
            self.uses[name := pending.pop()] += 1
            if name in self._unread and (node := self.facts.producer(name)) is not None:
                self._unread.difference_update(node.output)
                pending += reads(node)

    def drop_readers(self, names: Iterable[str]) -> None:
        pending = list(names)
        while pending:
            self.uses[name := pending.pop()] -= 1
            node = None if self.uses[name] or name in self._unread else self.facts.producer(name)
            if node is not None and self._is_unneeded(node):
                self._unread.update(node.output)
                pending += reads(node)

    def _is_unneeded(self, node: NodeProto) -> bool:
        """A node without outputs is there for its effect."""
        outputs = node.output[:]
        return any(outputs) and not any(self.uses[name] for name in outputs)

"""The producers, readers and order of one graph, and the edits that depend on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from onnx import GraphProto, NodeProto

from onnxlink._errors import InvalidModelError
from onnxlink._stack import lazy
from onnxlink.graph.edit import remove_at, remove_initializers, remove_where
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import (
    all_nodes,
    defined_names,
    describe_node,
    initializer_names,
    reads,
    subgraphs,
)


class Index:
    """A disposable view of a graph, in which a node is known by its position.

    A node reads its inputs and whatever its subgraphs read from outside. Each map is built on
    first use and dropped by the index's own edits, so an edit takes a whole batch of changes.
    After any other change to the graph, make a new index.
    """

    def __init__(self, graph: GraphProto) -> None:
        self.graph = graph

    @lazy
    def nodes(self) -> list[NodeProto]:
        return self.graph.node[:]

    @lazy
    def reads(self) -> list[list[str]]:
        """The values that each node reads."""
        return list(map(reads, self.nodes))

    @lazy
    def producers(self) -> dict[str, int]:
        found = {name: at for at, node in enumerate(self.nodes) for name in node.output[:]}
        found.pop("", None)
        return found

    @lazy
    def readers(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, names in enumerate(self.reads):
            for name in dict.fromkeys(names):
                found.setdefault(name, []).append(position)
        return found

    @lazy
    def inputs(self) -> set[str]:
        return {value.name for value in self.graph.input[:]}

    @lazy
    def outputs(self) -> set[str]:
        return {value.name for value in self.graph.output[:]}

    @lazy
    def defined(self) -> set[str]:
        return {*self.inputs, *initializer_names(self.graph), *self.producers}

    def effects(self) -> set[int]:
        """The nodes without outputs, which are there for their effect."""
        return {at for at, node in enumerate(self.nodes) if not any(node.output)}

    def producer(self, name: str) -> NodeProto | None:
        position = self.producers.get(name)
        return None if position is None else self.nodes[position]

    def is_read(self, name: str) -> bool:
        """True if a node reads the value or the graph returns it."""
        return name in self.readers or name in self.outputs

    def upstream(self, wanted: Iterable[str], given: Collection[str] = ()) -> set[int]:
        """The nodes that it takes to compute `wanted`, if the values `given` are at hand."""
        found: set[int] = set()
        pending = list(wanted)
        while pending:
            name = pending.pop()
            position = None if name in given else self.producers.get(name)
            if position is not None and position not in found:
                found.add(position)
                pending += self.reads[position]
        return found

    def downstream(self, names: Iterable[str]) -> set[int]:
        """The nodes that depend on any of `names`."""
        found: set[int] = set()
        pending = list(names)
        while pending:
            for position in self.readers.get(pending.pop(), ()):
                if position not in found:
                    found.add(position)
                    pending += self.nodes[position].output[:]
        return found

    def depending_on(self, names: Collection[str]) -> set[str]:
        """`names`, and all the values that depend on them."""
        return {
            *names,
            *(name for at in self.downstream(names) for name in self.nodes[at].output[:]),
        }

    def needed(self, wanted: Iterable[str]) -> set[str]:
        """`wanted`, and the values that are read or made on the way to it."""
        names = set(wanted)
        for position in self.upstream(names):
            names.update(self.reads[position], self.nodes[position].output[:])
        return names

    def order(self) -> list[int]:
        """A topological order that moves nodes only as far as it must."""
        made = self.producers
        try:
            return stable_order([{made[n] for n in names if n in made} for names in self.reads])
        except CycleError as error:
            node = describe_node(self.nodes[error.args[1][0]])
            raise InvalidModelError(f"The nodes form a cycle, and {node} depends on it.") from None

    # Edits

    def sort(self) -> bool:
        """Put the nodes in topological order, at every level. Says if any moved."""
        inner = [Index(graph).sort() for node in self.nodes for graph in subgraphs(node)]
        order = self.order()
        is_sorted = order == list(range(len(order)))
        if not is_sorted:
            self._set_nodes([self.nodes[position] for position in order])
        return any(inner) or not is_sorted

    def splice(self, replacements: Mapping[int, Sequence[NodeProto]]) -> None:
        """Put other nodes, or none, in the places of some."""
        if replacements:
            self._set_nodes(spliced(self.nodes, replacements))

    def prepend(self, nodes: Sequence[NodeProto]) -> None:
        self._set_nodes([*nodes, *self.nodes])

    def replace_values(self, new: Mapping[str, str]) -> None:
        """Let all that read a value read another one, in subgraphs too.

        Producers, declarations and the graph's outputs keep their names. No subgraph may define
        one of the new names.
        """
        for position in {at for name in new for at in self.readers.get(name, ())}:
            node = self.nodes[position]
            outputs, alone = node.output[:], GraphProto(node=[node])
            rename(alone, {name: new[name] for name in self.reads[position] if name in new})
            node.CopyFrom(alone.node[0])
            node.output[:] = outputs
        self._forget()

    def remove_values(self, names: Collection[str]) -> None:
        """Remove these initializers, and the nodes that make nothing but these values."""
        makers = {self.producers[name] for name in names if name in self.producers}
        doomed = {at for at in makers if all(n in names for n in self.nodes[at].output[:] if n)}
        self._remove(doomed, names)

    def remove_weights(self, names: Collection[str]) -> None:
        """As `remove_values` for initializers, which takes no map of producers."""
        self._remove((), names)

    def remove_unread(self, candidates: Iterable[str], kept: Collection[str] = ()) -> set[str]:
        """Remove the candidates that nothing reads, and what only those needed.

        Returns the values of outer graphs that this one no longer reads.
        """
        lost: Counter[str] = Counter()  # how many of its readers a value has lost

        def is_needed(name: str) -> bool:
            is_read = len(self.readers.get(name, ())) > lost[name]
            return is_read or name in self.inputs or name in self.outputs or name in kept

        unread: set[str] = set()
        pending = list(candidates)
        while pending:
            node = self.producer(name := pending.pop())
            made = [name] if node is None else list(filter(None, node.output))
            if name not in unread and not any(map(is_needed, made)):
                unread.update(made)
                read = set() if node is None else set(self.reads[self.producers[name]])
                lost.update(read)
                pending += read
        outer = unread - self.defined
        self.remove_values(unread - outer)
        return outer

    def remove_dead(self, cut_off: Iterable[str] = ()) -> Counter[str]:
        """Remove, at every level, the nodes and initializers that no output needs.

        A node without outputs is there for its effect, so it stays. It goes only if it depends on
        a node that served nothing but `cut_off`, values that used to be outputs. Returns how many
        "nodes" and "initializers" went.
        """
        inner = [Index(graph).remove_dead() for node in self.nodes for graph in subgraphs(node)]
        if any(inner):
            self._forget()
        live = self.upstream(self.outputs)
        if effects := self.effects():
            gone = self.upstream(cut_off) - live
            effects -= self.downstream(name for at in gone for name in self.nodes[at].output[:])
            live |= effects | self.upstream(name for at in effects for name in self.reads[at])
        needed = self.inputs | self.outputs
        for position in live:
            needed.update(self.reads[position], self.nodes[position].output[:])
        parameters = [
            parameter.value
            for note in self.graph.quantization_annotation[:]
            if note.tensor_name in needed
            for parameter in note.quant_parameter_tensor_names
        ]
        live |= self.upstream(parameters)
        unneeded = set(defined_names(self.graph)) - needed - self.needed(parameters)
        return sum(inner, self._remove(set(range(len(self.nodes))) - live, unneeded))

    def _remove(self, positions: Collection[int], names: Collection[str]) -> Counter[str]:
        if not positions and not names:
            return Counter()
        graph = self.graph
        inner = [inside for at in positions for inside in subgraphs(self.nodes[at])]
        count = len(positions) + sum(1 for inside in inner for _ in all_nodes(inside))
        remove_at(graph.node, positions)
        remove_where(graph.value_info, lambda value: value.name in names)
        remove_where(graph.quantization_annotation, lambda note: note.tensor_name in names)
        self._forget()
        return +Counter(nodes=count, initializers=remove_initializers(graph, names))

    def _set_nodes(self, nodes: Sequence[NodeProto]) -> None:
        del self.graph.node[:]
        self.graph.node.extend(nodes)
        self._forget()

    def _forget(self) -> None:
        self.__dict__ = {"graph": self.graph}


def spliced(
    nodes: Sequence[NodeProto], replacements: Mapping[int, Sequence[NodeProto]]
) -> list[NodeProto]:
    return [new for at, node in enumerate(nodes) for new in replacements.get(at, (node,))]


def stable_order(needs: Sequence[Collection[int]]) -> list[int]:
    """The positions, each moved behind those that it needs. It may raise graphlib's CycleError."""
    if all(earlier < position for position, each in enumerate(needs) for earlier in each):
        return list(range(len(needs)))
    sorter, ready, order = TopologicalSorter(dict(enumerate(needs))), list[int](), []
    sorter.prepare()
    while sorter.is_active():
        for position in sorter.get_ready():
            heappush(ready, position)
        order.append(heappop(ready))
        sorter.done(order[-1])
    return order


def prepend(graph: GraphProto, first: GraphProto) -> None:
    """Let the graph start with the nodes of `first`."""
    graph.initializer.extend(first.initializer)
    Index(graph).prepend(first.node)

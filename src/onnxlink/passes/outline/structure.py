"""What a block computes, whatever its names and the order of its nodes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import count

from onnx import GraphProto, NodeProto

from onnxlink.graph.index import Index
from onnxlink.graph.rename import each_local, rename
from onnxlink.graph.types import forget_symbols
from onnxlink.graph.walk import free_names, graphs_inside, reachable, subgraphs, with_inner_nodes
from onnxlink.passes.outline.constants import Constants


@dataclass(frozen=True)
class Structure:
    """Blocks with equal keys have equal nodes at the same places of `order`.

    Each read of an outer value stands for itself, so it does not matter that an exporter let two
    equal weights share a name in one layer only.
    """

    key: Hashable
    order: list[int]


def operands(node: NodeProto) -> list[str]:
    """The inputs, omitted ones too, and then what the subgraphs read from outside."""
    graphs = subgraphs(node)
    captured = dict.fromkeys(name for g in graphs for name in free_names(g)) if graphs else ()
    return [*node.input[:], *captured]


def rewired(
    node: NodeProto, reads: Sequence[str], outputs: Sequence[str], fresh: Callable[[str], str]
) -> NodeProto:
    """A copy with other `operands` and outputs. `fresh` renames what its subgraphs define."""
    alone = GraphProto(node=[node])
    new = dict(zip(operands(node), reads, strict=True)) | dict(
        zip(node.output, outputs, strict=True)
    )
    rename(alone, new, local=each_local(fresh))
    alone.node[0].input[:] = reads[: len(node.input)]
    # A symbolic name in a function would promise equal sizes at every call.
    forget_symbols(alone)
    return alone.node[0]


class Comparer:
    """Numbers all that it has seen, so that keys are short and sort the same way in every graph."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def structure(self, index: Index, constants: Constants, block: Sequence[int]) -> Structure:
        made: dict[str, tuple[int, int]] = {}  # the producer of a value, and which output it is
        kinds: dict[int, int] = {}
        sources: dict[int, list[tuple[int, int]]] = {}
        trees: dict[int, int] = {}  # equal for nodes with equal trees of producers
        for position in block:
            node = index.nodes[position]
            names = operands(node)
            outer = tuple(name in made or self._outer(name, constants) for name in names)
            kinds[position] = self._number((_signature(node), outer))
            sources[position] = [made[name] for name in names if name in made]
            tree = tuple((trees[at], output) for at, output in sources[position])
            trees[position] = self._number((kinds[position], tree))
            made.update((name, (position, i)) for i, name in enumerate(node.output[:]) if name)
        read = {at for pairs in sources.values() for at, _ in pairs}
        ends = sorted((at for at in block if at not in read), key=trees.__getitem__)
        order = reachable(ends, lambda position: [at for at, _ in sources[position]])
        places = {position: number for number, position in enumerate(order)}
        key = tuple(
            (kinds[position], *[(places[at], output) for at, output in sources[position]])
            for position in places
        )
        return Structure(key, list(places))

    def _outer(self, name: str, constants: Constants) -> Hashable:
        if not name:
            return "omitted"
        constant = constants.get(name)
        return None if constant is None or constant.may_be_weight else constant.value

    def _number(self, thing: Hashable) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))


def _signature(node: NodeProto) -> Hashable:
    """All that decides what a node does with its operands."""
    made = tuple(map(bool, node.output[:]))
    identity = node.domain, node.op_type, node.overload, len(node.input), made
    if not node.attribute and not node.device_configurations:
        return identity
    graphs = subgraphs(node)
    if graphs or node.device_configurations or any(a.HasField("t") for a in node.attribute[:]):
        node = _anonymous(node)
    settings = [
        each.SerializeToString() for each in (*node.attribute[:], *node.device_configurations[:])
    ]
    # The order of graphs decides that of the operands.
    written = tuple(settings if graphs else sorted(settings))
    return identity, written


def _anonymous(node: NodeProto) -> NodeProto:
    numbers = map(str, count())
    reads = [name and next(numbers) for name in operands(node)]
    outputs = [name and next(numbers) for name in node.output]
    node = rewired(node, reads, outputs, lambda _: next(numbers))
    inner = with_inner_nodes(node)[1:]
    for named in (*inner, *graphs_inside([node])):
        for field in ("name", "doc_string", "metadata_props"):
            named.ClearField(field)
    for each in (node, *inner):
        for attribute in each.attribute:
            if attribute.HasField("t"):
                attribute.t.ClearField("name")
    return node

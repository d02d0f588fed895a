"""What the values and nodes of the parts are called in the result."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from onnx import NodeProto

from onnxlink.fast import NameScan, nodes_mentioning
from onnxlink.graph.names import Names
from onnxlink.graph.rename import each_local, rename
from onnxlink.linking.parts import WiredPart


class Naming:
    """Inner names are `PART/name`, so that a viewer or a profile shows where a node came from."""

    def __init__(self, interface: Collection[str]) -> None:
        self.values, self.nodes = Names(interface), Names()

    def apply(self, part: WiredPart, bound: Mapping[str, str]) -> dict[str, str]:
        """Rename in place. `bound` has the names that are settled. Returns all the new names."""
        scan = NameScan(part.graph)
        names = dict.fromkeys(filter(None, scan.value_names() + scan.read_names()))
        # A subgraph may define a bound name again, and that value needs a name of its own.
        own = {
            name: self.values.fresh(f"{part.name}/{name}")
            for name in names
            if name not in bound or scan.has_subgraphs
        }

        def node_name(node: NodeProto) -> str:
            return self.nodes.fresh(f"{part.name}/{node.name or node.op_type}")

        new = own | dict(bound)
        rename(part.graph, new, local=each_local(own.__getitem__), node_name=node_name)
        return new


class KeptNaming(Naming):
    """Names stay as they are, as in onnx.compose, unless they clash."""

    def __init__(self, interface: Collection[str], parts: Sequence[WiredPart]) -> None:
        scans = {part.name: NameScan(part.graph) for part in parts}
        self._top = {name: set(c.top_value_names()) for name, c in scans.items()}
        nested = {name: c for name, c in scans.items() if c.has_subgraphs}
        self._nested = {name: set(scan.value_names()) for name, scan in nested.items()}
        self._node_names = {name: scan.node_names() for name, scan in scans.items()}
        self._claimed = set(interface)
        self._any_top = self._claimed.union(*self._top.values())
        self._nodes_seen: set[str] = set()
        self.values = Names(self._any_top)
        self.values.taken.update(*self._nested.values())
        self.nodes = Names(chain.from_iterable(self._node_names.values()))

    def apply(self, part: WiredPart, bound: Mapping[str, str]) -> dict[str, str]:
        top = self._top[part.name]
        free = top - bound.keys()
        clashing = free & self._claimed
        if part.name in self._nested:
            unchanged = free | {name for name, new in bound.items() if name == new}
            clashing |= (self._nested[part.name] - unchanged) & self._any_top
        own = {name: self.values.fresh(name) for name in sorted(clashing - {""})}
        self._claimed |= free
        new = {name: new for name, new in (own | dict(bound)).items() if name != new}

        named = list(filter(None, self._node_names[part.name]))
        are_unique = len(set(named)) == len(named) and self._nodes_seen.isdisjoint(named)
        local = each_local(lambda name: own.get(name, name))
        if not are_unique:
            rename(part.graph, new, local=local, node_name=self._node_name)
        elif new or own:
            rename(part.graph, new, local=local, nodes=nodes_mentioning(part.graph, new | own))
        self._nodes_seen.update(named)
        return new

    def _node_name(self, node: NodeProto) -> str | None:
        name = node.name
        if name and name in self._nodes_seen:
            return self.nodes.fresh(name)
        self._nodes_seen.add(name)
        return None

"""Putting the branch of an If in the place of the If."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from onnx import GraphProto, NodeProto, helper

from onnxlink.graph.edit import copy_of, remove_where
from onnxlink.graph.metadata import pass_on_annotations
from onnxlink.graph.names import Names
from onnxlink.graph.rename import each_local, rename
from onnxlink.graph.walk import all_graphs, defined_names


class Lifter:
    """Lifts branches anywhere in one main graph or function body, keeping their names if it can."""

    def __init__(self, root: GraphProto) -> None:
        self._root = root
        self._originals: dict[str, str] = {}  # by the fresh name
        self._node_names: dict[int, tuple[GraphProto, Names]] = {}

    def branch(self, node: NodeProto, condition: bool, home: GraphProto) -> GraphProto:
        """A copy of the branch that makes the If's outputs, with names that are free in `home`."""
        wanted = "then_branch" if condition else "else_branch"
        graph = copy_of(next(a.g for a in node.attribute if a.name == wanted))
        made = {name for inner in graph.node for name in inner.output}
        outputs: dict[str, str] = {}
        for value, name in zip(graph.output, node.output, strict=False):
            if name and value.name in made and value.name not in outputs:
                outputs[value.name] = name
        # Two branches often use the same names, and so may any other subgraph.
        shared = [n for n in defined_names(graph) if self._definitions[n] > 1 and n not in outputs]
        new = {name: self._fresh(name) for name in shared} | outputs
        taken = set(node.output)
        rename(graph, new, local=each_local(lambda n: self._fresh(n) if n in taken else n))
        for value, name in zip(graph.output, node.output, strict=False):
            if name and value.name != name:
                graph.node.append(helper.make_node("Identity", [value.name], [name]))
        pass_on_annotations(node, graph.node)
        if id(home) not in self._node_names:  # holding the graph keeps its id unique
            self._node_names[id(home)] = home, Names(each.name for each in home.node)
        for inner in graph.node:
            inner.name = inner.name and self._node_names[id(home)][1].fresh(inner.name)
        remove_where(graph.value_info, lambda value: value.name in taken)
        return graph

    def restore_names(self) -> None:
        """Give back the names that clashed only with what is gone by now."""
        if not self._originals:
            return
        defined = set(_definitions_in(self._root))
        restored = {}
        for fresh, original in self._originals.items():
            if fresh in defined and original not in defined:
                restored[fresh] = original
                defined.add(original)
        rename(self._root, restored, local=each_local(lambda name: restored.get(name, name)))

    def _fresh(self, name: str) -> str:
        fresh = self._names.fresh(name)
        self._originals[fresh] = self._originals.get(name, name)
        return fresh

    @cached_property
    def _definitions(self) -> Counter[str]:
        return _definitions_in(self._root)

    @cached_property
    def _names(self) -> Names:
        return Names(Names.of_values(self._root).taken | self._definitions.keys())


def _definitions_in(root: GraphProto) -> Counter[str]:
    return Counter(name for graph in all_graphs(root) for name in defined_names(graph))

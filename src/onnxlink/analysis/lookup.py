"""Finding the values that a user names, and saying what to type when there is none."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase

from onnx import GraphProto, NodeProto

from onnxlink._errors import LinkError, listing
from onnxlink._stack import lazy
from onnxlink.analysis.regions import Regions
from onnxlink.graph.calls import display_name
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.walk import all_graphs, defined_names, describe_node, subgraphs

_MOST_SUGGESTIONS = 3


def matching(glob: str, names: list[str]) -> list[str]:
    return [glob] if glob in names else [name for name in names if fnmatchcase(name, glob)]


def graphs_inside(node: NodeProto) -> Iterator[GraphProto]:
    for graph in subgraphs(node):
        yield from all_graphs(graph)


class Lookup:
    """The values of a main graph."""

    def __init__(self, regions: Regions) -> None:
        self._regions, self._index = regions, regions.index

    @lazy
    def activations(self) -> list[str]:
        return [name for name in self._names if not self._regions.is_weight(name)]

    @lazy
    def weights(self) -> list[str]:
        return list(filter(self._regions.is_weight, self._names))

    def find(self, glob: str) -> list[str]:
        """The value of that name, or else the activations that match, or else the weights."""
        if glob in self._index.defined:
            return [glob]
        return matching(glob, self.activations) or matching(glob, self.weights)

    def require(self, glob: str) -> list[str]:
        if found := self.find(glob):
            return found
        raise LinkError(self.elsewhere(glob) or f"No value matches {glob!r}. {self.advice(glob)}")

    def advice(self, name: str) -> str:
        close = _closest(name, self.activations) + _closest(name, self.weights)
        guess = " or ".join(map(repr, close[:_MOST_SUGGESTIONS]))
        question = f"Did you mean {guess}? " if close else ""
        return f"{question}`onnxlink inspect MODEL --values '*'` lists the values."

    def elsewhere(self, glob: str) -> str | None:
        """What the name is, if it is in the model but is no value of the main graph."""
        for node in self._index.nodes:
            if node.name == glob and any(node.output):
                made = listing(filter(None, node.output))
                return f"{glob!r} is a node, not a value. Name what it makes: {made}."
            inside = [name for graph in graphs_inside(node) for name in defined_names(graph)]
            if found := matching(glob, inside):
                return (
                    f"{found[0]!r} is inside a subgraph of {describe_node(node)}, and only the "
                    f"main graph can be cut. {self._way_out(node)}"
                )
        for id_, function in self._regions.facts.context.calls.functions.items():
            if found := matching(glob, [name for n in function.node for name in n.output if name]):
                return (
                    f"{found[0]!r} is inside the function {display_name(id_)!r}, and only the main "
                    "graph can be cut. Run `onnxlink inline` first, and list the names that the "
                    "values then have with `onnxlink inspect MODEL --values '*'`."
                )
        return None

    def _way_out(self, node: NodeProto) -> str:
        around = f"at what the node makes: {listing(filter(None, node.output))}."
        if node.op_type != "If":
            return f"Cut {around}"
        needed = self._index.needed(node.input[:1])
        inputs = feedable_inputs(self._regions.facts.context.skeleton.proto)
        flags = "".join(f" --bind {name}=VALUE" for name in inputs if name in needed)
        return (
            f"Binding the condition lifts the branch out: `onnxlink edit{flags or ' --bind'}`. "
            f"Or cut {around}"
        )

    @lazy
    def _names(self) -> list[str]:
        return defined_names(self._index.graph)


def _closest(name: str, known: list[str]) -> list[str]:
    """Names that are spelt alike, or else those that hold `name`: exporters' names are long."""
    close = get_close_matches(name, known, n=_MOST_SUGGESTIONS)
    return close or [other for other in known if name.strip("*") in other][:_MOST_SUGGESTIONS]

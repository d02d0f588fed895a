"""Finding the values that a user names, and saying what to type when there is none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import NodeProto

from onnxlink._errors import MOST_SUGGESTIONS, LinkError, closest, listing, suggestion
from onnxlink._patterns import captures, matching
from onnxlink._stack import lazy
from onnxlink.analysis.regions import Regions
from onnxlink.graph.calls import display_name
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.walk import defined_names, describe_node, graphs_inside
from onnxlink.storage.skeleton import Skeleton


def captured_values(
    skeleton: Skeleton, patterns: Iterable[str]
) -> Iterator[tuple[str, tuple[str, ...], str]]:
    """For each match in the main graph: the pattern, what its stars stand for, and the value."""
    names = dict.fromkeys(defined_names(skeleton.proto.graph))
    for pattern in patterns:
        try:
            found = captures(pattern, names, "value")
        except LinkError:
            raise Lookup(Regions.of_main_graph(skeleton)).not_found(pattern) from None
        yield from ((pattern, stars, name) for stars, name in found.items())


class Lookup:
    """The values of a main graph."""

    def __init__(self, regions: Regions) -> None:
        self._regions, self._index = regions, regions.index
        self._names = defined_names(regions.index.graph)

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
        raise self.not_found(glob)

    def not_found(self, glob: str) -> LinkError:
        return LinkError(self.elsewhere(glob) or f"No value matches {glob!r}. {self.advice(glob)}")

    def advice(self, name: str) -> str:
        close = _similar(name, self.activations) + _similar(name, self.weights)
        guess = " or ".join(map(repr, close[:MOST_SUGGESTIONS]))
        offer = f"Did you mean {guess}?" if close else suggestion(name, self.activations)
        return f"{offer} `onnxlink inspect MODEL --values '*'` lists the values."

    def elsewhere(self, glob: str) -> str | None:
        """What the name is, if it is in the model but is no value of the main graph."""
        for node in self._index.nodes:
            if glob and node.name == glob and any(node.output):
                made = listing(filter(None, node.output))
                return f"{glob!r} is a node, not a value. Name what it makes: {made}."
            inside = [name for graph in graphs_inside([node]) for name in defined_names(graph)]
            if found := matching(glob, inside):
                return (
                    f"{found[0]!r} is inside a subgraph of {describe_node(node)}, and only the "
                    f"main graph's values can be used. {self._way_out(node)}"
                )
        for id_, function in self._regions.facts.context.calls.functions.items():
            if found := matching(glob, [name for n in function.node for name in n.output if name]):
                return (
                    f"{found[0]!r} is inside the function {display_name(id_)!r}, and only the main "
                    "graph's values can be used. Run `onnxlink inline` first, and list the names "
                    "that the values then have with `onnxlink inspect MODEL --values '*'`."
                )
        return None

    def _way_out(self, node: NodeProto) -> str:
        around = f"what the node makes: {listing(filter(None, node.output))}."
        if node.op_type != "If":
            return f"Name {around}"
        needed = self._index.needed(node.input[:1])
        inputs = feedable_inputs(self._regions.facts.context.skeleton.proto)
        flags = "".join(f" --bind {name}=VALUE" for name in inputs if name in needed)
        return (
            f"Binding the condition lifts the branch out: `onnxlink edit{flags or ' --bind'}`. "
            f"Or name {around}"
        )


def _similar(name: str, known: list[str]) -> list[str]:
    """Names that are spelt alike, or else those that hold `name`: exporters' names are long."""
    close = closest(name, known)
    return close or [other for other in known if name.strip("*") in other][:MOST_SUGGESTIONS]

"""Forcing two models into a branch that no draw reaches, by negating its condition in both."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from onnx import NodeProto

from onnxlink.analysis.equal_tensors import Digests
from onnxlink.analysis.numbering import Numbering
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.walk import all_graphs, all_nodes, subgraphs
from onnxlink.infer import control
from onnxlink.linking.control.switch import switch_name
from onnxlink.origins.artifact import Artifact
from onnxlink.storage.skeleton import Skeleton
from onnxlink.verifying.flat import flat
from onnxlink.verifying.tracing import Control, controls_of


@dataclass(frozen=True)
class Forcing:
    """The Ifs that take the other branch."""

    switches: frozenset[str] = frozenset()  # those that `switch` wrote, by their conditions
    outputs: frozenset[str] = frozenset()  # others, by their first outputs

    def __or__(self, other: Forcing) -> Forcing:
        return Forcing(self.switches | other.switches, self.outputs | other.outputs)

    def selects(self, node: NodeProto) -> bool:
        if not control.branches(node):
            return False
        endings = tuple(f"/{switch_name(condition)}" for condition in self.switches)
        return f"/{node.name}".endswith(endings) or not self.outputs.isdisjoint(node.output[:1])

    def applied_to(self, model: Artifact) -> Skeleton | None:
        """A changed copy, if the model has any of these Ifs."""
        if self == Forcing() or not any(map(self.selects, all_nodes(flat(model).proto.graph))):
            return None
        skeleton = flat(model).copy()
        names = Names.of_values(skeleton.proto.graph)
        for graph in list(all_graphs(skeleton.proto.graph)):
            for node in [node for node in graph.node if self.selects(node)]:
                negation = graph.node.add(
                    op_type="Not", input=node.input, output=[names.fresh("not")]
                )
                node.input[0] = negation.output[0]
        Index(skeleton.proto.graph).sort()
        return skeleton


class Counterpart(NamedTuple):
    """What the second of two models has for an If or a Loop of the first."""

    unlike: set[str]  # the branches that are not written alike, or "" for a loop's body
    forcing: Forcing | None


def counterparts(a: Artifact, b: Artifact) -> list[Counterpart]:
    """For each of `controls_of(a)`. There are none unless the models have as many."""
    own, other = controls_of(a), controls_of(b)
    if len(own) != len(other):
        return []
    names = [["".join(each.node.output[:1]) for each in side] for side in (own, other)]
    are_distinct = all(len(set(side)) == len(side) for side in names)
    if are_distinct and set(names[0]) == set(names[1]):
        other = list(map(dict(zip(names[1], other, strict=True)).__getitem__, names[0]))
    numbering = Numbering(Digests(a.skeleton, b.skeleton).of)
    constants = [numbering.of_constants(flat(model).proto.graph) for model in (a, b)]

    def numbered(each: Control, side: int) -> dict[str, Hashable]:
        graphs = zip(each.branches or [""], subgraphs(each.node), strict=True)
        return {branch: numbering.of_graph(inner, constants[side]) for branch, inner in graphs}

    found = []
    for one, twin in zip(own, other, strict=True):
        first, second = numbered(one, 0), numbered(twin, 1)
        outputs = frozenset([*one.node.output[:1], *twin.node.output[:1]])
        # The two names must select these two Ifs, and no other.
        is_clear = all(sum(name in outputs for name in side) == 1 for side in names)
        forcing = Forcing(outputs=outputs) if is_clear and one.branches and twin.branches else None
        found.append(
            Counterpart({part for part in first if first[part] != second.get(part)}, forcing)
        )
    return found

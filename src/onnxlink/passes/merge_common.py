"""Computing once what several nodes compute alike."""

from __future__ import annotations

from onnx import NodeProto, helper

from onnxlink._report import Report
from onnxlink._text import counted
from onnxlink.analysis.equal_nodes import repeated_nodes
from onnxlink.graph.index import Index
from onnxlink.graph.walk import defined_names, graphs_inside
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import stub_key

_SHARE_WORTH_A_NOTE = 0.05


def merge_common(skeleton: Skeleton) -> tuple[Report, dict[str, str]]:
    """Returns also, for each value that is gone, the one that stands for it."""
    graph = skeleton.proto.graph
    index = Index(graph)
    # A subgraph that defines a name again would hide the first node's value from its readers.
    hidden = {name for inner in graphs_inside(index.nodes) for name in defined_names(inner)}
    replaced: dict[str, str] = {}
    remains: dict[int, list[NodeProto]] = {}
    for position, first in repeated_nodes(skeleton).items():
        pairs = dict(zip(index.nodes[position].output, index.nodes[first].output, strict=True))
        pairs.pop("", None)
        if hidden.isdisjoint(pairs.values()):
            replaced |= pairs
            remains[position] = [
                helper.make_node("Identity", [new], [old])
                for old, new in pairs.items()
                if old in index.outputs
            ]
    if not remains:
        return Report(notes=["no part computes what another does, so nothing was merged"]), {}
    once_read = [name for position in remains for name in index.reads[position]]
    index.splice(remains)
    index.replace_values(replaced)
    gone = {old: new for old, new in replaced.items() if old not in index.outputs}
    index.remove_values(gone)
    index.remove_unread(once_read)
    return Report(notes=[f"merged {counted(len(remains), 'node')} that repeated others"]), gone


def advice_on_merging(skeleton: Skeleton) -> Report:
    """A note, if parts repeat enough of each other's work. Nodes are named `PART/...`."""
    index = Index(skeleton.proto.graph)
    parts = [node.name.partition("/")[0] for node in index.nodes]
    repeats = {at for at, first in repeated_nodes(skeleton).items() if parts[at] != parts[first]}
    repeats &= index.downstream(index.inputs) if repeats else set()
    weights = {tensor.name for tensor in index.graph.initializer[:] if stub_key(tensor)}
    reads_a_weight = any(not weights.isdisjoint(index.reads[at]) for at in repeats)
    if not reads_a_weight and len(repeats) <= _SHARE_WORTH_A_NOTE * len(parts):
        return Report()
    count = counted(len(repeats), "node")
    return Report(notes=[f"the parts have {count} in common; --merge-common computes those once"])

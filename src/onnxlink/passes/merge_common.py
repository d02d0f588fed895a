"""Computing once what several nodes compute alike."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from onnx import ModelProto, NodeProto, helper

from onnxlink._report import Report
from onnxlink._text import counted
from onnxlink.analysis.equal_tensors import equal_groups
from onnxlink.analysis.numbering import Numbering
from onnxlink.graph import schemas
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id
from onnxlink.graph.constants import constant_tensor
from onnxlink.graph.imports import versions_of
from onnxlink.graph.index import Index
from onnxlink.graph.walk import all_nodes, defined_names, graphs_inside, tensors, with_inner_nodes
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
    for position, first in _repeated_nodes(skeleton).items():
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
    repeats = {at for at, first in _repeated_nodes(skeleton).items() if parts[at] != parts[first]}
    repeats &= index.downstream(index.inputs) if repeats else set()
    weights = {tensor.name for tensor in index.graph.initializer[:] if stub_key(tensor)}
    reads_a_weight = any(not weights.isdisjoint(index.reads[at]) for at in repeats)
    if not reads_a_weight and len(repeats) <= _SHARE_WORTH_A_NOTE * len(parts):
        return Report()
    count = counted(len(repeats), "node")
    return Report(notes=[f"the parts have {count} in common; --merge-common computes those once"])


def _repeated_nodes(skeleton: Skeleton) -> dict[int, int]:
    """For each node of the main graph that repeats an earlier one, the position of the first."""
    graph = skeleton.proto.graph
    held = list(tensors(graph))  # protobuf gives the same object for a tensor only while it is held
    contents = {id(tensor): at for at, tensor in enumerate(held)}
    for group in equal_groups(held, skeleton):
        contents.update((id(held[at]), group[0]) for at in group)
    numbering = Numbering(lambda tensor: contents[id(tensor)], _repeatability(skeleton.proto))
    values = numbering.of_values(graph, {value.name: value.name for value in graph.input}, {})
    first: dict[Hashable, int] = {}
    found = {}
    for position, node in enumerate(graph.node):
        if any(node.output) and constant_tensor(node) is None:
            found[position] = first.setdefault(values[next(filter(None, node.output))], position)
    return {position: at for position, at in found.items() if at != position}


def _repeatability(model: ModelProto) -> Callable[[NodeProto], bool]:
    """Random and unknown operators repeat nothing, nor does a node with one inside."""
    calls, versions, answers = CallGraph(model), versions_of(model), dict[FunctionId, bool]()

    def is_deterministic(node: NodeProto) -> bool:
        if callee_id(node) in answers:
            return answers[callee_id(node)]
        may_train = node.op_type == "Dropout" and any(node.input[2:])
        schema = schemas.schema_at(node.domain, node.op_type, versions.get(node.domain, 0))
        return schema is not None and not may_train and node.op_type not in schemas.RANDOM_OPERATORS

    for id_ in calls.callees_first:
        answers[id_] = all(map(is_deterministic, all_nodes(calls.functions[id_])))
    return lambda node: all(map(is_deterministic, with_inner_nodes(node)))

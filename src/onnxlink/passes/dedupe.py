"""Storing equal weights once, in the innermost graph that holds all their readers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from onnx import GraphProto, TensorProto

from onnxlink._report import Report
from onnxlink.analysis.equal_tensors import equal_groups
from onnxlink.graph.constants import held_tensors, is_constant, is_small, tensor_named
from onnxlink.graph.edit import remove_initializers, remove_where
from onnxlink.graph.metadata import note_sharing
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.schemas import is_opaque
from onnxlink.graph.walk import (
    all_graphs,
    all_nodes,
    defined_names,
    graphs_inside,
    initializer_names,
)
from onnxlink.passes.weights import settle_weights
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import nominal_size


class _Holder(NamedTuple):
    level: int  # of its graph, among all
    name: str
    tensor: TensorProto
    is_initializer: bool


def store_once(skeleton: Skeleton) -> Report:
    report, main = Report(), skeleton.proto.graph
    graphs = list(all_graphs(main))
    opaque = graphs_inside(filter(is_opaque, all_nodes(main))) if len(graphs) > 1 else []
    untouched = set(map(id, opaque))
    holders = [
        holder
        for level, graph in enumerate(graphs)
        if id(graph) not in untouched
        for holder in _holders(level, graph)
    ]
    if not (groups := list(_groups(holders, skeleton))):
        return report
    names, moving = Names.of_values(main), GraphProto()
    definitions = Counter(name for graph in graphs for name in defined_names(graph))
    replaced: dict[int, dict[str, str]] = defaultdict(dict)
    for members in groups:
        keeper = min(members, key=lambda member: (member.level, not member.is_initializer))
        # Another graph's value of the same name would hide the shared weight.
        name = names.fresh(keeper.name) if definitions[keeper.name] > 1 else keeper.name
        is_home = not keeper.level or all(member.level == keeper.level for member in members)
        stays = is_home and keeper.is_initializer and name == keeper.name
        note_sharing(keeper.tensor, (member.name for member in members))
        if not stays:
            moving.initializer.append(tensor_named(name, keeper.tensor))
        for member in members:
            if member is not keeper or not stays:
                replaced[member.level][member.name] = name
        report.equal_weights += len(members) - 1
        report.bytes_saved += (len(members) - 1) * nominal_size(keeper.tensor)
    # From the inside out, so that a graph's own names still hide those of the graphs around it.
    for level in sorted(replaced, reverse=True):
        _replace(graphs[level], replaced[level])
    if moving.initializer:
        settle_weights(main, moving, initializer_names(moving))
    return report


def _holders(level: int, graph: GraphProto) -> Iterator[_Holder]:
    # An input's initializer is only its default, and outputs and annotated values need their names.
    fixed = {value.name for value in (*graph.input, *graph.output)}
    fixed.update(note.tensor_name for note in graph.quantization_annotation)
    stored = set(initializer_names(graph))
    for name, tensor in held_tensors(graph).items():
        if not isinstance(tensor, TensorProto) or name in fixed:
            continue
        if name in stored or not is_small(tensor):
            yield _Holder(level, name, tensor, name in stored)


def _groups(holders: list[_Holder], skeleton: Skeleton) -> Iterator[list[_Holder]]:
    for positions in equal_groups([holder.tensor for holder in holders], skeleton):
        members = [holders[position] for position in positions]
        if not is_small(members[0].tensor):
            yield members
            continue
        # Inference and fusions look for these in their readers' own graph.
        by_level: dict[int, list[_Holder]] = {}
        for member in members:
            by_level.setdefault(member.level, []).append(member)
        yield from (group for group in by_level.values() if len(group) > 1)


def _replace(graph: GraphProto, new: dict[str, str]) -> None:
    remove_initializers(graph, new)
    remove_where(graph.node, lambda node: is_constant(node) and any(n in new for n in node.output))
    remove_where(graph.value_info, lambda value: value.name in new)
    rename(graph, new)

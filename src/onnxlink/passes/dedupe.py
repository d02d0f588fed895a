"""Storing equal weights once, in the innermost graph that holds all their readers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx import GraphProto, TensorProto

from onnxlink._report import Report
from onnxlink.analysis.equal_tensors import equal_groups
from onnxlink.graph.constants import constant_tensor, is_small
from onnxlink.graph.edit import copy_of, remove_initializers, remove_where
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import defined_names, subgraphs
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import nominal_size


@dataclass(eq=False)
class _Nest:
    """A graph, and the changes that it is due."""

    graph: GraphProto
    around: tuple[_Nest, ...]  # from the main graph inwards
    replaced: dict[str, str] = field(default_factory=dict)
    gained: list[TensorProto] = field(default_factory=list)


@dataclass
class _Holder:
    level: _Nest
    name: str
    tensor: TensorProto
    is_initializer: bool


def store_once(skeleton: Skeleton) -> Report:
    report = Report()
    levels = list(_levels(skeleton.proto.graph, ()))
    groups = list(_groups([holder for level in levels for holder in _holders(level)], skeleton))
    if not groups:
        return report
    names = Names.of_values(skeleton.proto.graph)
    definitions = Counter(name for level in levels for name in defined_names(level.graph))
    for members in groups:
        home = _innermost_around(members)
        at_home = [member for member in members if member.level is home and member.is_initializer]
        keeper = (at_home or members)[0]
        # Another graph's value of the same name would hide the shared weight.
        name = names.fresh(keeper.name) if definitions[keeper.name] > 1 else keeper.name
        stays = bool(at_home) and name == keeper.name
        if not stays:
            home.gained.append(copy_of(keeper.tensor))
            home.gained[-1].name = name
        for member in members:
            if member is not keeper or not stays:
                member.level.replaced[member.name] = name
        report.equal_weights += len(members) - 1
        report.bytes_saved += (len(members) - 1) * nominal_size(keeper.tensor)
    # From the inside out, so that a graph's own names still hide those of the graphs around it.
    for level in reversed(levels):
        if level.replaced:
            _replace(level.graph, level.replaced)
        level.graph.initializer.extend(level.gained)
    return report


def _levels(graph: GraphProto, around: tuple[_Nest, ...]) -> Iterator[_Nest]:
    yield (level := _Nest(graph, around))
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _levels(inner, (*around, level))


def _holders(level: _Nest) -> list[_Holder]:
    graph = level.graph
    # An input's initializer is only its default, and outputs and annotated values need their names.
    fixed = {value.name for value in (*graph.input, *graph.output)}
    fixed.update(note.tensor_name for note in graph.quantization_annotation)
    found = [_Holder(level, tensor.name, tensor, True) for tensor in graph.initializer[:]]
    for node in graph.node:
        if (tensor := constant_tensor(node)) is not None and not is_small(tensor):
            found.append(_Holder(level, node.output[0], tensor, False))
    return [holder for holder in found if holder.name not in fixed]


def _groups(holders: list[_Holder], skeleton: Skeleton) -> Iterator[list[_Holder]]:
    for positions in equal_groups([holder.tensor for holder in holders], skeleton):
        members = [holders[position] for position in positions]
        if not is_small(members[0].tensor):
            yield members
            continue
        # Inference and fusions look for these in their readers' own graph.
        by_level: dict[_Nest, list[_Holder]] = {}
        for member in members:
            by_level.setdefault(member.level, []).append(member)
        yield from (group for group in by_level.values() if len(group) > 1)


def _innermost_around(members: list[_Holder]) -> _Nest:
    paths = [(*member.level.around, member.level) for member in members]
    shared = [level for at, level in enumerate(paths[0]) if all(level in p[at:] for p in paths)]
    return shared[-1]


def _replace(graph: GraphProto, new: dict[str, str]) -> None:
    remove_initializers(graph, new)
    remove_where(graph.node, lambda node: node.op_type == "Constant" and node.output[0] in new)
    remove_where(graph.value_info, lambda value: value.name in new)
    rename(graph, new)

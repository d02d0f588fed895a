"""Storing equal weights once, in the main graph, where every subgraph can read them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from onnx import GraphProto, TensorProto

from onnxlink._report import Report
from onnxlink.analysis.equality import equal_groups
from onnxlink.graph.edit import remove_initializers, remove_where
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import all_graphs, constant_tensor, defined_names
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import nominal_size

_SHAPE_TYPES = (TensorProto.INT64, TensorProto.INT32)
_LONGEST_SHAPE = 128  # bytes


@dataclass
class _Holder:
    graph: int  # its position in all_graphs
    name: str
    tensor: TensorProto
    is_main_initializer: bool


def store_once(skeleton: Skeleton, report: Report) -> None:
    main = skeleton.proto.graph
    graphs = list(all_graphs(main))
    holders = [h for position, graph in enumerate(graphs) for h in _holders(graph, position)]
    groups = equal_groups([holder.tensor for holder in holders], skeleton)
    if not groups:
        return
    names = Names.of_values(main)
    inner_names = {name for graph in graphs[1:] for name in defined_names(graph)}
    replaced: list[dict[str, str]] = [{} for _ in graphs]
    gained = []
    for group in groups:
        members = [holders[position] for position in group]
        keeper = next((member for member in members if member.is_main_initializer), members[0])
        # A name that a subgraph defines would hide the shared weight there.
        name = names.fresh(keeper.name) if keeper.name in inner_names else keeper.name
        stays = keeper.is_main_initializer and name == keeper.name
        if not stays:
            gained.append(TensorProto())
            gained[-1].CopyFrom(keeper.tensor)
            gained[-1].name = name
        for member in members:
            if member is not keeper or not stays:
                replaced[member.graph][member.name] = name
        report.equal_weights += len(members) - 1
        report.bytes_saved += (len(members) - 1) * nominal_size(keeper.tensor)
    # From the inside out, so that a graph's own names still hide those of the graphs around it.
    for graph, new in reversed(list(zip(graphs, replaced, strict=True))):
        if new:
            _replace(graph, new)
    main.initializer.extend(gained)


def _replace(graph: GraphProto, new: dict[str, str]) -> None:
    remove_initializers(graph, new)
    remove_where(graph.node, lambda node: node.op_type == "Constant" and node.output[0] in new)
    remove_where(graph.value_info, lambda value: value.name in new)
    rename(graph, new)


def _holders(graph: GraphProto, position: int) -> Iterator[_Holder]:
    # An input's initializer is only its default, and outputs and annotated values need their names.
    fixed = {value.name for value in (*graph.input, *graph.output)}
    fixed.update(note.tensor_name for note in graph.quantization_annotation)
    found = [_Holder(position, t.name, t, position == 0) for t in graph.initializer[:]]
    for node in graph.node:
        if (tensor := constant_tensor(node)) is not None:
            found.append(_Holder(position, node.output[0], tensor, False))
    for holder in found:
        if holder.name not in fixed and (holder.is_main_initializer or _is_weight(holder.tensor)):
            yield holder


def _is_weight(tensor: TensorProto) -> bool:
    """Scalars, axes and shapes stay beside their readers, where inference and fusions look."""
    is_shape = tensor.data_type in _SHAPE_TYPES and nominal_size(tensor) <= _LONGEST_SHAPE
    return not is_shape and any(size > 1 for size in tensor.dims[:])

"""Keeping the declared shapes of a model true.

onnxruntime folds `Shape` and plans memory on what is declared, and on what onnx infers. A wrong
size that did no harm in a source can give a wrong result once other nodes read the value.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import repeat

from onnx import GraphProto, ModelProto, ValueInfoProto

from onnxlink._report import Report
from onnxlink._text import counted
from onnxlink.fast import NameScan
from onnxlink.graph import types
from onnxlink.graph.calls import CallGraph, callee_id
from onnxlink.graph.index import Index
from onnxlink.graph.walk import (
    all_graphs,
    all_nodes,
    by_name,
    declarations,
    subgraphs,
    with_inner_nodes,
)
from onnxlink.infer import declared
from onnxlink.infer.context import Context
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import Known
from onnxlink.infer.rules import SHAPE_READERS
from onnxlink.infer.sizes import UNKNOWN
from onnxlink.storage.skeleton import Skeleton

_LOOP_COUNTER_AND_CONDITION = 2


def correct_values(
    facts: Facts, values: Iterable[ValueInfoProto], *, needs_proof: bool = True
) -> None:
    """Let these values of the main graph declare what is known of them."""
    names = declared.input_dimensions(facts.graph)
    for value, known in [(value, facts.known(value.name)) for value in values]:
        declared.correct(value.type, known, names, needs_proof=needs_proof)


def redeclare(skeleton: Skeleton, changed: Collection[str], *, everywhere: bool = False) -> Facts:
    """Declare what is known of the values that depend on `changed`, or of all. Returns the facts.

    A number that is not proved goes where the data has changed, and where a Shape may read it.
    """
    main = Facts.of_model(skeleton)
    names, after = declared.input_dimensions(main.graph), main.index.depending_on(changed)
    has_readers = bool(main.context.calls.count(SHAPE_READERS))
    found = []
    for facts in main.with_subgraphs():
        for value in _inner_declarations(facts.graph, is_main=facts is main):
            is_changed = facts is main and value.name in after
            if is_changed or everywhere or facts is not main:
                is_exposed = has_readers and value.name in facts.index.readers
                found.append((value, facts.known(value.name), is_changed, is_exposed))
    for value, known, is_changed, is_exposed in found:
        declared.correct(value.type, known, names, needs_proof=is_changed)
        if is_exposed:
            declared.keep_only_proved(value.type, known)
    return main


def withdraw_downstream(
    model: ModelProto, changed: Collection[str], *, ranks_too: bool
) -> set[str]:
    """Withdraw the declared sizes of `changed` and all that depends on it. Returns those values."""
    graph, index, calls = model.graph, Index(model.graph), CallGraph(model)
    made = index.depending_on(changed)
    positions = {index.producers[name] for name in made if name in index.producers}
    nodes = [index.nodes[position] for position in positions]
    made -= index.inputs
    values = [value for value in graph.value_info if value.name in made]
    nodes = [each for node in nodes for each in with_inner_nodes(node)]
    for id_ in calls.reachable(map(callee_id, nodes)):
        values += calls.functions[id_].value_info
        nodes += all_nodes(calls.functions[id_])
    for node in nodes:
        # A runtime reads from a Loop's first declarations how to feed them.
        kept = _LOOP_COUNTER_AND_CONDITION if node.op_type == "Loop" else 0
        values += [v for g in subgraphs(node) for v in (*g.input[kept:], *g.value_info, *g.output)]
    outputs = [value for value in graph.output if value.name in made]
    for value in values + outputs:
        (types.forget_shape if ranks_too else types.forget_sizes)(value.type)
    return {value.name for value in values + outputs}


def forget_declared_numbers(model: ModelProto) -> None:
    """For a model that is to run on other sizes than those that it was exported with."""
    for graph in all_graphs(model.graph):
        for value in _inner_declarations(graph, is_main=graph is model.graph):
            for dimension in types.dimensions(value.type):
                if dimension.HasField("dim_value"):
                    dimension.ClearField("dim_value")


def drop_stale_shapes(skeleton: Skeleton, shape_readers_before: int | None = None) -> Report:
    """Clear the declared sizes that the facts refute.

    One stale number casts doubt on all, and so do more shape readers than there were before. Then
    a number stays only if it is proved. The inputs never change, nor do outputs that no node reads.
    """
    graph, context = skeleton.proto.graph, Context(skeleton)
    table = context.calls.root_tables[0]
    read = NameScan(graph).read_names() if table.has_subgraphs else table.names("input")
    outputs = by_name(graph.output).keys() & read
    if not (graph.value_info or table.has_subgraphs or outputs):
        return Report()
    table.free()
    groups, names = _groups(Facts.of_model(context), outputs), declared.input_dimensions(graph)
    is_stale = any(declared.is_refuted(group.values[0].type, group.known) for group in groups)
    readers = context.calls.count(SHAPE_READERS)
    has_new_readers = shape_readers_before is not None and readers > shape_readers_before
    cleared = sum(group.clear(names, is_stale or has_new_readers) for group in groups)
    if not cleared:
        return Report()
    return Report(
        notes=[f"cleared {counted(cleared, 'declared size')} that inference does not bear out"]
    )


@dataclass
class _Group:
    """Values that are declared alike and inferred alike, and so are judged once."""

    known: Known
    is_output: bool
    is_in_subgraph: bool
    values: list[ValueInfoProto] = field(default_factory=list)

    def clear(self, input_names: Collection[str], needs_proof: bool) -> int:
        """Returns how many sizes it cleared."""
        shape, found = types.shape_of(self.values[0].type) or (), self.known.shape
        if found is not None and len(shape) != len(found):
            # The checker wants a rank on the model's outputs, and a runtime overrules a wrong one.
            for value in self.values:
                (types.forget_sizes if self.is_output else types.forget_shape)(value.type)
            return len(shape) * len(self.values)
        # A loop that runs no iteration takes its sizes from what its body declares.
        needs_proof &= not (self.is_output and self.is_in_subgraph)
        axes = []
        for axis, (claim, size) in enumerate(zip(shape, found or repeat(UNKNOWN), strict=False)):
            # A name such as `total_length` may hold for sensible inputs only, so outputs keep it.
            is_right = declared.verdict(claim, size, () if self.is_output else input_names)
            if is_right is False or (is_right is None and needs_proof and isinstance(claim, int)):
                axes.append(axis)
        for value in self.values if axes else ():
            for axis in axes:
                types.set_size(types.dimensions(value.type)[axis], None)
        return len(axes) * len(self.values)


def _groups(main: Facts, main_outputs: Collection[str]) -> list[_Group]:
    groups: dict[Hashable, _Group] = {}
    for facts in main.with_subgraphs():
        graph, is_inner = facts.graph, facts is not main
        outputs = [value for value in graph.output[:] if is_inner or value.name in main_outputs]
        for is_output, values in ((False, graph.value_info[:]), (True, outputs)):
            for value in values:
                if value.name not in facts.index.inputs and types.shape_of(value.type) is not None:
                    kind = facts.known(value.name)._replace(values=None), is_output, is_inner
                    key = value.type.SerializeToString(), kind
                    groups.setdefault(key, _Group(*kind)).values.append(value)
    return list(groups.values())


def _inner_declarations(graph: GraphProto, *, is_main: bool) -> list[ValueInfoProto]:
    return [*graph.value_info[:], *graph.output[:]] if is_main else declarations(graph)

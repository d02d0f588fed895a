"""Dropping the declared shapes that the facts do not bear out.

onnxruntime folds `Shape` and plans memory on what is declared, and on what onnx infers. A wrong
size that did no harm in a source can give a wrong result once other nodes read the value.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from onnx import GraphProto, NodeProto, TypeProto, ValueInfoProto

from onnxlink._report import Report
from onnxlink._text import counted
from onnxlink.fast import NameScan
from onnxlink.graph import types
from onnxlink.graph.walk import by_name, subgraphs
from onnxlink.infer import declared
from onnxlink.infer.context import Context
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import Known, Shape, declaration_of
from onnxlink.infer.rules import SHAPE_READERS
from onnxlink.storage.skeleton import Skeleton

_LOOP_COUNTER_AND_CONDITION = 2
_JOINED_OR_REMOVED = ("Reshape", "Squeeze", "Unsqueeze", "Cast", "Dropout", "Expand", "Identity")


def drop_stale_shapes(skeleton: Skeleton, shape_readers_before: int | None = None) -> Report:
    """Clear the declared sizes that the facts refute.

    One stale number casts doubt on all, and so do more shape readers than there were before. Then
    a number stays only if it is proved. The inputs never change, nor do outputs that no node reads
    and no Reshape makes.
    """
    graph, context = skeleton.proto.graph, Context(skeleton)
    table = context.calls.root_tables[0]
    read = NameScan(graph).read_names() if table.has_subgraphs else table.names("input")
    outputs = (by_name(graph.output).keys() & read) | reshaped(graph, by_name(graph.output))
    if not (graph.value_info or table.has_subgraphs or outputs):
        return Report()
    table.free()
    readers = context.calls.count(SHAPE_READERS)
    is_doubted = shape_readers_before is not None and readers > shape_readers_before
    return drop_refuted(Facts.of_model(context), outputs, is_doubted=is_doubted)


def drop_refuted(main: Facts, outputs: Collection[str], *, is_doubted: bool) -> Report:
    """Of the inner values and these outputs. If in doubt, a number must be proved to stay."""
    shapes = list(_declared_shapes(main, outputs))
    is_doubted = is_doubted or any(declared.is_refuted(*each[:2]) for each in shapes)
    names, cleared = declared.input_dimensions(main.graph), 0
    for shape, found, value, is_output, is_main in shapes:
        if declared.has_wrong_rank(shape, found):
            # The checker wants a rank on the model's outputs, and a runtime overrules a wrong one.
            (types.forget_sizes if is_output else types.forget_shape)(value.type)
            cleared += len(shape)
            continue
        # A loop that runs no iteration takes its sizes from what its body declares.
        needs_proof = is_doubted and (is_main or not is_output)
        # A name such as `total_length` may hold for sensible inputs only, so outputs keep it.
        axes = declared.wrong_axes(shape, found, frozenset() if is_output else names, needs_proof)
        types.forget_axes(value.type, axes)
        cleared += len(axes)
    note = f"cleared {counted(cleared, 'declared size')} that inference does not bear out"
    return Report(notes=[note] if cleared else [])


def drop_stale_from_bodies(skeleton: Skeleton, names: Collection[str]) -> None:
    """Withdraw what may be false of these values, whose value_info came from inlined functions.

    There it may have described one call only, and onnxruntime did not read it.
    """
    main = Facts.of_model(skeleton)
    found = [
        (value.type, facts.known(value.name))
        for facts in main.with_subgraphs()
        for value in facts.graph.value_info[:]
        if value.name in names
    ]
    is_doubted = bool(main.context.calls.count(SHAPE_READERS)) or any(
        declared.is_refuted(types.shape_of(type_), known.shape) for type_, known in found
    )
    for type_, known in found:
        _withdraw(type_, known, needs_proof=is_doubted)


def drop_stale_in_subgraphs(skeleton: Skeleton) -> None:
    """For nodes that may move into a function, where onnxruntime refuses a stale declaration."""
    if not any(map(subgraphs, skeleton.proto.graph.node)):
        return
    found = [
        (value.type, inner.known(value.name))
        for facts in Facts.of_model(skeleton).with_subgraphs()
        for node in facts.index.nodes
        for inner in facts.inner(node)
        for value in open_declarations(node, inner.graph)
    ]
    for type_, known in found:
        _withdraw(type_, known, needs_proof=False)


def _withdraw(type_: TypeProto, known: Known, *, needs_proof: bool) -> None:
    if known.has_type and types.kind_conflict(type_, truth := declaration_of(known)):
        type_.CopyFrom(truth)
    elif declared.has_wrong_rank(types.shape_of(type_), known.shape):
        types.forget_shape(type_)
    wrong = declared.wrong_axes(types.shape_of(type_), known.shape, needs_proof=needs_proof)
    types.forget_axes(type_, wrong)


def reshaped(graph: GraphProto, names: Iterable[str]) -> set[str]:
    """Those that may end a run of Reshapes, which onnxruntime joins by what the last declares."""
    pending, found = set(names), set()
    for node in reversed(graph.node):
        if not pending:
            break
        made = pending.intersection(node.output[:])
        pending -= made
        if node.op_type in _JOINED_OR_REMOVED:
            found |= made
    return found


def _declared_shapes(
    main: Facts, main_outputs: Collection[str]
) -> Iterator[tuple[types.Shape, Shape | None, ValueInfoProto, bool, bool]]:
    """A declared shape, the true one, the value, if it is an output, and if in the main graph."""
    for facts in main.with_subgraphs():
        graph, is_main = facts.graph, facts.is_main
        outputs = [value for value in graph.output[:] if not is_main or value.name in main_outputs]
        for is_output, values in ((False, graph.value_info[:]), (True, outputs)):
            for value in values:
                shape = types.shape_of(value.type)
                if shape is not None and value.name not in facts.index.inputs:
                    yield shape, facts.shape_of(value.name), value, is_output, is_main


def open_declarations(node: NodeProto, subgraph: GraphProto) -> list[ValueInfoProto]:
    """Those that may change. A runtime reads from a Loop's first two how to feed them."""
    kept = _LOOP_COUNTER_AND_CONDITION if node.op_type == "Loop" else 0
    return [*subgraph.input[kept:], *subgraph.value_info, *subgraph.output]

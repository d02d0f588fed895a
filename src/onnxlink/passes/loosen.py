"""The pass that takes stale sizes out of a graph's declarations.

onnxruntime folds `Shape` and plans memory on what is declared. A stale size that did no harm in
a source can give a wrong result once new nodes read the value.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx import GraphProto, TypeProto, ValueInfoProto

from onnxlink._report import Report
from onnxlink._text import counted
from onnxlink.analysis.facts import Context
from onnxlink.analysis.inference import TRIAL_SIZE
from onnxlink.fast import NameScan, NodeTable, declared_sizes
from onnxlink.graph import types
from onnxlink.graph.calls import CallGraph
from onnxlink.graph.types import Shape, Size
from onnxlink.graph.walk import all_nodes, by_name, declarations, subgraphs
from onnxlink.storage.skeleton import Skeleton

_SHAPE_READERS = ("Shape", "Size")


@dataclass
class _Claim:
    """Values of one graph that are declared alike and inferred alike, and so are judged once."""

    declared: Shape
    inferred: Shape | None
    is_output: bool
    is_in_subgraph: bool
    values: list[ValueInfoProto] = field(default_factory=list)

    def clear(self, axes: list[int]) -> list[Size]:
        """Returns the sizes that it cleared."""
        for value in self.values if axes else ():
            dimensions = types.dimensions(value.type)
            for axis in axes:
                types.set_size(dimensions[axis], None)
        return [self.declared[axis] for axis in axes] * len(self.values)


def loosen(skeleton: Skeleton, shape_readers_before: int | None = None) -> Report:
    """Clear the declared sizes that inference from the facts refutes.

    One stale number casts doubt on all, and so do more shape readers than there were before. Then
    a number stays only if inference proves it. The graph's inputs are never changed, nor are the
    outputs that no node reads.
    """
    graph, context = skeleton.proto.graph, Context.of(skeleton)
    table = context.calls.root_tables[0]
    read = NameScan(graph).read_names() if table.has_subgraphs else table.names("input")
    outputs = by_name(graph.output).keys() & read
    if not (graph.value_info or table.has_subgraphs or outputs):
        return Report()
    in_doubt = (
        shape_readers_before is not None and shape_readers(context.calls) > shape_readers_before
    )
    table.free()  # inference is where memory peaks
    inference = context.main_facts().inference
    symbols = {s for s in declared_sizes(GraphProto(input=graph.input)) if isinstance(s, str)}
    cleared = []
    for claim in _claims(graph, inference.at_trial_size().graph, table, outputs):
        cleared += _clear_refuted(claim, symbols)
    is_stale = any(isinstance(size, int) for size in cleared)
    if not is_stale and in_doubt:  # too weak a reason to change the interface, unless it must
        outputs &= {n.input[0] for n in all_nodes(graph) if n.op_type in _SHAPE_READERS and n.input}
    doubted = _claims(graph, inference.final.graph, table, outputs) if is_stale or in_doubt else ()
    for claim in doubted:
        # A loop that runs no iteration takes its sizes from what its body declares.
        if not (claim.is_output and claim.is_in_subgraph):
            cleared += _clear_unproven(claim)
    if not cleared:
        return Report()
    sizes = counted(len(cleared), "declared size")
    return Report(notes=[f"cleared {sizes} that inference does not bear out"])


def shape_readers(calls: CallGraph) -> int:
    """How many nodes a runtime may replace by a declared size."""
    uses = [calls.root_uses, *calls.uses.values()]
    return sum(count for used in uses for id_, count in used.items() if id_[1] in _SHAPE_READERS)


def _claims(
    graph: GraphProto, inferred: GraphProto, table: NodeTable, main_outputs: set[str] | None = None
) -> Iterator[_Claim]:
    """`inferred` is `graph` after inference. Of the main graph, only `main_outputs` count."""
    known, inputs, nothing = by_name(declarations(inferred)), by_name(graph.input[:]), TypeProto()
    outputs = [v for v in graph.output[:] if main_outputs is None or v.name in main_outputs]
    for values in (graph.value_info[:], outputs):
        alike: dict[tuple[bytes, bytes], list[ValueInfoProto]] = {}
        for value in (value for value in values if value.name not in inputs):
            found = known[value.name].type if value.name in known else nothing
            key = value.type.SerializeToString(), found.SerializeToString()
            alike.setdefault(key, []).append(value)
        for key, group in alike.items():
            declared, shape = (types.shape_of(TypeProto.FromString(type_)) for type_ in key)
            if declared is not None:
                yield _Claim(declared, shape, values is outputs, main_outputs is None, group)
    if table.has_subgraphs:
        for node, twin in zip(graph.node, inferred.node, strict=False):
            if node.attribute and node.output == twin.output:
                for inner, other in zip(subgraphs(node), subgraphs(twin), strict=False):
                    yield from _claims(inner, other, NodeTable(inner))


def _clear_refuted(claim: _Claim, input_symbols: set[str]) -> list[Size]:
    """`claim.inferred` is for inputs of the trial size."""
    if claim.inferred is None:
        return []
    if len(claim.declared) != len(claim.inferred):
        # The checker wants a rank on the model's outputs, and a runtime overrules a wrong one.
        for value in claim.values:
            (types.forget_sizes if claim.is_output else types.forget_shape)(value.type)
        return [len(claim.declared)] * len(claim.values)
    axes = []
    for axis, (size, found) in enumerate(zip(claim.declared, claim.inferred, strict=True)):
        # A name such as `total_length` may hold for sensible inputs only, so outputs keep theirs.
        expected = TRIAL_SIZE if size in input_symbols and not claim.is_output else size
        if isinstance(expected, int) and isinstance(found, int) and expected != found:
            axes.append(axis)
    return claim.clear(axes)


def _clear_unproven(claim: _Claim) -> list[Size]:
    has_rank = claim.inferred is not None and len(claim.inferred) == len(claim.declared)
    proven = dict(enumerate(claim.inferred or ())) if has_rank else {}
    numbers = {axis: size for axis, size in enumerate(claim.declared) if isinstance(size, int)}
    return claim.clear([axis for axis, size in numbers.items() if proven.get(axis) != size])

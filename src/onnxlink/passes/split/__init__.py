"""The pass that divides a model into stages, which pass values by name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import GraphProto

from onnxlink._errors import LinkError, listing
from onnxlink._report import Report
from onnxlink._text import counted, readable_size
from onnxlink.analysis.operator_list import OperatorList
from onnxlink.analysis.weight_bytes import Load
from onnxlink.graph.imports import feedable_inputs
from onnxlink.passes.extract import Piece
from onnxlink.passes.extract.extractor import Extractor
from onnxlink.passes.split.balanced_cuts import equal_stages, stages_within
from onnxlink.passes.split.named_cuts import stages_after
from onnxlink.passes.split.operator_cuts import fold_weights_across, lacking_in, stages_by_operators
from onnxlink.passes.split.quantized import with_whole_operators
from onnxlink.passes.split.work import Work


@dataclass(frozen=True)
class Cuts:
    """Where to cut. Exactly one of these is given."""

    after: Sequence[str] = ()
    stages: int | None = None
    max_bytes: int | None = None
    operators: OperatorList | None = None


def split(extractor: Extractor, cuts: Cuts) -> list[Piece]:
    """The first stage's report says what no stage keeps."""
    if cuts.operators and (folded := fold_weights_across(extractor, cuts.operators)):
        extractor = Extractor(folded)
    work = Work(extractor)
    if cuts.stages is not None:
        stages = equal_stages(work, cuts.stages)
    elif cuts.max_bytes is not None:
        stages = stages_within(work, cuts.max_bytes)
    elif cuts.operators is not None:
        stages = stages_by_operators(work, cuts.operators)
    else:
        stages = stages_after(work, cuts.after)
    pieces, loads = _extract_stages(extractor, work, with_whole_operators(work, stages))
    for piece, load in zip(pieces, loads, strict=True):
        if cuts.operators and (lacking := lacking_in(load, work, cuts.operators)):
            piece.report.notes.append(f"outside the list: {listing(lacking, show=str)}")
    pieces[0].report.add(_losses(extractor, work, loads))
    if cuts.max_bytes is not None:
        _require_within(pieces, cuts.max_bytes)
    return pieces


def _extract_stages(
    extractor: Extractor, work: Work, stages: list[list[int]]
) -> tuple[list[Piece], list[Load]]:
    index = extractor.index
    stage_of = {at: number for number, positions in enumerate(stages) for at in positions}
    returned: list[list[str]] = [[] for _ in stages]
    for name in extractor.outputs:  # the last stage returns those that are inputs or weights
        returned[stage_of.get(index.producers.get(name, -1), -1)].append(name)
    loads = [Load(work.scale).add(*pair) for pair in zip(stages, returned, strict=True)]
    reads = [
        dict.fromkeys([*(name for at in sorted(load.positions) for name in index.reads[at]), *ends])
        for load, ends in zip(loads, returned, strict=True)
    ]
    received = [
        [name for name in names if _is_made_elsewhere(index.producers.get(name), work, load)]
        for names, load in zip(reads, loads, strict=True)
    ]
    crossing = set().union(*received)
    # An input that nothing reads is still part of the interface.
    reads[0] |= dict.fromkeys(index.inputs.difference(*reads))

    pieces = []
    for number, positions in enumerate(stages):
        made = (name for at in sorted(positions) for name in index.nodes[at].output[:])
        outputs = list(dict.fromkeys([*filter(crossing.__contains__, made), *returned[number]]))
        inputs = received[number] + extractor.in_input_order(reads[number])
        skeleton = extractor.extract(loads[number].positions, inputs, outputs)
        _declare_from_facts(skeleton.proto.graph, extractor, crossing)
        fed = {name: name for name in feedable_inputs(skeleton.proto)}
        pieces.append(Piece(skeleton, fed, {name: name for name in outputs}, Report()))
    return pieces, loads


def _is_made_elsewhere(producer: int | None, work: Work, stage: Load) -> bool:
    return producer in work and producer not in stage.positions


def _declare_from_facts(graph: GraphProto, extractor: Extractor, crossing: set[str]) -> None:
    """An output of the source that also crosses must not tie later stages to a stale size."""
    for value in graph.output:
        if value.name in crossing and value.name in extractor.outputs:
            value.CopyFrom(extractor.declaration(value.name))


def _losses(extractor: Extractor, work: Work, loads: list[Load]) -> Report:
    report = Report()
    nodes = len(extractor.index.nodes) - len(set().union(*(load.positions for load in loads)))
    stored = extractor.index.inputs.union(*(load.initializers for load in loads))
    weights = len(work.scale.initializers.keys() - stored)
    if nodes or weights:
        what = f"{counted(nodes, 'node')} and {counted(weights, 'weight')}"
        report.dropped.append(f"{what} that no output needs")
    return report


def _require_within(pieces: list[Piece], limit: int) -> None:
    """The plan leaves out weights that no node reads: defaults, and quantization parameters."""
    for number, piece in enumerate(pieces):
        if (size := piece.skeleton.weight_bytes()) > limit:
            raise LinkError(
                f"Stage {number} would have {readable_size(size)} of weights, counting those that "
                f"no node reads, and may have {readable_size(limit)}. Use --stages (stages=)."
            )

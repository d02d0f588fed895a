"""The pass that divides a model into stages, which pass values by name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import GraphProto

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink._text import counted, readable_size
from onnxlink.analysis.weighing import Load
from onnxlink.graph.imports import feedable_inputs
from onnxlink.passes.extract import Piece
from onnxlink.passes.parting.balanced_cuts import equal_stages, stages_within
from onnxlink.passes.parting.carver import Carver
from onnxlink.passes.parting.named_cuts import stages_after
from onnxlink.passes.parting.work import Work


@dataclass(frozen=True)
class Cuts:
    """Where to cut. Exactly one of these is given."""

    after: Sequence[str] = ()
    stages: int | None = None
    max_bytes: int | None = None


def split(carver: Carver, cuts: Cuts) -> list[Piece]:
    """The first stage's report says what no stage keeps."""
    work = Work(carver)
    if cuts.stages is not None:
        stages = equal_stages(work, cuts.stages)
    elif cuts.max_bytes is not None:
        stages = stages_within(work, cuts.max_bytes)
    else:
        stages = stages_after(work, cuts.after)
    pieces, loads = _carve(carver, work, stages)
    pieces[0].report.add(_losses(carver, work, loads))
    if cuts.max_bytes is not None:
        _require_within(pieces, cuts.max_bytes)
    return pieces


def _carve(carver: Carver, work: Work, stages: list[list[int]]) -> tuple[list[Piece], list[Load]]:
    index = carver.index
    stage_of = {at: number for number, positions in enumerate(stages) for at in positions}
    returned: list[list[str]] = [[] for _ in stages]
    for name in carver.outputs:  # the last stage returns those that are inputs or weights
        returned[stage_of.get(index.producers.get(name, -1), -1)].append(name)
    loads = [Load(work.scale).add(*pair) for pair in zip(stages, returned, strict=True)]
    reads = [
        dict.fromkeys([*(name for at in sorted(load.positions) for name in index.reads[at]), *ends])
        for load, ends in zip(loads, returned, strict=True)
    ]
    received = [
        [name for name in names if stage_of.get(index.producers.get(name, -1), number) != number]
        for number, names in enumerate(reads)
    ]
    crossing = set().union(*received)
    # An input that nothing reads is still part of the interface.
    reads[0] |= dict.fromkeys(index.inputs.difference(*reads))

    pieces = []
    for number, positions in enumerate(stages):
        made = (name for at in sorted(positions) for name in index.nodes[at].output[:])
        outputs = list(dict.fromkeys([*filter(crossing.__contains__, made), *returned[number]]))
        inputs = received[number] + carver.in_input_order(reads[number])
        skeleton = carver.carve(loads[number].positions, inputs, outputs)
        _declare_from_facts(skeleton.proto.graph, carver, crossing)
        fed = {name: name for name in feedable_inputs(skeleton.proto)}
        pieces.append(Piece(skeleton, fed, {name: name for name in outputs}, Report()))
    return pieces, loads


def _declare_from_facts(graph: GraphProto, carver: Carver, crossing: set[str]) -> None:
    """An output of the source that also crosses must not tie later stages to a stale size."""
    for value in graph.output:
        if value.name in crossing and value.name in carver.outputs:
            value.CopyFrom(carver.declaration(value.name))


def _losses(carver: Carver, work: Work, loads: list[Load]) -> Report:
    report = carver.losses()
    nodes = len(carver.index.nodes) - len(set().union(*(load.positions for load in loads)))
    stored = carver.index.inputs.union(*(load.initializers for load in loads))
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

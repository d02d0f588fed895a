"""`split`."""

from __future__ import annotations

from collections.abc import Iterable

from onnxlink._errors import LinkError, about, is_whole_number
from onnxlink.analysis.operator_list import OperatorList
from onnxlink.api.extract import name_list, piece_artifact
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model, Source, artifact_of, label_of
from onnxlink.graph.edit import repeat_outputs
from onnxlink.opsets.versions import Opset
from onnxlink.origins.artifact import Artifact
from onnxlink.passes.extract.extractor import Extractor
from onnxlink.passes.split import Cuts
from onnxlink.passes.split import split as split_pass


def split(
    source: Source,
    *,
    after: str | Iterable[str] = (),
    stages: int | None = None,
    max_bytes: int | None = None,
    allow: str | Iterable[str] | None = None,
    forbid: str | Iterable[str] = (),
    verify: bool = False,
) -> list[Model]:
    """Divide a model into stages that pass values by name.

    Give one of: `after`, the scopes or values that end a stage; `stages`, a number of stages of
    about equal weight; `max_bytes`, the most weight bytes that a stage may have; `allow` or
    `forbid`, the operators that a device has or lacks.
    """
    artifact = artifact_of(source)
    operators = OperatorList.if_given(allow, forbid, artifact.skeleton.proto)
    cuts = Cuts(name_list(after, "after"), stages, max_bytes, operators)
    return stages_of(artifact, cuts, verify=verify)


def stages_of(
    source: Artifact, cuts: Cuts, *, opset: Opset | None = None, verify: bool = False
) -> list[Model]:
    if [cuts.after or None, cuts.stages, cuts.max_bytes, cuts.operators].count(None) != 3:
        raise LinkError(
            "Say where to split with exactly one of after, stages and max_bytes, or with a list "
            "of operators (allow, forbid)."
        )
    _require_positive(cuts.stages, "stages")
    _require_positive(cuts.max_bytes, "max_bytes")
    with about(label_of(source)):
        extractor = Extractor(source.skeleton)
        pieces = split_pass(extractor, cuts)
        repeat_outputs(pieces[-1].skeleton.proto.graph, [v.name for v in source.graph.output])
        artifacts = [
            piece_artifact(p, source, extractor, f"stage_{n}", opset) for n, p in enumerate(pieces)
        ]
    pairs = zip(artifacts, pieces, strict=True)
    return [finished(artifact, piece.report, verified=verify) for artifact, piece in pairs]


def _require_positive(number: int | None, parameter: str) -> None:
    if number is None:
        return
    if not is_whole_number(number):
        raise TypeError(f"{parameter} must be a whole number, not {number!r}.")
    if number < 1:
        raise LinkError(f"{parameter} must be 1 or more, not {number}.")

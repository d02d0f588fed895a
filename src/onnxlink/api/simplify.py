"""`simplify`."""

from __future__ import annotations

from onnxlink._errors import about
from onnxlink._report import Report
from onnxlink.api.finishing import amended, finished
from onnxlink.api.model import Model, Source, artifact_of, label_of
from onnxlink.check.faults import check_against
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import variant
from onnxlink.passes.simplify import simplify as simplify_pass
from onnxlink.storage.skeleton import Skeleton


def simplify(source: Source, *, verify: bool = False) -> Model:
    """The same inputs, outputs and values from fewer nodes, in subgraphs and functions too.

    Free sizes stay free, and the weights stay on disk until the result is written.
    """
    artifact = artifact_of(source)
    skeleton, report = _simplified(artifact)
    return finished(variant(artifact, skeleton), report, verified=verify)


def with_simplified(model: Model) -> Model:
    """A finished model simplified, with its origin and its report."""
    artifact = artifact_of(model)
    return amended(model, *_simplified(artifact))


def _simplified(artifact: Artifact) -> tuple[Skeleton, Report]:
    with about(label_of(artifact)):
        skeleton, report = simplify_pass(artifact.skeleton)
        check_against(skeleton, [artifact.skeleton], may_lack_rank=True)
    return skeleton, report

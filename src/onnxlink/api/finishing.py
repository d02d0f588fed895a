"""The last steps of every function that returns a `Model`."""

from __future__ import annotations

from dataclasses import replace

from onnxlink._errors import warn
from onnxlink._report import Report
from onnxlink.api.model import Model, artifact_of
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import Given, Transformed
from onnxlink.storage.skeleton import Skeleton


def finished(artifact: Artifact, report: Report, *, verified: bool) -> Model:
    for message in report.warnings:
        warn(message)
    report.earlier = [(name, source.report) for name, source in artifact.origin.sources.items()]
    model = Model(replace(artifact, report=report))
    if verified:
        from onnxlink.api.verify import verified as verify_with
        from onnxlink.verifying.request import Request

        way_out = "To have it all the same, leave out verify=True and call onnxlink.verify on it."
        verify_with(model, Request.of(None, None, None, None, ()), strict=True, way_out=way_out)
    return model


def amended(model: Model, skeleton: Skeleton, change: Report) -> Model:
    """A finished model after one more step, with its origin and its report."""
    artifact, report = artifact_of(model), Report()
    report.add(artifact.report)
    report.add(change)
    # A model that was only loaded is verified by running its file.
    origin = Transformed(artifact) if isinstance(artifact.origin, Given) else artifact.origin
    return Model(Artifact(skeleton, origin, artifact.name, report))

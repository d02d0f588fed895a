"""The last steps of every function that returns a `Model`."""

from __future__ import annotations

from dataclasses import replace

from onnxlink._errors import warn
from onnxlink._report import Report
from onnxlink.api.model import Model, artifact_of
from onnxlink.api.verify import verified as verify_with
from onnxlink.check.faults import check_against
from onnxlink.glue.fitting import is_glue
from onnxlink.linking.producer import pass_on_identity
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import Given, Transformed
from onnxlink.passes.dedupe import store_once
from onnxlink.passes.drop_guards import drop_proved_guards
from onnxlink.passes.ir_version import settle_link
from onnxlink.passes.pin_sizes import pin_sizes
from onnxlink.passes.redeclare import drop_stale_shapes
from onnxlink.storage.skeleton import Skeleton
from onnxlink.verifying.request import Request


def finished(artifact: Artifact, report: Report, *, verified: bool) -> Model:
    for message in report.warnings:
        warn(message)
    report.earlier = [(name, source.report) for name, source in artifact.origin.sources.items()]
    model = Model(replace(artifact, report=report))
    if verified:
        way_out = "To have it all the same, leave out verify=True and call onnxlink.verify on it."
        verify_with(model, Request.of(None, None, None, None, ()), strict=True, way_out=way_out)
    return model


def finished_link(artifact: Artifact, report: Report, *, dedupe: bool, verified: bool) -> Model:
    skeleton = artifact.skeleton
    sources = [source.skeleton for source in artifact.origin.sources.values()]
    deciding = [part.skeleton for part in artifact.origin.sources.values() if not is_glue(part)]
    models = {name or "": source.skeleton.proto for name, source in artifact.origin.sources.items()}
    pass_on_identity(skeleton.proto, models)
    # A part that was dropped whole still owns its files.
    skeleton.files = list(dict.fromkeys(file for source in sources for file in source.files))
    report.add(settle_link(skeleton, deciding or sources))
    report.add(drop_proved_guards(skeleton))
    report.add(pin_sizes(skeleton, sources))
    report.add(drop_stale_shapes(skeleton))
    if dedupe:
        report.add(store_once(skeleton))
    check_against(skeleton, sources, may_lack_rank=True)
    return finished(artifact, report, verified=verified)


def amended(model: Model, skeleton: Skeleton, change: Report) -> Model:
    """A finished model after one more step, with its origin and its report."""
    artifact, report = artifact_of(model), Report()
    report.add(artifact.report)
    report.add(change)
    # A model that was only loaded is verified by running its file.
    origin = Transformed(artifact) if isinstance(artifact.origin, Given) else artifact.origin
    return Model(Artifact(skeleton, origin, artifact.name, report))

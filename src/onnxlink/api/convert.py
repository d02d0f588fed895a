"""`convert`."""

from __future__ import annotations

from collections.abc import Callable

from onnxlink._errors import LinkError, about
from onnxlink._report import Report
from onnxlink.api.finishing import amended, finished
from onnxlink.api.model import Model, Source, artifact_of, label_of
from onnxlink.check.faults import check_against
from onnxlink.graph.imports import Versions
from onnxlink.opsets.versions import Opset, requested_versions
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import variant
from onnxlink.passes.convert import convert as convert_pass
from onnxlink.passes.ir_version import pin
from onnxlink.passes.retarget import on_a_copy
from onnxlink.storage.skeleton import Skeleton


def convert(
    source: Source,
    opset: Opset | None = None,
    *,
    ir_version: int | None = None,
    verify: bool = False,
) -> Model:
    """Move a model to another opset, exactly or not at all. Its functions are kept.

    `opset` is a version of the default domain, or a mapping such as `{"ai.onnx.ml": 3}`. Going
    down lowers the IR version too, unless `ir_version` pins it. With neither, nothing is converted.
    """
    artifact = artifact_of(source)
    with about(label_of(artifact)):
        targets = requested_versions(opset)
        result, report = transformed(
            artifact, targets, convert_pass if targets else lambda *_: Report()
        )
        if ir_version is not None:
            report.add(pin(result.skeleton, ir_version))
    return finished(result, report, verified=verify)


def with_ir_version(model: Model, ir_version: int) -> Model:
    skeleton = artifact_of(model).skeleton.copy()
    return amended(model, skeleton, pin(skeleton, ir_version))


def transformed(
    source: Artifact, targets: Versions, run: Callable[[Skeleton, Versions], Report]
) -> tuple[Artifact, Report]:
    skeleton, report = on_a_copy(source.skeleton.copy, targets, run)
    if report.left_undone:
        raise LinkError(report.left_undone[0])
    check_against(skeleton, [source.skeleton])
    return variant(source, skeleton), report

"""What is done to every part before linking, and to every result after it."""

from __future__ import annotations

from onnxlink._report import Report
from onnxlink.analysis.faults import check_against
from onnxlink.graph.imports import FIRST_IR_WITH_CONSTANT_INITIALIZERS, set_ir_version
from onnxlink.linking.origin import Artifact
from onnxlink.passes.dedupe import store_once
from onnxlink.storage.skeleton import Skeleton


def working_copy(artifact: Artifact) -> Skeleton:
    """A copy to link, in which weights are not listed as inputs."""
    skeleton = artifact.skeleton.copy()
    set_ir_version(
        skeleton.proto, max(skeleton.proto.ir_version, FIRST_IR_WITH_CONSTANT_INITIALIZERS)
    )
    return skeleton


def finish_linking(
    skeleton: Skeleton, sources: list[Artifact], report: Report, *, dedupe: bool
) -> None:
    skeleton.proto.producer_name = "onnxlink"
    for source in sources:  # a part that was dropped whole still owns its files
        skeleton.files += source.skeleton.files
    skeleton.files = list(dict.fromkeys(skeleton.files))
    if dedupe:
        store_once(skeleton, report)
    check_against(skeleton, (source.skeleton for source in sources), may_lack_rank=True)

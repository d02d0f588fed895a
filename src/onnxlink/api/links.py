"""The last steps of every link."""

from __future__ import annotations

from onnxlink._report import Report
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model
from onnxlink.check.faults import check_against
from onnxlink.linking.producer import pass_on_identity
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import is_glue
from onnxlink.passes.dedupe import store_once
from onnxlink.passes.drop_guards import drop_proved_guards
from onnxlink.passes.ir_version import settle_link
from onnxlink.passes.pin_sizes import pin_sizes
from onnxlink.passes.stale_shapes import drop_stale_shapes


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

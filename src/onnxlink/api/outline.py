"""`outline`."""

from __future__ import annotations

from collections.abc import Iterable

from onnxlink._errors import about
from onnxlink._patterns import as_list
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model, Source, artifact_of, label_of
from onnxlink.check.faults import check_against
from onnxlink.origins.single import variant
from onnxlink.passes.outline import outline as outline_pass


def outline(source: Source, *, scopes: str | Iterable[str] = (), verify: bool = False) -> Model:
    """Turn each selected scope into a call. Equal bodies share one function.

    `scopes` are globs on the names or classes of modules, and may nest. By default they are the
    outermost scopes that repeat, such as the layers.
    """
    artifact = artifact_of(source)
    with about(label_of(artifact)):
        skeleton = artifact.skeleton.copy()
        report = outline_pass(skeleton, as_list(scopes))
        check_against(skeleton, [artifact.skeleton])
    return finished(variant(artifact, skeleton), report, verified=verify)

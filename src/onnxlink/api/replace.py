"""`replace`."""

from __future__ import annotations

from collections.abc import Mapping

from onnxlink._errors import LinkError, about
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model, Source, artifact_of, label_of, part_of
from onnxlink.check.faults import check_against
from onnxlink.glue.substitutes import Substitute
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import Replaced, is_glue
from onnxlink.passes.replace import replace as replace_pass


def replace(source: Source, replacements: Mapping[str, Source], *, verify: bool = False) -> Model:
    """Put a part in place of each target: an operator, a local function or a glob on scopes.

    Ports pair by position. A scope has its activations in the order of first use, and then its
    weights, which the part may leave off. `verify` compares with the model as it was.
    """
    if not isinstance(replacements, Mapping) or not all(isinstance(t, str) for t in replacements):
        raise TypeError('replacements must map names to parts, as in {"Gelu": "gelu.onnx"}.')
    artifact = artifact_of(source)
    parts = {target: part_of(part) for target, part in replacements.items()}
    with about(label_of(artifact)):
        if not parts:
            raise LinkError("Say what to replace.")
        skeleton = artifact.skeleton.copy()
        substitutes = {target: Substitute(part, skeleton) for target, part in parts.items()}
        report = replace_pass(skeleton, substitutes)
        models = [each.skeleton for each in (artifact, *parts.values()) if not is_glue(each)]
        check_against(skeleton, models)
    result = Artifact(skeleton, Replaced(artifact, parts), artifact.name)
    return finished(result, report, verified=verify)

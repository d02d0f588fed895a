"""`outline` and `replace`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnxlink._errors import LinkError, about
from onnxlink._patterns import as_list
from onnxlink.analysis.faults import check_against
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model, Source, artifact_of, label_of, part_of
from onnxlink.glue.fitting import is_glue
from onnxlink.glue.substitutes import Substitute
from onnxlink.linking import replacer
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.replaced import Replaced
from onnxlink.origins.single import Transformed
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
    return finished(
        Artifact(skeleton, Transformed(artifact), artifact.name), report, verified=verify
    )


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
        report = replacer.replace(skeleton, substitutes)
        models = [each.skeleton for each in (artifact, *parts.values()) if not is_glue(each)]
        check_against(skeleton, models)
    result = Artifact(skeleton, Replaced(artifact, parts), artifact.name)
    return finished(result, report, verified=verify)

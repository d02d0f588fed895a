"""`lower`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from onnxlink._errors import about
from onnxlink.analysis.operator_list import OperatorList
from onnxlink.api.convert import transformed
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model, Source, artifact_of, label_of
from onnxlink.opsets.versions import Opset, requested_versions
from onnxlink.passes.lower import lower as lower_pass
from onnxlink.passes.lower import require_fit


def lower(
    source: Source,
    *,
    allow: str | Iterable[str] | None = None,
    forbid: str | Iterable[str] = (),
    opset: Opset | None = None,
    verify: bool = False,
) -> Model:
    """Leave only standard operators and no functions, and simplify the result.

    With `allow`, only those operators are left, and with `forbid` none of those. The opset is
    raised if a body needs that, unless `opset` is given.
    """
    artifact = artifact_of(source)
    operators = OperatorList.of(allow, forbid, artifact.skeleton.proto)
    with about(label_of(artifact)):
        run = partial(lower_pass, operators=operators)
        result, report = transformed(artifact, requested_versions(opset), run)
        require_fit(result.skeleton, operators, {})  # making it load may have added operators
    return finished(result, report, verified=verify)

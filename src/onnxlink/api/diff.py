"""`diff`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnxlink.api.model import Source, artifact_of
from onnxlink.verifying.diff import Diff, compare_models
from onnxlink.verifying.request import Libraries, Request


def diff(
    a: Source,
    b: Source,
    *,
    inputs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    custom_ops: Libraries = (),
) -> Diff:
    """Compare two models: as files, by their outputs in onnxruntime, and value by value.

    The options are those of `verify`, with the names that `a` has. A difference raises nothing.
    """
    request = Request.of(inputs, dims, rtol, atol, custom_ops)
    return compare_models(artifact_of(a), artifact_of(b), request)

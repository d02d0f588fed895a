"""`verify`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnxlink._errors import warn
from onnxlink.api.model import Model, artifact_of
from onnxlink.verifying import verifier
from onnxlink.verifying.compare import Tolerance
from onnxlink.verifying.verifier import Verification


def verify(
    model: Model,
    *,
    inputs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Verification:
    """Run a result and its sources in onnxruntime, and compare every output.

    Inputs that are not in `inputs` are made up, with the sizes in `dims` for symbolic dimensions.
    A mismatch raises `VerificationError`. If nothing can be concluded, there is a warning and the
    returned value is false.
    """
    if not isinstance(model, Model):
        raise TypeError(f"verify takes an onnxlink.Model, not {type(model).__name__}.")
    outcome = verifier.verify(
        artifact_of(model), dict(inputs or {}), dims or {}, Tolerance(rtol, atol)
    )
    model.report.verification = str(outcome).splitlines()
    if not outcome:
        warn(f"The result is {outcome}")
    return outcome

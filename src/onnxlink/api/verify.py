"""`verify`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxlink._errors import VerificationError, warn
from onnxlink.api.model import Model, artifact_of
from onnxlink.verifying.request import Libraries, Request
from onnxlink.verifying.verify import Verification, verify_against_sources


def verify(
    model: Model,
    *,
    inputs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    strict: bool = False,
    custom_ops: Libraries = (),
) -> Verification:
    """Run a result and its sources in onnxruntime, and compare every output.

    Inputs that are not in `inputs` are made up, with the sizes in `dims` for symbolic dimensions.
    `custom_ops` are paths of libraries with custom operators. A mismatch raises
    `VerificationError`. If nothing can be concluded, there is a warning and the returned value is
    false; with `strict`, that raises too.
    """
    if not isinstance(model, Model):
        raise TypeError(f"verify takes an onnxlink.Model, not {type(model).__name__}.")
    return verified(model, Request.of(inputs, dims, rtol, atol, custom_ops), strict=strict)


def verified(
    model: Model, request: Request, *, strict: bool, written: Path | None = None, way_out: str = ""
) -> Verification:
    """`verify`, on the file that the model was `written` to if there is one.

    `way_out` says how to have the model all the same.
    """
    outcome = verify_against_sources(artifact_of(model), request, written)
    model.report.verification = str(outcome).splitlines()
    if not outcome:
        message = f"The result is not verified: {outcome.reason}"
        if strict:
            raise VerificationError(f"{message} {way_out}".rstrip())
        warn(message)
    return outcome

"""A replacement for `onnx.version_converter`: a proto in, a proto out."""

from __future__ import annotations

from onnx import ModelProto

from onnxlink import _errors
from onnxlink.check.faults import check_against as _check_against
from onnxlink.opsets.versions import requested_versions as _requested_versions
from onnxlink.passes import convert as _convert
from onnxlink.passes.normalize import borrowed as _borrowed
from onnxlink.passes.retarget import on_a_copy as _on_a_copy

__all__ = ["ConvertError", "convert_version"]


class ConvertError(_errors.LinkError, RuntimeError):
    """A model with no exact form at the target. onnx raises a RuntimeError for most of those."""


def convert_version(model: ModelProto, target_version: int) -> ModelProto:
    """Move `model` to another version of the default domain, exactly or not at all.

    Its functions are kept and converted too. Going down lowers the IR version and drops unused
    imports. The argument is never changed.
    """
    _errors.require_type(model, ModelProto, "model")
    source = _borrowed(model)
    try:
        targets = _requested_versions({"": target_version})
        result, report = _on_a_copy(source.copy, targets, _convert.convert)
    except _errors.InvalidModelError:
        raise
    except _errors.LinkError as error:
        raise ConvertError(str(error)) from None
    _check_against(result, [source])
    for message in report.warnings:
        _errors.warn(message)
    return result.into_proto()

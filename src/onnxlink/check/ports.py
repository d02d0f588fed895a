"""Checking that a value fits the port that it is to feed."""

from __future__ import annotations

from onnx import TypeProto

from onnxlink._errors import LinkError
from onnxlink.graph import types

ADD_A_CAST = "Put a Cast between them."
PORT_ADVICE = "To change an input's type or order of axes, use `edit --type` or `edit --layout`."


def differ_only_in_element(first: TypeProto, second: TypeProto) -> bool:
    are_tensors = first.HasField("tensor_type") and second.HasField("tensor_type")
    differ = types.kind_conflict(first, second) and not types.shape_conflict(first, second)
    return are_tensors and bool(differ)


def require_fit(
    source: object,
    source_type: TypeProto,
    target: object,
    target_type: TypeProto,
    verb: str = "wire",
    cast_advice: str = ADD_A_CAST,
) -> None:
    if problem := types.conflict(source_type, target_type):
        advice = f" {cast_advice}" if differ_only_in_element(source_type, target_type) else ""
        raise LinkError(
            f"Cannot {verb} {str(source)!r} ({types.describe(source_type)}) to {str(target)!r} "
            f"({types.describe(target_type)}): {problem}.{advice}"
        )

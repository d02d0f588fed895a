"""Who made a linked model, and which domain and version it has."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import ModelProto, StringStringEntryProto

from onnxlink.graph.metadata import Metadata


def pass_on_identity(result: ModelProto, parts: Mapping[str, ModelProto]) -> None:
    """One part keeps all of it. Where several disagree, each one's goes into the metadata."""
    first, *others = parts.values()
    result.producer_name = "onnxlink"
    if not others and first.producer_name:
        result.producer_name, result.producer_version = first.producer_name, first.producer_version
    for field in ("domain", "model_version"):
        stated = {name: value for name, part in parts.items() if (value := getattr(part, field))}
        if len(set(stated.values())) == 1:
            setattr(result, field, next(iter(stated.values())))
        elif stated:
            entries = [
                StringStringEntryProto(key=f"{n}.{field}", value=str(v)) for n, v in stated.items()
            ]
            Metadata(result.metadata_props).add(entries, "onnxlink")

"""The passes that choose a result's IR version, which is the first thing a runtime refuses."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx
from onnx import GraphProto, ModelProto

from onnxlink._errors import LinkError, is_whole_number, listing
from onnxlink._report import Report
from onnxlink.graph import types
from onnxlink.graph.imports import (
    canonical,
    released_with,
    set_ir_version,
    set_versions,
    used_domains,
    versions_of,
)
from onnxlink.graph.ir import OLDEST_IR, lowest_version, newest_need
from onnxlink.graph.walk import by_name, owners
from onnxlink.opsets.versions import rough_size
from onnxlink.rewrite.refusal import opset_name
from onnxlink.storage.skeleton import Skeleton


def lower(skeleton: Skeleton, before: int, asked: Collection[str] = ()) -> Report:
    """After going down in opset: drop unused imports, and lower the IR version from `before`.

    The domains that were `asked` for stay imported.
    """
    model = skeleton.proto
    report = drop_unused_imports(model, asked)
    wanted = min(before, released_with(versions_of(model)) or before)
    _lower_towards(model, wanted)
    report.notes += _change(before, model.ir_version)
    return report


def settle_link(skeleton: Skeleton, sources: Sequence[Skeleton]) -> Report:
    """Give a link the IR version that its biggest part, its opsets and its features need."""
    model = skeleton.proto
    opset = versions_of(model).get("", 0)
    headers = {(s.proto.ir_version, versions_of(s.proto).get("", 0)) for s in sources}
    if all(ir >= model.ir_version and own <= opset for ir, own in headers):
        return Report()
    biggest = max(sources, key=rough_size).proto
    if opset < versions_of(biggest).get("", 0) and "" in used_domains(owners(biggest)):
        return lower(skeleton, model.ir_version)
    report = Report()
    if model.ir_version > biggest.ir_version:
        report = drop_unused_imports(model, versions_of(biggest))
        _lower_towards(model, max(biggest.ir_version, released_with(versions_of(model))))
    return report


def pin(skeleton: Skeleton, version: int) -> Report:
    """Set the IR version, or name the feature that it cannot hold."""
    if not is_whole_number(version) or not OLDEST_IR <= version <= onnx.IR_VERSION:
        raise LinkError(
            f"Cannot write IR version {version!r}: choose a whole number from {OLDEST_IR} to "
            f"{onnx.IR_VERSION}, the newest that the installed onnx knows."
        )
    model, before = skeleton.proto, skeleton.proto.ir_version
    report = Report(notes=_change(before, version))
    if version < before:
        if (need := newest_need(model)).version > version:
            advice = " Inline the functions first." if "function" in need.feature else ""
            raise LinkError(
                f"IR version {version} cannot hold {need.feature}, which needs {need.version}. "
                f"Ask for {need.version} or higher.{advice}"
            )
        report.add(drop_unused_imports(model))
        if version == OLDEST_IR:
            list_weights_as_inputs(model.graph)
    set_ir_version(model, version)
    return report


def _lower_towards(model: ModelProto, wanted: int) -> None:
    if wanted < model.ir_version:
        model.ir_version = min(model.ir_version, max(wanted, lowest_version(model)))


def drop_unused_imports(model: ModelProto, kept: Collection[str] = ()) -> Report:
    """A runtime refuses an import that is too new for it, used or not."""
    for function in model.functions:
        used = {"", *used_domains([function])}
        set_versions(function, {d: v for d, v in versions_of(function).items() if d in used})
    needed = {"", *kept, *used_domains(owners(model))}
    needed.update(canonical(function.domain) for function in model.functions)
    versions = versions_of(model)
    if needed.isdisjoint(versions):  # a model must import something
        return Report()
    set_versions(model, {d: v for d, v in versions.items() if d in needed})
    unused = [opset_name(d, v) for d, v in versions.items() if d not in needed]
    return Report(dropped=[f"the unused import of {listing(unused, show=str)}"] if unused else [])


def list_weights_as_inputs(graph: GraphProto) -> None:
    """IR 3 requires that of every initializer."""
    listed = by_name(graph.input)
    for tensor in graph.initializer:
        if tensor.name not in listed:
            graph.input.add(name=tensor.name, type=types.type_of_tensor(tensor))


def _change(before: int, after: int) -> list[str]:
    return [f"changed the IR version from {before} to {after}"] if before != after else []

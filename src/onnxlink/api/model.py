"""`Model`, and turning any source into one."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnx import ModelProto

from onnxlink._errors import LinkError, listing, warn
from onnxlink._report import Report
from onnxlink._text import counted, readable_size
from onnxlink.linking.origin import Artifact, Given
from onnxlink.storage import reader, writer
from onnxlink.storage.skeleton import Skeleton
from onnxlink.verifying import verifier
from onnxlink.verifying.compare import Tolerance
from onnxlink.verifying.verifier import Verification


class Model:
    """An ONNX model with its graph in memory and its weights wherever they came from.

    `load` and the other functions make one. It never changes. The files or protos that it came
    from must not change either while it is in use.
    """

    def __init__(self, _artifact: Artifact, _report: Report) -> None:
        self._artifact, self._report = _artifact, _report

    @property
    def report(self) -> Report:
        """What was inlined, converted, renamed, shared and dropped. Print it to read it."""
        return self._report

    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None) -> None:
        """Write the model, whole or not at all.

        The weights go to `PATH.data` if `external_data` says so. By default they do if the model
        exceeds 2 GB or if a source had external data.
        """
        writer.write(self._artifact.skeleton, Path(path), external_data=external_data)

    def to_proto(self) -> ModelProto:
        """A new proto that holds all the weights."""
        skeleton = self._artifact.skeleton
        skeleton.require_unchanged()
        return skeleton.copy().into_proto()

    def __repr__(self) -> str:
        skeleton = self._artifact.skeleton
        graph = skeleton.proto.graph
        inputs, outputs = ([value.name for value in side] for side in (graph.input, graph.output))
        size = f"{counted(len(graph.node), 'node')}, {readable_size(skeleton.weight_bytes())}"
        return f"<onnxlink.Model ({listing(inputs)}) -> ({listing(outputs)}), {size}>"


Source = str | os.PathLike[str] | ModelProto | Model


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model's graph, and leave its weights on disk."""
    path = Path(path)
    return Model(
        Artifact(reader.read(path), Given(path.absolute()), as_identifier(path.stem)), Report()
    )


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
        model._artifact, dict(inputs or {}), dims or {}, Tolerance(rtol, atol)
    )
    model.report.verification = str(outcome).splitlines()
    if not outcome:
        warn(f"The result is {outcome}")
    return outcome


def finished(artifact: Artifact, report: Report, *, verified: bool) -> Model:
    for message in report.warnings:
        warn(message)
    model = Model(artifact, report)
    if verified:
        verify(model)
    return model


def artifact_of(source: Source) -> Artifact:
    if isinstance(source, Model):
        return source._artifact
    if isinstance(source, str | os.PathLike):
        return load(source)._artifact
    if not isinstance(source, ModelProto):
        found = type(source).__name__
        raise TypeError(
            f"A source is a path, an onnx.ModelProto or an onnxlink.Model, not {found}."
        )
    name = as_identifier(str(source.graph.name))
    if not source.HasField("graph"):
        raise LinkError("The proto has no graph.")
    skeleton = Skeleton.borrowing(source)
    if locations := skeleton.unloaded_locations():
        raise LinkError(
            f"The external data of {name} ({listing(sorted(locations))}) is not loaded, and a "
            "proto "
            "does not know its folder. Pass the model's path instead."
        )
    return Artifact(skeleton, Given(source), name)


def label_of(artifact: Artifact) -> str:
    """How an error names a source."""
    origin = artifact.origin
    if isinstance(origin, Given) and isinstance(origin.source, Path):
        return origin.source.name
    return artifact.name


def as_identifier(text: str) -> str:
    name = re.sub(r"\W", "_", text) or "model"
    name = name if name.isidentifier() else f"_{name}"
    return name if name.isidentifier() else "model"

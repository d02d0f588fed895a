"""`Model`, and turning any source into one."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from onnx import FunctionProto, ModelProto

from onnxlink._errors import LinkError, about, listing
from onnxlink._report import Report
from onnxlink._text import counted, readable_size
from onnxlink.graph.walk import node_count
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import Given, ScriptFunction, is_glue
from onnxlink.passes.normalize import normalize
from onnxlink.storage import reader, writer
from onnxlink.storage.skeleton import Skeleton


class Model:
    """An ONNX model with its graph in memory and its weights wherever they came from.

    `load` and the other functions make one. It never changes. The files or protos that it came
    from must not change either while it is in use.
    """

    def __init__(self, _artifact: Artifact) -> None:
        self._artifact = _artifact

    @property
    def report(self) -> Report:
        """What was inlined, converted, renamed, shared and dropped. Print it to read it."""
        return self._artifact.report

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        external_data: bool | str | None = None,
        max_data_bytes: int | None = None,
    ) -> None:
        """Write the model, whole or not at all.

        The weights go to `PATH.data` if `external_data` is true, or to the file that it names. By
        default they do if the model exceeds 2 GB or if a source had external data. With
        `max_data_bytes` they go to numbered files of at most that size, and a larger tensor gets a
        file to itself.
        """
        skeleton = artifact_of(self).skeleton
        writer.write(skeleton, path, writer.Options(external_data, max_data_bytes))

    def to_proto(self) -> ModelProto:
        """A new proto that holds all the weights."""
        skeleton = self._artifact.skeleton
        skeleton.require_unchanged()
        return skeleton.copy().into_proto()

    def __repr__(self) -> str:
        skeleton = self._artifact.skeleton
        graph = skeleton.proto.graph
        inputs, outputs = ([value.name for value in side] for side in (graph.input, graph.output))
        nodes = counted(node_count(skeleton.proto), "node")
        size = f"{nodes}, {readable_size(skeleton.weight_bytes())}"
        return f"<onnxlink.Model ({listing(inputs)}) -> ({listing(outputs)}), {size}>"


Source = str | os.PathLike[str] | ModelProto | Model | FunctionProto | ScriptFunction


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model's graph, and leave its weights on disk."""
    path = Path(path)
    skeleton = reader.read(path)
    with about(path):
        report = normalize(skeleton)
    return Model(Artifact(skeleton, Given(path.absolute()), as_identifier(path.stem), report))


def artifact_of(source: Source) -> Artifact:
    """A model on its own. Glue that lacks types is an error."""
    if not is_glue(part := part_of(source)):
        return part
    from onnxlink.glue.fitting import standalone

    return standalone(part)


def part_of(source: Source) -> Artifact:
    """A model, or glue that will take its types from the place where it is used."""
    if isinstance(source, FunctionProto | ScriptFunction):
        from onnxlink.glue.functions import function_artifact

        artifact = function_artifact(source)
        return replace(artifact, name=as_identifier(artifact.name))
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
            "proto does not know its folder. Pass the model's path instead."
        )
    return Artifact(skeleton, Given(source), name, normalize(skeleton))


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

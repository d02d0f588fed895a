"""Models that have no parts: given ones, glue, and those that are made from one source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from onnx import FunctionProto, ModelProto, TensorProto, numpy_helper

from onnxlink._errors import listing
from onnxlink.graph import types
from onnxlink.origins.artifact import Artifact, Origin, Runner, Values
from onnxlink.storage.skeleton import Skeleton


@runtime_checkable
class ScriptFunction(Protocol):
    """What `onnxscript.script` returns. The package itself is never imported."""

    def to_function_proto(self) -> FunctionProto: ...


@dataclass(frozen=True)
class Given(Origin):
    source: Path | ModelProto


@dataclass(frozen=True)
class Glued(Origin):
    """A part that was written on the spot. It may lack types, and one node may lack its ports."""

    form: Literal["graph", "operator", "function"]
    lines: Sequence[str] = ()  # where each node was typed, in the order of `model_nodes`


@dataclass(frozen=True)
class Derived(Origin):
    source: Artifact

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        return {None: self.source}


@dataclass(frozen=True)
class Bound(Derived):
    """Some inputs are fed by constants."""

    constants: Mapping[str, TensorProto]

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        arrays = {name: numpy_helper.to_array(tensor) for name, tensor in self.constants.items()}
        return self.source.replay(runner, label, feeds | arrays)


class Transformed(Derived):
    """Inlined or converted, so it computes what its source does."""

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        return self.source.replay(runner, label, feeds)

    def drawn_for(self, result: Artifact) -> Artifact:
        return self.source


@dataclass(frozen=True)
class Replaced(Transformed):
    """Parts stand for some of the nodes. It is verified against the model as it was."""

    parts: Mapping[str, Artifact]  # by target

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        return {None: self.source, **{part.name: part for part in self.parts.values()}}

    def culprit(self, result: Artifact, feeds: Values, output: str) -> str:
        return f"what replaces {listing(self.parts)}"


def variant(model: Artifact, skeleton: Skeleton) -> Artifact:
    """A changed copy of `model` that computes what it does."""
    return Artifact(skeleton, Transformed(model), model.name)


def is_glue(artifact: Artifact) -> bool:
    """True after fitting too."""
    return isinstance(artifact.origin, Glued)


def has_open_ports(artifact: Artifact) -> bool:
    """True if it is an operator, which takes as many values as the place where it is used has."""
    return isinstance(artifact.origin, Glued) and artifact.origin.form == "operator"


def untyped_inputs(artifact: Artifact) -> list[str]:
    inputs = artifact.graph.input if is_glue(artifact) else ()
    return [value.name for value in inputs if not types.is_known(value.type)]

"""A part of which some inputs are fed by constants."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnx import TensorProto, numpy_helper

from onnxlink.origins.artifact import Artifact, Origin, Runner, Values


@dataclass(frozen=True)
class Bound(Origin):
    source: Artifact
    constants: Mapping[str, TensorProto]

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        return {None: self.source}

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        arrays = {name: numpy_helper.to_array(tensor) for name, tensor in self.constants.items()}
        return self.source.replay(runner, label, feeds | arrays)

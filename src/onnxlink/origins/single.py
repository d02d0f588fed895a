"""Models that have no parts: given ones, and those that compute what one source does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from onnxlink.origins.artifact import Artifact, Origin, Runner, Values


@dataclass(frozen=True)
class Given(Origin):
    source: Path | ModelProto

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        return {}

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        return runner.run(result, label, feeds)


@dataclass(frozen=True)
class Transformed(Origin):
    """Inlined or converted, so it computes what its source does."""

    source: Artifact

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        return {None: self.source}

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        return self.source.replay(runner, label, feeds)

    def drawn_for(self, result: Artifact) -> Artifact:
        return self.source

"""A model in which parts stand for some of the nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnxlink._errors import listing
from onnxlink.origins.artifact import Artifact, Runner, Values
from onnxlink.origins.single import Transformed


@dataclass(frozen=True)
class Replaced(Transformed):
    """It is verified against the model as it was."""

    parts: Mapping[str, Artifact]  # by target

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        return {None: self.source, **{part.name: part for part in self.parts.values()}}

    def culprit(self, result: Artifact, runner: Runner, feeds: Values, output: str) -> str:
        return f"what replaces {listing(self.parts)}"

"""A part that was written on the spot, and may lack types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from onnxlink.origins.artifact import Artifact, Origin, Runner, Values


@dataclass(frozen=True)
class Glued(Origin):
    """The graph of an operator or a function is one node, whose ports are not settled yet."""

    form: Literal["graph", "operator", "function"]
    lines: Sequence[str] = ()  # where each node was typed, in the order of `model_nodes`

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        return {}

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        return runner.run(result, label, feeds)

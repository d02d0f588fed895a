"""How a model came to be: the record that verification replays and a diagram draws."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from onnx import ModelProto, TypeProto

from onnxlink.linking.loop_plan import LoopPlan
from onnxlink.linking.wiring import End, Feed
from onnxlink.storage.skeleton import Skeleton


@dataclass(frozen=True, eq=False)
class Artifact:
    """A finished model. Nothing changes its skeleton."""

    skeleton: Skeleton
    origin: Origin
    name: str  # what it is called as a part, unless it is given a name


@dataclass(frozen=True)
class Given:
    source: Path | ModelProto


@dataclass(frozen=True)
class Transformed:
    """Inlined or converted, so it computes what its source does."""

    source: Artifact


@dataclass
class WiredPart:
    name: str
    artifact: Artifact
    feeds: dict[str, Feed]
    taps: dict[str, TypeProto] = field(default_factory=dict)  # inner values that are read


@dataclass(frozen=True)
class Wired:
    parts: list[WiredPart]
    outputs: dict[str, Feed]
    names: dict[End, str]  # of the parts' outputs, in the result


@dataclass(frozen=True)
class Switched:
    condition: str
    branches: dict[str, Artifact]  # for true, then for false


@dataclass(frozen=True)
class Looped:
    step: Artifact
    plan: LoopPlan


Origin = Given | Transformed | Wired | Switched | Looped

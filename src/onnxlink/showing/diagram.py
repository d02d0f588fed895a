"""The parts of a model and their typed wires, as boxes and arrows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from onnx import TypeProto

from onnxlink.graph import types

Kind = Literal["input", "part", "output"]
Neighbour = tuple[int, str]  # a box, and the label of the arrow to it

_MOST_LINES = 4


@dataclass
class Diagram:
    """Values that run between the same boxes share an arrow, or a cache would fill the page."""

    boxes: list[tuple[Kind, list[str]]] = field(default_factory=list)
    arrows: dict[tuple[int, int], list[str]] = field(default_factory=dict)
    # The pictures of parts that are links themselves, made only if they are to be drawn.
    insides: dict[int, Callable[[], Diagram]] = field(default_factory=dict)

    def box(self, kind: Kind, *lines: str) -> int:
        self.boxes.append((kind, list(lines)))
        return len(self.boxes) - 1

    def arrow(self, start: int, end: int, *lines: str) -> None:
        self.arrows.setdefault((start, end), []).extend(lines)

    def ends(self, kind: Kind, values: Sequence[tuple[str, Sequence[Neighbour]]]) -> None:
        """Boxes for inputs or outputs, each given as its text and its neighbours."""
        groups: dict[tuple[Neighbour, ...], list[str]] = {}
        for text, neighbours in values:
            groups.setdefault(tuple(neighbours), []).append(text)
        for neighbours, texts in groups.items():
            box = self.box(kind, *texts)
            for other, label in neighbours:
                start, end = (box, other) if kind == "input" else (other, box)
                self.arrow(start, end, *filter(None, [label]))


def shortened(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    return [*lines[: _MOST_LINES - 1], f"and {len(lines) - _MOST_LINES + 1} more"]


def typed(name: str, type_: TypeProto) -> str:
    return f"{name}: {types.describe(type_)}"

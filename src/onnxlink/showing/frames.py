"""A diagram in which linked parts are opened up, as frames around their own parts."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from onnxlink.showing.diagram import Diagram, Kind, shortened

_DEEPEST = 6
_MOST_BOXES = 200  # beyond this, parts stay closed


@dataclass(eq=False)
class Box:
    name: str
    kind: Kind
    lines: list[str]
    inside: list[Box] = field(default_factory=list)

    def leaf(self, position: int) -> Box:
        """The first (0) or last (-1) box within this one that holds no other."""
        return self.inside[position].leaf(position) if self.inside else self


Arrow = tuple[Box, Box, list[str]]


def opened(diagram: Diagram) -> tuple[list[Box], list[Arrow]]:
    """The outermost boxes, and the arrows at every level."""
    page = Box("n", "part", [])
    arrows: list[Arrow] = []
    count, pending = 0, deque([(page, diagram, 0)])
    while pending:
        frame, level, depth = pending.popleft()
        boxes = {
            number: Box(f"{frame.name}{'_' * bool(depth)}{number}", kind, shortened(lines))
            for number, (kind, lines) in enumerate(level.boxes)
            if kind == "part" or not depth  # arrows end at the frame, so it needs no inputs
        }
        frame.inside = list(boxes.values())
        count += len(boxes)
        opening = level.insides if depth < _DEEPEST and count < _MOST_BOXES else {}
        pending += [(boxes[number], draw(), depth + 1) for number, draw in opening.items()]
        for (start, end), lines in level.arrows.items():
            if start == end and start in opening:  # neither format draws an arrow around a frame
                boxes[start].lines += shortened([f"next step: {line}" for line in lines])
            elif start in boxes and end in boxes:
                arrows.append((boxes[start], boxes[end], shortened(lines)))
    return page.inside, arrows

"""The parts of a model and their typed wires, as boxes and arrows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from onnx import TypeProto

from onnxlink._text import counted, readable_size
from onnxlink.graph import types
from onnxlink.graph.imports import versions_of
from onnxlink.linking.origin import Artifact, Looped, Switched, Wired, WiredPart
from onnxlink.linking.wiring import End, Feed, by_name, feedable_inputs

Kind = Literal["input", "part", "output"]

_MOST_LINES = 4


@dataclass
class Diagram:
    """Values that run between the same boxes share an arrow, or a cache would fill the page."""

    boxes: list[tuple[Kind, list[str]]] = field(default_factory=list)
    arrows: dict[tuple[int, int], list[str]] = field(default_factory=dict)

    def box(self, kind: Kind, *lines: str) -> int:
        self.boxes.append((kind, list(lines)))
        return len(self.boxes) - 1

    def arrow(self, start: int, end: int, *lines: str) -> None:
        self.arrows.setdefault((start, end), []).extend(lines)

    def part(self, name: str, artifact: Artifact) -> int:
        skeleton, origin = artifact.skeleton, artifact.origin
        kind = {Switched: "switch", Looped: "loop"}.get(type(origin))
        facts = [kind or counted(len(skeleton.proto.graph.node), "node")]
        facts += [f"opset {v}" for d, v in versions_of(skeleton.proto).items() if not d]
        facts += map(readable_size, filter(None, [skeleton.weight_bytes()]))
        return self.box("part", name, ", ".join(facts))

    def ends(self, kind: Kind, values: Sequence[tuple[str, Sequence[tuple[int, str]]]]) -> None:
        """Boxes for inputs or outputs, each given as its text and its (box, label) neighbours."""
        groups: dict[tuple[tuple[int, str], ...], list[str]] = {}
        for text, neighbours in values:
            groups.setdefault(tuple(neighbours), []).append(text)
        for neighbours, texts in groups.items():
            box = self.box(kind, *texts)
            for other, label in neighbours:
                self.arrow(
                    *((box, other) if kind == "input" else (other, box)), *filter(None, [label])
                )


def shortened(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    return [*lines[: _MOST_LINES - 1], f"and {len(lines) - _MOST_LINES + 1} more"]


def of_model(model: Artifact) -> Diagram:
    origin = model.origin
    if isinstance(origin, Wired):
        return of_wiring(origin.parts, origin.outputs, model)
    diagram = Diagram()
    parts = {model.name: model}
    if isinstance(origin, Switched):
        parts = {f"{role}: {branch.name}": branch for role, branch in origin.branches.items()}
    elif isinstance(origin, Looped):
        parts = {f"each step: {origin.step.name}": origin.step}
    boxes = {diagram.part(name, part): part.skeleton.proto.graph for name, part in parts.items()}
    special: dict[str, list[tuple[int, str]]] = {}
    if isinstance(origin, Switched):
        special[origin.condition] = [(0, "true"), (1, "false")]
    elif isinstance(origin, Looped):
        plan, made = origin.plan, by_name(boxes[0].output)
        special = {name: [(0, "first value")] for name in plan.carried}
        special |= {name: [(0, "last value")] for name in plan.carried.values()}
        special |= {name: [(0, f"{source}, stacked")] for name, source in plan.collected.items()}
        special |= {plan.count: [(0, "most steps")]} if isinstance(plan.count, str) else {}
        diagram.arrow(0, 0, *(_typed(f"{s} → {t}", made[s].type) for t, s in plan.carried.items()))
        limits = [counted(plan.count, "step")] if isinstance(plan.count, int) else []
        diagram.boxes[0][1].extend(limits + [f"until {name}" for name in [plan.until] if name])
    whole = model.skeleton.proto
    sides = {"input": feedable_inputs(whole), "output": by_name(whole.graph.output)}
    for kind in ("input", "output"):
        has = {box: by_name(getattr(graph, kind)) for box, graph in boxes.items()}
        values = [
            (
                _typed(name, value.type),
                special.get(name) or [(b, "") for b in boxes if name in has[b]],
            )
            for name, value in sides[kind].items()
        ]
        diagram.ends(kind, values)
    return diagram


def of_wiring(
    parts: Sequence[WiredPart], outputs: Mapping[str, Feed], result: Artifact | None = None
) -> Diagram:
    """Once there is a `result`, its declarations are shown, and only what it uses."""
    diagram = Diagram()
    known: dict[End, TypeProto] = {}
    readers: dict[str, list[tuple[int, str]]] = {}
    boxes: dict[str | None, int] = {}
    for part in parts:
        boxes[part.name] = box = diagram.part(part.name, part.artifact)
        graph = part.artifact.skeleton.proto.graph
        known |= {End(part.name, value.name): value.type for value in graph.output}
        known |= {End(part.name, name): type_ for name, type_ in part.taps.items()}
        for name, feed in part.feeds.items():
            source = feed.source
            if source.part is None:
                known.setdefault(source, by_name(graph.input)[name].type)
                label = "" if name == source.name else f"as {name}"
                readers.setdefault(source.name, []).append((box, label + _cast_note(feed)))
            else:
                text = name if name == source.name else f"{source.name} → {name}"
                diagram.arrow(
                    boxes[source.part], box, _typed(text, known[source]) + _cast_note(feed)
                )
    final: dict[str, TypeProto] = {}
    if result is not None:
        whole = result.skeleton.proto.graph
        final = {value.name: value.type for value in (*whole.input, *whole.output)}
        readers = {name: ends for name, ends in readers.items() if name in final}
    diagram.ends(
        "input", [(_typed(n, final.get(n, known[End(None, n)])), r) for n, r in readers.items()]
    )
    made = []
    for name, feed in outputs.items():
        source = feed.source
        maker = (
            [(boxes[source.part], "" if name == source.name else source.name)]
            if source.part
            else []
        )
        made.append((_typed(name, final.get(name) or feed.type_from(known[source])), maker))
    diagram.ends("output", made)
    return diagram


def _typed(name: str, type_: TypeProto) -> str:
    return f"{name}: {types.describe(type_)}"


def _cast_note(feed: Feed) -> str:
    return "".join(f" cast to {types.element_name(element)}" for element in feed.casts)

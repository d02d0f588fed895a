"""Parts joined by wires."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnx import TypeProto

from onnxlink.graph import types
from onnxlink.graph.walk import by_name
from onnxlink.linking.interface import readers_by_source
from onnxlink.linking.parts import End, Feed, WiredPart
from onnxlink.origins.artifact import Artifact, Origin, Runner, Values
from onnxlink.origins.replaying import cast
from onnxlink.showing.diagram import Diagram, Neighbour, typed


@dataclass(frozen=True)
class OfParts(Origin):
    parts: Sequence[WiredPart]
    artifacts: Mapping[str, Artifact]  # by part

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        return dict(self.artifacts.items())

    def readers(self, name: str) -> list[tuple[Artifact, str]]:
        readers = self._readers.get(End(None, name), [])
        return [(self.artifacts[part.name], own) for part, own in readers]

    @cached_property
    def _readers(self) -> dict[End, list[tuple[WiredPart, str]]]:
        return readers_by_source(self.parts)


@dataclass(frozen=True)
class Wired(OfParts):
    outputs: Mapping[str, Feed]
    names: Mapping[End, str] = field(default_factory=dict)  # of the parts' outputs, in the result

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        values = self._run_parts(runner, feeds)
        for end, value in values.items():
            if end.part is not None and end in self.names:
                runner.expect(result, self.names[end], value, _place(end))
        return {name: cast(runner, values[f.source], f) for name, f in self.outputs.items()}

    def culprit(self, result: Artifact, feeds: Values, output: str) -> str:
        return f"the part {self.outputs[output].source.part!r}"

    def _run_parts(self, runner: Runner, feeds: Values) -> dict[End, Any]:
        """The outputs of all the parts that the result uses."""
        values = {End(None, name): value for name, value in feeds.items()}
        used = {end.part for end in self.names}
        for part in (part for part in self.parts if part.name in used):
            source = self.artifacts[part.name]
            fed = {name: feed for name, feed in part.feeds.items() if feed.source in values}
            given = {name: cast(runner, values[feed.source], feed) for name, feed in fed.items()}
            # The whole source runs, so it still needs the inputs that pruning took from the result.
            optional = {tensor.name for tensor in part.graph.initializer} - given.keys()
            given = runner.complete(part.graph, given)
            given = {name: value for name, value in given.items() if name not in optional}
            if part.taps:
                results = runner.tap(source, part.name, given, list(part.taps))
            else:
                results = source.replay(runner, part.name, given)
            values.update((End(part.name, name), value) for name, value in results.items())
        return values

    def picture(self, result: Artifact | None) -> Diagram:
        """Once there is a `result`, its declarations are shown, and only the inputs that it has."""
        diagram = Diagram()
        known: dict[End, TypeProto] = {}
        readers: dict[str, list[Neighbour]] = {}
        boxes: dict[str | None, int] = {}
        for part in self.parts:
            boxes[part.name] = box = self.artifacts[part.name].add_box(diagram, part.name)
            known |= {End(part.name, value.name): value.type for value in part.graph.output}
            known |= {End(part.name, name): type_ for name, type_ in part.taps.items()}
            inputs = by_name(part.graph.input)
            for name, feed in part.feeds.items():
                source, casts = feed.source, _cast_note(feed)
                if source.part is None:
                    known.setdefault(source, inputs[name].type)
                    label = "" if name == source.name else f"as {name}"
                    readers.setdefault(source.name, []).append((box, label + casts))
                else:
                    text = name if name == source.name else f"{source.name} → {name}"
                    diagram.arrow(boxes[source.part], box, typed(text, known[source]) + casts)
        final: dict[str, TypeProto] = {}
        if result is not None:
            final = {v.name: v.type for v in (*result.graph.input, *result.graph.output)}
            readers = {name: ends for name, ends in readers.items() if name in final}
        taken = [(typed(n, final.get(n, known[End(None, n)])), ends) for n, ends in readers.items()]
        diagram.ends("input", taken)
        made = []
        for name, feed in self.outputs.items():
            source = feed.source
            label = "" if name == source.name else source.name
            type_ = final.get(name) or feed.type_from(known[source])
            made.append((typed(name, type_), [(boxes[source.part], label)] if source.part else []))
        diagram.ends("output", made)
        return diagram


def _place(end: End) -> str:
    return f"the part {end.part!r}, at its value {end.name!r}"


def _cast_note(feed: Feed) -> str:
    return "".join(f" cast to {types.element_name(element)}" for element in feed.casts)

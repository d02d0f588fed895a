"""Two parts, of which a condition picks one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxlink.graph.walk import by_name
from onnxlink.origins.artifact import Artifact, Runner, Values
from onnxlink.origins.link import OfParts
from onnxlink.origins.replaying import empty_value
from onnxlink.showing.diagram import Diagram, Neighbour


@dataclass(frozen=True)
class Switched(OfParts):
    """The first part runs for true, and the second for false."""

    condition: str
    optional: Sequence[str]  # the inputs that are empty unless they are fed

    kind = "switch"

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        names, asked = [each.name for each in self.parts], int(not feeds[self.condition])
        branch = self.parts[runner.choose(result, self.condition, names, asked)]
        inputs, given = by_name(branch.graph.input), {}
        for name, feed in branch.feeds.items():
            if feed.source.name in feeds:
                given[name] = feeds[feed.source.name]
            elif feed.source.name in self.optional:
                given[name] = empty_value(inputs[name].type)
        outputs = [value for each in self.parts for value in each.graph.output]
        nothing = {value.name: empty_value(value.type) for value in outputs}
        return nothing | self.artifacts[branch.name].replay(runner, branch.name, given)

    def culprit(self, result: Artifact, feeds: Values, output: str) -> str:
        return f"the branch {self.parts[not feeds[self.condition]].name!r}"

    def picture(self, result: Artifact) -> Diagram:
        diagram = Diagram()
        boxes: dict[int, Artifact] = {}
        readers: dict[str, list[Neighbour]] = {self.condition: []}
        for branch, when in zip(self.parts, ("true", "false"), strict=True):
            source = self.artifacts[branch.name]
            box = source.add_box(diagram, f"{branch.name}: {source.name}")
            boxes[box] = source
            readers[self.condition].append((box, when))
            for feed in branch.feeds.values():
                readers.setdefault(feed.source.name, []).append((box, ""))
        result.add_ends(diagram, boxes, readers)
        return diagram

"""A finished model, and what every kind of origin can do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from onnx import GraphProto

from onnxlink._report import Report
from onnxlink._stack import with_stack_room
from onnxlink._text import counted, readable_size
from onnxlink.graph.imports import feedable_inputs, versions_of
from onnxlink.graph.walk import by_name, node_count
from onnxlink.showing.diagram import Diagram, Neighbour, typed
from onnxlink.storage.skeleton import Skeleton

Values = dict[str, Any]


class CannotRun(Exception):  # noqa: N818
    """onnxruntime refuses a model or its inputs. The message names the model."""


class Endless(CannotRun):
    """A loop takes too many steps, or too much memory, to be run to its end."""


class Runner(Protocol):
    """What a replay needs from the verifier."""

    def run(self, model: Artifact, label: str, feeds: Values, inner: Sequence[str] = ()) -> Values:
        """Run the model itself, for its outputs and the `inner` values."""

    def complete(self, graph: GraphProto, given: Values) -> Values:
        """`given`, and made-up values for the other inputs."""

    def tap(self, model: Artifact, label: str, feeds: Values, inner: Sequence[str]) -> Values:
        """The outputs as the model's sources give them, and its `inner` values."""

    def cast(self, value: Any, element_type: int) -> Any:
        """What a Cast node makes of the value."""

    def expect(self, result: Artifact, name: str, value: Any, place: str) -> None:
        """Say what an inner value of `result` must be. `place` is for the message."""

    def choose(self, result: Artifact, condition: str, branches: Sequence[str], at: int) -> int:
        """Which branch the replay of `result` is to run, where its condition asks for `at`."""

    def stepped(self, result: Artifact, title: str, steps: int, *, carries: bool) -> None:
        """Say how many steps the replay of `result` ran, and if it takes two to show them."""


@dataclass(frozen=True, eq=False)
class Artifact:
    """A finished model. Nothing changes its skeleton."""

    skeleton: Skeleton
    origin: Origin
    name: str  # what it is called as a part, unless it is given a name
    report: Report = field(default_factory=Report)

    @property
    def graph(self) -> GraphProto:
        return self.skeleton.proto.graph

    def replay(self, runner: Runner, label: str, feeds: Values) -> Values:
        """The outputs that the model should give, computed from its sources."""
        return with_stack_room(lambda: self.origin.replay(self, runner, label, feeds))

    def picture(self) -> Diagram:
        return self.origin.picture(self)

    def add_box(self, diagram: Diagram, title: str, *notes: str) -> int:
        """Draw the model as one part, which opens up if it has parts of its own."""
        model = self.skeleton.proto
        facts = [self.origin.kind or counted(node_count(model), "node")]
        facts += [f"opset {v}" for domain, v in versions_of(model).items() if not domain]
        facts += map(readable_size, filter(None, [self.skeleton.weight_bytes()]))
        box = diagram.box("part", title, ", ".join(facts), *notes)
        if any(self.origin.sources):
            diagram.insides[box] = self.picture
        return box

    def add_ends(
        self,
        diagram: Diagram,
        boxes: Mapping[int, Artifact],
        special: Mapping[str, list[Neighbour]],
    ) -> None:
        """Draw the inputs and outputs, each joined as `special` says or else by its name."""
        sides = {
            "input": feedable_inputs(self.skeleton.proto),
            "output": by_name(self.graph.output),
        }
        for kind in ("input", "output"):
            has = {box: by_name(getattr(part.graph, kind)) for box, part in boxes.items()}
            values = []
            for name, value in sides[kind].items():
                namesakes = [(box, "") for box in boxes if name in has[box]]
                values.append((typed(name, value.type), special.get(name) or namesakes))
            diagram.ends(kind, values)


class Origin:
    """By default the model has no sources, and stands for itself."""

    kind = ""  # what a box in a picture says in place of the number of nodes

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        """What the result was made from: by the names of the parts, or one model under None."""
        return {}

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        """Compute the result's outputs by running its sources, as they were put together."""
        return runner.run(result, label, feeds)

    def drawn_for(self, result: Artifact) -> Artifact:
        """The model whose inputs are made up in order to verify `result`."""
        return result

    def readers(self, name: str) -> list[tuple[Artifact, str]]:
        """The inputs of the sources that get the result's input `name`. They guide its values."""
        sources = self.sources.values()
        return [(source, name) for source in sources if name in by_name(source.graph.input)]

    def trial(self, result: Artifact, runner: Runner, drawn: Values) -> tuple[Values, Values]:
        """What to feed the result and what it should give, from the made-up inputs."""
        return drawn, self.replay(result, runner, "the source", drawn)

    def picture(self, result: Artifact) -> Diagram:
        diagram = Diagram()
        result.add_ends(diagram, {result.add_box(diagram, result.name): result}, {})
        return diagram

    def culprit(self, result: Artifact, feeds: Values, output: str) -> str:
        """Where the result first goes wrong, on inputs for which `output` differs."""
        return repr(result.name)

"""A piece of one model: an extract, or a stage."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnxlink.graph.imports import feedable_inputs
from onnxlink.origins.artifact import Artifact, Runner, Values
from onnxlink.origins.single import Derived


@dataclass(frozen=True)
class Extracted(Derived):
    """It is fed the source's own inner values, and must give the source's own."""

    inputs: Mapping[str, str]  # values of the source, by their names in the piece
    outputs: Mapping[str, str]

    def drawn_for(self, result: Artifact) -> Artifact:
        """Made-up inner values, such as shapes and masks, would rarely fit each other."""
        return self.source

    def trial(self, result: Artifact, runner: Runner, drawn: Values) -> tuple[Values, Values]:
        values = self._run_source(runner, "the source", drawn)
        feeds = {name: values[value] for name, value in self.inputs.items() if value in values}
        return feeds, self._outputs_among(values)

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        if not self._source_inputs().issuperset(self.inputs.values()):
            # No run of the source can be made to pass through given inner values.
            return runner.run(result, label, feeds)
        given = {value: feeds[name] for name, value in self.inputs.items() if name in feeds}
        drawn = runner.complete(self.source.graph, given)
        return self._outputs_among(self._run_source(runner, label, drawn))

    def _run_source(self, runner: Runner, label: str, drawn: Values) -> Values:
        """An input that is left at its default is left out, unless the piece returns it."""
        own = self._source_inputs()
        inner = [value for value in self.inputs.values() if value not in own]
        inner += [value for value in self.outputs.values() if value not in drawn]
        returned = {value.name for value in self.source.graph.output}
        inner = [name for name in dict.fromkeys(inner) if name not in returned]
        return drawn | runner.run(self.source, label, drawn, inner)

    def _source_inputs(self) -> set[str]:
        return set(feedable_inputs(self.source.skeleton.proto))

    def _outputs_among(self, values: Values) -> Values:
        return {name: values[value] for name, value in self.outputs.items()}

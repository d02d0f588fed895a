"""What `Pipeline`, `chain` and recipes all do: wire sources, then link them into a `Model`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink.api.finishing import finished_link
from onnxlink.api.model import Model
from onnxlink.api.spelling import filled, split_end, split_output
from onnxlink.api.values import Value, feed_of
from onnxlink.linking import linker
from onnxlink.linking.pruning import prune_parts
from onnxlink.linking.wires import Feed
from onnxlink.linking.wiring import Chosen, Wiring
from onnxlink.opsets.target import Opset, requested_versions
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.wired import Wired
from onnxlink.showing.diagram import Diagram

Outputs = Mapping[str, Value | str] | Iterable[Value | str] | Value | str


class Builder:
    def __init__(self) -> None:
        self.wiring = Wiring()
        self.artifacts: dict[str, Artifact] = {}
        self.notes: list[str] = []

    def add(self, name: str, artifact: Artifact, feeds: Mapping[str, Feed]) -> None:
        self.wiring.add(name, artifact.skeleton, feeds)
        self.artifacts[name] = artifact

    def build(
        self,
        outputs: Outputs | None = None,
        *,
        opset: Opset | None = None,
        dedupe: bool = True,
        verify: bool = False,
    ) -> Model:
        report = Report(notes=list(self.notes))
        chosen = None if outputs is None or not self.artifacts else self._chosen(outputs)
        parts, named = self.wiring.snapshot(chosen, report)
        copies = [part.working_copy() for part in parts]
        if outputs is not None:
            prune_parts(copies, [feed.source for feed in named.values()], report, drop_inputs=True)
            copies = [c for c in copies if c.graph.output or c.graph.input or c.graph.node]
        options = linker.Options(pinned=requested_versions(opset))
        linked = linker.link(copies, list(named.items()), options, report)
        origin = Wired(parts, dict(self.artifacts), named, linked.names)
        artifact = Artifact(linked.skeleton, origin, "pipeline")
        return finished_link(artifact, report, dedupe=dedupe, verified=verify)

    def picture(self) -> Diagram:
        parts, named = self.wiring.snapshot(None, Report())
        return Wired(parts, self.artifacts, named).picture(None)

    def _chosen(self, outputs: Outputs) -> Chosen:
        entries: list[tuple[str | None, Value | str]]
        if isinstance(outputs, Mapping):
            entries = list(outputs.items())
        else:
            items = [outputs] if isinstance(outputs, str | Value) else outputs
            parts = self.artifacts
            entries = [split_output(i, parts) if isinstance(i, str) else (None, i) for i in items]
        if not entries:
            raise LinkError(
                "outputs is empty. Leave it out to get every output that no part reads."
            )
        return [output for name, value in entries for output in self._matches(name, value)]

    def _matches(self, name: str | None, value: Value | str) -> Chosen:
        if not isinstance(value, Value | str) or not (name is None or isinstance(name, str)):
            raise TypeError(f"An output is a Value or 'PART.VALUE' under a string, not {value!r}.")
        if isinstance(value, str):
            feed = Feed(split_end(value, self.artifacts))
        else:
            feed = feed_of(value, self.wiring, "An output")
        if name == "":
            raise LinkError(f"The name for the output {str(feed.source)!r} is empty.")
        found: Chosen = []
        for stars, match in self.wiring.matches(feed).items():
            if name is None or not stars:
                found.append((name, match))
            elif name.count("*") == len(stars):
                found.append((filled(name, stars), match))
            else:
                raise LinkError(f"The name {name!r} needs as many * as {str(feed.source)!r} has.")
        return found

"""What `Pipeline`, `chain` and recipes all do: wire sources, then link them into a `Model`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from onnx import TensorProto, TypeProto

from onnxlink._errors import LinkError, suggestion
from onnxlink._patterns import filled, select
from onnxlink._report import Report
from onnxlink.api.handles import Value, feed_of
from onnxlink.api.links import finished_link
from onnxlink.api.model import Model
from onnxlink.api.spelling import split_end, split_output
from onnxlink.graph import types
from onnxlink.graph.edit import repeat_outputs
from onnxlink.linking import linker
from onnxlink.linking.advice import behind_zipmap
from onnxlink.linking.parts import End, Feed, WiredPart
from onnxlink.linking.pruning import prune_parts
from onnxlink.linking.wiring import Chosen, Wiring
from onnxlink.opsets.versions import Opset, requested_versions
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.link import Wired
from onnxlink.origins.single import has_open_ports, is_glue, untyped_inputs
from onnxlink.showing.diagram import Diagram

Outputs = Mapping[str, Value | str] | Iterable[Value | str] | Value | str


class Builder:
    def __init__(self) -> None:
        self.wiring = Wiring()
        self.artifacts: dict[str, Artifact] = {}
        self.notes: list[str] = []
        # The types of inputs that later parts will read, for glue that reads them first.
        self.expected_inputs: dict[str, TypeProto] = {}
        self._options = linker.Options()

    def add(
        self,
        name: str,
        artifact: Artifact,
        feeds: Mapping[str, Feed],
        constants: Mapping[str, TensorProto] | None = None,
        *,
        outputs: int | None = None,
    ) -> None:
        """Glue takes its types here. `outputs` is the number that an operator is to have."""
        constants = constants or {}
        if is_glue(artifact):
            from onnxlink.glue.placing import placed

            unbound = {input_: Feed(End(None, input_)) for input_ in untyped_inputs(artifact)}
            sources = dict(feeds) if has_open_ports(artifact) else unbound | dict(feeds)
            fed = {input_: self._type_for_glue(feed) for input_, feed in sources.items()}
            try:
                artifact = placed(artifact, name, {**fed, **constants}, outputs)
            except LinkError as error:
                parts = self.wiring.parts
                ends = [feed.source for feed in feeds.values() if feed.source.part]
                advice = [behind_zipmap(parts[end.part or ""], end.name) for end in ends]
                raise LinkError(" ".join([str(error), *filter(None, advice)])) from None
        if constants:
            from onnxlink.glue.placing import with_constants

            artifact = with_constants(artifact, name, constants)
        self.wiring.add(name, artifact.skeleton, feeds, is_glue=is_glue(artifact))
        self.artifacts[name] = artifact

    def arrange(self, shared_dims: Sequence[str], input_order: Sequence[str]) -> None:
        """Say which dimensions are one size in all the parts, and which inputs come first."""
        for name in input_order:
            if not self.wiring.checker.is_read(End(None, name)):
                feeds = [f for part in self.wiring.parts.values() for f in part.feeds.values()]
                inputs = [feed.source.name for feed in feeds if feed.source.part is None]
                raise LinkError(f"No input is named {name!r}. {suggestion(name, inputs)}")
        graphs = [part.graph for part in self.wiring.parts.values() if shared_dims]
        symbols = {d.dim_param: None for graph in graphs for d in types.symbolic_dimensions(graph)}
        shared = set(select(shared_dims, symbols, "dimension"))
        self._options = linker.Options(shared_dims=shared, input_order=input_order)

    def _type_for_glue(self, feed: Feed) -> TypeProto | None:
        type_ = self.wiring.inferred_type_of(feed)
        if type_ is None and feed.source.name in self.expected_inputs:
            return feed.type_from(self.expected_inputs[feed.source.name])
        return type_

    def build(
        self,
        outputs: Outputs | None = None,
        *,
        opset: Opset | None = None,
        dedupe: bool = True,
        verify: bool = False,
        merge_common: bool = False,
    ) -> Model:
        report = Report(notes=list(self.notes))
        chosen = None if outputs is None or not self.artifacts else self._chosen(outputs)
        parts, named = self.wiring.snapshot(chosen, report)
        copies = [part.working_copy() for part in parts]
        if outputs is not None:
            prune_parts(copies, [feed.source for feed in named.values()], report, drop_inputs=True)
            copies = [c for c in copies if c.graph.output or c.graph.input or c.graph.node]
        options = replace(self._options, pinned=requested_versions(opset))
        linked = linker.Linker(copies, list(named.items()), options, report).run()
        names = linked.names
        if outputs is None:
            final = {feed.source: name for name, feed in named.items()}
            ends = [End(part.name, value.name) for part in parts for value in part.graph.output]
            repeat_outputs(linked.skeleton.proto.graph, [final[e] for e in ends if e in final])
        if merge_common:
            from onnxlink.passes.merge_common import merge_common as merge

            merged, moved = merge(linked.skeleton)
            report.add(merged)
            names = {end: moved.get(name, name) for end, name in names.items()}
        elif _share_a_value(parts):
            from onnxlink.passes.merge_common import advice_on_merging

            report.add(advice_on_merging(linked.skeleton))
        origin = Wired(parts, dict(self.artifacts), named, names)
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


def _share_a_value(parts: Iterable[WiredPart]) -> bool:
    sources = [source for part in parts for source in {f.source for f in part.feeds.values()}]
    return len(set(sources)) < len(sources)

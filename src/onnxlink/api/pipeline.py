"""`Pipeline`: any acyclic arrangement of models, wired as one calls functions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnx import TypeProto, ValueInfoProto

from onnxlink import _patterns as patterns
from onnxlink._errors import LinkError
from onnxlink._report import Rename, Report
from onnxlink.api import outputs as output_names
from onnxlink.api.finishing import finished_link
from onnxlink.api.model import Model, Source, artifact_of
from onnxlink.api.outputs import Outputs
from onnxlink.api.values import Part, Value
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.walk import initializer_names
from onnxlink.linking import linker
from onnxlink.linking.pruning import cut
from onnxlink.linking.wires import End, Feed, WiredPart, how_to_cast, require_fit
from onnxlink.opsets.target import Opset, requested_versions
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.wired import Wired
from onnxlink.showing import drawing


class Pipeline:
    """Models and the wires between them. A bad wire fails on the line that makes it."""

    def __init__(self) -> None:
        self._parts: dict[str, Part] = {}
        # For each input: the first part that reads it as it is, and the type that suits all.
        self._inputs: dict[str, tuple[End, TypeProto]] = {}
        self._artifacts: dict[str, Artifact] = {}
        self._renamed: list[Rename] = []

    def input(self, name: str) -> Value:
        """An input of the pipeline. Bind parts to it to rename their inputs or to share one."""
        if not isinstance(name, str) or not name:
            raise LinkError(f"An input needs a name, and {name!r} is not one.")
        return Value(self, Feed(End(None, name)), None)

    def add(self, name: str, source: Source, inputs: Mapping[str, Value] | None = None) -> Part:
        """Add a model, with `inputs` bound to earlier values. The others become pipeline inputs."""
        return self._add(name, artifact_of(source), list((inputs or {}).items()))

    def build(
        self,
        *,
        outputs: Outputs | None = None,
        opset: Opset | None = None,
        dedupe: bool = True,
        verify: bool = False,
    ) -> Model:
        """Link the parts. The default outputs are those that no part reads.

        `outputs` maps names to values, or lists values. What they do not need is dropped.
        """
        report = Report(renamed=list(self._renamed))
        parts, named = self._wiring(outputs, report)
        pieces = [part.working_copy() for part in parts]
        if outputs is not None:
            cut(pieces, [feed.source for feed in named.values()], report, drop_inputs=True)
            pieces = [piece for piece in pieces if piece.graph.output or piece.graph.input]
        options = linker.Options(pinned=requested_versions(opset))
        linked = linker.link(pieces, list(named.items()), options, report)
        origin = Wired(parts, dict(self._artifacts), named, linked.names)
        artifact = Artifact(linked.skeleton, origin, "pipeline")
        return finished_link(artifact, report, dedupe=dedupe, verified=verify)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """The picture in a notebook."""
        if not self._parts:
            return {"text/plain": repr(self)}
        parts, named = self._wiring(None, Report())
        picture = Wired(parts, self._artifacts, named).picture(None)
        return {"text/plain": repr(self), **drawing.for_notebook(picture)}

    def __repr__(self) -> str:
        return f"<onnxlink.Pipeline of {', '.join(self._parts) or 'no parts'}>"

    def _add(self, name: str, artifact: Artifact, bindings: list[tuple[str, Value]]) -> Part:
        if not isinstance(name, str) or not name.isidentifier():
            raise LinkError(f"A part's name must be an identifier, and {name!r} is not.")
        if name in self._parts:
            raise LinkError(f"There is already a part named {name!r}.")
        declared = feedable_inputs(artifact.skeleton.proto)
        bound = self._resolve(name, declared, bindings)
        with_defaults = set(initializer_names(artifact.skeleton.proto.graph))
        values: dict[str, Value] = {}
        # Nothing changes until every wire has passed.
        inputs: dict[str, tuple[End, TypeProto]] = {}
        renamed = []
        for input_, declaration in declared.items():
            end = End(name, input_)
            if input_ in bound:
                values[input_] = bound[input_]
            elif input_ not in self._inputs:
                values[input_] = self.input(input_)
            elif input_ in with_defaults:  # a weight that the exporter lists as an input
                values[input_] = self.input(str(end))
                renamed.append(Rename("input", f"{input_} of {name}", str(end)))
            else:
                raise _same_input_name(self._inputs[input_][0], end)
            self._check_wire(values[input_], end, declaration.type, inputs)
        self._inputs.update(inputs)
        self._renamed += renamed
        self._artifacts[name] = artifact
        wired = WiredPart(
            name, artifact.skeleton, {input_: value._feed for input_, value in values.items()}
        )
        self._parts[name] = Part(self, wired, values)
        return self._parts[name]

    def _resolve(
        self, part: str, declared: dict[str, ValueInfoProto], bindings: list[tuple[str, Value]]
    ) -> dict[str, Value]:
        """The bindings, with each pattern replaced by the pairs that it stands for."""
        bound: dict[str, Value] = {}
        for pattern, value in bindings:
            self._require_own(value, f"The input {pattern!r} of {part}")
            targets = patterns.captures(pattern, declared, f"input of {part}")
            sources = dict(value._matches) or {(): value}
            sides = f"The wire from {str(value._feed.source)!r} to '{part}.{pattern}'"
            names = {stars: str(source._feed.source) for stars, source in sources.items()}
            for stars in patterns.pair_up(names, targets, sides):
                target, source = targets[stars], sources[stars]
                if bound.setdefault(target, source)._feed != source._feed:
                    first, second = bound[target]._feed.source, source._feed.source
                    raise LinkError(
                        f"The input '{part}.{target}' is fed twice: by {str(first)!r} and by "
                        f"{str(second)!r}."
                    )
        return bound

    def _require_own(self, value: Value, what: str) -> None:
        if not isinstance(value, Value):
            raise TypeError(
                f"{what} needs a Value such as part['name'] or p.input('name'), not {value!r}."
            )
        if value._owner is not self:
            raise LinkError(f"{what} is given {str(value._feed.source)!r}, of another pipeline.")

    def _check_wire(
        self, value: Value, end: End, wanted: TypeProto, inputs: dict[str, tuple[End, TypeProto]]
    ) -> None:
        feed, advice = value._feed, how_to_cast(end, wanted)
        if value._type is not None:
            require_fit(feed.source, feed.type_from(value._type), end, wanted, cast_advice=advice)
            return
        known = inputs.get(feed.source.name) or self._inputs.get(feed.source.name)
        if known is not None:
            given = feed.type_from(known[1])
            require_fit(known[0], given, end, wanted, verb="tie the input", cast_advice=advice)
        if not feed.casts:
            first, type_ = known or (end, wanted)
            inputs[feed.source.name] = first, copy_of(type_)
            types.narrow(inputs[feed.source.name][1], wanted)

    def _wiring(
        self, outputs: Outputs | None, report: Report
    ) -> tuple[list[WiredPart], dict[str, Feed]]:
        """A snapshot of the parts, and the outputs by their final names."""
        if not self._parts:
            raise LinkError("The pipeline has no parts. Add a model first.")
        parts = {name: replace(part._wired, taps={}) for name, part in self._parts.items()}
        read = [value for part in self._parts.values() for value in part._inputs.values()]
        chosen: list[tuple[str | None, Value]]
        if outputs is None:
            consumed = {value._feed.source for value in read}
            values = [value for part in self._parts.values() for value in part.outputs.values()]
            chosen = [(None, value) for value in values if value._feed.source not in consumed]
        elif not (chosen := output_names.requested(outputs, self._parts)):
            raise LinkError(
                "outputs is empty. Leave it out to get every output that no part reads."
            )
        for _, value in chosen:
            self._require_own(value, "An output")
            if (source := value._feed.source).part is None and source.name not in self._inputs:
                raise LinkError(
                    f"The input {source.name!r} feeds no part as it is, so it has no type."
                )
        for value in read + [value for _, value in chosen]:
            source = value._feed.source
            if source.part and value._type and source.name not in self._parts[source.part]._outputs:
                parts[source.part].taps[source.name] = value._type

        def is_other_input(name: str, feed: Feed) -> bool:
            while (
                not feed.casts
                and feed.source.part
                and feed.source.name in parts[feed.source.part].feeds
            ):
                feed = parts[feed.source.part].feeds[feed.source.name]  # a part may pass it through
            return name in self._inputs and feed != Feed(End(None, name))

        feeds = [(name, value._feed) for name, value in chosen]
        return list(parts.values()), output_names.final_names(feeds, is_other_input, report)


def _same_input_name(first: End, second: End) -> LinkError:
    name = second.name
    return LinkError(
        f"{first.part} and {second.part} both have an unbound input {name!r}. If it is one value, "
        f"share it: --share {name}, share=[{name!r}], or bind it to p.input({name!r}). If not, "
        f"rename one: --input NEW={second}, or bind it to p.input('NEW')."
    )

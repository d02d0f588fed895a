"""Parts and the wires between them, as they are given one by one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from onnx import TypeProto, ValueInfoProto

from onnxlink import _patterns as patterns
from onnxlink._errors import LinkError, suggestion
from onnxlink._report import Rename, Report
from onnxlink._stack import lazy
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.names import Names
from onnxlink.graph.walk import by_name, defined_names, initializer_names
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import without_declared_numbers
from onnxlink.linking.advice import how_to_mend
from onnxlink.linking.outputs import final_names
from onnxlink.linking.parts import (
    End,
    Feed,
    Proposal,
    WireChecker,
    WiredPart,
    followed_back,
    type_offered,
)
from onnxlink.passes.redeclare import corrected_type
from onnxlink.storage.skeleton import Skeleton

Stars = tuple[str, ...]  # what each * in a pattern stands for
Chosen = list[tuple[str | None, Feed]]  # outputs, each with its name if it was given one


def inputs_matching(pattern: str, part: str, inputs: Collection[str]) -> dict[Stars, str]:
    try:
        return patterns.captures(pattern, inputs, f"input of {part}")
    except LinkError as error:
        raise LinkError(
            f"{error} To feed an inner value, make it an input with `onnxlink extract --from`, or "
            "put a part in its way with `onnxlink edit --insert`."
        ) from None


class Wiring:
    """A bad wire fails when it is made, and leaves all as it was."""

    def __init__(self) -> None:
        self.parts: dict[str, WiredPart] = {}
        self._values: dict[str, _Ends] = {}
        self.checker = WireChecker(self._advice)
        self._input_names = Names()
        self._renamed: list[Rename] = []

    def matches(self, feed: Feed) -> dict[Stars, Feed]:
        """The values that a feed stands for: one, unless its name is a pattern."""
        if feed.source.part is None:
            return {(): feed}
        found = self._values[feed.source.part].find(feed.source.name)
        return {stars: Feed(f.source, f.casts + feed.casts) for stars, f in found.items()}

    def type_of(self, feed: Feed) -> TypeProto | None:
        """The type of one value. An input has none until a part reads it."""
        source = feed.source
        if source.part is None:
            type_ = self.checker.type_read(source)
        else:
            type_ = self._values[source.part].declaration(source.name).type
        return None if type_ is None else feed.type_from(type_)

    def inferred_type_of(self, feed: Feed) -> TypeProto | None:
        """The same with only the numbers that are proved, which takes inference."""
        source = feed.source
        if source.part is None:
            return self.type_of(feed)
        ends = self._values[source.part]
        type_ = corrected_type(ends.facts, ends.declaration(source.name))
        return feed.type_from(without_declared_numbers(type_, ends.facts.known(source.name)))

    def resolve(
        self, part: str, inputs: Collection[str], bindings: Iterable[tuple[str, Feed]]
    ) -> dict[str, Feed]:
        """The feeds of a part's inputs, with each pattern replaced by the pairs that it means."""
        bound: dict[str, Feed] = {}
        for pattern, given in bindings:
            targets = inputs_matching(pattern, part, inputs)
            for stars, feed in self._paired(given, targets, f"{part}.{pattern}").items():
                target = targets[stars]
                if bound.setdefault(target, feed) != feed:
                    raise LinkError(
                        f"The input '{part}.{target}' is fed twice: by "
                        f"{str(bound[target].source)!r} and by {str(feed.source)!r}."
                    )
        return bound

    def add(
        self, name: str, skeleton: Skeleton, bound: Mapping[str, Feed], *, is_glue: bool
    ) -> None:
        """Add a part. Its inputs that are not `bound` become inputs of the whole."""
        self.require_new_name(name)
        declared = feedable_inputs(skeleton.proto)
        with_default = set(initializer_names(skeleton.proto.graph))
        own_names = Names(
            [*declared, *(f.source.name for f in bound.values() if not f.source.part)]
        )
        feeds: dict[str, Feed] = {}
        renamed = []
        for input_ in declared:
            end, source = End(name, input_), End(None, input_)
            if input_ not in bound and self.checker.is_read(source):
                if input_ not in with_default:
                    raise _same_input_name(self.checker.first_reader(source), end)
                # With a default, it is a weight that the exporter lists as an input.
                while source.name in self._input_names.taken:
                    source = End(None, own_names.fresh(str(end)))
                renamed.append(Rename("input", f"{input_} of {name}", source.name))
            feeds[input_] = bound.get(input_, Feed(source))
        self.checker.check(
            self._proposal(feed, End(name, input_), declared[input_].type)
            for input_, feed in feeds.items()
        )
        self._input_names.taken.update(f.source.name for f in feeds.values() if not f.source.part)
        self._renamed += renamed
        self.parts[name] = part = WiredPart(name, skeleton, feeds, is_glue=is_glue)
        self._values[name] = _Ends(part)

    def require_new_name(self, name: str) -> None:
        if not isinstance(name, str) or not name.isidentifier():
            raise LinkError(f"A part's name must be an identifier, and {name!r} is not.")
        if name in self.parts:
            raise LinkError(f"There is already a part named {name!r}.")

    def snapshot(
        self, chosen: Chosen | None, report: Report
    ) -> tuple[list[WiredPart], dict[str, Feed]]:
        """The parts with their taps, and the outputs by their final names.

        The default outputs are those that no part reads.
        """
        if not self.parts:
            raise LinkError("The pipeline has no parts. Add a model first.")
        if chosen is None:
            made = [End(p.name, v.name) for p in self.parts.values() for v in p.graph.output[:]]
            chosen = [(None, Feed(end)) for end in made if not self.checker.is_read(end)]
        for _, feed in chosen:
            if feed.source.part is None and not self.checker.is_read(feed.source):
                raise LinkError(
                    f"The input {feed.source.name!r} feeds no part as it is, so it has no type."
                )
        parts = {name: replace(part, taps={}) for name, part in self.parts.items()}
        feeds = [feed for part in parts.values() for feed in part.feeds.values()]
        for source in (feed.source for feed in feeds + [feed for _, feed in chosen]):
            if source.part and source.name not in (values := self._values[source.part]).outputs:
                parts[source.part].taps[source.name] = values.declaration(source.name).type

        def is_other_input(name: str, feed: Feed) -> bool:
            source = End(None, name)
            return self.checker.is_read(source) and followed_back(feed, parts) != Feed(source)

        report.renamed += self._renamed
        return list(parts.values()), final_names(chosen, is_other_input, report)

    def _paired(self, given: Feed, targets: dict[Stars, str], target: str) -> dict[Stars, Feed]:
        sources, source = self.matches(given), given.source
        sides = f"The wire from {str(source)!r} to {target!r}"
        if source.part is None and "*" in source.name and () not in targets:
            if source.name.count("*") != len(next(iter(targets))):
                raise LinkError(f"{sides} must have the same number of * on both sides.")
            names = {stars: patterns.filled(source.name, stars) for stars in targets}
            return {stars: Feed(End(None, name), given.casts) for stars, name in names.items()}
        if () in sources:  # one value may feed a glob
            return dict.fromkeys(targets, sources[()])
        names = {stars: str(feed.source) for stars, feed in sources.items()}
        return {stars: sources[stars] for stars in patterns.pair_up(names, targets, sides)}

    def _advice(self, wire: Proposal) -> str:
        feed, given, target, wanted = wire
        producer = self.parts.get(feed.source.part or "")
        return how_to_mend(producer, feed.source.name, given or wanted, target, wanted)

    def _proposal(self, feed: Feed, target: End, wanted: TypeProto) -> Proposal:
        source = feed.source
        if source.part is None:
            return feed, None, target, wanted
        declaration = self._values[source.part].declaration(source.name)
        given = type_offered(self.parts[source.part].skeleton, declaration, wanted)
        return feed, given, target, wanted


class _Ends:
    """What a wire can start at in one part: an output, an input's feed, or an inner value."""

    def __init__(self, part: WiredPart) -> None:
        self._part = part
        self.outputs = by_name(part.graph.output[:])
        self._taps: dict[str, ValueInfoProto] = {}

    def find(self, name: str) -> dict[Stars, Feed]:
        """A name with `*` stands for all the outputs that match, or else all such inputs."""
        part = self._part
        if name in self.outputs or name in part.feeds or name in self._inner_names:
            return {(): self._feed(name)}
        if "*" not in str(name):
            hint = suggestion(name, [*self.outputs, *part.feeds, *self._inner_names])
            raise LinkError(f"{part.name} has no value {name!r}. {hint}")
        try:
            found = patterns.captures(name, self.outputs, f"output of {part.name}")
        except LinkError:
            found = patterns.captures(name, [*self.outputs, *part.feeds], f"output of {part.name}")
        return {stars: self._feed(match) for stars, match in found.items()}

    def declaration(self, name: str) -> ValueInfoProto:
        if name in self.outputs:
            return self.outputs[name]
        if name not in self._taps:
            if (type_ := self.facts.type_of(name)) is None:
                raise LinkError(
                    f"The type of {name!r} in {self._part.name} is not declared and cannot be "
                    "inferred. Add a value_info for it to the model."
                )
            self._taps[name] = ValueInfoProto(name=name, type=type_)
        return self._taps[name]

    def _feed(self, name: str) -> Feed:
        is_input = name in self._part.feeds and name not in self.outputs
        return self._part.feeds[name] if is_input else Feed(End(self._part.name, name))

    @lazy
    def _inner_names(self) -> dict[str, None]:
        return dict.fromkeys(defined_names(self._part.graph))

    @lazy
    def facts(self) -> Facts:
        return Facts.of_model(self._part.skeleton)


def _same_input_name(first: End, second: End) -> LinkError:
    name = second.name
    return LinkError(
        f"{first.part} and {second.part} both have an unbound input {name!r}. If it is one value, "
        f"share it: --share {name}, share=[{name!r}], or bind it to p.input({name!r}). If not, "
        f"rename one: --input NEW={second}, or bind it to p.input('NEW')."
    )

"""Parts, the wires between them, and what makes a wire sound."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from onnx import GraphProto, TypeProto, ValueInfoProto

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink.check.ports import ADD_A_CAST, require_fit
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import (
    feedable_inputs,
    require_default_opset,
    require_ir_version,
    versions_of,
)
from onnxlink.graph.index import Index, prepend
from onnxlink.graph.names import Labels
from onnxlink.infer.facts import Facts
from onnxlink.passes.redeclare import corrected_type
from onnxlink.rewrite.guards import Guard, withdraw_if_only_measured
from onnxlink.storage.skeleton import Skeleton


@dataclass(frozen=True)
class End:
    """A value of a part, or with no part an input of the whole."""

    part: str | None
    name: str

    def __str__(self) -> str:
        return self.name if self.part is None else f"{self.part}.{self.name}"


@dataclass(frozen=True)
class Feed:
    source: End
    casts: tuple[int, ...] = ()  # element types, in order

    def type_from(self, source_type: TypeProto) -> TypeProto:
        return types.with_element(source_type, self.casts[-1]) if self.casts else source_type


# A feed, the type at its source if that is an output, and an input with its type.
Proposal = tuple[Feed, TypeProto | None, End, TypeProto]


@dataclass
class WiredPart:
    """A model with a name, and what feeds it. Linking mutates it, so pass a `working_copy`."""

    name: str
    skeleton: Skeleton
    feeds: dict[str, Feed] = field(default_factory=dict)  # by input
    taps: dict[str, TypeProto] = field(default_factory=dict)  # the inner values that are read
    is_glue: bool = False  # it has no say in the result's versions

    @classmethod
    def on_its_own(cls, name: str, skeleton: Skeleton, *, is_glue: bool = False) -> WiredPart:
        """A part whose inputs are inputs of the result."""
        feeds = {input_: Feed(End(None, input_)) for input_ in feedable_inputs(skeleton.proto)}
        return cls(name, skeleton, feeds, is_glue=is_glue)

    @property
    def graph(self) -> GraphProto:
        return self.skeleton.proto.graph

    def working_copy(self) -> WiredPart:
        """A copy in which the taps are outputs, and IR 3's weights are not listed as inputs."""
        skeleton = self.skeleton.copy()
        model = skeleton.proto
        require_ir_version(model)
        for name, type_ in self.taps.items():
            model.graph.output.add(name=name, type=type_)
        return WiredPart(self.name, skeleton, dict(self.feeds), is_glue=self.is_glue)

    def add_guards(self, guards: Mapping[str, Guard], report: Report) -> None:
        """Let the part's nodes read each of these inputs through its guard."""
        if not guards:
            return
        model, labels, first = self.skeleton.proto, Labels.of(self.graph), GraphProto()
        require_default_opset(model)
        guarded = {}
        for name, guard in guards.items():
            first.MergeFrom(guard.body(name, labels, versions_of(model)[""]))
            guarded[name] = first.node[-1].output[0]
            report.guards.append(str(guard))
        Index(self.graph).replace_values(guarded)
        withdraw_if_only_measured(self.graph, guarded.values())
        prepend(self.graph, first)


def followed_back(feed: Feed, parts: Mapping[str, WiredPart]) -> Feed:
    """The same value, before the parts that only pass it from an input to an output."""
    while feed.source.part is not None and feed.source.name in parts[feed.source.part].feeds:
        earlier = parts[feed.source.part].feeds[feed.source.name]
        feed = Feed(earlier.source, earlier.casts + feed.casts)
    return feed


class WireChecker:
    """Checks each wire against its source, and against the wires made from that source before."""

    def __init__(self, advise: Callable[[Proposal], str] | None = None) -> None:
        """`advise` says how to mend a wire whose types do not fit."""
        self._advise = advise
        # For each source: its first reader, and the type that suits all its readers.
        self._read: dict[End, tuple[End, TypeProto]] = {}

    def is_read(self, source: End) -> bool:
        return source in self._read

    def first_reader(self, source: End) -> End:
        return self._read[source][0]

    def type_read(self, source: End) -> TypeProto | None:
        return self._read[source][1] if source in self._read else None

    def check(self, wires: Iterable[Proposal], *, verb: str = "wire") -> None:
        """Accept all the wires or none."""
        read = ChainMap({}, self._read)
        for feed, given, target, wanted in wires:
            source = feed.source
            if given is not None:
                self._require_fit(source, (feed, given, target, wanted), verb)
            if source in read:
                first, known = read[source]
                if given is None:
                    self._require_fit(first, (feed, known, target, wanted), "tie the input")
                elif problem := types.shape_conflict(known, wanted):
                    raise LinkError(
                        f"{str(source)!r} cannot be both {types.describe(known)} for {first} and "
                        f"{types.describe(wanted)} for {target}: {problem}."
                    )
            elif feed.casts and given is None:
                continue  # a cast says nothing of the input's own element type
            first, known = read.get(source, (target, wanted))
            known = copy_of(known)
            element = known.tensor_type.elem_type
            types.narrow(known, types.with_element(wanted, element) if element else wanted)
            read[source] = first, known
        self._read.update(read.maps[0])

    def _require_fit(self, source: End, wire: Proposal, verb: str) -> None:
        feed, given, target, wanted = wire
        given = feed.type_from(given or wanted)
        try:
            require_fit(source, given, target, wanted, verb, "" if self._advise else ADD_A_CAST)
        except LinkError as error:
            advice = self._advise((feed, given, target, wanted)) if self._advise else ""
            raise LinkError(f"{str(error).rstrip()} {advice}".rstrip()) from None


def type_offered(skeleton: Skeleton, output: ValueInfoProto, wanted: TypeProto) -> TypeProto:
    """The declared type of an output, unless only a stale size in it is against `wanted`."""
    if not types.shape_conflict(output.type, wanted):
        return output.type
    corrected = corrected_type(Facts.of_model(skeleton), output)
    return output.type if types.shape_conflict(corrected, wanted) else corrected

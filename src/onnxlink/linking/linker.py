"""The linker: any number of parts, in an order in which every wire runs forward."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from onnx import TypeProto, ValueInfoProto, helper

from onnxlink._errors import LinkError
from onnxlink._report import Report, Wire
from onnxlink.graph import types
from onnxlink.graph.edit import remove_initializers, remove_where
from onnxlink.graph.imports import Versions
from onnxlink.graph.metadata import Metadata
from onnxlink.graph.walk import by_name
from onnxlink.linking.assembly import Assembly, joined_doc_strings
from onnxlink.linking.dimensions import Dimensions
from onnxlink.linking.naming import KeptNaming, Naming
from onnxlink.linking.wires import End, Feed, WiredPart, require_fit
from onnxlink.storage.skeleton import Skeleton


@dataclass
class Options:
    pinned: Versions = field(default_factory=dict)
    are_reconciled: bool = False  # the parts are known to have the same versions
    as_onnx_compose: bool = False  # keep names and input types as they are


@dataclass
class Linked:
    skeleton: Skeleton
    names: dict[End, str]  # of the parts' outputs, in the result


def link(
    parts: Sequence[WiredPart],
    outputs: Sequence[tuple[str, Feed]],
    options: Options,
    report: Report,
) -> Linked:
    """Every input of every part has a feed, and every wire starts at an output of its part."""
    return _Linker(parts, outputs, options, report).run()


class _Linker:
    def __init__(
        self,
        parts: Sequence[WiredPart],
        outputs: Sequence[tuple[str, Feed]],
        options: Options,
        report: Report,
    ) -> None:
        self._parts, self._outputs, self._options, self._report = parts, outputs, options, report
        self._assembly = Assembly(
            parts, report, pinned=options.pinned, are_reconciled=options.are_reconciled
        )
        self._graph = self._assembly.graph
        self._by_name = {part.name: part for part in parts}
        self._inputs = {part.name: by_name(part.graph.input[:]) for part in parts}
        self._declared = {
            End(part.name, value.name): value for part in parts for value in part.graph.output[:]
        }
        self._readers: dict[End, list[tuple[WiredPart, str]]] = defaultdict(list)
        for part in parts:
            for name in self._inputs[part.name]:
                self._readers[part.feeds[name].source].append((part, name))
        self._names: dict[End, str] = {}
        self._cast_names: dict[Feed, str] = {}

    def run(self) -> Linked:
        self._join_dimensions()
        self._declare_outputs()
        interface = [value.name for value in (*self._graph.input, *self._graph.output)]
        kept = self._options.as_onnx_compose
        self._naming = KeptNaming(interface, self._parts) if kept else Naming(interface)
        self._graph.name = "_".join(part.name for part in self._parts[:8])
        if text := joined_doc_strings([(part.name, part.graph) for part in self._parts]):
            self._graph.doc_string = text
        self._name_outputs_at_their_source()
        for part in self._parts:
            self._place(part)
        self._finish_outputs()
        return Linked(self._assembly.skeleton, self._names)

    def _join_dimensions(self) -> None:
        """Check every wire, make its dimensions one, and declare the inputs."""
        dimensions = Dimensions(self._parts)
        for source, readers in self._readers.items():
            ends = [(part.name, self._inputs[part.name][name].type) for part, name in readers]
            if source.part is None:
                self._input_declaration(source, readers)
            else:
                for part, name in readers:
                    given = part.feeds[name].type_from(self._declared[source].type)
                    target = End(part.name, name)
                    require_fit(source, given, target, self._inputs[part.name][name].type)
                    self._report.wires.append(Wire(str(source), str(target), types.describe(given)))
                ends.insert(0, (source.part, self._declared[source].type))
            _require_same_shapes(source, ends)
            dimensions.join(ends)
        dimensions.apply(self._report)
        for source, readers in self._readers.items():
            if source.part is None:
                self._declare_input(source, readers, dimensions.fixed_by_name)

    def _input_declaration(
        self, source: End, readers: list[tuple[WiredPart, str]]
    ) -> ValueInfoProto:
        """What an input of the result must be, to suit all that read it."""
        uncast = [(part, name) for part, name in readers if not part.feeds[name].casts]
        if not uncast:
            raise LinkError(
                f"The type of the input {source.name!r} is not known, since it is only read "
                "through casts. Bind it to some part as it is."
            )
        first = End(uncast[0][0].name, uncast[0][1])
        value = ValueInfoProto()
        value.CopyFrom(self._inputs[uncast[0][0].name][first.name])
        for part, name in readers:
            other = self._inputs[part.name][name]
            given = part.feeds[name].type_from(value.type)
            require_fit(first, given, End(part.name, name), other.type, verb="tie the input")
            element = value.type.tensor_type.elem_type
            types.narrow(
                value.type, types.with_element(other.type, element) if element else other.type
            )
            Metadata(value.metadata_props).add(other.metadata_props, part.name)
            if other.doc_string not in value.doc_string:
                value.doc_string = "\n".join(filter(None, [value.doc_string, other.doc_string]))
        value.name = source.name
        return value

    def _declare_input(
        self, source: End, readers: list[tuple[WiredPart, str]], fixed: dict[str, int]
    ) -> None:
        self._graph.input.append(self._input_declaration(source, readers))
        self._declared[source] = value = self._graph.input[-1]
        self._names[source] = source.name
        self._assembly.settle_default(source.name, readers)
        if len(readers) > 1:
            self._report.shared[source.name] = [str(End(part.name, name)) for part, name in readers]
        # A later part that takes one size only no longer has an input to refuse the others at.
        for dimension in () if self._options.as_onnx_compose else types.dimensions(value.type):
            if (size := fixed.get(dimension.dim_param)) is not None:
                self._report.notes.append(
                    f"the dimension {dimension.dim_param} of {source.name} is fixed at {size}, "
                    "as a wire requires"
                )
                dimension.dim_value = size

    def _declare_outputs(self) -> None:
        for name, feed in self._outputs:
            self._graph.output.append(self._declared[feed.source])
            value = self._graph.output[-1]
            value.name = name
            if feed.casts:
                value.type.CopyFrom(feed.type_from(value.type))

    def _name_outputs_at_their_source(self) -> None:
        """So that an output needs no Identity, unless it is an input or is output twice."""
        for name, feed in self._outputs:
            feed = self._origin(feed)
            if not feed.casts:
                self._names.setdefault(feed.source, name)

    def _origin(self, feed: Feed) -> Feed:
        """Follow a value back through the parts that only pass it on."""
        while feed.source.part is not None and feed.source.name in self._inputs[feed.source.part]:
            earlier = self._by_name[feed.source.part].feeds[feed.source.name]
            feed = Feed(earlier.source, earlier.casts + feed.casts)
        return feed

    def _place(self, part: WiredPart) -> None:
        graph = part.graph
        outputs = [End(part.name, value.name) for value in graph.output[:]]
        bound = {end.name: self._names[end] for end in outputs if end in self._names}
        bound |= {name: self._name_of(part.feeds[name]) for name in self._inputs[part.name]}
        # What is said of an input that something else now provides is said there.
        feeds = {name: part.feeds[name] for name in self._inputs[part.name]}
        fed = {name for name, feed in feeds.items() if feed.source.part or feed.casts}
        shared = {name for name, feed in feeds.items() if len(self._readers[feed.source]) > 1}
        remove_initializers(graph, fed)
        remove_where(graph.value_info, lambda value: value.name in fed or value.name in shared)
        new = self._naming.apply(part, bound)
        self._names.update((end, new.get(end.name, end.name)) for end in outputs)
        self._assembly.absorb(part)

    def _name_of(self, feed: Feed) -> str:
        if not feed.casts:
            return self._names[feed.source]
        if feed not in self._cast_names:
            wanted = f"{self._names[feed.source]}/as_{types.element_name(feed.casts[-1])}"
            self._cast_names[feed] = self._naming.values.fresh(wanted)
            self._add_cast(feed, self._cast_names[feed])
        return self._cast_names[feed]

    def _finish_outputs(self) -> None:
        for name, feed in dict(self._outputs).items():
            if feed.casts:
                self._add_cast(feed, name)
            elif (source := self._name_of(feed)) != name:
                self._add_node("Identity", source, name)
        # The type of a value that is now inside is still worth knowing.
        graph = self._graph
        described = {value.name for value in (*graph.value_info[:], *graph.input, *graph.output)}
        for end, value in self._declared.items():
            if end in self._readers and (name := self._names[end]) not in described:
                described.add(name)
                graph.value_info.append(value)
                graph.value_info[-1].name = name

    def _add_cast(self, feed: Feed, target: str) -> None:
        source = self._name_of(Feed(feed.source, feed.casts[:-1]))
        self._add_node("Cast", source, target, to=feed.casts[-1])

    def _add_node(self, op_type: str, source: str, target: str, **attributes: Any) -> None:
        self._assembly.require_default_domain()
        name = self._naming.nodes.fresh(f"{target}/{op_type}")
        self._graph.node.append(helper.make_node(op_type, [source], [target], name, **attributes))


def _require_same_shapes(source: End, ends: list[tuple[str, TypeProto]]) -> None:
    """Two readers can each suit a value of unknown rank and still not suit each other."""
    ranked = [(part, type_) for part, type_ in ends if types.shape_of(type_) is not None]
    for part, type_ in ranked[1:]:
        if problem := types.shape_conflict(ranked[0][1], type_):
            raise LinkError(
                f"{str(source)!r} cannot be both {types.describe(ranked[0][1])} for {ranked[0][0]} "
                f"and {types.describe(type_)} for {part}: {problem}."
            )

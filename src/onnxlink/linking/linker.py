"""The linker: any number of parts, in an order in which every wire runs forward."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnx import helper

from onnxlink._report import Report, Wire
from onnxlink.graph import types
from onnxlink.graph.edit import remove_initializers, remove_where
from onnxlink.graph.imports import Versions, require_ir_version
from onnxlink.graph.walk import by_name, declarations
from onnxlink.linking.assembly import Assembly, joined_doc_strings
from onnxlink.linking.interface import Interface, Manner, add_descriptions
from onnxlink.linking.naming import KeptNaming, Naming
from onnxlink.linking.parts import End, Feed, WiredPart, followed_back
from onnxlink.storage.skeleton import Skeleton


@dataclass
class Options:
    pinned: Versions = field(default_factory=dict)
    are_reconciled: bool = False  # the parts are known to have the same versions
    as_onnx_compose: bool = False  # keep names and input types as they are
    shared_dims: Collection[str] = ()
    input_order: Sequence[str] = ()  # these inputs come first


@dataclass
class Linked:
    skeleton: Skeleton
    names: dict[End, str]  # of the parts' outputs, in the result


class Linker:
    """Mutates the parts. Each of their inputs has a feed, and each wire has been checked."""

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
        manner: Manner = "compose" if options.as_onnx_compose else "link"
        self._interface = Interface(parts, self._graph, report, manner, options.shared_dims)
        if report.guards:
            self._assembly.require_default_domain()
            require_ir_version(self._assembly.model)
        self._inputs = {part.name: [v.name for v in part.graph.input[:]] for part in parts}
        self._names = {End(None, value.name): value.name for value in self._graph.input[:]}
        self._cast_names: dict[Feed, str] = {}

    def run(self) -> Linked:
        self._report_wires()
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
        self._describe_wires()
        if order := {name: at for at, name in enumerate(self._options.input_order)}:
            self._graph.input.sort(key=lambda value: order.get(value.name, len(order)))
        return Linked(self._assembly.skeleton, self._names)

    def _report_wires(self) -> None:
        for source, readers in self._interface.readers.items():
            for part, name in readers if source.part is not None else ():
                type_ = part.feeds[name].type_from(self._interface.declared[source].type)
                target = End(part.name, name)
                self._report.wires.append(Wire(str(source), str(target), types.describe(type_)))

    def _declare_outputs(self) -> None:
        for name, feed in self._outputs:
            value = self._interface.declared[feed.source]
            self._interface.declare_output(name, feed.type_from(value.type), [("", value)])

    def _name_outputs_at_their_source(self) -> None:
        """So that an output needs no Identity, unless it is an input or is output twice."""
        for name, feed in self._outputs:
            feed = followed_back(feed, self._by_name)
            if not feed.casts:
                self._names.setdefault(feed.source, name)

    def _place(self, part: WiredPart) -> None:
        graph = part.graph
        outputs = [End(part.name, value.name) for value in graph.output[:]]
        bound = {end.name: self._names[end] for end in outputs if end in self._names}
        bound |= {name: self._name_of(part.feeds[name]) for name in self._inputs[part.name]}
        # A wired input is now an inner value: drop its default and value_info, which its producer
        # owns. A shared input is described once, among the result's inputs.
        feeds = {name: part.feeds[name] for name in self._inputs[part.name]}
        readers = self._interface.readers
        fed = {name for name, feed in feeds.items() if feed.source.part or feed.casts}
        shared = {name for name, feed in feeds.items() if len(readers[feed.source]) > 1}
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

    def _describe_wires(self) -> None:
        """Keep the type of each value that is now inside, and all that its ends said of it."""
        graph, interface = self._graph, self._interface
        described = by_name(declarations(graph))
        for end, value in interface.declared.items():
            if end.part is None or end not in interface.readers:
                continue
            name = self._names[end]
            if name not in described:
                graph.value_info.append(value)
                described[name] = graph.value_info[-1]
                described[name].name = name
            readers = interface.descriptions(interface.readers[end])
            add_descriptions(described[name], [(end.part, value), *readers])

    def _add_cast(self, feed: Feed, target: str) -> None:
        source = self._name_of(Feed(feed.source, feed.casts[:-1]))
        self._add_node("Cast", source, target, to=feed.casts[-1])

    def _add_node(self, op_type: str, source: str, target: str, **attributes: Any) -> None:
        self._assembly.require_default_domain()
        name = self._naming.nodes.fresh(f"{target}/{op_type}")
        self._graph.node.append(helper.make_node(op_type, [source], [target], name, **attributes))

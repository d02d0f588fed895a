"""The inputs and outputs of a result: their defaults, types, dimensions and descriptions.

Every way of linking decides them here, from its parts and what feeds those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal

from onnx import GraphProto, TypeProto, ValueInfoProto

from onnxlink._errors import LinkError
from onnxlink._report import Rename, Report
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.metadata import Metadata
from onnxlink.graph.names import Names
from onnxlink.graph.walk import by_name
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import Known
from onnxlink.infer.sizes import UNKNOWN
from onnxlink.linking.defaults import Defaults, Reader
from onnxlink.linking.dimensions import Dimensions
from onnxlink.linking.parts import End, Feed, WiredPart
from onnxlink.linking.wire_sizes import WireSizes, correct_outputs
from onnxlink.rewrite.guards import Guard

# How the parts run: all of them (natively or as in onnx.compose), one of two, or one many times.
Manner = Literal["link", "compose", "switch", "loop"]
Described = tuple[str, ValueInfoProto]  # a part, and what it declares of a value


class Interface:
    """Making one declares the inputs of `main`, and brings the parts' declarations in line."""

    def __init__(
        self,
        parts: Sequence[WiredPart],
        main: GraphProto,
        report: Report,
        manner: Manner,
        shared_dims: Collection[str] = (),
    ) -> None:
        self._parts, self._main, self._report, self._manner = parts, main, report, manner
        self._inputs = {part.name: by_name(part.graph.input[:]) for part in parts}
        self.readers = readers_by_source(parts)
        self.declared = {
            End(part.name, value.name): value for part in parts for value in part.graph.output[:]
        }
        inputs = {end.name: readers for end, readers in self.readers.items() if end.part is None}
        with_default = Defaults(parts).settle(inputs, report)
        for name, readers in inputs.items():
            self._declare_input(name, readers)
        self._settle_sizes(inputs.keys() - with_default)
        self.dimensions = Dimensions(parts, report, shared_dims)
        # The outputs that both branches of a switch have.
        self.covering_outputs: dict[str, TypeProto] = {}
        if manner == "switch":
            self._cover_branches(inputs)
        for part in parts:
            self._name_dimensions(part)

    def declare_output(
        self, name: str, type_: TypeProto, descriptions: Sequence[Described]
    ) -> ValueInfoProto:
        self._main.output.append(merged(name, type_, descriptions))
        return self._main.output[-1]

    def descriptions(self, readers: Sequence[Reader]) -> list[Described]:
        return [(part.name, self._inputs[part.name][name]) for part, name in readers]

    def _declare_input(self, name: str, readers: Sequence[Reader]) -> None:
        """Declare what suits all the readers. Its symbols are filled in later."""
        uncast = [(part, input_) for part, input_ in readers if not part.feeds[input_].casts]
        if not uncast:
            raise LinkError(
                f"The type of the input {name!r} is not known, since it is only read through "
                "casts. Bind it to some part as it is."
            )
        descriptions = self.descriptions([uncast[0], *readers])
        type_ = copy_of(descriptions[0][1].type)
        element = type_.tensor_type.elem_type
        for _, other in descriptions[1:] if self._manner != "switch" else ():
            types.narrow(type_, types.with_element(other.type, element) if element else other.type)
        for dimension in types.dimensions(type_):
            if isinstance(types.size_of(dimension), str):
                dimension.ClearField("dim_param")
        self._main.input.append(merged(name, type_, descriptions))
        self.declared[End(None, name)] = self._main.input[-1]
        if len(readers) > 1:
            self._report.shared[name] = [str(End(part.name, input_)) for part, input_ in readers]

    def _settle_sizes(self, without_default: Collection[str]) -> None:
        if self._manner in ("switch", "loop"):  # a runtime holds a subgraph to what it declares
            for part in self._parts:
                correct_outputs(Facts.of_model(part.skeleton), by_name(part.graph.output))
            return
        inputs = {end.name: value.type for end, value in self.declared.items() if end.part is None}
        is_compose = self._manner == "compose"
        fixable = () if is_compose else without_default
        WireSizes(self._parts, inputs, fixable, self._report, as_onnx_compose=is_compose).settle()

    def _cover_branches(self, inputs: dict[str, list[Reader]]) -> None:
        """Declare, of the values that both branches have, what holds whichever runs.

        A symbol of the result stands for a pair of sizes, one for each branch.
        """
        pairs: dict[tuple[types.Size, types.Size], str] = {}

        def input_size(*sizes: types.Size) -> types.Size:
            symbols = [
                (p.name, s) for p, s in zip(self._parts, sizes, strict=True) if isinstance(s, str)
            ]
            first, second = sizes
            if None in sizes or not symbols:
                return first if first == second else None
            if (first, second) not in pairs:
                part, symbol = min(symbols, key=lambda each: self.dimensions.is_taken(each[1]))
                pairs[first, second] = self.dimensions.claim(part, symbol)
            return pairs[first, second]

        def output_size(first: types.Size, second: types.Size) -> types.Size:
            is_fixed = first == second and isinstance(first, int)
            return first if is_fixed else pairs.get((first, second))

        for name, readers in inputs.items():
            if len(readers) > 1:
                sides = self.descriptions(readers)
                type_ = self.declared[End(None, name)].type
                type_.CopyFrom(types.covering(sides[0][1].type, sides[1][1].type, input_size))
        for part in self._parts:
            part.add_guards(self._branch_guards(part), self._report)
        first, second = (by_name(part.graph.output[:]) for part in self._parts)
        self.covering_outputs = {
            name: types.covering(first[name].type, second[name].type, output_size)
            for name in first
            if name in second
        }

    def _branch_guards(self, part: WiredPart) -> dict[str, Guard]:
        """For the sizes that the result's inputs leave free to suit the other branch."""
        guards = {}
        for name, feed in part.feeds.items():
            port, given = self._inputs[part.name][name].type, self.declared[feed.source].type
            known = Known.of_type(given, lambda _, size: size if isinstance(size, int) else UNKNOWN)
            if guard := Guard.needed(feed.source, known, End(part.name, name), port):
                guards[name] = guard
        return guards

    def _name_dimensions(self, part: WiredPart) -> None:
        inputs = []
        for name, value in self._inputs[part.name].items():
            if name in part.feeds:
                source = part.feeds[name].source
                is_covered = self._manner == "switch" and len(self.readers[source]) > 1
                may_name = source.part is None and not is_covered
                inputs.append((value.type, self.declared[source].type, may_name))
        self.dimensions.adopt(part.name, inputs)


def readers_by_source(parts: Sequence[WiredPart]) -> dict[End, list[Reader]]:
    readers: dict[End, list[Reader]] = defaultdict(list)
    for part in parts:
        for value in part.graph.input[:]:
            if value.name in part.feeds:
                readers[part.feeds[value.name].source].append((part, value.name))
    return dict(readers)


def separate_weights(parts: Sequence[WiredPart], taken: Collection[str], report: Report) -> None:
    """Inputs of one name with different defaults are weights, so each becomes `PART.NAME`."""
    defaults, names = Defaults(parts), Names(taken)
    for source, readers in readers_by_source(parts).items():
        holders = defaults.holders(readers)
        if not holders or defaults.agree(readers):
            continue
        if len(holders) < len(readers):
            report.warnings.append(
                f"The input {source.name!r} has a default in {holders[0][0].name} only, so it must "
                "now be fed. To keep the default, rename one of them with `onnxlink edit --rename`."
            )
            continue
        for part, name in readers:
            new = names.fresh(str(End(part.name, name)))
            part.feeds[name] = Feed(End(None, new))
            report.renamed.append(Rename("input", f"{name} of {part.name}", new))


def merged(name: str, type_: TypeProto, descriptions: Sequence[Described]) -> ValueInfoProto:
    """One declaration with all that several say of a value."""
    value = copy_of(descriptions[0][1])
    value.name = name
    value.type.CopyFrom(type_)
    add_descriptions(value, descriptions[1:])
    return value


def add_descriptions(value: ValueInfoProto, descriptions: Sequence[Described]) -> None:
    for part, other in descriptions:
        if other.metadata_props:
            Metadata(value.metadata_props).add(other.metadata_props, part)
        if other.doc_string not in value.doc_string:
            value.doc_string = "\n".join(filter(None, [value.doc_string, other.doc_string]))

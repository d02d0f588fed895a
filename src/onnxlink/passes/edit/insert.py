"""Putting parts between values and all that read them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from onnx import GraphProto, NodeProto, TypeProto, ValueInfoProto

from onnxlink._errors import LinkError, listing
from onnxlink._report import Report, Wire
from onnxlink._text import counted
from onnxlink.check.ports import PORT_ADVICE, require_fit
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import by_name, initializer_names
from onnxlink.infer.context import Context
from onnxlink.infer.known import without_declared_numbers
from onnxlink.passes.host import Host, make_room, may_resize
from onnxlink.rewrite.guards import Guard
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton

_ADD_A_CAST = "Put a Cast in front of the part."


class Insertion(NamedTuple):
    name: str
    skeleton: Skeleton  # as the user gave it
    fit: Callable[[TypeProto], Skeleton]  # with the types that it lacks, given its input's


def insert_parts(skeleton: Skeleton, parts: Mapping[str, Insertion], report: Report) -> set[str]:
    """Insert a part after each value of a sorted model. Returns what the parts make."""
    distinct = {id(part.skeleton): part.skeleton.proto for part in parts.values()}
    make_room(skeleton.proto, distinct.values())
    return _Inserter(skeleton, parts, report).insert()


def ports(name: str, graph: GraphProto) -> tuple[str, str]:
    """The one input and the one output. Inputs with a default do not count."""
    defaults = set(initializer_names(graph))
    inputs = [value.name for value in graph.input if value.name not in defaults]
    outputs = [value.name for value in graph.output]
    for side, names, flag in (
        ("input", inputs, "edit --bind"),
        ("output", outputs, "extract --to"),
    ):
        if len(names) != 1:
            found = counted(len(names), side) + (f" ({listing(names)})" if names else "")
            advice = f" Make it so with `onnxlink {flag}`." if names else ""
            raise LinkError(
                f"{name} has {found}, and a part to insert has one input and one output.{advice}"
            )
    return inputs[0], outputs[0]


class _Inserter(Sweep):
    """An Identity marks each place, and one sweep replaces them all."""

    def __init__(self, skeleton: Skeleton, parts: Mapping[str, Insertion], report: Report) -> None:
        super().__init__(Context(skeleton), ())
        self._graph, self._parts, self._report = skeleton.proto.graph, parts, report
        self._host = Host(self.context, report)
        self._outputs = by_name(self._graph.output)
        self._values: dict[str, str] = {}  # by the name of the part's output

    def insert(self) -> set[str]:
        self._mark_places()
        self.run()
        return self._host.finish()

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        if not node.output or (value := self._values.get(node.output[0])) is None:
            return None
        (before,), (after,), facts = node.input, node.output, place.facts
        given = facts.type_of(before) or TypeProto()
        part = self._parts[value]
        skeleton = part.fit(without_declared_numbers(given, facts.known(before)))
        graph = skeleton.proto.graph
        port, _ = ports(part.name, graph)
        wanted = by_name(graph.input)[port].type
        self._check_wire(value, given, f"{part.name}.{port}", wanted)

        graft = self._host.take(part.name, skeleton)
        body = GraphProto()
        guard = Guard.needed(value, facts.known(before), f"{part.name}.{port}", wanted)
        read = self._host.guarded(before, guard, body)
        body.MergeFrom(
            graft.place([read if name == port else "" for name in graft.inputs], [after])
        )
        made = _in_terms_of(given, wanted, graph.output[0].type)
        if after in self._outputs and types.kind_conflict(self._outputs[after].type, made):
            self._outputs[after].type.CopyFrom(made)
        facts.update(GraphProto(value_info=[ValueInfoProto(name=after, type=made)]))
        if after not in self._outputs and types.is_known(made):
            body.value_info.add(name=after, type=made)
        nodes = self._host.put(body, place)
        old, new = facts.known(before), facts.known(after)
        ranks = {len(known.shape) for known in (old, new) if known.shape is not None}
        self._host.note_change(
            after, is_resized=may_resize(old, new), has_other_rank=len(ranks) > 1
        )
        return nodes

    def _mark_places(self) -> None:
        graph, outputs = self._graph, self._parts.keys() & self._outputs.keys()
        if both := outputs & by_name(graph.input).keys():
            raise LinkError(
                f"{min(both)!r} is both an input and an output, so they cannot come to differ."
            )
        # The model's outputs keep their names, so there it is the old value that gets a new one.
        names = Names.of_values(graph)
        before = {v: names.fresh(f"{v}_before") if v in outputs else v for v in self._parts}
        after = {
            v: v if v in outputs else self._output_name(part) for v, part in self._parts.items()
        }
        returned = [(value, value.name) for value in graph.output if value.name in outputs]
        rename(graph, before)
        for output, name in returned:
            if types.is_known(output.type):
                # Inner values of one name for their size may be given one buffer.
                graph.value_info.add(name=output.name, type=types.without_symbols(output.type))
            output.name = name
        Index(graph).replace_values({before[value]: after[value] for value in self._parts})
        for value in self._parts:
            graph.node.add(op_type="Identity", input=[before[value]], output=[after[value]])
            self._values[after[value]] = value
        Index(graph).sort()

    def _output_name(self, part: Insertion) -> str:
        outputs = [value.name for value in part.skeleton.proto.graph.output]
        return "/".join([self._host.labels.claim(f"{part.name}_out"), *outputs[:1]])

    def _check_wire(self, value: str, given: TypeProto, target: str, wanted: TypeProto) -> None:
        try:
            require_fit(value, given, target, wanted, cast_advice=_ADD_A_CAST)
        except LinkError as error:
            is_input = value in by_name(self._graph.input)
            raise LinkError(f"{error} {PORT_ADVICE}") if is_input else error from None
        shown = given if types.is_known(given) else wanted
        self._report.wires.append(Wire(value, target, types.describe(shown)))


def _in_terms_of(given: TypeProto, port: TypeProto, output: TypeProto) -> TypeProto:
    """What a part declares of its output, with the sizes that its input is given for its names."""
    sizes = dict(zip(types.shape_of(port) or (), types.shape_of(given) or (), strict=False))
    made = copy_of(output)
    for dimension in types.dimensions(made):
        if isinstance(symbol := types.size_of(dimension), str):
            types.set_size(dimension, sizes.get(symbol))
    return made

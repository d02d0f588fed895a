"""A function made ready for all the calls that have the same attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto, helper

from onnxlink._errors import InvalidModelError
from onnxlink.fast import NodeTable, Template
from onnxlink.graph.binding import Body, distinct_node_names, name_nodes
from onnxlink.graph.calls import display_name, function_id
from onnxlink.graph.edit import remove_where
from onnxlink.graph.metadata import pass_on_annotations


class _TooManyArgumentsError(InvalidModelError, RuntimeError):
    """Programs written for onnx.inliner catch a RuntimeError here."""


def template_by_columns(table: NodeTable, parameters: list[str]) -> Template:
    def node_names() -> list[str]:
        return distinct_node_names(table.column("name"), partial(table.column, "op_type"))

    return Template.by_columns(table, parameters, node_names)


def parameters_of(function: FunctionProto) -> list[str]:
    """The inputs, and then the outputs that the body computes itself."""
    inputs = function.input[:]
    return inputs + _split_outputs(inputs, function.output[:])[1]


def template_of(body: Body) -> Template:
    if not body.graph.value_info and (table := NodeTable(body.graph)).is_flat:
        return template_by_columns(table, body.inputs + body.outputs)
    name_nodes(body.graph)
    return Template.plain(body.place)


@dataclass
class Callee:
    function: FunctionProto
    default_label: str
    template: Template
    input_count: int
    outputs: list[str]
    # For each output that the body does not compute itself: which input or earlier output it is.
    aliases: dict[int, str]
    captured: list[str] = field(default_factory=list)
    output_infos: dict[str, ValueInfoProto] = field(default_factory=dict)
    annotated_call: NodeProto | None = None  # its metadata goes onto the new nodes

    @classmethod
    def as_written(cls, function: FunctionProto, template: Template, label: str) -> Callee:
        """For a function that has nothing to bind."""
        inputs, outputs = function.input[:], function.output[:]
        aliases, _ = _split_outputs(inputs, outputs)
        return cls(function, label, template, len(inputs), outputs, aliases)

    @classmethod
    def of_body(cls, function: FunctionProto, body: Body, label: str) -> Callee:
        outputs, graph = body.outputs, body.graph
        aliases, body.outputs = _split_outputs(body.inputs, outputs)
        # The arguments are the caller's values, and may be declared there.
        ends = {*body.inputs, *outputs}
        infos = {v.name: v for v in graph.value_info[:] if v.name in body.outputs}
        remove_where(graph.value_info, lambda value: value.name in ends)
        template, count = template_of(body), len(function.input)
        return cls(function, label, template, count, outputs, aliases, body.captured, infos)

    def template_for(self, inputs: list[str], outputs: list[str]) -> Template | None:
        is_complete = (len(inputs), len(outputs)) == (self.input_count, len(self.outputs))
        needs_more = self.captured or self.aliases or self.output_infos or self.annotated_call
        return self.template if is_complete and all(outputs) and not needs_more else None

    def write(
        self, label: str, inputs: list[str], outputs: list[str], declared: Callable[[], set[str]]
    ) -> bytes:
        """A serialized graph with the nodes for any call."""
        self._require_room(label, inputs[self.input_count :], outputs[len(self.outputs) :])
        inputs = (inputs + [""] * self.input_count)[: self.input_count]
        outputs = (outputs + [""] * len(self.outputs))[: len(self.outputs)]
        own = {
            formal: actual or f"{label}/{formal}"
            for index, (formal, actual) in enumerate(zip(self.outputs, outputs, strict=True))
            if index not in self.aliases
        }
        content = self.template.write(label, [*inputs, *self.captured, *own.values()])
        if self.aliases or self.output_infos:
            content += self._around_outputs(label, inputs, outputs, own, declared)
        if self.annotated_call is None:
            return content
        graph = GraphProto.FromString(content)
        pass_on_annotations(self.annotated_call, graph.node)
        return graph.SerializeToString()

    def _around_outputs(
        self,
        label: str,
        inputs: list[str],
        outputs: list[str],
        own: dict[str, str],
        declared: Callable[[], set[str]],
    ) -> bytes:
        """An Identity for each output that the body does not make, and the others' value_info."""
        extra = GraphProto()
        actuals = dict(zip(self.function.input, inputs, strict=True)) | own
        for index, formal in self.aliases.items():
            if outputs[index]:
                extra.node.append(self._identity(label, index, actuals[formal], outputs[index]))
        for formal, info in self.output_infos.items():
            if own[formal] not in declared():
                extra.value_info.append(info)
                extra.value_info[-1].name = own[formal]
        return extra.SerializeToString()

    def _identity(self, label: str, index: int, source: str, target: str) -> NodeProto:
        if not source:
            raise InvalidModelError(
                f"The call {label!r} omits the input that {self._name()!r} returns as its "
                f"output {index}."
            )
        return helper.make_node("Identity", [source], [target], f"{label}/Identity:{index}")

    def _require_room(self, label: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        for kind, surplus, count in (
            ("input", inputs, self.input_count),
            ("output", outputs, len(self.outputs)),
        ):
            if any(surplus):
                raise _TooManyArgumentsError(
                    f"Too many actual parameters: the call {label!r} has "
                    f"{count + len(surplus)} {kind}s, and {self._name()!r} has only {count}."
                )

    def _name(self) -> str:
        return display_name(function_id(self.function))


def _split_outputs(inputs: list[str], outputs: list[str]) -> tuple[dict[int, str], list[str]]:
    """The outputs that repeat an input or an output, by position; and the others."""
    seen = set(inputs)
    aliases, own = {}, []
    for index, name in enumerate(outputs):
        if name in seen:
            aliases[index] = name
        else:
            own.append(name)
            seen.add(name)
    return aliases, own

"""A function made ready for all the calls that have the same attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto, helper

from onnxlink._errors import InvalidModelError
from onnxlink.graph.binding import Body
from onnxlink.graph.calls import display_name, function_id
from onnxlink.graph.columns import NodeTable
from onnxlink.graph.metadata import pass_on_annotations
from onnxlink.graph.prune import remove_where
from onnxlink.inlining.stamp import Fill, Writer


class _TooManyArgumentsError(InvalidModelError, RuntimeError):
    """Programs written for onnx.inliner catch a RuntimeError here."""


@dataclass
class Callee:
    function: FunctionProto
    label: str  # of calls that have no name
    writer: Writer
    input_count: int
    outputs: list[str]
    captured: list[bytes] = field(default_factory=list)
    # For each output that the body does not compute itself: which input or earlier output it is.
    aliases: dict[int, str] = field(default_factory=dict)
    output_infos: dict[str, ValueInfoProto] = field(default_factory=dict)

    @classmethod
    def as_written(cls, function: FunctionProto, table: NodeTable, label: str) -> Callee:
        """For a function that has nothing to bind, no calls to inline and no value_info."""
        inputs, outputs = function.input[:], function.output[:]
        aliases, own = _split_outputs(inputs, outputs)

        def make_body() -> Body:
            body = Body.bind(function, NodeProto())
            body.outputs = own
            return body

        return cls(
            function,
            label,
            Writer(table, inputs + own, make_body),
            len(inputs),
            outputs,
            [],
            aliases,
        )

    @classmethod
    def of_body(cls, function: FunctionProto, body: Body, label: str) -> Callee:
        outputs, graph = body.outputs, body.graph
        aliases, body.outputs = _split_outputs(body.inputs, outputs)
        # The arguments are the caller's values, and may be declared there.
        ends = {*body.inputs, *outputs}
        infos = {v.name: v for v in graph.value_info[:] if v.name in body.outputs}
        remove_where(graph.value_info, lambda value: value.name in ends)
        table = None if graph.value_info else NodeTable(graph)
        writer = Writer(table, body.inputs + body.outputs, lambda: body)
        captured = [name.encode() for name in body.captured]
        return cls(function, label, writer, len(function.input), outputs, captured, aliases, infos)

    def stamp_for(self, label: bytes, inputs: list[bytes], outputs: list[bytes]) -> Fill | None:
        """The writer's stamp, if it has one and such a call needs nothing more."""
        is_complete = (len(inputs), len(outputs)) == (self.input_count, len(self.outputs))
        if (
            self.captured
            or self.aliases
            or self.output_infos
            or not is_complete
            or not all(outputs)
        ):
            return None
        return self.writer.stamps.get(tuple(map(len, [label, *inputs, *outputs])))

    def write(
        self,
        label: bytes,
        inputs: list[bytes],
        outputs: list[bytes],
        annotated: NodeProto | None,
        declared: Callable[[], set[str]],
    ) -> bytes:
        """A serialized graph with the nodes for any call."""
        self._require_room(label, inputs[self.input_count :], outputs[len(self.outputs) :])
        inputs = (inputs + [b""] * self.input_count)[: self.input_count]
        outputs = (outputs + [b""] * len(self.outputs))[: len(self.outputs)]
        own = {
            formal: actual or label + b"/" + formal.encode()
            for index, (formal, actual) in enumerate(zip(self.outputs, outputs, strict=True))
            if index not in self.aliases
        }
        content = self.writer.write([label, *inputs, *self.captured, *own.values()])
        if self.aliases or self.output_infos:
            content += self._around_outputs(label, inputs, outputs, own, declared)
        if annotated is None:
            return content
        graph = GraphProto.FromString(content)
        pass_on_annotations(annotated, graph.node)
        return graph.SerializeToString()

    def _around_outputs(
        self,
        label: bytes,
        inputs: list[bytes],
        outputs: list[bytes],
        own: dict[str, bytes],
        declared: Callable[[], set[str]],
    ) -> bytes:
        """The Identities for outputs that the body does not make, and what it says of the rest."""
        extra = GraphProto()
        actuals = dict(zip(self.function.input, inputs, strict=True)) | own
        for index, formal in self.aliases.items():
            if outputs[index]:
                extra.node.append(self._identity(label, index, actuals[formal], outputs[index]))
        for formal, info in self.output_infos.items():
            if (name := own[formal].decode()) not in declared():
                extra.value_info.append(info)
                extra.value_info[-1].name = name
        return extra.SerializeToString()

    def _identity(self, label: bytes, index: int, source: bytes, target: bytes) -> NodeProto:
        if not source:
            raise InvalidModelError(
                f"The call {label.decode()!r} omits the input that {self._name()!r} returns as "
                f"its output {index}."
            )
        name = f"{label.decode()}/Identity:{index}"
        return helper.make_node("Identity", [source.decode()], [target.decode()], name)

    def _require_room(
        self, label: bytes, inputs: Sequence[bytes], outputs: Sequence[bytes]
    ) -> None:
        for kind, surplus, count in (
            ("input", inputs, self.input_count),
            ("output", outputs, len(self.outputs)),
        ):
            if any(surplus):
                raise _TooManyArgumentsError(
                    f"Too many actual parameters: the call {label.decode()!r} has "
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

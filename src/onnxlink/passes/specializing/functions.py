"""The forward pass through calls of local functions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from onnx import FunctionProto, GraphProto, NodeProto

from onnxlink._stack import with_stack_room
from onnxlink.graph.binding import Body, set_body
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id
from onnxlink.graph.imports import Versions, set_versions, versions_of
from onnxlink.graph.index import Index
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import defined_names, free_names, subgraphs
from onnxlink.passes.specializing.known import Known, Visible

# Runs the pass on a body. Returns its outputs, and whether it folded anything.
VisitBody = Callable[[GraphProto, Sequence[Known], Versions, bool], tuple[list[Known], bool]]


class Functions:
    """A body is visited once for each kind of call, and changes only if all calls fold it alike."""

    def __init__(self, calls: CallGraph, visit: VisitBody) -> None:
        self._calls, self._visit = calls, visit
        self._outputs: dict[Hashable, list[Known]] = {}
        self._bodies: dict[FunctionId, GraphProto] = {}
        self._folded: set[FunctionId] = set()
        # Of the calls in a function that nothing calls, nothing is known.
        self._differing = calls.reachable(calls.uncalled())

    def after(self, call: NodeProto, scope: Visible, is_certain: bool) -> list[Known]:
        # Symbols are numbered anew, so that the calls in equal layers are of one kind.
        numbers: dict[str, str] = {}

        def numbered(name: str) -> Known:
            known = scope.get(name, Known())
            return known.with_symbols(lambda s: numbers.setdefault(s, f"@{len(numbers)}"))

        captured = [name for graph in subgraphs(call) for name in free_names(graph)]
        given = {name: numbered(name) for name in (*call.input, *captured) if name}
        arguments = [given[name].key() if name else None for name in (*call.input, *captured)]
        attributes = [attribute.SerializeToString() for attribute in call.attribute]
        key = callee_id(call), is_certain, tuple(arguments), tuple(attributes)
        if key not in self._outputs:
            self._outputs[key] = with_stack_room(lambda: self._run(call, given, is_certain))
        symbols = {number: symbol for symbol, number in numbers.items()}
        return [known.with_symbols(symbols.get) for known in self._outputs[key]]

    def adopt(self, opset: int) -> None:
        """Put the folded bodies in their functions. `opset` is the model's, for new Constants."""
        for id_ in self._folded - self._differing:
            function, body = self._calls.functions[id_], self._bodies[id_]
            left = set(defined_names(body))
            body.value_info.extend(value for value in function.value_info if value.name in left)
            set_body(function, body)
            set_versions(function, {"": opset} | versions_of(function))

    def differing(self) -> list[FunctionId]:
        """The functions that could have been folded for some of their calls."""
        return sorted(self._folded & self._differing)

    def _run(self, call: NodeProto, given: dict[str, Known], is_certain: bool) -> list[Known]:
        id_ = callee_id(call)
        function = self._calls.functions[id_]
        body = Body.bind(function, call)
        arguments = [*_padded(call.input[:], function), *body.captured]
        ports = dict(zip(body.inputs, arguments, strict=True))
        graph = body.graph
        for name in body.outputs:
            graph.output.add(name=name)
        if omitted := {port: "" for port, name in ports.items() if not name}:
            rename(graph, omitted)
        for port in filter(ports.get, ports):
            graph.input.add(name=port)
        Index(graph).sort()
        inputs = [given[ports[value.name]] for value in graph.input]
        outputs, has_folded = self._visit(graph, inputs, versions_of(function), is_certain)
        if has_folded:
            self._folded.add(id_)
        del graph.value_info[:]
        if body.captured or self._bodies.setdefault(id_, graph).node != graph.node:
            self._differing.add(id_)
        return outputs


def _padded(arguments: list[str], function: FunctionProto) -> list[str]:
    count = len(function.input)
    return (arguments + [""] * count)[:count]

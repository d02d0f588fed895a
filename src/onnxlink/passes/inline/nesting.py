"""Bodies that go into each other as they are, so that their nodes are written only once."""

from __future__ import annotations

from collections.abc import Callable, Collection

from onnx import NodeProto

from onnxlink._stack import with_stack_room
from onnxlink.fast import FlatBody, Template
from onnxlink.graph.binding import distinct_node_names
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id
from onnxlink.graph.metadata import is_annotated
from onnxlink.graph.names import Labels
from onnxlink.passes.inline.callee import parameters_of, template_by_columns


class Nesting:
    """Fast path for call trees without subgraphs, attribute references or value_info.

    Exporters make a function of each module, and most are such.
    """

    def __init__(
        self,
        calls: CallGraph,
        chosen: Collection[FunctionId],
        default_label: Callable[[FunctionId], str],
    ) -> None:
        self._calls, self._chosen, self._default_label = calls, chosen, default_label
        self._flat_bodies: dict[FunctionId, FlatBody | None] = {}
        self._ports: dict[FunctionId, tuple[int, int] | None] = {}

    def template_for(self, id_: FunctionId) -> Template | None:
        """The function's nodes, with the chosen calls among them inlined."""
        if self._is_flat(id_) and not self._chosen_callees(id_):
            parameters = parameters_of(self._calls.functions[id_])
            return template_by_columns(self._calls.tables[id_], parameters)
        flat_body = self._flat_body(id_)
        return None if flat_body is None else Template.of_flat_body(flat_body)

    def _is_flat(self, id_: FunctionId) -> bool:
        table = self._calls.tables[id_]
        return table.is_flat and not (table.has_references or self._calls.functions[id_].value_info)

    def _chosen_callees(self, id_: FunctionId) -> list[FunctionId]:
        return [callee for callee in self._calls.callees[id_] if callee in self._chosen]

    def _flat_body(self, id_: FunctionId) -> FlatBody | None:
        if id_ not in self._flat_bodies:
            is_flat = self._is_flat(id_)
            self._flat_bodies[id_] = with_stack_room(lambda: self._nested(id_)) if is_flat else None
        return self._flat_bodies[id_]

    def _nested(self, id_: FunctionId) -> FlatBody | None:
        function, table = self._calls.functions[id_], self._calls.tables[id_]
        callee_names = {name for _, name, _ in self._chosen_callees(id_)}
        op_types, names = table.column("op_type"), table.column("name")
        names = [name or op_type for name, op_type in zip(names, op_types, strict=True)]
        candidates = [at for at, op_type in enumerate(op_types) if op_type in callee_names]
        parameters = parameters_of(function)
        labels = Labels([*parameters, *table.names("output"), *names] if candidates else [])
        bodies = {}
        for at in candidates:
            call = function.node[at]
            if (callee := callee_id(call)) in self._chosen:
                if (
                    not self._only_renames(call, callee)
                    or (body := self._flat_body(callee)) is None
                ):
                    return None
                bodies[at] = labels.claim(call.name or self._default_label(callee)), body
        own = [at for at in range(len(names)) if at not in bodies]
        distinct = distinct_node_names(
            [names[at] for at in own], lambda: [op_types[at] for at in own]
        )
        for at, name in zip(own, distinct, strict=True):
            names[at] = name
        flat_body = FlatBody(table, parameters, names, bodies)
        table.free()
        return flat_body

    def _only_renames(self, call: NodeProto, callee: FunctionId) -> bool:
        """True if the call names all the ports, and the body makes each output itself."""
        outputs = call.output[:]
        is_complete = (len(call.input), len(outputs)) == self._port_counts(callee) and all(outputs)
        return is_complete and not is_annotated(call)

    def _port_counts(self, id_: FunctionId) -> tuple[int, int] | None:
        """None for a function that has no node, or has one name for two ports."""
        if id_ not in self._ports:
            function = self._calls.functions[id_]
            inputs, outputs = function.input[:], function.output[:]
            fits = self._calls.uses[id_] and len({*inputs, *outputs}) == len(inputs) + len(outputs)
            self._ports[id_] = (len(inputs), len(outputs)) if fits else None
        return self._ports[id_]

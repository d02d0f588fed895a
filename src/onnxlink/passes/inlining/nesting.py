"""Bodies that go into each other as they are, so that their nodes are written only once."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

from onnx import FunctionProto, NodeProto

from onnxlink._stack import with_stack_room
from onnxlink.fast import Sheet
from onnxlink.graph.binding import distinct_node_names
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id
from onnxlink.graph.metadata import is_annotated
from onnxlink.graph.names import Labels
from onnxlink.passes.inlining.callee import named_sheet


class Nesting:
    """Serves the functions that have no subgraph, reference or value_info, nor have their callees.

    Exporters make a function of each module, and most are such.
    """

    def __init__(
        self,
        calls: CallGraph,
        chosen: Collection[FunctionId],
        default_label: Callable[[FunctionId], str],
    ) -> None:
        self._calls, self._chosen, self._default_label = calls, chosen, default_label
        self._sheets: dict[FunctionId, Sheet | None] = {}

    def body_of(self, id_: FunctionId) -> Callable[[], Sheet] | None:
        """What gives the function's nodes, with the chosen calls among them inlined."""
        if self._is_flat(id_) and not self._chosen_callees(id_):
            return partial(named_sheet, self._calls.tables[id_])  # thousands would add up if kept
        sheet = self._sheet(id_)
        return None if sheet is None else lambda: sheet

    def _is_flat(self, id_: FunctionId) -> bool:
        table = self._calls.tables[id_]
        return table.is_flat and not (table.has_references or self._calls.functions[id_].value_info)

    def _chosen_callees(self, id_: FunctionId) -> list[FunctionId]:
        return [callee for callee in self._calls.callees[id_] if callee in self._chosen]

    def _sheet(self, id_: FunctionId) -> Sheet | None:
        if id_ not in self._sheets:
            is_flat = self._is_flat(id_)
            self._sheets[id_] = with_stack_room(lambda: self._nested(id_)) if is_flat else None
        return self._sheets[id_]

    def _nested(self, id_: FunctionId) -> Sheet | None:
        function, table = self._calls.functions[id_], self._calls.tables[id_]
        callee_names = {name for _, name, _ in self._chosen_callees(id_)}
        if not callee_names:
            return named_sheet(table)
        op_types, labels = table.column("op_type"), Labels(function)
        bodies = {}
        for position in (at for at, op_type in enumerate(op_types) if op_type in callee_names):
            call = function.node[position]
            if callee_id(call) in self._chosen:
                if (body := self._placed(call, labels)) is None:
                    return None
                bodies[position] = body
        sheet = table.sheet()
        table.free()
        sheet.names = [name or op_type for name, op_type in zip(sheet.names, op_types, strict=True)]
        sheet = sheet.spliced(bodies)
        sheet.names = distinct_node_names(sheet.names, lambda: sheet.names)
        return sheet

    def _placed(self, call: NodeProto, labels: Labels) -> Sheet | None:
        """None if the call takes more than renaming."""
        id_ = callee_id(call)
        given = _arguments(call, self._calls.functions[id_])
        if given is None or is_annotated(call) or (sheet := self._sheet(id_)) is None:
            return None
        label = labels.claim(call.name or self._default_label(id_))
        return sheet.prefixed(f"{label}/".encode(), given)


def _arguments(call: NodeProto, function: FunctionProto) -> dict[bytes, bytes] | None:
    """By parameter, if the call has one for each and the body makes each output itself."""
    inputs, outputs = call.input[:], call.output[:]
    if (len(inputs), len(outputs)) != (len(function.input), len(function.output)):
        return None
    formals = map(str.encode, function.input[:] + function.output[:])
    given = dict(zip(formals, map(str.encode, inputs + outputs), strict=True))
    return given if all(outputs) and len(given) == len(inputs) + len(outputs) else None

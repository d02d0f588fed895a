"""Replacing calls by their bodies, in one graph after another."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache

from onnx import FunctionProto, GraphProto, NodeProto

from onnxlink._stack import with_stack_room
from onnxlink.fast import NodeTable, Splicer
from onnxlink.graph.binding import Body, body_graph, set_body
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id
from onnxlink.graph.metadata import is_annotated
from onnxlink.graph.names import Labels
from onnxlink.graph.walk import declarations, default_graphs, subgraphs
from onnxlink.passes.inline.callee import Callee
from onnxlink.passes.inline.nesting import Nesting


class Flattener:
    """Prepares each chosen function once for each set of attributes, with its own calls inlined."""

    def __init__(
        self,
        calls: CallGraph,
        chosen: Collection[FunctionId],
        cloned_from: Mapping[FunctionId, FunctionId],
    ) -> None:
        self._calls, self._chosen, self._cloned_from = calls, chosen, cloned_from
        self._splicer = Splicer(self._plan)
        self._nesting = Nesting(calls, chosen, self._default_label)
        self._callees: dict[tuple[FunctionId, bytes], Callee] = {}

    def flatten(self, graph: GraphProto, labels: Labels, table: NodeTable | None = None) -> bool:
        """Inline the chosen calls in `graph`, in place. Says if there were any."""

        def flatten_subgraphs(node: NodeProto) -> bool:
            changes = [self.flatten(subgraph, labels) for subgraph in subgraphs(node)]
            return any(changes)

        declared = cache(lambda: {value.name for value in declarations(graph)})
        table = table or NodeTable(graph)
        return self._splicer.splice(graph, table, labels.claim, declared, flatten_subgraphs)

    def flatten_function(self, function: FunctionProto) -> None:
        labels = Labels.of(function)
        graph = body_graph(function)
        self.flatten(graph, labels)
        set_body(function, graph)
        for default in default_graphs(function):
            self.flatten(default, labels)

    def _plan(self, node: NodeProto) -> Callee | bool:
        id_ = callee_id(node)
        if id_ not in self._chosen:
            return bool(subgraphs(node))
        key = id_, b"".join([attribute.SerializeToString() for attribute in node.attribute[:]])
        if (callee := self._callees.get(key)) is None:
            callee = self._callees[key] = self._prepare(id_, node)
        return replace(callee, annotated_call=node) if is_annotated(node) else callee

    def _prepare(self, id_: FunctionId, call: NodeProto) -> Callee:
        function, table = self._calls.functions[id_], self._calls.tables[id_]
        label = self._default_label(id_)
        if (template := self._nesting.template_for(id_)) is not None:
            return Callee.as_written(function, template, label)
        has_calls = any(callee in self._chosen for callee in self._calls.callees[id_])
        body = Body.bind(function, call, has_references=table.has_references or table.has_subgraphs)
        if has_calls or subgraphs(call):
            labels = Labels.of(body.graph, GraphProto(input=[{"name": n} for n in body.inputs]))
            with_stack_room(lambda: self.flatten(body.graph, labels))
        return Callee.of_body(function, body, label)

    def _default_label(self, id_: FunctionId) -> str:
        return self._cloned_from.get(id_, id_)[1]

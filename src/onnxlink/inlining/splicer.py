"""Replacing calls by their bodies, in one graph after another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import cache

from onnx import GraphProto, NodeProto

from onnxlink._errors import LinkError
from onnxlink.graph.binding import Body
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id
from onnxlink.graph.columns import NodeTable, graph_of
from onnxlink.graph.metadata import is_annotated
from onnxlink.graph.names import Labels
from onnxlink.graph.walk import declarations, subgraphs
from onnxlink.inlining.callee import Callee
from onnxlink.storage.wire import MAX_MESSAGE_SIZE

# What to do with a node: inline this callee, with this node's annotations; look into its
# subgraphs (True); or keep it (False).
Plan = tuple[Callee, NodeProto | None, bool] | bool


class Splicer:
    def __init__(
        self,
        calls: CallGraph,
        chosen: Collection[FunctionId],
        origins: Mapping[FunctionId, FunctionId],
    ) -> None:
        self._calls, self._chosen, self._origins = calls, chosen, origins
        self._plans: dict[bytes, Plan] = {}
        self._callees: dict[tuple[FunctionId, bytes], Callee] = {}

    def splice(self, graph: GraphProto, labels: Labels, table: NodeTable | None = None) -> bool:
        """Inline the chosen calls in `graph`, in place. Says if there were any."""
        table = table or NodeTable(graph)
        declared: Callable[[], set[str]] = cache(lambda: {v.name for v in declarations(graph)})
        plans, claim = self._plans, labels.claim
        chunks: list[bytes] = []
        kept: list[bytes] = []
        changed, size = False, 0
        columns = table.tails, table.column("name"), table.lists("input"), table.lists("output")
        for row, tail, name, inputs, outputs in zip(table.rows, *columns, strict=False):
            if (plan := plans.get(tail)) is None:
                plan = plans[tail] = self._plan(NodeProto.FromString(tail))
            if isinstance(plan, bool):
                if plan and (rewritten := self._splice_subgraphs(row, labels)):
                    row, changed = rewritten, True
                kept.append(row)
                continue
            if kept:
                chunks.append(graph_of(kept))
                kept = []
            callee, annotated, is_simple = plan
            label = claim(name or callee.label).encode()
            is_complete = len(inputs) == callee.input_count and len(outputs) == len(callee.outputs)
            if is_simple and is_complete and all(outputs):
                chunk = callee.writer.write([label, *inputs, *outputs])
            else:
                chunk = callee.write(label, inputs, outputs, annotated, lambda n: n in declared())
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_MESSAGE_SIZE:
                raise LinkError("The inlined graph would take more than the 2 GB that ONNX allows.")
        if changed := changed or bool(chunks):
            graph.ClearField("node")
            graph.MergeFromString(b"".join([*chunks, graph_of(kept)]))
        return changed

    def _splice_subgraphs(self, row: bytes, labels: Labels) -> bytes | None:
        node = NodeProto.FromString(row)
        changes = [self.splice(graph, labels) for graph in subgraphs(node)]
        return node.SerializeToString() if any(changes) else None

    def _plan(self, node: NodeProto) -> Plan:
        id_ = callee_id(node)
        if id_ not in self._chosen:
            return bool(subgraphs(node))
        attributes = node.attribute[:]
        key = id_, b"".join([attribute.SerializeToString() for attribute in attributes])
        if (callee := self._callees.get(key)) is None:
            callee = self._callees[key] = self._prepare(id_, node)
        annotated = node if is_annotated(node) else None
        return callee, annotated, callee.is_simple and annotated is None

    def _prepare(self, id_: FunctionId, call: NodeProto) -> Callee:
        function, table = self._calls.functions[id_], self._calls.tables[id_]
        label = self._origins.get(id_, id_)[1]
        has_calls = any(callee in self._chosen for callee in self._calls.callees[id_])
        if not (has_calls or table.has_references or table.has_subgraphs or function.value_info):
            return Callee.as_written(function, table, label)
        body = Body.bind(function, call)
        if has_calls or subgraphs(call):
            self.splice(
                body.graph, Labels(body.graph, GraphProto(input=[{"name": n} for n in body.inputs]))
            )
        return Callee.of_body(function, body, label)

"""Replacing calls by their bodies, in one graph after another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache

from onnx import GraphProto, NodeProto

from onnxlink._errors import LinkError
from onnxlink.graph.binding import Body
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id
from onnxlink.graph.columns import NAME_END, NodeTable, graph_of, shape_key
from onnxlink.graph.metadata import is_annotated
from onnxlink.graph.names import Labels
from onnxlink.graph.walk import declarations, subgraphs
from onnxlink.inlining.callee import Callee
from onnxlink.inlining.stamp import Fill
from onnxlink.storage.wire import MAX_MESSAGE_SIZE


@dataclass(frozen=True)
class _Call:
    """All the calls that differ only in their names and arguments."""

    callee: Callee
    annotated: NodeProto | None
    # By the length of the packed inputs and of each name, which settle what a stamp fits.
    stamps: dict[tuple[int, bytes], Fill] = field(default_factory=dict)


# What to do with a node: inline it, look into its subgraphs (True), or keep it (False).
Plan = _Call | bool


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
        plans = self._plans
        chunks: list[bytes] = []
        kept: list[bytes] = []
        changed, size = False, 0
        columns = table.tails(), table.column("name"), table.packed("input"), table.packed("output")
        for row, tail, name, inputs, outputs in zip(table.rows(), *columns, strict=False):
            if (plan := plans.get(tail)) is None:
                plan = plans[tail] = self._plan(NodeProto.FromString(tail))
            if plan is True or plan is False:
                if plan and (rewritten := self._splice_subgraphs(row, labels)):
                    row, changed = rewritten, True
                kept.append(row)
                continue
            if kept:
                chunks.append(graph_of(kept))
                kept = []
            name = name or plan.callee.label
            label = (labels.claim(name) if "/" in name else labels.fresh(name)).encode()
            names = label + NAME_END + inputs + outputs
            key = len(inputs), shape_key(names)
            if (stamp := plan.stamps.get(key)) is not None:
                chunk = stamp(names.split(NAME_END))
            else:
                ends = [packed.split(NAME_END)[:-1] for packed in (inputs, outputs)]
                chunk = plan.callee.write(label, ends[0], ends[1], plan.annotated, declared)
                if plan.annotated is None and (stamp := plan.callee.stamp_for(label, *ends)):
                    plan.stamps[key] = stamp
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
        return _Call(callee, node if is_annotated(node) else None)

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

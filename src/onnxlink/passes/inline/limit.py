"""Counting the nodes that inlining would make, without making them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable

from onnx import ModelProto, NodeProto

from onnxlink._errors import LinkError
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id
from onnxlink.graph.walk import GRAPH_TYPES, attribute_graphs, default_graphs, root_graphs

DEFAULT_MAX_NODES = 20_000_000

# Under None, a number of nodes. Under the name of a graph attribute, how often that is copied.
Cost = Counter[str | None]


def require_size(
    model: ModelProto, calls: CallGraph, chosen: Collection[FunctionId], max_nodes: int
) -> None:
    estimate = _Estimate(calls, chosen)
    nodes = (node for graph in root_graphs(model) for node in graph.node)
    if any(table.has_subgraphs for table in calls.root_tables):
        total = estimate.of_nodes(nodes)[None]
    else:
        total = estimate.of_uses(calls.root_uses, nodes)[None]
    total += sum(cost[None] for id_, cost in estimate.costs.items() if id_ not in chosen)
    if total > max_nodes:
        raise LinkError(
            f"Inlining would make {total:,} nodes, and the limit is {max_nodes:,}. Keep some "
            "functions, or raise max_nodes (--max-nodes) if that is intended."
        )


class _Estimate:
    def __init__(self, calls: CallGraph, chosen: Collection[FunctionId]) -> None:
        self._calls, self._chosen = calls, chosen
        self.costs: dict[FunctionId, Cost] = {}
        for id_ in calls.callees_first:
            function, table = calls.functions[id_], calls.tables[id_]
            if not (table.has_subgraphs or table.has_references or default_graphs(function)):
                self.costs[id_] = self.of_uses(calls.uses[id_], function.node)
            else:
                self.costs[id_] = self.of_nodes(function.node)

    def of_uses(self, uses: Counter[FunctionId], nodes: Iterable[NodeProto]) -> Cost:
        """The cost of nodes that hold no graphs, if possible from their operators alone."""
        inlined = {id_: self.costs[id_] for id_ in uses if id_ in self._chosen}
        if any(len(cost) > 1 for cost in inlined.values()):
            return self.of_nodes(nodes)
        extra = sum(uses[id_] * (cost[None] - 1) for id_, cost in inlined.items())
        return Counter({None: uses.total() + extra})

    def of_nodes(self, nodes: Iterable[NodeProto]) -> Cost:
        total: Cost = Counter({None: 0})
        for node in nodes:
            id_ = callee_id(node)
            callee = self.costs[id_] if id_ in self._chosen else None
            total[None] += 1 if callee is None else callee[None]
            passed = set()
            for attribute in node.attribute[:]:
                copies = 1 if callee is None else callee[attribute.name]
                if attribute.ref_attr_name and attribute.type in GRAPH_TYPES:
                    total[attribute.ref_attr_name] += copies
                for graph in attribute_graphs(attribute):
                    passed.add(attribute.name)
                    total.update({k: n * copies for k, n in self.of_nodes(graph.node).items()})
            if callee is not None:
                for default in self._calls.functions[id_].attribute_proto[:]:
                    for graph in attribute_graphs(default) if default.name not in passed else ():
                        total[None] += callee[default.name] * self.of_nodes(graph.node)[None]
        return total

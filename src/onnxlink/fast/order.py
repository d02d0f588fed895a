"""Checking the order of a graph without touching its nodes one by one."""

from __future__ import annotations

from onnx import GraphProto

from onnxlink.fast.columns import NodeTable
from onnxlink.fast.name_scan import NameScan


def is_surely_sorted(owner: GraphProto, table: NodeTable | None = None) -> bool:
    """Looks at every level. A subgraph that reuses the name of a later value is a false alarm."""
    table = table or NodeTable(owner)
    producers = table.producers()
    if table.reads_ahead(producers):
        return False
    for position, node in enumerate(owner.node if table.has_subgraphs else ()):
        for attribute in node.attribute[:]:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs[:]:
                names = NameScan(graph).read_names() + [value.name for value in graph.output[:]]
                latest = max((producers.get(name.encode(), -1) for name in names), default=-1)
                if latest >= position or not is_surely_sorted(graph):
                    return False
    return True

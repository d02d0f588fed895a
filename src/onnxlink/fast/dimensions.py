"""The sizes that a graph declares, without touching its values one by one."""

from __future__ import annotations

from onnx import GraphProto

from onnxlink.fast.columns import NodeTable
from onnxlink.fast.views import VIEWS


def declared_sizes(graph: GraphProto | NodeTable) -> set[int | str]:
    """Every number and symbolic name in a declared shape, in subgraphs too."""
    found: set[int | str] = set()
    if isinstance(graph, NodeTable):
        pending = [
            VIEWS["GraphTypes" if graph.has_subgraphs else "OwnTypes"].FromString(graph.source)
        ]
    else:
        pending = [VIEWS["GraphTypes"].FromString(graph.SerializeToString())]
    while pending:
        view = pending.pop()
        if view.DESCRIPTOR.name == "Dimension":
            found.update(view.dim_value[:], view.dim_param[:])
        else:
            pending += [inner for _, inner in view.ListFields()]
    return found

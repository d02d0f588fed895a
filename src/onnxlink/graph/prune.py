"""Removing what nothing needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from itertools import groupby
from typing import Any

from onnx import GraphProto

from onnxlink.graph.walk import defined_names, reads


def remove_where(field: Any, unwanted: Callable[[Any], bool]) -> int:
    """Delete items from a repeated field without copying the others. Returns how many."""
    doomed = [index for index, item in enumerate(field[:]) if unwanted(item)]
    runs = [[i for _, i in run] for _, run in groupby(enumerate(doomed), lambda p: p[1] - p[0])]
    for run in reversed(runs):
        del field[run[0] : run[-1] + 1]
    return len(doomed)


def remove_initializers(graph: GraphProto, names: Collection[str]) -> int:
    dense = remove_where(graph.initializer, lambda tensor: tensor.name in names)
    return dense + remove_where(graph.sparse_initializer, lambda s: s.values.name in names)


def remove_values(graph: GraphProto, names: Collection[str]) -> tuple[int, int]:
    """Remove the nodes and initializers that make only `names`, and all said about them.

    Returns how many nodes and how many initializers went.
    """
    remove_where(graph.value_info, lambda value: value.name in names)
    remove_where(graph.quantization_annotation, lambda note: note.tensor_name in names)
    nodes = remove_where(graph.node, lambda node: all(n in names for n in node.output[:] if n))
    return nodes, remove_initializers(graph, names)


def needed_names(graph: GraphProto, wanted: Iterable[str]) -> set[str]:
    """The values it takes to compute `wanted`. The nodes may be in any order."""
    needs: dict[str, list[str]] = {}
    for node in graph.node:
        outputs = [name for name in node.output[:] if name]
        # A node's outputs stay or go together.
        needs.update(dict.fromkeys(outputs, reads(node) + outputs))
    for note in graph.quantization_annotation[:]:
        parameters = [parameter.value for parameter in note.quant_parameter_tensor_names]
        needs[note.tensor_name] = needs.get(note.tensor_name, []) + parameters
    needed: set[str] = set()
    pending = list(wanted)
    while pending:
        name = pending.pop()
        if name not in needed:
            needed.add(name)
            pending += needs.get(name, ())
    return needed


def keep_only(graph: GraphProto, needed: Collection[str]) -> tuple[int, int]:
    """Drop every value that is not in `needed` and not an input."""
    inputs = {value.name for value in graph.input}
    unneeded = {n for n in defined_names(graph) if n not in needed and n not in inputs}
    return remove_values(graph, unneeded) if unneeded else (0, 0)

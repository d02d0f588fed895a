"""Element types that inference cannot reach, such as those after a custom operator.

A schema ties some inputs and outputs to one type. So a type that is declared further on can be
traced back along such ties.
"""

from __future__ import annotations

from collections import defaultdict

from onnx import GraphProto, NodeProto
from onnx.defs import OpSchema

from onnxlink.analysis import schemas
from onnxlink.graph.imports import Versions


def parameters_of(node: NodeProto, schema: OpSchema) -> list[tuple[str, OpSchema.FormalParameter]]:
    """Each given input and output, with the parameter of the schema that it fills."""
    return [
        (name, parameters[min(index, len(parameters) - 1)])
        for names, parameters in ((node.input, schema.inputs), (node.output, schema.outputs))
        for index, name in enumerate(names[:])
        if name and parameters
    ]


def tied_values(graph: GraphProto, versions: Versions) -> dict[str, list[str]]:
    """For each value, all those that must have the same type."""
    groups: dict[str, list[str]] = {}
    for node in graph.node:
        schema = schemas.schema_at(node.domain, node.op_type, versions.get(node.domain, 0))
        by_variable = defaultdict(list)
        for name, parameter in parameters_of(node, schema) if schema else ():
            if parameter.is_homogeneous:
                by_variable[parameter.type_str].append(name)
        for names in by_variable.values():
            distinct = {id(group): group for group in (groups.setdefault(n, [n]) for n in names)}
            largest, *others = sorted(distinct.values(), key=len, reverse=True)
            for other in others:
                largest += other
                groups.update(dict.fromkeys(other, largest))
    return groups

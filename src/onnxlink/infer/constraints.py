"""Element types that inference cannot reach, such as those after a custom operator.

A schema ties some inputs and outputs to one type, and allows only one type for others. So a type
can be traced back from what reads a value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from onnx import GraphProto, NodeProto, TensorProto
from onnx.defs import OpSchema

from onnxlink.graph import schemas
from onnxlink.graph.imports import Versions, canonical

_TENSOR_TYPES = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}


def parameters_of(node: NodeProto, schema: OpSchema) -> list[tuple[str, OpSchema.FormalParameter]]:
    """Each given input and output, with the parameter of the schema that it fills."""
    return [
        (name, parameters[min(index, len(parameters) - 1)])
        for names, parameters in ((node.input, schema.inputs), (node.output, schema.outputs))
        for index, name in enumerate(names[:])
        if name and parameters
    ]


def only_element_type(parameter: OpSchema.FormalParameter) -> int:
    """Zero unless the parameter takes tensors of just one type."""
    return _TENSOR_TYPES.get(min(parameter.types), 0) if len(parameter.types) == 1 else 0


class TypeConstraints:
    """The values of one graph, in groups that must have the same type."""

    def __init__(
        self, graph: GraphProto, versions: Versions, known: Callable[[str], int | None]
    ) -> None:
        """`known` gives the element type of a value, or None if it has no type yet."""
        self._known = known
        self._groups: dict[str, list[str]] = {}
        self._required: dict[str, int] = {}
        self._answers: dict[str, int] = {}  # by the first value of each group
        for node in graph.node:
            domain = canonical(node.domain)
            schema = schemas.definition_at(domain, node.op_type, versions.get(domain, 0))
            by_variable = defaultdict(list)
            for name, parameter in parameters_of(node, schema) if schema else ():
                if parameter.is_homogeneous:
                    by_variable[parameter.type_str].append(name)
                if element := only_element_type(parameter):
                    self._required[name] = element
            for names in by_variable.values():
                self._join(names)

    def element_type(self, name: str) -> int:
        """Zero if nothing in the value's group tells."""
        group = self._groups.get(name, [name])
        if group[0] not in self._answers:
            self._answers[group[0]] = next(filter(None, map(self._own_element_type, group)), 0)
        return self._answers[group[0]]

    def _own_element_type(self, name: str) -> int:
        element = self._known(name)
        return self._required.get(name, 0) if element is None else element

    def _join(self, names: list[str]) -> None:
        groups = (self._groups.setdefault(name, [name]) for name in names)
        largest, *others = sorted({id(g): g for g in groups}.values(), key=len, reverse=True)
        for other in others:
            largest += other
            self._groups.update(dict.fromkeys(other, largest))

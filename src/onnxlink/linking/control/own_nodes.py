"""The few nodes that go around a part to branch on it or repeat it, valid from opset 11."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from onnx import GraphProto, TensorProto, ValueInfoProto, helper

from onnxlink.graph import types
from onnxlink.linking.naming import Naming

Axis = tuple[str, int]  # an input, and one of its axes
KnownSize = int | Axis  # a number, or the size of an input's axis


class OwnNodes:
    """Appends nodes to one graph, with fresh names in `folder`. Each method returns its value."""

    def __init__(self, graph: GraphProto, naming: Naming, folder: str) -> None:
        self._graph, self._naming, self._folder = graph, naming, folder
        self._sizes: dict[KnownSize, str] = {}

    def fresh(self, wanted: str) -> str:
        return self._naming.values.fresh(f"{self._folder}/{wanted}")

    def add(self, op_type: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        """A node with one output, called as near to `name` as is free."""
        output = self._naming.values.fresh(name) if name else self.fresh(op_type)
        self.make([output], op_type, *inputs, **attributes)
        return output

    def make(self, outputs: Sequence[str], op_type: str, *inputs: str, **attributes: Any) -> None:
        """A node whose outputs have their names already."""
        name = self._naming.nodes.fresh(f"{self._folder}/{op_type}" if self._folder else outputs[0])
        self._graph.node.append(helper.make_node(op_type, inputs, outputs, name, **attributes))

    def constant(self, name: str, element: int, shape: Sequence[int], values: Sequence[Any]) -> str:
        self._graph.initializer.append(helper.make_tensor(self.fresh(name), element, shape, values))
        return self._graph.initializer[-1].name

    def integers(self, *values: int) -> str:
        return self.constant("integers", TensorProto.INT64, [len(values)], values)

    def shape(self, sizes: Sequence[KnownSize]) -> str:
        for size in sizes:
            if size in self._sizes:
                continue
            if isinstance(size, int):
                self._sizes[size] = self.integers(size)
            else:
                name, axis = size
                self._sizes[size] = self.add("Gather", self.add("Shape", name), self.integers(axis))
        return self.add("Concat", *(self._sizes[size] for size in sizes), axis=0)

    def empty(self, output: str, element: int, sizes: Sequence[KnownSize]) -> None:
        """A tensor with these sizes, of which one is 0."""
        fixed = [size if isinstance(size, int) else 1 for size in sizes]
        free = [1 if isinstance(size, int) else size for size in sizes]
        self.make(
            [output], "Expand", self.constant("nothing", element, fixed, []), self.shape(free)
        )


def axes_by_symbol(inputs: Iterable[ValueInfoProto]) -> dict[types.Size, Axis]:
    """Where to read the size that each symbol stands for."""
    found: dict[types.Size, Axis] = {}
    for value in inputs:
        shape = types.shape_of(value.type) if value.type.HasField("tensor_type") else None
        for axis, size in enumerate(shape or ()):
            if isinstance(size, str):
                found.setdefault(size, (value.name, axis))
    return found


def scalar(name: str, element: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element, [])

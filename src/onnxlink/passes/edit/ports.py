"""Giving inputs and outputs another element type, or another order of axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from onnx import ModelProto, NodeProto, ValueInfoProto

from onnxlink._errors import LinkError
from onnxlink._patterns import select
from onnxlink._report import Edit, Report
from onnxlink.graph import schemas, types
from onnxlink.graph.edit import copy_of, remove_where
from onnxlink.graph.imports import (
    default_opset,
    feedable_inputs,
    require_default_opset,
    require_ir_version,
)
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import by_name, initializer_names
from onnxlink.infer.context import Context
from onnxlink.passes.edit.casts import convert, takes_as_it_is
from onnxlink.rewrite.builder import Rewrite
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton


class Port(NamedTuple):
    """What becomes of an input or an output."""

    old_element: int
    element: int
    order: tuple[int, ...] = ()  # for each new axis, the old one

    @property
    def old_order(self) -> list[int]:
        return [self.order.index(axis) for axis in range(len(self.order))]


def asked_ports(
    model: ModelProto, elements: Mapping[str, Any], layouts: Mapping[str, Any]
) -> dict[str, Port]:
    values = by_name(model.graph.output) | feedable_inputs(model)
    ports: dict[str, Port] = {}

    def port_of(name: str) -> Port:
        element = _element_of(values[name], model)
        return ports.get(name, Port(element, element))

    for glob, dtype in elements.items():
        for name in select(glob, values, "input or output"):
            ports[name] = port_of(name)._replace(element=_castable(dtype, name, model))
    for glob, layout in layouts.items():
        for name in select(glob, values, "input or output"):
            ports[name] = port_of(name)._replace(order=_order(layout, values[name]))
    return {n: port for n, port in ports.items() if port.order or port.element != port.old_element}


def change_ports(skeleton: Skeleton, ports: Mapping[str, Port]) -> Report:
    """An Identity marks each port, and one sweep replaces them all."""
    model, graph, report = skeleton.proto, skeleton.proto.graph, Report()
    require_ir_version(model)
    require_default_opset(model)
    index, names, inner = Index(graph), Names.of_values(graph), {}
    inputs = set(index.inputs)
    retyped: set[str] = set()
    for name, port in ports.items():
        is_plain = name in inputs and not port.order
        if is_plain and (moved := takes_as_it_is(name, port.old_element, port.element, index)):
            retyped |= moved
        else:
            inner[name] = names.fresh(f"{name}_{'converted' if name in inputs else 'before'}")
    remove_where(graph.value_info, lambda value: value.name in retyped)
    ends = [(value, value.name) for value in (*graph.input, *graph.output) if value.name in ports]
    rename(graph, inner)
    for value, name in ends:
        value.name, was = name, types.describe(value.type)
        _redeclare(value, ports[name])
        report.edited.append(Edit("changed", f"{name}: {was} to {types.describe(value.type)}"))
    marks = {}
    for name, other in inner.items():
        source, target = (name, other) if name in inputs else (other, name)
        graph.node.add(op_type="Identity", input=[source], output=[target])
        marks[target] = name
    Index(graph).sort()
    _PortChanger(Context(skeleton), ports, marks, report).run()
    return report


class _PortChanger(Sweep):
    def __init__(
        self, context: Context, ports: Mapping[str, Port], marks: Mapping[str, str], report: Report
    ) -> None:
        super().__init__(context, ())
        self._ports, self._marks, self._report = ports, marks, report

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        if not node.output or (name := self._marks.get(node.output[0])) is None:
            return None
        rewrite, port, x = Rewrite(node, place), self._ports[name], node.input[0]
        is_input = name == x
        if is_input and port.order:
            x = rewrite.before("Transpose", x, perm=port.old_order)
        source, target = (port.element, port.old_element)[:: 1 if is_input else -1]
        x, is_guarded = convert(rewrite, x, source, target, name)
        if not is_input and port.order:
            x = rewrite.before("Transpose", x, perm=list(port.order))
        if is_guarded:
            self._report.guards.append(f"{name}: its values fit {types.element_name(target)}")
        rewrite.replace_by(x)
        return rewrite.nodes()


def _redeclare(value: ValueInfoProto, port: Port) -> None:
    tensor = value.type.tensor_type
    tensor.elem_type = port.element
    if port.order and tensor.HasField("shape"):
        dimensions = [copy_of(tensor.shape.dim[axis]) for axis in port.order]
        del tensor.shape.dim[:]
        tensor.shape.dim.extend(dimensions)


def _element_of(value: ValueInfoProto, model: ModelProto) -> int:
    graph, name = model.graph, value.name
    if not value.type.tensor_type.elem_type:
        raise LinkError(f"{name!r} is {types.describe(value.type)}, and not a tensor with a type.")
    if name in by_name(graph.input) and name in by_name(graph.output):
        raise LinkError(f"{name!r} is both an input and an output, so they cannot come to differ.")
    if name in by_name(graph.input) and name in initializer_names(graph):
        raise LinkError(f"The input {name!r} has a default, which would not suit a changed port.")
    return value.type.tensor_type.elem_type


def _castable(dtype: Any, name: str, model: ModelProto) -> int:
    element, opset = types.element_code(dtype), default_opset(model)
    schema, spelt = schemas.schema_at("", "Cast", opset), types.element_name(element)
    if schema is None or f"tensor({spelt})" not in schema.outputs[0].types:
        raise LinkError(f"{name!r} cannot become {spelt}: Cast lacks that type at opset {opset}.")
    return element


def _order(layout: Any, value: ValueInfoProto) -> tuple[int, ...]:
    """From `nchw:nhwc`, or from such a pair."""
    sides = layout.split(":") if isinstance(layout, str) else layout
    is_pair = isinstance(sides, tuple | list) and len(sides) == 2
    old, new = (str(side).strip().lower() for side in sides) if is_pair else ("", "")
    if not old.isalpha() or len(set(old)) < len(old) or sorted(old) != sorted(new):
        raise LinkError(
            f"{layout!r} is not a layout. Give the present order and the wanted one, with one "
            "letter for each axis: nchw:nhwc."
        )
    if types.rank_of(value.type) not in (None, len(old)):
        found = types.describe(value.type)
        raise LinkError(f"{value.name!r} is {found}, and the layout {old!r} has {len(old)} axes.")
    return () if old == new else tuple(map(old.index, new))

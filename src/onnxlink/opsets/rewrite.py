"""One node on its way to another opset: all that a rule can see and do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, helper

from onnxlink._errors import Inexact
from onnxlink.analysis.surroundings import Array
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of, remove_where
from onnxlink.graph.metadata import pass_on_annotations
from onnxlink.graph.names import Names
from onnxlink.opsets.place import Place


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Inexact(reason)


class Rewrite:
    """A rule changes `node` and may add nodes around it, all written for the opset `version`.

    `version` is where the step ends. A rule that writes for another opset says so by setting it,
    and its nodes are then converted from there. An operator of another domain than the default is
    written `domain.Name`.
    """

    def __init__(self, node: NodeProto, place: Place) -> None:
        self.original, self.node = node, copy_of(node)
        self.place, self.facts = place, place.facts
        self.version = place.facts.versions[node.domain]
        self.target = place.targets[node.domain]
        self.is_restructured = False
        self.is_removed = False
        self._before: list[NodeProto] = []
        self._after: list[NodeProto] = []

    # Attributes

    def get(self, name: str, default: Any = None) -> Any:
        for written in self.node.attribute[:]:
            if written.name == name and (attribute := self.facts.resolved(written)) is not None:
                value = helper.get_attribute_value(attribute)
                return value.decode(errors="replace") if isinstance(value, bytes) else value
        return default

    def pop(self, name: str, default: Any = None) -> Any:
        value = self.get(name, default)
        self.drop(name)
        return value

    def drop(self, *names: str) -> None:
        remove_where(self.node.attribute, lambda attribute: attribute.name in names)

    def set(self, **values: Any) -> None:
        for name, value in values.items():
            new = _attribute(name, value)
            old = next((a for a in self.node.attribute[:] if a.name == name), None)
            if old is None:
                self.node.attribute.append(new)
            else:
                if old.doc_string:
                    new.doc_string = old.doc_string
                old.CopyFrom(new)

    # Inputs and outputs

    def input(self, index: int) -> str:
        """The name of an input, or "" if it is omitted."""
        name = self.node.input[index] if index < len(self.node.input) else ""
        return name if self.facts.is_given(name) else ""

    def set_input(self, index: int, name: str) -> None:
        inputs = self.node.input[:] + [""] * (index + 1 - len(self.node.input))
        if inputs[index] not in ("", name):
            self.place.released.add(inputs[index])
        inputs[index] = name
        self._set_inputs(inputs)

    def keep_inputs(self, count: int) -> None:
        for index in reversed(range(count, len(self.node.input))):
            self.set_input(index, "")

    def uses_output(self, index: int) -> bool:
        return index < len(self.node.output) and self.facts.is_read(self.node.output[index])

    def constant(self, index: int) -> Array | None:
        if not (name := self.input(index)):
            return None
        value = self.facts.constant(name)
        if value is None and 0 in (self.shape(index) or ()):
            return np.zeros(0, self.dtype(index))
        return value

    def known(self, index: int, what: str) -> Array:
        value = self.constant(index)
        if value is None:
            raise Inexact(f"its {what} input is not a constant, and the older operator needs one")
        return value

    def dtype(self, index: int) -> np.dtype[Any] | None:
        element = self.facts.element_type(self.node.input[index])
        return helper.tensor_dtype_to_np_dtype(element) if element else None

    def known_dtype(self, index: int) -> np.dtype[Any]:
        if (dtype := self.dtype(index)) is None:
            raise Inexact(f"the type of {self.node.input[index]!r} is not known")
        return dtype

    def shape(self, index: int) -> types.Shape | None:
        type_ = self.facts.shaped_type_of(self.node.input[index])
        return None if type_ is None else types.shape_of(type_)

    def known_shape(self, index: int) -> types.Shape:
        if (shape := self.shape(index)) is None:
            raise Inexact(f"the rank of {self.node.input[index]!r} is not known")
        return shape

    def from_front(self, axis: int, index: int = 0, extra: int = 0) -> int:
        """`axis` as a count from the front, for a rank `extra` above that of an input."""
        return axis if axis >= 0 else axis + len(self.known_shape(index)) + extra

    # New nodes

    def literal(self, value: Any, dtype: Any = np.int64) -> str:
        """The name of a constant. It is an initializer wherever it can be, to save a node."""
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        return self.place.shared_constant(array, lambda: self.fresh("constant"))

    def literal_like(self, value: float, index: int) -> str:
        """A scalar of the same type as an input."""
        if self.dtype(index) is not None or self.target < 15:
            return self.literal(value, self.known_dtype(index))
        self.version = 15
        return self.before("CastLike", self.literal(value, np.float32), self.node.input[index])

    def before(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node ahead of this one. Returns its output."""
        self._before.append(self._new_node(op_type, inputs, attributes))
        return self._before[-1].output[0]

    def after(self, op_type: str, *more_inputs: str, output: int = 0, **attributes: Any) -> None:
        """Pass an output through a further node, which gets it as its first input."""
        final = self.original.output[output]
        last = next(n for n in (*self._after, self.node) if final in n.output)
        node = self._new_node(op_type, [self.fresh(last.op_type), *more_inputs], attributes)
        last.output[last.output[:].index(final)], node.output[0] = node.input[0], final
        self._after.append(node)

    def become(self, op_type: str, *inputs: str, **attributes: Any) -> None:
        """Make this node another one, with the same outputs."""
        for name in set(self.node.input) - {"", *inputs}:
            self.place.released.add(name)
        self.rename(op_type)
        self._set_inputs(list(inputs))
        del self.node.attribute[:]
        self.set(**attributes)

    def take_last_output(self, op_type: str, *inputs: str) -> None:
        """Let a new node make the last output instead."""
        self.before(op_type, *inputs)
        self._before[-1].output[0] = self.node.output.pop()

    def rename(self, op_type: str) -> None:
        domain, _, self.node.op_type = op_type.rpartition(".")
        if domain != self.node.domain:
            self.node.domain = domain
        self.is_restructured = True

    def become_stored(self, value: Array) -> None:
        """Make this node's output an initializer."""
        self.place.constants[self.node.output[0]] = value
        self.is_removed = self.is_restructured = True

    def fresh(self, role: str) -> str:
        return f"{self._label}/{self._roles.fresh(role)}"

    def nodes(self) -> list[NodeProto]:
        pass_on_annotations(self.original, self._before + self._after)
        return [] if self.is_removed else [*self._before, self.node, *self._after]

    @cached_property
    def _label(self) -> str:
        return self.place.labels().claim(self.original.name or self.original.op_type)

    @cached_property
    def _roles(self) -> Names:
        return Names()

    def _set_inputs(self, inputs: list[str]) -> None:
        while inputs and not inputs[-1]:
            inputs.pop()
        self.node.input[:] = inputs

    def _new_node(
        self, op_type: str, inputs: Sequence[str], attributes: dict[str, Any]
    ) -> NodeProto:
        self.is_restructured = True
        domain, _, op_type = op_type.rpartition(".")
        name = self.fresh(op_type)
        node = helper.make_node(op_type, inputs, [name], name, domain=domain or None)
        node.attribute.extend(_attribute(key, value) for key, value in attributes.items())
        return node


Rule = Callable[[Rewrite], None]


def _attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, np.ndarray):
        kind = AttributeProto.FLOATS if value.dtype.kind == "f" else AttributeProto.INTS
        return helper.make_attribute(name, value.ravel().tolist(), attr_type=kind)
    if isinstance(value, list) and not value:
        return helper.make_attribute(name, value, attr_type=AttributeProto.INTS)
    return helper.make_attribute(name, value)


def exact_float(value: Array, what: str) -> float:
    """A scalar as an attribute holds it."""
    require(value.size == 1, f"its {what} is not a scalar")
    number = float(value.item())
    with np.errstate(over="ignore"):
        fits = float(np.float32(number)) == number or np.isnan(number)
    require(fits, f"its {what} {number!r} would be rounded in a 32-bit attribute")
    return number

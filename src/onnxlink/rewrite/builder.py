"""One node that is being rewritten: all that a rule or a body can see and do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnxlink._errors import Inexact, InvalidModelError, LinkError
from onnxlink.graph.attributes import FLAGS, attribute_of, value_of
from onnxlink.graph.constants import Array
from onnxlink.graph.edit import copy_of
from onnxlink.graph.metadata import pass_on_annotations
from onnxlink.graph.names import Names
from onnxlink.graph.walk import reads
from onnxlink.infer.known import Shape
from onnxlink.infer.node import MALFORMED
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.refusal import opset_name


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Inexact(reason)


class Rewrite:
    """A rule changes `node` and may add nodes around it, all written for the opset `version`.

    `version` is where the step ends. A rule that writes for another opset says so by setting it,
    and its nodes are then converted from there. An operator of another domain than the default is
    written `domain.Name`.
    """

    def __init__(self, node: NodeProto, place: Place, *, has_folder: bool = True) -> None:
        """New names go into a folder named after the node, unless the caller will add one."""
        self._folder = None if has_folder else ""
        self._roles = Names()
        self.original, self.node = node, copy_of(node)
        self.place, self.facts = place, place.facts
        self.source = self.version = place.facts.versions[node.domain]
        self.target = place.targets[node.domain]
        self.domain = node.domain  # the one whose opsets `version` and `target` are
        self.is_restructured = False
        self.is_removed = False
        self._before: list[NodeProto] = []
        self._after: list[NodeProto] = []

    # Attributes

    def get(self, name: str, default: Any = None) -> Any:
        for written in self.node.attribute[:]:
            if written.name == name and (attribute := self.facts.resolved(written)) is not None:
                value = value_of(attribute)
                if name in FLAGS and value not in (0, 1):
                    raise Inexact(f"it has {name}={value}, where 0 or 1 is expected")
                return value
        return default

    def pop(self, name: str, default: Any = None) -> Any:
        value = self.get(name, default)
        self.drop(name)
        return value

    def drop(self, *names: str) -> None:
        attributes = self.node.attribute
        for index in reversed(range(len(attributes))):
            if attributes[index].name in names:
                del attributes[index]

    def set(self, **values: Any) -> None:
        attributes = self.node.attribute
        present = {attribute.name: attribute for attribute in attributes[:]} if attributes else {}
        for name, value in values.items():
            new = attribute_of(name, value)
            if (old := present.get(name)) is None:
                attributes.append(new)
            else:
                doc_string = old.doc_string
                old.CopyFrom(new)
                if doc_string:
                    old.doc_string = doc_string

    # Inputs and outputs

    def input(self, index: int) -> str:
        """The name of an input, or "" if it is omitted."""
        inputs = self.node.input
        name = inputs[index] if index < len(inputs) else ""
        is_new = name not in self.original.input[:]
        return name if is_new or self.facts.is_given(name) else ""

    def set_input(self, index: int, name: str) -> None:
        inputs = self.node.input[:]
        inputs += [""] * (index + 1 - len(inputs))
        if inputs[index] not in ("", name):
            self.place.released.add(inputs[index])
        inputs[index] = name
        self._set_inputs(inputs)

    def keep_inputs(self, count: int) -> None:
        if len(inputs := self.node.input[:]) > count:
            self.place.released.update(filter(None, inputs[count:]))
            self._set_inputs(inputs[:count])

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
            raise Inexact(f"its {what} input is not a constant")
        return value

    def dtype(self, index: int) -> np.dtype[Any] | None:
        element = self.facts.element_type(self.node.input[index])
        return helper.tensor_dtype_to_np_dtype(element) if element else None

    def known_dtype(self, index: int) -> np.dtype[Any]:
        if (dtype := self.dtype(index)) is None:
            raise Inexact(f"the type of {self.node.input[index]!r} is not known")
        return dtype

    def shape(self, index: int) -> Shape | None:
        return self.facts.shape_of(self.node.input[index])

    def known_shape(self, index: int) -> Shape:
        if (shape := self.shape(index)) is None:
            raise Inexact(f"the rank of {self.node.input[index]!r} is not known")
        return shape

    def from_front(self, axis: int, index: int = 0, extra: int = 0) -> int:
        """`axis` as a count from the front, for a rank `extra` above that of an input."""
        return axis if axis >= 0 else axis + len(self.known_shape(index)) + extra

    # New nodes

    def literal(self, value: Any, dtype: Any = np.int64) -> str:
        """The name of a constant. It is an initializer wherever it can be, to save a node."""
        array = np.asarray(value, dtype) if dtype is np.int64 else _rounded(value, dtype)
        return self.place.shared_constant(array, lambda: self.fresh("constant"))

    def computed(self, element: int, shape: Sequence[int], compute: Callable[[], Array]) -> str:
        """The name of a new weight. `compute` gives its bytes, when they are written."""
        like = TensorProto(name=self.fresh("weight"), data_type=element, dims=shape)
        self.place.store(self.facts.context.skeleton.computed(like, compute))
        self.place.released.add(like.name)
        return like.name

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

    def before_all(self, count: int, op_type: str, *inputs: str, **attributes: Any) -> list[str]:
        """As `before`, for a node with `count` outputs."""
        self.before(op_type, *inputs, **attributes)
        self._before[-1].output.extend(self.fresh(op_type) for _ in range(count - 1))
        return self._before[-1].output[:]

    def name_last(self, name: str) -> None:
        """Name the node that was last added ahead. A runtime tells that name if the node fails."""
        self._before[-1].name = name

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

    def replace_by(self, *results: str) -> None:
        """Remove this node, and let `results` be its outputs. What they do not need is left out."""
        self.place.released.update(filter(None, self.node.input))
        made = {name for node in self._before for name in node.output[:]}
        renamed: dict[str, str] = {}
        for output, result in zip(self.node.output, results, strict=False):
            if output:
                is_free = result in made and result not in renamed
                renamed[result if is_free else self.before("Identity", result)] = output
        self._drop_unneeded(*renamed)
        for node in self._before:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]
        self.is_removed = self.is_restructured = True

    def become_stored(self, value: Array) -> None:
        """Make this node's output an initializer."""
        self.place.store(numpy_helper.from_array(value, self.node.output[0]))
        self.is_removed = self.is_restructured = True

    def fresh(self, role: str) -> str:
        if self._folder is None:
            label = self.place.labels().claim(self.original.name or self.original.op_type)
            self._folder = f"{label}/"
        return self._folder + self._roles.fresh(role)

    def nodes(self) -> list[NodeProto]:
        pass_on_annotations(self.original, self._before + self._after)
        return self._before if self.is_removed else [*self._before, self.node, *self._after]

    def _drop_unneeded(self, *results: str) -> None:
        needed, kept = {*results}, []
        for node in reversed(self._before):
            if not needed.isdisjoint(node.output[:]):
                needed.update(reads(node))
                kept.append(node)
        self._before = kept[::-1]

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
        given = max((at + 1 for at, each in enumerate(inputs) if each), default=0)
        node = NodeProto(op_type=op_type, input=inputs[:given], output=[name], name=name)
        if domain:
            node.domain = domain
        for key, value in attributes.items():
            node.attribute.append(attribute_of(key, value))
        return node


Rule = Callable[[Rewrite], None]


def refusing(reason: str) -> Rule:
    return lambda _: require(False, reason)


def apply(rule: Rule, rewrite: Rewrite, blamed: NodeProto, place: Place) -> None:
    try:
        rule(rewrite)
    except MALFORMED as error:
        if isinstance(error, LinkError):
            raise
        opset = opset_name(blamed.domain, place.facts.versions[blamed.domain])
        raise InvalidModelError(
            f"Cannot convert {place.describe(blamed)}: its attributes or inputs do not fit "
            f"{blamed.op_type} at {opset}."
        ) from error


def exact_float(value: Array, what: str) -> float:
    """A scalar as an attribute holds it."""
    require(value.size == 1, f"its {what} is not a scalar")
    number = float(value.item())
    fits = float(_rounded(number, np.float32)) == number or np.isnan(number)
    require(fits, f"its {what} {number!r} would be rounded in a 32-bit attribute")
    return number


def _rounded(value: Any, dtype: Any) -> Array:
    """A number that is too large for the type becomes an infinity."""
    with np.errstate(over="ignore"):
        return np.asarray(value, dtype)

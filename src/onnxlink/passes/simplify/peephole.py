"""One node and the nodes that feed it: all that a rule of `simplify` can see and do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx import GraphProto, NodeProto, TensorProto, helper

from onnxlink._errors import Inexact
from onnxlink._stack import lazy
from onnxlink.graph.constants import Array
from onnxlink.graph.schemas import FIRST_OPSET_WITH_AXES_INPUT
from onnxlink.infer.known import Known, Shape, fixed
from onnxlink.infer.node import Node
from onnxlink.passes.simplify.state import GraphState
from onnxlink.rewrite.builder import Rewrite, require
from onnxlink.rewrite.guards import is_guard
from onnxlink.rewrite.place import Place

if TYPE_CHECKING:
    from onnxlink.passes.simplify.simplifier import Simplifier

_LONGEST_BIAS = 2**18


class Peephole(Rewrite):
    """A rule first requires what it needs, and then writes. All is at the model's own opset."""

    def __init__(self, node: NodeProto, place: Place, state: GraphState, sweep: Simplifier) -> None:
        super().__init__(node, place)
        self.state, self.sweep, self.op_type = state, sweep, node.op_type
        self.aliases: dict[str, str] = {}
        self.body: GraphProto | None = None  # what takes the node's place, if not `nodes()`

    @lazy
    def result(self) -> Known:
        return self.facts.known(self.original.output[0])

    def sizes(self, index: int | None = None) -> Shape:
        """The shape of an input, or of the result.

        A node behind a size that onnx infers wrongly may be there to set it right, and so stays.
        """
        known = self.result if index is None else self.facts.known(self.node.input[index])
        if known.proved_shape is None or known.onnx_shape or known.container:
            raise Inexact("its shape is not proved")
        return known.proved_shape

    def keeps_shape(self, index: int = 0) -> bool:
        return self.sizes() == self.sizes(index)

    def view(self) -> Node:
        """The node as the engine sees it."""
        if (view := self.facts.view(self.original)) is None:
            raise Inexact("its attributes are not known")
        return view

    def small(self, index: int) -> Array:
        """A constant input that is no larger than a bias."""
        known = self.facts.known(self.node.input[index])
        sizes = fixed(known.shape)
        require(
            self.input(index) and sizes is not None and math.prod(sizes) <= _LONGEST_BIAS,
            "it is large",
        )
        tensor = self.facts.tensor(self.input(index))
        value = (
            known.array() if tensor is None or known.is_constant else self.facts.array_of(tensor)
        )
        if value is None:
            raise Inexact("it is not a constant")
        return value

    def is_stored(self, index: int) -> bool:
        return isinstance(self.facts.tensor(self.input(index)), TensorProto)

    def is_only_reader(self, index: int) -> bool:
        name = self.node.input[index]
        return self.facts.defines(name) and self.state.uses[name] == self.node.input[:].count(name)

    def maker(self, index: int, *op_types: str, alone: bool = False) -> Peephole:
        """The node that makes an input. With `alone`, it must serve nothing but this one."""
        name = self.node.input[index]
        node = self.facts.producer(name)
        if node is None or node.op_type not in op_types or not self.sweep.is_standard(node):
            raise Inexact("another node makes its input")
        is_alone = self.state.uses[name] == 1 and not any(node.output[1:])
        require(node.output[0] == name and (is_alone or not alone), "others read that node")
        require(not is_guard(node.name), "that node is a guard")
        return Peephole(node, self.place, self.state, self.sweep)

    def same_as(self, *names: str) -> None:
        """Remove this node, and let what reads its outputs read these values."""
        copies = []
        for output, name in zip(self.original.output, names, strict=False):
            if output in self.state.fixed or name in self.state.hidden:
                require(self.op_type != "Identity" or name != self.node.input[0], "it is needed")
                copies.append(helper.make_node("Identity", [name], [output]))
            elif output:
                self.aliases[output] = name
        self.replace_by_graph(GraphProto(node=copies))

    def replace_by_graph(self, body: GraphProto) -> None:
        self.body, self.is_restructured = body, True

    def new_operators(self) -> set[str]:
        """Of the nodes that now make this node's outputs. A lifted branch has nothing new."""
        nodes = self.nodes() if self.body is None else self.body.node[:]
        made = set() if self.op_type == "If" else set(self.original.output)
        return {node.op_type for node in nodes if not made.isdisjoint(node.output)}

    def take_over(self, maker: Peephole) -> None:
        """Become the node that makes an input, under its name, and keep the own outputs."""
        self.node.CopyFrom(maker.node)
        self.node.output[:] = self.original.output
        for spec in (s for each in self.node.device_configurations for s in each.sharding_spec):
            if spec.tensor_name == maker.node.output[0]:
                spec.tensor_name = self.node.output[0]
        self.state.absorbed.add(maker.node.output[0])
        self.is_restructured = True

    def set_axes(self, axes: Sequence[int]) -> None:
        """Of a Squeeze or an Unsqueeze."""
        if self.source < FIRST_OPSET_WITH_AXES_INPUT:
            self.set(axes=list(axes))
        else:
            self.set_input(1, self.literal(axes))

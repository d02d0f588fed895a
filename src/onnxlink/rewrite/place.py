"""A graph that is being rewritten, and the one way to put constants and bodies into it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from onnxlink.fast import NameScan
from onnxlink.graph.constants import Array, as_constants, as_key, constant_tensor
from onnxlink.graph.edit import move_contents, move_initializers
from onnxlink.graph.imports import ANY_DEFAULT_OPSET, FIRST_OPSET_WITH_INTEGER_CONSTANTS, Versions
from onnxlink.graph.index import Index
from onnxlink.graph.names import Labels
from onnxlink.graph.walk import describe_node, initializer_names
from onnxlink.infer.facts import Facts
from onnxlink.rewrite.refusal import ConversionError


@dataclass
class Place:
    facts: Facts  # of the nodes at hand
    home: Facts  # of the graph they end up in: another one while a replacement is worked on
    targets: Versions
    labels: Callable[[], Labels]
    function: str | None = None
    may_rewrite: bool = True
    outer: Place | None = None
    released: set[str] = field(default_factory=set)  # values that a rewrite has stopped reading
    kept: set[str] = field(default_factory=set)  # values that stay even if nothing reads them
    gained: GraphProto = field(default_factory=GraphProto)  # weights and declarations
    constant_names: dict[Hashable, str] = field(default_factory=dict)

    @classmethod
    def root(cls, facts: Facts, targets: Versions, function: str | None = None) -> Place:
        return cls(facts, facts, targets, cache(lambda: Labels.of(facts.graph)), function)

    def inside(self, facts: Facts) -> Place:
        return Place(facts, facts, self.targets, self.labels, self.function, self.may_rewrite, self)

    def retargeted(self, versions: Versions) -> Place:
        """The same place before any rewrite, on its way to other opsets."""
        targets = self.targets | versions
        return Place(self.facts, self.home, targets, self.labels, self.function, self.may_rewrite)

    @property
    def is_replacement(self) -> bool:
        return self.facts is not self.home

    def describe(self, node: NodeProto) -> str:
        return describe_node(node) + (f" in {self.function!r}" if self.function else "")

    def put(self, body: GraphProto) -> list[NodeProto]:
        """Take in the weights and declarations of a body whose names fit. Returns its nodes."""
        self.home.update(body)
        move_contents(body, self.gained)
        return body.node[:]

    def store(self, tensor: TensorProto) -> None:
        self.put(GraphProto(initializer=[tensor]))

    def shared_constant(self, value: Array, name: Callable[[], str]) -> str:
        if (key := as_key(value)) not in self.constant_names:
            self.constant_names[key] = new = name()
            self.store(numpy_helper.from_array(value, new))
            self.released.add(new)  # the rewrite that wants it may yet be given up
        return self.constant_names[key]

    def settle(self, graph: GraphProto) -> None:
        """Give the rewritten `graph` its new weights, and take away those it no longer reads."""
        # A function has no initializers, and a graph's outputs are best made by nodes.
        as_nodes = initializer_names(self.gained)
        if self.function is None:
            as_nodes = [name for name in as_nodes if name in self.home.index.outputs]
        if as_nodes:
            move_initializers(self.gained, held := GraphProto(), set(as_nodes))
            nodes = [each for node in as_constants(held) for each in self._writable(node)]
            Index(graph).prepend(nodes)
        move_contents(self.gained, graph)
        is_read_by_training = self.home.is_main and self.home.context.skeleton.proto.training_info
        if not self.released or is_read_by_training:
            return
        # The scan is much quicker than a map of readers, which only dead nodes call for.
        scan, index = NameScan(graph), Index(graph)
        unread = self.released.difference(scan.read_names(), index.inputs, index.outputs, self.kept)
        if not scan.has_subgraphs and unread <= set(initializer_names(graph)):
            index.remove_weights(unread)
        elif unread:
            outer_values = index.remove_unread(unread, self.kept)
            if self.outer is not None:
                self.outer.released |= outer_values

    def _writable(self, constant: NodeProto) -> list[NodeProto]:
        """Before opset 9, a Constant holds only floating-point numbers."""
        (name,), tensor = constant.output, constant_tensor(constant)
        opset = self.targets.get("", ANY_DEFAULT_OPSET)
        if tensor is None or opset >= FIRST_OPSET_WITH_INTEGER_CONSTANTS:
            return [constant]
        if (value := self.home.array_of(tensor)) is None or value.dtype.kind == "f":
            return [constant]
        if value.dtype.kind not in "biu" or np.any(np.abs(value.astype(np.float64)) > 2**52):
            raise ConversionError(
                f"The constant {name!r} in {self.function!r} cannot be written at opset {opset}, "
                "where a Constant holds only floating-point numbers."
            )
        cast = helper.make_node(
            "Cast", [f"{self.labels().claim('Constant')}/double"], [name], to=tensor.data_type
        )
        wide = numpy_helper.from_array(value.astype(np.float64))
        return [helper.make_node("Constant", [], cast.input, value=wide), cast]

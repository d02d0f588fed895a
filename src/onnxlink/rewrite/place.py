"""A graph that is being rewritten: its facts, its free names and the constants it gains."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from onnxlink.analysis.facts import Facts
from onnxlink.analysis.surroundings import Array
from onnxlink.fast import NameScan
from onnxlink.graph.imports import FIRST_OPSET_WITH_INTEGER_CONSTANTS, Versions
from onnxlink.graph.index import Index
from onnxlink.graph.names import Labels
from onnxlink.graph.walk import describe_node, initializer_names
from onnxlink.opsets.refusal import ConversionError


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
    constants: dict[str, Array] = field(default_factory=dict)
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

    def shared_constant(self, value: Array, name: Callable[[], str]) -> str:
        key = value.dtype, value.shape, value.tobytes()
        if key not in self.constant_names:
            self.constant_names[key] = new = name()
            self.constants[new] = value
            self.home.add_constant(new, value)
            self.released.add(new)  # the rewrite that wants it may yet be given up
        return self.constant_names[key]

    def settle(self, graph: GraphProto) -> None:
        """Give the rewritten `graph` its new constants, and take away those it no longer reads."""
        nodes: list[NodeProto] = []
        for name, value in self.constants.items():
            if self.function is None:
                graph.initializer.append(numpy_helper.from_array(value, name))
            else:  # a function has no initializers
                nodes += self._constant_nodes(name, value)
        for position, node in enumerate(nodes):
            graph.node.insert(position, node)
        model = self.home.context.skeleton.proto
        is_read_by_training = model.training_info and self.home.graph is model.graph
        if not self.released or is_read_by_training:
            return
        # The scan is much quicker than a map of readers, which only dead nodes call for.
        scan, index = NameScan(graph), Index(graph)
        unread = self.released.difference(scan.read_names(), index.inputs, index.outputs)
        if not scan.has_subgraphs and unread <= set(initializer_names(graph)):
            index.remove_weights(unread)
        elif unread:
            outer_values = index.remove_unread(unread)
            if self.outer is not None:
                self.outer.released |= outer_values

    def _constant_nodes(self, name: str, value: Array) -> list[NodeProto]:
        if value.dtype.kind == "f" or self.targets[""] >= FIRST_OPSET_WITH_INTEGER_CONSTANTS:
            return [helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))]
        if value.dtype.kind not in "biu" or np.any(np.abs(value.astype(np.float64)) > 2**52):
            raise ConversionError(
                f"The constant {name!r} in {self.function!r} cannot be written at opset "
                f"{self.targets['']}, where a Constant holds only floating-point numbers."
            )
        wide = f"{self.labels().claim('Constant')}/double"
        to = helper.np_dtype_to_tensor_dtype(value.dtype)
        cast = helper.make_node("Cast", [wide], [name], to=to)
        return [*self._constant_nodes(wide, value.astype(np.float64)), cast]

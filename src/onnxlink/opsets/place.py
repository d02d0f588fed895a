"""A graph that is being rewritten: its facts, its free names and the constants it gains."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from onnxlink.graph.imports import Versions
from onnxlink.graph.names import Labels
from onnxlink.graph.prune import remove_values
from onnxlink.graph.walk import reads, used_names
from onnxlink.opsets.facts import Array
from onnxlink.opsets.refusal import ConversionError
from onnxlink.opsets.scope import Scope

FIRST_OPSET_WITH_INTEGER_CONSTANTS = 9


@dataclass
class Place:
    scope: Scope  # of the nodes at hand
    home: Scope  # of the graph they end up in: another one while a replacement is worked on
    targets: Versions
    labels: Callable[[], Labels]
    function: str | None = None
    may_rewrite: bool = True
    constants: dict[str, Array] = field(default_factory=dict)
    constant_names: dict[Hashable, str] = field(default_factory=dict)

    @classmethod
    def root(cls, scope: Scope, targets: Versions, function: str | None = None) -> Place:
        return cls(scope, scope, targets, cache(lambda: Labels(scope.graph)), function)

    def inside(self, scope: Scope) -> Place:
        return replace(self, scope=scope, home=scope, constants={}, constant_names={})

    @property
    def is_replacement(self) -> bool:
        return self.scope is not self.home

    def shared_constant(self, value: Array, name: Callable[[], str]) -> str:
        key = value.dtype.name, value.shape, value.tobytes()
        if key not in self.constant_names:
            self.constant_names[key] = new = name()
            self.constants[new] = value
            self.home.add_constant(new, value)
        return self.constant_names[key]

    def settle(self, graph: GraphProto) -> None:
        """Give the rewritten `graph` its new constants, and take away those it no longer reads."""
        unread = self._unread(graph) if self.home.released else set()
        if unread:
            remove_values(graph, unread)
        nodes: list[NodeProto] = []
        for name, value in self.constants.items():
            if name in unread:
                continue
            if self.function is None:
                graph.initializer.append(numpy_helper.from_array(value, name))
            else:  # a function has no initializers
                nodes += self._constant_nodes(name, value)
        for position, node in enumerate(nodes):
            graph.node.insert(position, node)

    def _unread(self, graph: GraphProto) -> set[str]:
        """The released values that nothing reads, and those that only they needed."""
        model = self.home.context.skeleton.proto
        if model.training_info and self.home.graph is model.graph:
            return set()
        readers = Counter(used_names(graph) + [value.name for value in graph.input])
        producers = {name: node for node in graph.node for name in node.output[:]}
        unread: set[str] = set()
        pending = sorted(self.home.released)
        while pending:
            name = pending.pop()
            node = producers.get(name)
            if readers[name] or name in unread or (node is not None and len(node.output) > 1):
                continue
            if node is None and not self.home.defines(name):
                self.home.release(name)
                continue
            unread.add(name)
            if node is not None:
                readers.subtract(reads(node))
                pending += reads(node)
        return unread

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

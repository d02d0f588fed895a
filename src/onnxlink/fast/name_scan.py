"""The names and domains in a graph, read without touching its nodes one by one."""

from __future__ import annotations

from itertools import chain
from typing import Any

from onnx import FunctionProto, GraphProto

from onnxlink.fast.views import VIEWS, kind_of


class NameScan:
    """What a graph or function holds, in all its subgraphs together."""

    def __init__(self, owner: GraphProto | FunctionProto) -> None:
        self._root = VIEWS[kind_of(owner)].FromString(owner.SerializeToString())
        self._is_function = isinstance(owner, FunctionProto)
        self._levels = [self._root]
        for level in self._levels:  # grows as it is read
            attributes = [level.node.attribute]
            if level is self._root and self._is_function:
                attributes.append(level.attribute_proto)
            self._levels += [
                getattr(a, f) for a in attributes for f in ("g", "graphs") if a.HasField(f)
            ]

    @property
    def has_subgraphs(self) -> bool:
        return len(self._levels) > 1

    @property
    def is_sharded(self) -> bool:
        return any(level.node.HasField("device_configurations") for level in self._levels)

    @property
    def node_count(self) -> int:
        return sum(len(level.node.op_type) for level in self._levels)

    def value_names(self) -> list[str]:
        """The names that are defined or declared."""
        return list(chain.from_iterable(map(self._declared, self._levels)))

    def top_value_names(self) -> list[str]:
        return self._declared(self._root)

    def top_edge_names(self) -> set[str]:
        """The top-level values that exist or are read, as against merely described."""
        root = self._root
        stored = root.initializer.name[:] + root.sparse_initializer.values.name[:]
        return {*root.node.input[:], *root.node.output[:], *root.input.name[:], *stored} - {""}

    def read_names(self) -> list[str]:
        return self._column("input")

    def node_names(self) -> list[str]:
        return self._column("name")

    def op_types(self) -> list[str]:
        return self._column("op_type")

    def written_domains(self) -> set[str]:
        """The domains of the nodes, spelt as they are there."""
        named = self._column("domain")
        unnamed = self.node_count > len(named)
        return {*named, ""} if unnamed else set(named)

    def _column(self, field: str) -> list[str]:
        column: list[str] = []
        for level in self._levels:
            column += getattr(level.node, field)[:]
        return column

    def _declared(self, level: Any) -> list[str]:
        names: list[str] = level.node.output[:] + level.value_info.name[:]
        if level is self._root and self._is_function:
            return [*names, *level.input[:], *level.output[:]]
        names += level.input.name[:] + level.output.name[:] + level.initializer.name[:]
        return [*names, *level.sparse_initializer.values.name[:]]

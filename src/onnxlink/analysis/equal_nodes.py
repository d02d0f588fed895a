"""Telling when two nodes of one graph compute the same."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from onnx import NodeProto, TensorProto

from onnxlink.analysis.equal_tensors import Digests
from onnxlink.analysis.numbering import Numbering, Numbers
from onnxlink.graph import schemas
from onnxlink.graph.calls import FunctionId, callee_id
from onnxlink.graph.imports import versions_of
from onnxlink.graph.walk import all_nodes, reads, with_inner_nodes
from onnxlink.infer.context import Context
from onnxlink.infer.facts import Facts
from onnxlink.storage.weights import stub_key


class EqualNodes:
    def __init__(self, context: Context, equal_weights: Mapping[str | None, int]) -> None:
        """Large weights count as equal only if `equal_weights` gives their stubs one number."""
        self._versions, self._equal_weights = versions_of(context.skeleton.proto), equal_weights
        self._digests = Digests(context.skeleton)
        self._numbering = Numbering(self._content_of, self._is_repeatable)
        self._functions: dict[FunctionId, bool] = {}
        for id_ in context.calls.callees_first:
            nodes = all_nodes(context.calls.functions[id_])
            self._functions[id_] = all(map(self._is_deterministic, nodes))

    def number(self, node: NodeProto, facts: Facts) -> Hashable:
        """Equal for nodes that do the same to the same values, or to equal constants."""
        values: Numbers = {}
        for name in reads(node):
            tensor = facts.tensor(name)
            values[name] = (self._content_of(tensor),) if isinstance(tensor, TensorProto) else name
        return self._numbering.of_node(node, values)

    def _content_of(self, tensor: TensorProto) -> Hashable:
        key = stub_key(tensor)
        return self._digests.of(tensor) if key is None else self._equal_weights.get(key, key)

    def _is_repeatable(self, node: NodeProto) -> bool:
        """Random and unknown operators repeat nothing, nor does a node with one inside."""
        return all(map(self._is_deterministic, with_inner_nodes(node)))

    def _is_deterministic(self, node: NodeProto) -> bool:
        if callee_id(node) in self._functions:
            return self._functions[callee_id(node)]
        may_train = node.op_type == "Dropout" and any(node.input[2:])
        version = self._versions.get(node.domain, 0)
        schema = schemas.definition_at(node.domain, node.op_type, version)
        return schema is not None and not may_train and node.op_type not in schemas.RANDOM_OPERATORS

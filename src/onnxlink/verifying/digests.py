"""Digests of values by how they are computed, whatever they are called."""

from __future__ import annotations

import hashlib
from collections import ChainMap
from collections.abc import Iterable, Mapping
from contextlib import suppress

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from onnxlink._errors import LinkError
from onnxlink.graph.calls import callee_id
from onnxlink.graph.constants import constant_tensor
from onnxlink.graph.index import Index
from onnxlink.graph.walk import attribute_graphs
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import MemoryWeight, byte_reader

_CHUNK = 2**22


def digest_of(parts: Iterable[object]) -> bytes:
    return hashlib.sha256(repr(list(parts)).encode()).digest()


class Digests:
    def __init__(self, skeleton: Skeleton) -> None:
        self._skeleton = skeleton
        self._of_weights: dict[int, bytes] = {}

    def of_tensor(self, tensor: TensorProto) -> bytes:
        """A large tensor is read once, a piece at a time."""
        weight = self._skeleton.weight_of(tensor)
        if weight is not None and id(weight) in self._of_weights:
            return self._of_weights[id(weight)]
        source = weight or MemoryWeight(tensor)
        digest = hashlib.sha256(repr((tensor.data_type, tensor.dims[:])).encode())
        if isinstance(source, MemoryWeight) and not source.has_raw_form:
            digest.update(repr(source.tensor.string_data[:]).encode())
        else:
            with suppress(LinkError):  # damaged data is for onnxruntime to report
                read = byte_reader(source)
                for start in range(0, source.size, _CHUNK):
                    digest.update(read(start, _CHUNK))
        if weight is not None:
            self._of_weights[id(weight)] = digest.digest()
        return digest.digest()

    def of_constants(self, graph: GraphProto) -> dict[str, bytes]:
        found = {tensor.name: self.of_tensor(tensor) for tensor in graph.initializer}
        for sparse in graph.sparse_initializer:
            halves = map(self.of_tensor, (sparse.values, sparse.indices))
            found[sparse.values.name] = digest_of(halves)
        for node in graph.node:
            if (tensor := constant_tensor(node)) is not None:
                found[node.output[0]] = self.of_tensor(tensor)
        return found

    def of_values(self, graph: GraphProto, known: Mapping[str, bytes]) -> Mapping[str, bytes]:
        """`known` has the inputs and the outer values. Those that it lacks all count as one."""
        own = {n: d for n, d in self.of_constants(graph).items() if n not in known}
        values = ChainMap(own, known)  # type: ignore[arg-type]
        index = Index(graph)
        for node in (index.nodes[position] for position in index.order()):
            if constant_tensor(node) is None:
                made = digest_of([self.of_operator(node, values), *map(values.get, node.input)])
                own.update((n, digest_of([made, at])) for at, n in enumerate(node.output) if n)
        return values

    def of_operator(self, node: NodeProto, outer: Mapping[str, bytes]) -> bytes:
        attributes = sorted(node.attribute, key=lambda attribute: attribute.name)
        return digest_of([callee_id(node), *(self._of_attribute(a, outer) for a in attributes)])

    def of_graph(self, graph: GraphProto, outer: Mapping[str, bytes]) -> bytes:
        inputs = {value.name: digest_of([at]) for at, value in enumerate(graph.input)}
        values = self.of_values(graph, ChainMap(inputs, outer))  # type: ignore[arg-type]
        return digest_of(values.get(value.name) for value in graph.output)

    def _of_attribute(self, attribute: AttributeProto, outer: Mapping[str, bytes]) -> object:
        if graphs := attribute_graphs(attribute):
            return attribute.name, [self.of_graph(graph, outer) for graph in graphs]
        if attribute.HasField("t"):
            return attribute.name, self.of_tensor(attribute.t)
        return attribute.SerializeToString()

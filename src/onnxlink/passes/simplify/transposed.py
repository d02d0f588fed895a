"""Storing once a weight that is the transpose of another, as a tied embedding and head are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

import numpy as np
from onnx import NodeProto, TensorProto, helper

from onnxlink._report import Report
from onnxlink.graph.edit import remove_initializers
from onnxlink.graph.index import Index
from onnxlink.graph.metadata import note_sharing
from onnxlink.infer.known import FLOATS
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import ComputedWeight, Weight, byte_reader, nominal_size

_PRODUCTS = ("MatMul", "Gemm")
_BLOCK = 2**23  # bytes of each weight that are compared at a time
_PROBES = ((0.0, 0.9), (0.3, 0.1), (0.6, 0.4), (0.9, 0.7))  # as shares of the two sizes


def store_transposes_once(skeleton: Skeleton) -> Report:
    """The copy that only products read becomes a Transpose, which a runtime folds as it loads."""
    graph, report = skeleton.proto.graph, Report()
    index = Index(graph)
    fixed = (
        index.inputs | index.outputs | {note.tensor_name for note in graph.quantization_annotation}
    )
    tensors = [t for t in graph.initializer[:] if len(t.dims) == 2 and t.name not in fixed]
    shapes = Counter((tensor.data_type, *sorted(tensor.dims)) for tensor in tensors)
    matrices = [
        _Matrix(tensor, weight)
        for tensor in tensors
        if tensor.data_type in FLOATS and shapes[tensor.data_type, *sorted(tensor.dims)] > 1
        if (weight := skeleton.weight_of(tensor)) is not None
        and not isinstance(weight, ComputedWeight)
    ]
    by_probes = {matrix.probes(transposed=False): matrix for matrix in matrices}
    nodes: dict[str, NodeProto] = {}
    sources: set[str] = set()
    for matrix in matrices[::-1]:
        name, other = matrix.tensor.name, by_probes.get(matrix.probes(transposed=True))
        if other is None or other is matrix or other.tensor.name in nodes or name in sources:
            continue
        readers = [index.nodes[at].op_type for at in index.readers.get(name, ())]
        if set(readers) <= set(_PRODUCTS) and matrix.is_transpose_of(other):
            nodes[name] = helper.make_node("Transpose", [other.tensor.name], [name], perm=[1, 0])
            sources.add(other.tensor.name)
            note_sharing(other.tensor, [other.tensor.name, name])
            report.equal_weights += 1
            report.bytes_saved += nominal_size(matrix.tensor)
    if nodes:
        remove_initializers(graph, nodes)
        index.prepend(list(nodes.values()))
    return report


class _Matrix:
    def __init__(self, tensor: TensorProto, weight: Weight) -> None:
        self.tensor, self._weight = tensor, weight
        self.rows, self.columns = tensor.dims
        self._item = weight.size // (self.rows * self.columns)

    def probes(self, *, transposed: bool) -> Hashable:
        """The shape and a few elements, of the matrix or of its transpose."""
        read = byte_reader(self._weight)
        shares = [pair[::-1] if transposed else pair for pair in _PROBES]
        places = [int(r * self.rows) * self.columns + int(c * self.columns) for r, c in shares]
        shape = self.tensor.dims[::-1] if transposed else self.tensor.dims[:]
        return self.tensor.data_type, *shape, *(read(at * self._item, self._item) for at in places)

    def is_transpose_of(self, other: _Matrix) -> bool:
        """Bit for bit. A block of the taller one's rows meets a piece of each row of the other."""
        tall, wide = (self, other) if self.rows >= self.columns else (other, self)
        read_tall, read_wide = byte_reader(tall._weight), byte_reader(wide._weight)
        item = self._item
        step, bits = max(_BLOCK // (tall.columns * item), 1), f"u{item}"
        for start in range(0, tall.rows, step):
            count = min(step, tall.rows - start)
            rows = read_tall(start * tall.columns * item, count * tall.columns * item)
            pieces = b"".join(
                read_wide((row * wide.columns + start) * item, count * item)
                for row in range(wide.rows)
            )
            block = np.frombuffer(rows, bits).reshape(count, -1)
            if not np.array_equal(block.T, np.frombuffer(pieces, bits).reshape(-1, count)):
                return False
        return True

"""Two ways to put a tensor into a model."""

from __future__ import annotations

from onnx import GraphProto, NodeProto, TensorProto, helper

from onnxlink.storage.skeleton import Skeleton


def stored(tensor: TensorProto, skeleton: Skeleton) -> TensorProto:
    """What stands for `tensor` in the skeleton: a stub if it is large."""
    holder = Skeleton.borrowing(GraphProto(initializer=[tensor]))
    skeleton.take_weights_of(holder)
    return holder.proto.graph.initializer[0]


def as_constants(graph: GraphProto) -> list[NodeProto]:
    """The initializers as Constant nodes, which a function's body can hold."""
    dense = [helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer]
    return dense + [
        helper.make_node("Constant", [], [sparse.values.name], sparse_value=sparse)
        for sparse in graph.sparse_initializer
    ]

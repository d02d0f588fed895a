"""Finding the operators whose results no second run would repeat."""

from __future__ import annotations

from onnx import NodeProto, numpy_helper

from onnxlink.graph.walk import all_graphs, constant_tensor, model_nodes
from onnxlink.storage.skeleton import Skeleton

_RANDOM_OPERATORS = frozenset(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike".split()
)


def random_node(skeleton: Skeleton) -> NodeProto | None:
    """A random operator, or a Dropout that is not plainly out of training."""
    nodes = [node for node in model_nodes(skeleton.proto) if not node.domain]
    stored = [(t.name, t) for graph in all_graphs(skeleton.proto.graph) for t in graph.initializer]
    stored += [(node.output[0], t) for node in nodes if (t := constant_tensor(node)) is not None]
    flags = [(n, t) for n, t in stored if t.data_type == t.BOOL and not t.dims]
    off = {""} | {name for name, tensor in flags if not numpy_helper.to_array(tensor)}
    for node in nodes:
        is_training = node.op_type == "Dropout" and not off.issuperset(node.input[2:])
        if is_training or node.op_type in _RANDOM_OPERATORS:
            return node
    return None

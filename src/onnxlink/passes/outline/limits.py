"""What onnxruntime runs in a graph, and not as it stands inside a function."""

from __future__ import annotations

from onnx import NodeProto, TensorProto

from onnxlink.graph.attributes import attribute_of
from onnxlink.graph.runtime_operators import MICROSOFT
from onnxlink.graph.schemas import is_runtime_only

_PAST_KEY = 6


def fails_in_function(node: NodeProto) -> bool:
    """There it holds a node to the types that it infers, and it infers these wrongly."""
    if node.domain != MICROSOFT:
        return False
    if node.op_type == "MultiHeadAttention":
        return any(node.input[_PAST_KEY:])
    if node.op_type == "EmbedLayerNormalization":
        return any(node.output[2:])
    return node.op_type in ("QEmbedLayerNormalization", "QLinearConcat")


def spell_out_defaults(node: NodeProto, opset: int) -> None:
    """In a function, it does not fill these in."""
    if is_runtime_only("", node.op_type, opset):
        default = attribute_of("stash_type", TensorProto.FLOAT)
    elif node.op_type == "MeanVarianceNormalization" and opset >= 9:
        default = attribute_of("axes", [0, 2, 3])
    else:
        return
    if not node.domain and all(attribute.name != default.name for attribute in node.attribute):
        node.attribute.append(default)

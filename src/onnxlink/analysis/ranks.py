"""The ranks that onnx's inference loses at a Reshape whose shape is computed, before opset 14."""

from __future__ import annotations

from onnx import NodeProto, TensorProto, helper

from onnxlink.analysis.facts import Context, Facts
from onnxlink.graph import types
from onnxlink.graph.calls import callee_id
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names


def past_reshapes(facts: Facts) -> Facts:
    """The facts of a copy of the main graph, in which each such Reshape gives its rank."""
    skeleton = facts.context.skeleton
    if facts.graph is not skeleton.proto.graph:
        return facts
    lost = {at: node for at, node in enumerate(facts.index.nodes) if _loses_rank(node, facts)}
    if not lost:
        return facts
    copy, names = skeleton.copy(), Names.of_values(facts.graph)
    Index(copy.proto.graph).splice({at: _stand_in(n, facts, names) for at, n in lost.items()})
    return Context.of(copy).main_facts()


def _loses_rank(node: NodeProto, facts: Facts) -> bool:
    if callee_id(node) != ("", "Reshape", "") or len(node.input) != 2 or len(node.output) != 1:
        return False
    type_ = facts.shaped_type_of(node.output[0])
    return type_ is not None and types.shape_of(type_) is None


def _stand_in(reshape: NodeProto, facts: Facts, names: Names) -> list[NodeProto]:
    """A tensor with an axis for each entry of the shape, and sizes that nothing can be said of."""
    result = reshape.output[0]
    # Inference follows no values through Abs, so it cannot take a 0 or a -1 for a size.
    sizes = helper.make_node("Abs", [reshape.input[1]], [names.fresh(result)])
    element = TensorProto(data_type=facts.element_type(result), dims=[1])
    return [sizes, helper.make_node("ConstantOfShape", sizes.output, [result], value=element)]

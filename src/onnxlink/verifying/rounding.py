"""Making onnxruntime round where the operators say so, and nowhere else.

On the CPU it computes a run of float16 nodes in float, so an overflow inside the run does not show.
"""

from __future__ import annotations

from onnx import NodeProto, TensorProto

from onnxlink.graph.calls import callee_id
from onnxlink.graph.constants import is_constant
from onnxlink.graph.walk import model_nodes, subgraphs
from onnxlink.infer.context import Context
from onnxlink.rewrite.builder import Rewrite
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton


def round_halves(skeleton: Skeleton) -> bool:
    """Says if the model changed. This holds only while the optimizations are off."""
    context = Context(skeleton)
    rounder = _Rounder(context, context.calls.called())
    rounder.run()
    return rounder.has_changed


class _Rounder(Sweep):
    has_changed = False

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        if subgraphs(node) or is_constant(node) or callee_id(node) in self.context.functions:
            return super().rewrite_node(node, place)
        halves = [
            position
            for position, name in enumerate(node.output[:])
            if name and place.facts.element_type(name) == TensorProto.FLOAT16
        ]
        if not halves or "" not in place.facts.versions:
            return None
        rewrite, self.has_changed = Rewrite(node, place), True
        # One Identity alone between float nodes would be run in float too.
        for position in halves * 2:
            rewrite.after("Identity", output=position)
        return rewrite.nodes()


def keep_activations_whole(skeleton: Skeleton) -> bool:
    """Give MatMulNBits its exact meaning. Says if the model changed.

    With a higher accuracy_level its kernel rounds activations, which would hide a small fault.
    """
    nodes = (node for node in model_nodes(skeleton.proto) if node.op_type == "MatMulNBits")
    levels = [a for node in nodes for a in node.attribute if a.name == "accuracy_level" and a.i > 1]
    for level in levels:
        level.i = 0
    return bool(levels)

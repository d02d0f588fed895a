"""The operators whose schema bodies are less accurate than they are, and what we write instead.

An own body is a rule. It reads the node at the opset `source`, and writes for `BODY_OPSET`.
"""

from __future__ import annotations

from onnx import NodeProto

from onnxlink.infer.facts import Facts
from onnxlink.opsets.bodies import (
    activations,
    attention,
    generators,
    heads,
    normalizations,
    reductions,
)
from onnxlink.rewrite.builder import Rule, refusing, require

OWN_BODIES: dict[str, Rule] = {
    "AffineGrid": generators.affine_grid,
    "Attention": attention.attention,
    "Bernoulli": refusing("its body draws a one with probability 1 - p, and its text says p"),
    "BlackmanWindow": generators.window,
    "Celu": activations.celu,
    "Clip": activations.clip,
    "Elu": activations.elu,
    "Gelu": activations.gelu,
    "GroupNormalization": normalizations.group_normalization,
    "HammingWindow": generators.window,
    "HannWindow": generators.window,
    "LayerNormalization": normalizations.layer_normalization,
    "MeanVarianceNormalization": normalizations.mean_variance_normalization,
    "RMSNormalization": normalizations.rms_normalization,
    "Range": generators.range_,
    "ReduceL2": reductions.l2,
    "ReduceLogSumExp": reductions.log_sum_exp,
    "RotaryEmbedding": heads.rotary_embedding,
    "Selu": activations.selu,
    "Shrink": activations.shrink,
    "Softplus": activations.softplus,
    "ThresholdedRelu": activations.thresholded_relu,
}

# On floats onnx's bodies for these are exact, and they need no types.
_EXACT_ON_FLOATS = {"Elu", "Gelu", "ReduceL2", "Selu", "Shrink", "ThresholdedRelu"}


def own_body(node: NodeProto, facts: Facts) -> Rule | None:
    """None if the schema's body serves."""
    write = None if node.domain else OWN_BODIES.get(node.op_type)
    if write is None or (node.input and facts.element_type(node.input[0])):
        return write
    require(node.op_type in _EXACT_ON_FLOATS, "the types of its inputs cannot be worked out")
    return None

"""The table of bodies for standard operators that devices often lack.

A body reads its node at the opset `source`, and writes for `BODY_OPSET`.
"""

from __future__ import annotations

from onnxlink.opsets.bodies.common import Body
from onnxlink.opsets.bodies.simpler import curves, einsum, linear, moves, ramps, statistics
from onnxlink.rewrite.builder import Rule

ROWS: list[tuple[str, list[Rule]]] = [
    ("Abs", [ramps.abs_by_max, ramps.abs_by_relu]),
    ("Clip", [ramps.clip]),
    ("HardSigmoid", [ramps.hard_sigmoid]),
    ("HardSwish", [ramps.hard_swish]),
    ("LeakyRelu", [ramps.leaky_by_extreme, ramps.leaky_by_prelu]),
    ("LeakyRelu PRelu", [ramps.leaky_by_relu, ramps.leaky_by_parts, ramps.leaky_by_where]),
    ("Relu", [ramps.relu_by_max, ramps.relu_by_clip]),
    ("Pow", [curves.power]),
    ("Sigmoid", [curves.sigmoid_by_exp, curves.sigmoid_by_tanh]),
    ("Tanh", [curves.tanh_by_sigmoid, curves.tanh_by_fraction]),
    ("BatchNormalization", [linear.batch_normalization]),
    ("DequantizeLinear", [linear.dequantize]),
    ("Einsum", [einsum.einsum]),
    ("Gemm", [linear.gemm]),
    ("Mean Sum", [linear.total]),
    ("Neg", [linear.negation]),
    ("Reciprocal", [linear.reciprocal]),
    ("Sub", [linear.difference]),
    ("GlobalAveragePool", [statistics.global_pool]),
    ("InstanceNormalization", [statistics.instance_normalization]),
    ("LpNormalization", [statistics.lp_normalization]),
    ("ReduceMean", [statistics.mean]),
    ("Softmax", [statistics.softmax]),
    ("DepthToSpace", [moves.depth_to_space]),
    ("Expand", [moves.expand_by_ones, moves.expand_by_gather, moves.expand_by_concat]),
    ("Flatten Identity Squeeze Unsqueeze", [moves.by_constant_target]),
    ("Flatten", [moves.flatten]),
    ("Identity", [moves.identity]),
    ("SpaceToDepth", [moves.space_to_depth]),
    ("Split", [moves.split]),
    ("Squeeze", [moves.squeeze]),
    ("Tile", [moves.tile]),
    ("Unsqueeze", [moves.unsqueeze]),
    ("Where", [moves.where_by_logic, moves.where_by_gather]),
]


def simpler_bodies(op_type: str) -> list[Body]:
    return [Body(rule) for names, rules in ROWS if op_type in names.split() for rule in rules]

"""Experimental operators that onnx has dropped, and onnxruntime runs at the early opsets only."""

from __future__ import annotations

import numpy as np

from onnxlink.opsets.bodies.common import BODY_OPSET, TO_THE_END
from onnxlink.rewrite.builder import Rewrite, Rule


def _factor(node: Rewrite, value: object) -> str:
    """Inference stops at these operators. onnxruntime has them for floats."""
    return node.literal(value, np.float32 if node.dtype(0) is None else node.dtype(0))


def _times(node: Rewrite, x: str, attribute: str) -> str:
    return node.before("Mul", x, _factor(node, node.get(attribute, 1.0)))


def _affine(node: Rewrite) -> None:
    node.become("Add", _times(node, node.input(0), "alpha"), _factor(node, node.get("beta", 0.0)))


def _scale(node: Rewrite) -> None:
    node.replace_by(_times(node, node.input(0), "scale"))


def _image_scaler(node: Rewrite) -> None:
    y = _times(node, node.input(0), "scale")
    if bias := node.get("bias"):
        y = node.before("Add", y, _factor(node, np.reshape(bias, (-1, 1, 1))))
    node.replace_by(y)


def _scaled(op_type: str) -> Rule:
    """alpha * f(beta * x)."""

    def rule(node: Rewrite) -> None:
        y = node.before(op_type, _times(node, node.input(0), "beta"))
        node.replace_by(_times(node, y, "alpha"))

    return rule


def _crop(node: Rewrite) -> None:
    left, top, right, bottom = node.get("border")
    ends = [-bottom or TO_THE_END, -right or TO_THE_END]
    if size := node.get("scale"):
        ends = [top + size[0], left + size[1]]
    node.version = BODY_OPSET
    node.become("Slice", node.input(0), *map(node.literal, ([top, left], ends, [2, 3])))


def _dynamic_slice(node: Rewrite) -> None:
    node.version = 11  # its axes may be negative
    node.rename("Slice")


def _mean_variance_normalization(node: Rewrite) -> None:
    """onnxruntime takes its statistics over the whole batch."""
    axes = [0, 1, 2, 3] if node.get("across_channels", 0) else [0, 2, 3]
    x = node.input(0)
    if node.get("normalize_variance", 1):
        node.become("MeanVarianceNormalization", x, axes=axes)
    else:
        node.become("Sub", x, node.before("ReduceMean", x, axes=axes))


# The first opset at which onnxruntime no longer runs each, and its form at that opset.
SUCCESSORS: dict[str, tuple[int, Rule]] = {
    "Affine": (10, _affine),
    "Crop": (10, _crop),
    "DynamicSlice": (10, _dynamic_slice),
    "ImageScaler": (10, _image_scaler),
    "MeanVarianceNormalization": (9, _mean_variance_normalization),
    "ParametricSoftplus": (10, _scaled("Softplus")),
    "Scale": (10, _scale),
    "ScaledTanh": (10, _scaled("Tanh")),
    "ThresholdedRelu": (10, lambda node: None),  # it became standard as it was
}

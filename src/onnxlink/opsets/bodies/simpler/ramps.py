"""Functions that are straight lines with corners. None multiplies an infinity by a mask."""

from __future__ import annotations

import numpy as np

from onnxlink.opsets.bodies.activations import largest_float
from onnxlink.opsets.bodies.common import narrowed, times, widened
from onnxlink.rewrite.builder import Rewrite, require

_FIRST_CLIP_WITH_INPUTS = 11


def abs_by_max(node: Rewrite) -> None:
    node.become("Max", node.input(0), node.before("Neg", node.input(0)))


def abs_by_relu(node: Rewrite) -> None:
    op, x = node.before, node.input(0)
    node.become("Add", op("Relu", x), op("Relu", op("Neg", x)))


def relu_by_max(node: Rewrite) -> None:
    node.become("Max", node.input(0), node.literal_like(0, 0))


def relu_by_clip(node: Rewrite) -> None:
    require(node.known_dtype(0).kind == "f", "it is on integers")
    node.become("Clip", node.input(0), node.literal_like(0, 0), node.literal_like(np.inf, 0))


def clip(node: Rewrite) -> None:
    """Max and Min would spread a NaN bound, which Clip ignores."""
    y, dtype = node.input(0), node.known_dtype(0)
    for index, name, sign, extreme in ((1, "min", -1, "Max"), (2, "max", 1, "Min")):
        bound = node.known(index, name) if node.input(index) else node.get(name)
        if bound is None and dtype.kind not in "iu":
            is_attribute = node.source < _FIRST_CLIP_WITH_INPUTS
            bound = sign * largest_float(np.dtype(np.float32) if is_attribute else dtype)
        if bound is not None and not np.isnan(bound).any():
            y = node.before(extreme, y, node.literal(np.reshape(bound, ()), dtype))
    node.replace_by(y)


def hard_sigmoid(node: Rewrite) -> None:
    op, (x, dtype) = node.before, widened(node)
    line = times(node, x, node.get("alpha", 0.2), dtype)
    line = op("Add", line, node.literal(node.get("beta", 0.5), dtype))
    node.replace_by(narrowed(node, op("Clip", line, *(node.literal(n, dtype) for n in (0, 1)))))


def hard_swish(node: Rewrite) -> None:
    x = node.input(0)
    node.become("Mul", x, node.before("HardSigmoid", x, alpha=1 / 6, beta=0.5))


def leaky_by_extreme(node: Rewrite) -> None:
    x, alpha = node.input(0), node.get("alpha", 0.01)
    require(0 < alpha < np.inf, "its alpha is not positive")
    node.become("Max" if alpha <= 1 else "Min", x, node.before("Mul", x, _slope(node)))


def leaky_by_prelu(node: Rewrite) -> None:
    node.become("PRelu", node.input(0), _slope(node))


def leaky_by_relu(node: Rewrite) -> None:
    op, x = node.before, node.input(0)
    require(node.known_dtype(0).kind == "f", "it is on integers")
    node.become("Sub", op("Relu", x), op("Mul", op("Relu", op("Neg", x)), _slope(node)))


def leaky_by_parts(node: Rewrite) -> None:
    op, x, zero = node.before, node.input(0), node.literal_like(0, 0)
    node.become("Add", op("Max", x, zero), op("Mul", op("Min", x, zero), _slope(node)))


def leaky_by_where(node: Rewrite) -> None:
    op, x = node.before, node.input(0)
    node.become("Where", op("Less", x, node.literal_like(0, 0)), op("Mul", x, _slope(node)), x)


def _slope(node: Rewrite) -> str:
    return node.input(1) or node.literal(node.get("alpha", 0.01), node.known_dtype(0))

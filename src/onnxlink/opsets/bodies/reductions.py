"""The reductions whose schema bodies overflow, or narrow a double."""

from __future__ import annotations

import numpy as np

from onnxlink.opsets.bodies.common import narrowed, widened
from onnxlink.rewrite.builder import Rewrite


def log_sum_exp(node: Rewrite) -> None:
    """The largest value is taken out first, so no exponent is above zero."""
    op, (x, dtype) = node.before, widened(node)
    limits = np.finfo(dtype)
    largest = _reduced(node, "ReduceMax", x, keepdims=1)
    # An infinite shift would give inf - inf.
    shift = op("Clip", largest, node.literal(limits.min, dtype), node.literal(limits.max, dtype))
    total = _reduced(node, "ReduceSum", op("Exp", op("Sub", x, shift)), keepdims=1)
    y = op("Add", op("Log", total), shift)
    if not node.get("keepdims", 1):
        y = _reduced(node, "ReduceSum", y, keepdims=0)  # of one value each
    node.replace_by(narrowed(node, y))


def l2(node: Rewrite) -> None:
    x, _ = widened(node)
    total = _reduced(node, "ReduceSum", node.before("Mul", x, x), node.get("keepdims", 1))
    node.replace_by(narrowed(node, node.before("Sqrt", total)))


def _reduced(node: Rewrite, op_type: str, x: str, keepdims: int) -> str:
    axes = [node.input(1)] if node.input(1) else []
    is_noop = node.get("noop_with_empty_axes", 0)
    return node.before(op_type, x, *axes, keepdims=keepdims, noop_with_empty_axes=is_noop)

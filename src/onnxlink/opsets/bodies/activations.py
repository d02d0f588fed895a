"""Elementwise functions."""

from __future__ import annotations

import math

import numpy as np

from onnxlink.opsets.bodies.common import DType, narrowed, widened
from onnxlink.rewrite.builder import Rewrite, require

_FIRST_OPSET_WITH_WHERE = 9
_FIRST_OPSET_WITH_INTEGER_MAX = 12
_LARGEST_BFLOAT16 = float.fromhex("0x1.fep127")


def softplus(node: Rewrite) -> None:
    """max(x, 0) + log1p(exp(-|x|)), which cannot overflow."""
    op, (x, dtype) = node.before, widened(node)
    one = node.literal(1, dtype)
    small = op("Exp", op("Neg", op("Abs", x)))
    total = op("Add", small, one)
    # Adding one rounds away most of a tiny term. This puts it back after the logarithm.
    lost = op("Div", op("Sub", small, op("Sub", total, one)), total)
    node.replace_by(narrowed(node, op("Add", op("Relu", x), op("Add", op("Log", total), lost))))


def elu(node: Rewrite) -> None:
    x, dtype = widened(node)
    node.replace_by(narrowed(node, _exponential_unit(node, x, dtype, node.get("alpha", 1.0))))


def selu(node: Rewrite) -> None:
    x, dtype = widened(node)
    unit = _exponential_unit(node, x, dtype, node.get("alpha", 1.67326319217681884765625))
    gamma = node.literal(node.get("gamma", 1.05070102214813232421875), dtype)
    node.replace_by(narrowed(node, node.before("Mul", unit, gamma)))


def celu(node: Rewrite) -> None:
    (x, dtype), alpha = widened(node), node.get("alpha", 1.0)
    require(alpha != 0, "its alpha is zero")
    node.replace_by(narrowed(node, _exponential_unit(node, x, dtype, alpha, width=alpha)))


def _exponential_unit(node: Rewrite, x: str, dtype: DType, alpha: float, width: float = 1) -> str:
    """max(x, 0) + alpha * expm1(min(x, 0) / width)."""
    op = node.before
    exponent = op("Div", op("Relu", op("Neg", x)), node.literal(-width, dtype))
    # expm1(t) = tanh(t / 2) * (exp(t) + 1), which does not cancel near zero.
    tanh = op("Tanh", op("Mul", exponent, node.literal(0.5, dtype)))
    expm1 = op("Mul", tanh, op("Add", op("Exp", exponent), node.literal(1, dtype)))
    return op("Add", op("Relu", x), op("Mul", expm1, node.literal(alpha, dtype)))


def gelu(node: Rewrite) -> None:
    """In the order that exporters write, which runtimes fuse."""
    op, (x, dtype) = node.before, widened(node)
    if node.get("approximate", "none") == "tanh":
        cube = op("Pow", x, node.literal(3, dtype))
        inner = op("Add", x, op("Mul", cube, node.literal(0.044715, dtype)))
        curve = op("Tanh", op("Mul", inner, node.literal(math.sqrt(2 / math.pi), dtype)))
    else:
        curve = op("Erf", op("Div", x, node.literal(math.sqrt(2), dtype)))
    half = op("Mul", x, node.literal(0.5, dtype))  # first, or the largest numbers overflow
    node.replace_by(narrowed(node, op("Mul", half, op("Add", curve, node.literal(1, dtype)))))


def thresholded_relu(node: Rewrite) -> None:
    """The threshold is a float, and must not be rounded to a narrower input's type."""
    x, dtype = widened(node)
    is_above = node.before("Greater", x, node.literal(node.get("alpha", 1.0), dtype))
    node.replace_by(narrowed(node, node.before("Where", is_above, x, node.literal(0, dtype))))


def shrink(node: Rewrite) -> None:
    """The threshold and the bias keep their fractions, even for integers."""
    op, (x, dtype) = node.before, widened(node)
    threshold, bias = node.get("lambd", 0.5), node.literal(node.get("bias", 0.0), dtype)
    is_above = op("Greater", x, node.literal(threshold, dtype))
    is_below = op("Less", x, node.literal(-threshold, dtype))
    rest = op("Where", is_above, op("Sub", x, bias), node.literal(0, dtype))
    node.replace_by(narrowed(node, op("Where", is_below, op("Add", x, bias), rest)))


def clip(node: Rewrite) -> None:
    """A bound that is left out is the type's largest number, so it clips an infinity."""
    op, x, dtype = node.before, node.input(0), node.dtype(0)
    is_integer = dtype is not None and dtype.kind in "iu"
    # Max and Min would spread a NaN bound, which Clip ignores.
    compares = node.target >= _FIRST_OPSET_WITH_WHERE
    if is_integer:
        compares = node.target < _FIRST_OPSET_WITH_INTEGER_MAX
    for index, sign, extreme, beyond in ((1, -1, "Max", "Less"), (2, 1, "Min", "Greater")):
        if bound := node.input(index):
            x = op("Where", op(beyond, x, bound), bound, x) if compares else op(extreme, x, bound)
        elif not is_integer:
            dtype = node.known_dtype(0)
            x = op(extreme, x, node.literal(sign * largest_float(dtype), dtype))
    node.replace_by(x)


def largest_float(dtype: DType) -> float:
    return float(np.finfo(dtype).max) if dtype.kind == "f" else _LARGEST_BFLOAT16

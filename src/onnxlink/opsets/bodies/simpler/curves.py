"""Smooth elementwise functions."""

from __future__ import annotations

from functools import reduce

import numpy as np

from onnxlink.opsets.bodies.common import narrowed, times, widened
from onnxlink.rewrite.builder import Rewrite, require

# From where tanh rounds to 1, and how deep its continued fraction must be up to there.
_FRACTIONS = {np.dtype(np.float32): (9.1, 15), np.dtype(np.float64): (19.1, 32)}


def power(node: Rewrite) -> None:
    exponent = node.known(1, "exponent")
    require(exponent.size == 1 and exponent.item() in (2, 3, 4), "its exponent is not 2, 3 or 4")
    require(exponent.ndim <= len(node.shape(0) or ()), "its exponent may add an axis")
    factors = [node.input(0)] * int(exponent.item())
    node.replace_by(reduce(lambda a, b: node.before("Mul", a, b), factors))


def sigmoid_by_exp(node: Rewrite) -> None:
    op, (x, dtype) = node.before, widened(node)
    one = node.literal(1, dtype)
    node.replace_by(narrowed(node, op("Div", one, op("Add", op("Exp", op("Neg", x)), one))))


def sigmoid_by_tanh(node: Rewrite) -> None:
    op, (x, dtype) = node.before, widened(node)
    require(dtype == np.float32, "it would lose the small values of a double")
    half = times(node, op("Tanh", times(node, x, 0.5, dtype)), 0.5, dtype)
    node.replace_by(narrowed(node, op("Add", half, node.literal(0.5, dtype))))


def tanh_by_sigmoid(node: Rewrite) -> None:
    """2 sigmoid(2x) - 1 cancels near zero, so it is kept between two sums of tanh's series."""
    op, (x, dtype) = node.before, widened(node)
    require(dtype == np.float32, "it would lose the small values of a double")
    one, square = node.literal(1, dtype), op("Mul", x, x)
    rough = op("Sub", times(node, op("Sigmoid", op("Add", x, x)), 2, dtype), one)
    third = op("Mul", x, op("Add", times(node, square, -1 / 3, dtype), one))
    inner = op("Add", times(node, square, 2 / 15, dtype), node.literal(-1 / 3, dtype))
    fifth = op("Mul", x, op("Add", op("Mul", square, inner), one))
    y = op("Max", op("Min", rough, op("Max", third, fifth)), op("Min", third, fifth))
    node.replace_by(narrowed(node, y))


def tanh_by_fraction(node: Rewrite) -> None:
    """x / (1 + x² / (3 + x² / (5 + ...))), in which nothing cancels."""
    op, (x, dtype) = node.before, widened(node)
    end, depth = _FRACTIONS[dtype]
    x = op("Clip", x, node.literal(-end, dtype), node.literal(end, dtype))
    square, rest = op("Mul", x, x), node.literal(2 * depth + 1, dtype)
    for odd in range(2 * depth - 1, 0, -2):
        rest = op("Add", op("Div", square, rest), node.literal(odd, dtype))
    bounds = (node.literal(bound, dtype) for bound in (-1, 1))
    node.replace_by(narrowed(node, op("Clip", op("Div", x, rest), *bounds)))

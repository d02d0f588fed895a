"""Operators that reduce some axes, or scale by what they find there."""

from __future__ import annotations

import numpy as np

from onnxlink.graph.schemas import FIRST_SOFTMAX_OF_ONE_AXIS
from onnxlink.opsets.bodies.common import as_type, known_size, narrowed, widened
from onnxlink.opsets.bodies.normalizations import channel_column, root_mean_square
from onnxlink.rewrite.builder import Rewrite, require


def global_pool(node: Rewrite) -> None:
    node.become("ReduceMean", node.input(0), _spatial_axes(node))


def mean(node: Rewrite) -> None:
    op, (x, dtype) = node.before, widened(node)
    axes = node.known(1, "axes").tolist() if node.input(1) else node.get("axes")
    require(axes or not node.get("noop_with_empty_axes"), "it does nothing")
    axes = axes or range(len(node.known_shape(0)))
    count = np.prod([known_size(node, 0, axis) for axis in axes])
    require(count and node.known_dtype(0).kind not in "iu", "it is empty, or on integers")
    total = op("ReduceSum", x, node.literal(axes), keepdims=node.get("keepdims", 1))
    node.replace_by(narrowed(node, op("Div", total, node.literal(count, dtype))))


def softmax(node: Rewrite) -> None:
    op, (x, _) = node.before, widened(node)
    if node.source >= FIRST_SOFTMAX_OF_ONE_AXIS:
        axes = node.literal([node.get("axis", -1)])
    else:
        axes = node.literal(range(node.from_front(node.get("axis", 1)), len(node.known_shape(0))))
    powers = op("Exp", op("Sub", x, op("ReduceMax", x, axes)))
    node.replace_by(narrowed(node, op("Div", powers, op("ReduceSum", powers, axes))))


def instance_normalization(node: Rewrite) -> None:
    op, (x, dtype), axes = node.before, widened(node), _spatial_axes(node)
    scale, bias = (op("Reshape", as_type(node, at, dtype), channel_column(node)) for at in (1, 2))
    centred = op("Sub", x, op("ReduceMean", x, axes))
    y = op("Div", centred, root_mean_square(node, centred, axes, dtype))
    node.replace_by(narrowed(node, op("Add", op("Mul", y, scale), bias)))


def lp_normalization(node: Rewrite) -> None:
    """A vector whose norm comes to zero gives zeros."""
    op, (x, dtype), axes = node.before, widened(node), node.literal([node.get("axis", -1)])
    if node.get("p", 2) == 1:
        norm = op("ReduceSum", op("Abs", x), axes)
    else:
        norm = op("Sqrt", op("ReduceSum", op("Mul", x, x), axes))
    least = node.literal(np.finfo(dtype).tiny, dtype)
    one_or_zero = op("Div", op("Min", norm, least), least)
    y = op("Div", op("Mul", x, one_or_zero), op("Max", norm, least))
    node.replace_by(narrowed(node, y))


def _spatial_axes(node: Rewrite) -> str:
    require(len(node.known_shape(0)) > 2, "it has no spatial axis")
    return node.literal(range(2, len(node.known_shape(0))))

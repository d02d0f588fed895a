"""Softmax, LogSoftmax and Hardmax 13: all the axes from `axis` on became that one axis."""

from __future__ import annotations

import math

from onnxlink.rewrite.builder import Rewrite


def up(node: Rewrite) -> None:
    axis = node.get("axis", 1)
    if axis == -1:
        return
    shape = node.shape(0)
    if shape is not None:
        axis = node.from_front(axis)
        spanned = [index for index in range(axis, len(shape)) if shape[index] != 1]
        if len(spanned) <= 1:
            node.set(axis=spanned[0] if spanned else axis)
            return
        trailing = [size for size in shape[axis:] if isinstance(size, int) and size > 0]
        if len(trailing) == len(shape) - axis:
            kept = [0] * axis  # a zero copies the size
            flat = node.before("Reshape", node.input(0), node.literal([*kept, math.prod(trailing)]))
            node.set_input(0, flat)
            node.set(axis=-1)
            node.after("Reshape", node.literal(kept + trailing))
            return
    node.version = 14  # for allowzero: a size may be zero at run time
    sizes = node.before("Shape", node.input(0))
    node.set_input(0, node.before("Flatten", node.input(0), axis=axis))
    node.set(axis=-1)
    node.after("Reshape", sizes, allowzero=1)


def down(node: Rewrite) -> None:
    axis = node.get("axis", -1)
    if axis != -1:
        shape = node.known_shape(0)
        front, last = node.from_front(axis), len(shape) - 1
        if any(size != 1 for size in shape[front + 1 :]):
            swap = list(range(len(shape)))
            swap[front], swap[last] = last, front
            node.set_input(0, node.before("Transpose", node.input(0), perm=swap))
            node.after("Transpose", perm=swap)
            axis = last
    node.set(axis=axis)

"""Operators that pick or count elements."""

from __future__ import annotations

import math
from typing import Any

from onnxlink.infer.node import Misfit, Node, Shapes, Undecided
from onnxlink.infer.sizes import LARGEST, UNKNOWN, Size, ceil_divide, maximum, minimum, natural

# onnxruntime takes these for "to the end", in whichever direction.
_TO_THE_END = (2**31 - 1, LARGEST)
_BEYOND_ANY_SIZE = 2**62


def gather(node: Node) -> Shapes:
    shape = node.shape()
    axis = node.axis(node.get("axis", 0), len(shape))
    if isinstance(size := shape[axis], int):
        for index in node.input(1).values or ():
            if isinstance(index, int) and not -size <= index < size:
                raise Misfit(f"the index {index} is out of range for an axis of size {size}")
    return [shape[:axis] + node.shape(1) + shape[axis + 1 :]]


def gather_nd(node: Node) -> Shapes:
    *outer, depth = node.shape(1)
    if not isinstance(depth, int):
        raise Undecided
    return [(*outer, *node.shape()[node.get("batch_dims", 0) + depth :])]


def slice_(node: Node) -> Shapes:
    result = list(node.shape())
    for axis, start, end, step in slice_bounds(node):
        result[axis] = _slice_length(natural(result[axis]), start, end, step)
    return [result]


def slice_bounds(node: Node) -> list[tuple[int, Any, Any, Any]]:
    """The axis, start, end and step of each cut."""
    starts, ends = node.values(1, "starts"), node.values(2, "ends")
    axes = node.integers(3, "axes") or range(len(starts))
    steps = node.values(4) or [1] * len(starts)
    from_front = [node.axis(axis, len(node.shape())) for axis in axes]
    return list(zip(from_front, starts, ends, steps, strict=True))


def _slice_length(size: Size, start: Size, end: Size, step: Size) -> Size:
    if not isinstance(step, int) or not step:
        return UNKNOWN
    first = _position(start, size)
    if step > 0:
        last = size if end in _TO_THE_END else _position(end, size)
        length = minimum(last - first, last, size - first, size)
    else:
        last = -1 if end in _TO_THE_END else maximum(_position(end, size), -1)
        length = minimum(maximum(first, 0), size - 1) - last
    return ceil_divide(maximum(length, 0), abs(step))


def _position(index: Size, size: Size) -> Size:
    """An index counted from the front. It may lie outside the axis."""
    if isinstance(index, int) and abs(index) >= _BEYOND_ANY_SIZE:
        return size if index > 0 else -1
    is_negative = minimum(maximum(-index, 0), 1)
    return index + is_negative * size


def range_(node: Node) -> Shapes:
    bounds = [node.values(index)[0] for index in range(3)]
    if any(isinstance(each, float) for each in bounds):
        if all(isinstance(each, float) for each in bounds):
            return [(max(math.ceil((bounds[1] - bounds[0]) / bounds[2]), 0),)]
        bounds = list(map(as_integer, bounds))
    start, limit, step = bounds
    if not isinstance(step, int) or not step:
        return [(UNKNOWN,)]
    return [(ceil_divide(maximum(limit - start if step > 0 else start - limit, 0), abs(step)),)]


def as_integer(value: Any) -> Any:
    """A float that is a whole number as an int, and any other as UNKNOWN."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else UNKNOWN
    return value


def top_k(node: Node) -> Shapes:
    result, (k,) = list(node.shape()), node.values(1, "k")
    axis = node.axis(node.get("axis", -1), len(result))
    if isinstance(k, int) and isinstance(size := result[axis], int) and k > size:
        raise Misfit(f"an axis of size {size} has no {k} largest values")
    result[axis] = k
    return [result]


def one_hot(node: Node) -> Shapes:
    result = list(node.shape())
    result.insert(node.axis(node.get("axis", -1), len(result) + 1), as_integer(node.values(1)[0]))
    return [result]


def non_zero(node: Node) -> Shapes:
    known = node.input(0)
    count = sum(map(bool, known.values or ())) if known.is_constant else UNKNOWN
    return [(UNKNOWN if known.shape is None else max(len(known.shape), 1), count)]


def compress(node: Node) -> Shapes:
    if (axis := node.get("axis")) is None:
        return [(UNKNOWN,)]
    result = list(node.shape())
    result[node.axis(axis, len(result))] = UNKNOWN
    return [result]

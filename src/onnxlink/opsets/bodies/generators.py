"""Operators that make values from sizes: Range, AffineGrid and the windows."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnxlink._errors import Inexact
from onnxlink.infer.known import MOST_VALUES, fixed
from onnxlink.opsets.bodies.common import (
    INT64,
    DType,
    as_vector,
    cast,
    fixed_size,
    positions,
    reshape,
    scalar,
    sliced,
)
from onnxlink.rewrite.builder import Rewrite

_UINT64, _DOUBLE = np.dtype(np.uint64), np.dtype(np.float64)
_WINDOW_TERMS = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


def range_(node: Rewrite) -> None:
    """start + i * delta. Integers stay integers throughout, and floats become doubles."""
    op, dtype = node.before, node.known_dtype(0)
    wide = INT64 if dtype.kind == "i" else _DOUBLE
    start, limit, delta = (cast(node, scalar(node, index), dtype, wide) for index in range(3))
    if sizes := fixed(node.facts.shape_of(node.node.output[0])):
        indices = _counted(node, sizes[0])
    else:
        count = (_integer_count if dtype.kind == "i" else _float_count)(node, start, limit, delta)
        true = numpy_helper.from_array(np.array([True]))
        found = op("NonZero", op("ConstantOfShape", as_vector(node, count), value=true))
        indices = op("Squeeze", found, node.literal([0]))
    steps = cast(node, indices, INT64, wide)
    node.replace_by(cast(node, op("Add", op("Mul", steps, delta), start), wide, dtype))


def _counted(node: Rewrite, count: int) -> str:
    """The integers below `count`, in a fixed shape. Many come from two short lists."""
    if count <= MOST_VALUES:
        return node.literal(np.arange(count))
    side = np.arange(math.isqrt(count) + 1)
    square = node.before("Add", node.literal(side[:, None] * len(side)), node.literal(side))
    return sliced(node, reshape(node, square, [-1]), 0, count, 0)


def _integer_count(node: Rewrite, start: str, limit: str, delta: str) -> str:
    op, zero, one = node.before, node.literal(0), node.literal(1)
    rises = op("Greater", delta, zero)
    low, high = op("Where", rises, start, limit), op("Where", rises, limit, start)
    span, stride = op("Sub", op("Sub", high, low), one), op("Abs", delta)
    # Only long strides can cross a span that overflows. Old runtimes lack an unsigned Div.
    known = node.constant(2)
    is_short = node.known_dtype(0) != INT64 or (known is not None and abs(known.item()) < 2**31)
    unsigned = INT64 if is_short else _UINT64
    strides = op("Div", cast(node, span, INT64, unsigned), cast(node, stride, INT64, unsigned))
    count = op("Add", cast(node, strides, unsigned, INT64), one)
    return op("Where", op("Less", low, high), count, zero)


def _float_count(node: Rewrite, start: str, limit: str, delta: str) -> str:
    op = node.before
    strides = op("Relu", op("Div", op("Sub", limit, start), delta))
    return cast(node, op("Ceil", strides), _DOUBLE, INT64)


def affine_grid(node: Rewrite) -> None:
    """Each column of theta is weighted by one coordinate, and broadcasting makes the grid."""
    op, dtype, rank = node.before, node.known_dtype(0), _grid_rank(node)

    def column(index: int) -> str:
        values = op("Gather", node.input(0), node.literal(index), axis=2)
        return op("Unsqueeze", values, node.literal(range(1, rank + 1)))

    wide = _DOUBLE if dtype == _DOUBLE else np.dtype(np.float32)
    grid = cast(node, column(rank), dtype, wide)
    for index in range(rank):  # x comes first, and runs along the last axis
        size = op("Gather", node.input(1), node.literal(rank + 1 - index))
        line = op("Unsqueeze", _coordinates(node, size, wide), node.literal(range(1, index + 2)))
        grid = op("Add", grid, op("Mul", line, cast(node, column(index), dtype, wide)))
    node.replace_by(cast(node, grid, wide, dtype))


def _grid_rank(node: Rewrite) -> int:
    for index, axis, extra in ((1, 0, 2), (0, 1, 0), (0, 2, 1)):
        if (size := fixed_size(node, index, axis)) is not None:
            return size - extra
    raise Inexact("it is not known whether its grid has two axes or three")


def _coordinates(node: Rewrite, size: str, dtype: DType) -> str:
    """From -1 to 1: the centres of the first and last pixels if aligned, else their edges."""
    op, one = node.before, node.literal(1, dtype)
    length = cast(node, size, INT64, dtype)
    doubled = op("Mul", cast(node, positions(node, size), INT64, dtype), node.literal(2, dtype))
    if node.get("align_corners", 0):
        gaps = op("Max", op("Sub", length, one), one)  # a lone pixel lies at -1
        return op("Sub", op("Div", doubled, gaps), one)
    return op("Sub", op("Div", op("Add", doubled, one), length), one)


def window(node: Rewrite) -> None:
    """A sum of cosines, in doubles unless the result is a narrower float."""
    op, terms = node.before, _WINDOW_TERMS[node.node.op_type]
    if node.node.op_type == "HammingWindow" and node.source >= 29:
        terms = node.get("alpha", np.float32(0.54)), -node.get("beta", np.float32(0.46))
    result = helper.tensor_dtype_to_np_dtype(node.get("output_datatype", TensorProto.FLOAT))
    dtype = _DOUBLE if result == _DOUBLE or result.kind in "iu" else np.dtype(np.float32)
    size = cast(node, scalar(node, 0), node.known_dtype(0), INT64)
    period = size if node.get("periodic", 1) else op("Sub", size, node.literal(1))
    counted = cast(node, positions(node, size), INT64, dtype)
    turns = op("Div", counted, cast(node, period, INT64, dtype))
    y = node.literal(terms[0], dtype)
    for multiple, weight in enumerate(terms[1:], 1):
        cosine = op("Cos", op("Mul", turns, node.literal(multiple * math.tau, dtype)))
        y = op("Add", y, op("Mul", cosine, node.literal(weight, dtype)))
    node.replace_by(cast(node, y, dtype, result))

"""The forms of LayerNormalization that hold a sum, or take no mean away."""

from __future__ import annotations

from functools import reduce

import numpy as np

from onnxlink.opsets.bodies.common import (
    DType,
    as_type,
    cast,
    positions,
    scalar,
    size_of,
    widened,
)
from onnxlink.opsets.bodies.normalizations import root_mean_square, stashed, trailing_axes
from onnxlink.rewrite.builder import Rewrite

_FLOAT, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_USUAL_EPSILON = 1e-12


def simplified(node: Rewrite) -> None:
    op, (x, dtype) = node.before, stashed(node)
    settings = {"axis": node.get("axis", -1), "epsilon": node.get("epsilon", 1e-5)}
    y = op("RMSNormalization", x, as_type(node, 1, dtype), **settings)
    inverse = op("Reciprocal", root_mean_square(node, *trailing_axes(node, x), dtype))
    node.replace_by(cast(node, y, dtype, node.known_dtype(1)), cast(node, inverse, dtype, _FLOAT))


def skip(node: Rewrite) -> None:
    total, dtype = _sum(node, bias=4)
    beta = node.input(3) and as_type(node, 3, dtype)
    y = _normalized(node, "LayerNormalization", total, as_type(node, 2, dtype), beta)
    _finish(node, y, total, node.before("ReduceMean", total, node.literal([-1])), dtype)


def skip_simplified(node: Rewrite) -> None:
    total, dtype = _sum(node, bias=3)
    y = _normalized(node, "RMSNormalization", total, as_type(node, 2, dtype))
    sizes = node.before("Concat", node.before("Shape", total, end=-1), node.literal([1]), axis=0)
    _finish(node, y, total, node.before("Expand", node.literal(0, dtype), sizes), dtype)


def _sum(node: Rewrite, bias: int) -> tuple[str, DType]:
    total, dtype = widened(node)
    for index in filter(node.input, (1, bias)):
        total = node.before("Add", total, as_type(node, index, dtype))
    return total, dtype


def _normalized(node: Rewrite, op_type: str, *inputs: str) -> str:
    node.set(epsilon=node.get("epsilon", _USUAL_EPSILON))
    return node.before(op_type, *inputs, epsilon=node.get("epsilon"))


def _finish(node: Rewrite, y: str, total: str, mean: str, dtype: DType) -> None:
    op, own = node.before, node.known_dtype(0)
    deviation = root_mean_square(node, op("Sub", total, mean), node.literal([-1]), dtype)
    statistics = (cast(node, each, dtype, _FLOAT) for each in (mean, op("Reciprocal", deviation)))
    node.replace_by(cast(node, y, dtype, own), *statistics, cast(node, total, dtype, own))


def embed(node: Rewrite) -> None:
    rows = [node.before("Gather", node.input(at), ids) for at, ids in _lookups(node, 8).items()]
    _finish_embedding(node, rows, node.input(5), node.input(6))


def quantized_embed(node: Rewrite) -> None:
    def dequantized(name: str, index: int) -> str:
        scale, zero = scalar(node, index + 6), scalar(node, index + 11)
        return node.before("DequantizeLinear", name, scale, zero)

    lookups = _lookups(node, None).items()
    rows = [dequantized(node.before("Gather", node.input(at), ids), at) for at, ids in lookups]
    _finish_embedding(node, rows, *(dequantized(node.input(at), at) for at in (5, 6)))


def _lookups(node: Rewrite, given_positions: int | None) -> dict[int, str]:
    """The indices into each table, by the table's place among the inputs."""
    places = node.input(given_positions) if given_positions else ""
    places = places or positions(node, size_of(node, node.input(0), 1))
    lookups = {2: node.input(0), 3: places, 4: node.input(1)}
    return {table: ids for table, ids in lookups.items() if ids}


def _finish_embedding(node: Rewrite, rows: list[str], gamma: str, beta: str) -> None:
    """The second output counts the ones in each row of the mask."""
    op = node.before
    total = reduce(lambda a, b: op("Add", a, b), rows)
    if node.input(7):
        ones = op("Equal", node.input(7), node.literal(1, _INT32))
        ones = cast(node, ones, np.dtype(bool), _INT32)
        lengths = op("ReduceSum", ones, node.literal([1]), keepdims=0)
    else:
        lengths = op("Expand", node.literal(0, _INT32), op("Shape", node.input(0), end=1))
    node.replace_by(_normalized(node, "LayerNormalization", total, gamma, beta), lengths, total)

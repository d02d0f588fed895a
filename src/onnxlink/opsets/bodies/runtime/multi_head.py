"""MultiHeadAttention, and Attention and QAttention, which also hold the projections."""

from __future__ import annotations

import math

import numpy as np

from onnxlink.opsets.bodies.common import (
    INT64,
    TO_THE_END,
    DType,
    as_type,
    as_vector,
    cast,
    known_size,
    plus,
    positions,
    reshape,
    size_of,
    sliced,
    transpose,
    unsqueeze,
    working_type,
)
from onnxlink.opsets.bodies.heads import (
    SWAP_HEADS_AND_SEQUENCE,
    by_head,
    joined_heads,
    last_size,
    scaled_product,
)
from onnxlink.opsets.bodies.runtime.integer_products import integer_product
from onnxlink.rewrite.builder import Rewrite, require

_INT32 = np.dtype(np.int32)


def multi_head_attention(node: Rewrite) -> None:
    op, dtype, heads = node.before, node.known_dtype(0), node.get("num_heads")
    require(node.input(2), "its body does not handle packed inputs")
    has_heads = len(node.known_shape(1)) == 4  # as for cross-attention: the bias is in them already
    width = last_size(node, 0, parts=1)
    ends: list[int | str] = [0, width, op("Add", width, width), TO_THE_END]
    parted = []
    for index, name in enumerate(map(node.input, range(3))):
        if not (index and has_heads):
            if node.input(3):
                name = op("Add", name, sliced(node, node.input(3), ends[index], ends[index + 1], 0))
            name = by_head(node, name, index, heads)
        parted.append(name)
    query, key, value = parted
    past = size_of(node, node.input(6), 2) if node.input(6) else ""
    if past:
        key, value = (op("Concat", node.input(6 + at), parted[1 + at], axis=2) for at in (0, 1))
    y, scores = _attended(node, [query, key, value], past, dtype, mask=4, bias=5)
    y = joined_heads(node, y, 2, times=heads if has_heads else 1)
    node.replace_by(y, key, value, scores)


def attention(node: Rewrite) -> None:
    projected = plus(node, node.before("MatMul", node.input(0), node.input(1)), 2)
    _self_attention(node, projected, node.known_dtype(0), mask=3, past=4, bias=5)


def quantized_attention(node: Rewrite) -> None:
    x, weight, _, x_scale, weight_scale, _, x_zero, weight_zero = map(node.input, range(8))
    dtype = node.known_dtype(2)
    projected = integer_product(node, [x, weight, x_zero, weight_zero], [x_scale, weight_scale])
    projected = plus(node, cast(node, projected, np.dtype(np.float32), dtype), 2)
    _self_attention(node, projected, dtype, mask=5, past=8, bias=None)


def _self_attention(
    node: Rewrite, projected: str, dtype: DType, *, mask: int, past: int, bias: int | None
) -> None:
    op, heads = node.before, node.get("num_heads")
    widths = node.get("qkv_hidden_sizes") or [known_size(node, 1, 1) // 3] * 3
    node.set(scale=node.get("scale") or 1 / math.sqrt(widths[0] // heads))
    parted = []
    for at, width in enumerate(widths):
        part = sliced(node, projected, sum(widths[:at]), sum(widths[: at + 1]), 2)
        part = reshape(node, part, [0, 0, heads, width // heads])
        part = transpose(node, part, SWAP_HEADS_AND_SEQUENCE)
        if at and node.input(past):
            part = op("Concat", op("Gather", node.input(past), node.literal(at - 1)), part, axis=2)
        parted.append(part)
    cached = size_of(node, node.input(past), 3) if node.input(past) else ""
    y, _ = _attended(node, parted, cached, dtype, mask=mask, bias=bias)
    y = reshape(node, transpose(node, y, SWAP_HEADS_AND_SEQUENCE), [0, 0, widths[2]])
    node.replace_by(y, op("Concat", *(unsqueeze(node, each, 0) for each in parted[1:]), axis=0))


def _attended(
    node: Rewrite, parted: list[str], past: str, dtype: DType, *, mask: int, bias: int | None
) -> tuple[str, str]:
    """The result by head, and the scores. `past` is the number of cached keys, if there are any."""
    op, wide = node.before, working_type(dtype)
    query, keys, values = (cast(node, each, dtype, wide) for each in parted)
    columns, added = positions(node, size_of(node, parted[1], 2)), ""
    if node.input(mask):
        # A masked key is only made unlikely, so a row that masks all its keys still attends.
        filler = node.literal(node.get("mask_filter_value", -10000.0), wide)
        added = op("Where", _is_kept(node, mask, columns), node.literal(0, wide), filler)
    if node.get("unidirectional"):
        lowest = node.literal(np.finfo(wide).min, wide)
        added = op("Where", _is_ahead(node, columns, past), lowest, added or node.literal(0, wide))
    if bias is not None and node.input(bias):
        given = as_type(node, bias, wide)
        added = op("Add", given, added) if added else given
    scores = scaled_product(node, query, keys, wide, node.get("num_heads"))
    scores = op("Add", scores, added) if added else scores
    y = op("MatMul", op("Softmax", scores, axis=3), values)
    return cast(node, y, wide, dtype), cast(node, scores, wide, dtype)


def _is_kept(node: Rewrite, index: int, columns: str) -> str:
    op, mask, shape = node.before, node.input(index), node.known_shape(index)
    require(len(shape) < 4, "its body does not handle a mask of four axes")
    if len(shape) > 1:
        kept = op("Greater", mask, node.literal(0, _INT32))
        return unsqueeze(node, kept, *range(1, 5 - len(shape)))
    mask = as_type(node, index, INT64)
    if shape[0] == (node.shape(0) or [None])[0]:
        return op("Less", columns, unsqueeze(node, mask, 1, 2, 3))
    # Each row's end comes first. A mask of twice the batch goes on with each row's start.
    batch = as_vector(node, size_of(node, node.input(0), 0))
    twice = op("Add", batch, batch)
    has_starts = cast(node, op("Equal", op("Shape", mask), twice), np.dtype(bool), INT64)
    starts = op("Mul", sliced(node, op("Concat", mask, mask, axis=0), batch, twice, 0), has_starts)
    is_early = op("Less", columns, unsqueeze(node, starts, 1, 2, 3))
    ends = unsqueeze(node, sliced(node, mask, 0, batch, 0), 1, 2, 3)
    return op("And", op("Less", columns, ends), op("Not", is_early))


def _is_ahead(node: Rewrite, columns: str, past: str) -> str:
    """The last query sees every key, even if there are more new keys than queries."""
    op, count = node.before, size_of(node, node.input(0), 1)
    rows = unsqueeze(node, positions(node, count), 1)
    is_ahead = op("Greater", columns, op("Add", rows, past) if past else rows)
    if node.node.op_type != "MultiHeadAttention" or node.shape(0) == node.shape(1):
        return is_ahead
    return op("And", is_ahead, op("Less", rows, op("Sub", count, node.literal(1))))

"""Attention heads: splitting and joining them, and RotaryEmbedding."""

from __future__ import annotations

import math

import numpy as np

from onnxlink.opsets.bodies.common import INT64, TO_THE_END, DType, cast, fixed_size
from onnxlink.rewrite.builder import Rewrite, require

SWAP_HEADS_AND_SEQUENCE = [0, 2, 1, 3]
_MOST_HEADS = 2**16


def shared_heads(node: Rewrite, heads: int, groups: int) -> str:
    """For each query head, the head of keys and values that it reads."""
    require(heads <= _MOST_HEADS, f"it has more than {_MOST_HEADS:,} heads")
    return node.literal(np.arange(heads) * groups // heads)


def last_size(node: Rewrite, index: int, parts: int) -> str:
    """The last size of an input, divided, as a vector of one value."""
    return _shape_ending_in(node, [], index, 1, parts)


def reshaped(
    node: Rewrite, x: str, leading: list[int], index: int, times: int = 1, parts: int = 1
) -> str:
    """`x` with the `leading` sizes, then `last_size`. A -1 would fail on an empty tensor."""
    return node.before("Reshape", x, _shape_ending_in(node, leading, index, times, parts))


def _shape_ending_in(node: Rewrite, leading: list[int], index: int, times: int, parts: int) -> str:
    if (fixed := fixed_size(node, index, -1)) is not None:
        return node.literal([*leading, fixed * times // parts])
    size = node.before("Shape", node.input(index), start=-1)
    if times != parts:
        size = node.before("Mul", size, node.literal(times))
        size = node.before("Div", size, node.literal(parts))
    return node.before("Concat", node.literal(leading), size, axis=0) if leading else size


def by_head(node: Rewrite, x: str, index: int, heads: int) -> str:
    """`x`, as wide as an input, with the axes batch, head, sequence and feature."""
    parted = reshaped(node, x, [0, 0, heads], index, parts=heads)
    return node.before("Transpose", parted, perm=SWAP_HEADS_AND_SEQUENCE)


def joined_heads(node: Rewrite, x: str, index: int, times: int = 1, parts: int = 1) -> str:
    """The reverse of `by_head`, for a result `times / parts` as wide as an input."""
    x = node.before("Transpose", x, perm=SWAP_HEADS_AND_SEQUENCE)
    return reshaped(node, x, [0, 0], index, times, parts)


def scaled_product(node: Rewrite, query: str, keys: str, dtype: DType, parts: int) -> str:
    """The scores of onnxruntime's attentions. A head is one of `parts` of the first input."""
    op, scale = node.before, node.get("scale")
    if not scale and (width := fixed_size(node, 0, -1)):
        scale = 1 / math.sqrt(width // parts)
    product = op("MatMul", query, op("Transpose", keys, perm=[0, 1, 3, 2]))
    if scale:
        return op("Mul", product, node.literal(scale, dtype))
    return op("Div", product, op("Sqrt", cast(node, last_size(node, 0, parts), INT64, dtype)))


def rotary_embedding(node: Rewrite) -> None:
    op, x = node.before, node.input(0)
    is_packed = len(node.known_shape(0)) == 3  # batch, sequence, then all the heads in one axis
    heads = node.get("num_heads") if is_packed else 1
    require(heads, "its input has three axes, and it has no num_heads")
    if is_packed:
        x = reshaped(node, x, [0, 0, heads], 0, parts=heads)
    width = node.get("rotary_embedding_dim", 0)
    if width * heads == fixed_size(node, 0, -1):
        width = 0
    end = node.literal([width]) if width else last_size(node, 0, parts=heads)
    half = node.literal([width // 2]) if width else last_size(node, 0, parts=2 * heads)
    zero, last = node.literal([0]), node.literal([3])

    def angles(index: int) -> str:
        cache = node.input(index)
        if node.input(3):
            cache = op("Gather", cache, node.input(3))
        cache = op("Unsqueeze", cache, node.literal([2 if is_packed else 1]))
        return op("Slice", cache, zero, half, last)

    cos, sin = angles(1), angles(2)

    def rotated(first: str, second: str) -> list[str]:
        return [
            op("Sub", op("Mul", first, cos), op("Mul", second, sin)),
            op("Add", op("Mul", first, sin), op("Mul", second, cos)),
        ]

    if node.get("interleaved", 0):
        pair = (op("Slice", x, node.literal([i]), end, last, node.literal([2])) for i in (0, 1))
        columns = (op("Unsqueeze", part, node.literal([4])) for part in rotated(*pair))
        sizes = op("Concat", node.literal([0, 0, 0]), end, axis=0)
        parts = [op("Reshape", op("Concat", *columns, axis=4), sizes)]
    else:
        parts = rotated(op("Slice", x, zero, half, last), op("Slice", x, half, end, last))
    if width:
        parts.append(op("Slice", x, end, node.literal([TO_THE_END]), last))
    y = op("Concat", *parts, axis=3) if len(parts) > 1 else parts[0]
    node.replace_by(reshaped(node, y, [0, 0], 0) if is_packed else y)

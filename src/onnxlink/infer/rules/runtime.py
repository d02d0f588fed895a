"""The operators that only onnxruntime defines."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from onnxlink.infer.known import Known, Shape
from onnxlink.infer.node import Node, Rule, Shapes
from onnxlink.infer.rules import arithmetic, layout
from onnxlink.infer.sizes import UNKNOWN, Size, maximum


def on_inputs(rule: Rule, *indices: int) -> Rule:
    """The rule of a standard operator, which gets only these inputs."""
    return lambda node: _as_standard(rule, node, [node.inputs[at] for at in indices])


def _as_standard(rule: Rule, node: Node, inputs: Sequence[Known | None]) -> Shapes:
    other = Node(node.proto, 13, inputs)
    other.equalities = node.equalities
    return rule(other)


def channels_anywhere(rule: Rule) -> Rule:
    def reordered(node: Node) -> Shapes:
        if not node.get("channels_last"):
            return rule(node)
        batch, *spatial, channels = node.shape()
        first = node.input(0)._replace(shape=(batch, channels, *spatial))
        batch, channels, *spatial = _as_standard(rule, node, [first, *node.inputs[1:]])[0] or ()
        return [(batch, *spatial, channels)]

    return reordered


def global_pool(node: Node) -> Shapes:
    return [node.shape()[:2] + (1,) * (len(node.shape()) - 2)]


def quantized_concat(node: Node) -> Shapes:
    return _as_standard(layout.concat, node, node.inputs[2::3])


def skip_normalization(node: Node) -> Shapes:
    shape = node.shape()
    shape = (*shape[:-1], node.same(shape[-1], _size(node, 2, 0, shape[-1])))
    return [shape, (*shape[:-1], 1), (*shape[:-1], 1), shape]


def embedding(node: Node) -> Shapes:
    batch, length = node.shape()
    for index in (1, 7):  # the segments and the mask
        if (other := node.input(index).shape) is not None:
            batch, length = node.same(batch, other[0]), node.same(length, other[1])
    result = (batch, length, node.shape(2)[1])
    return [result, (batch,), result]


def matmul_axes(rank: int, transposed: int, batch_is_inside: int) -> list[int]:
    """The order in which FusedMatMul takes the axes of one operand."""
    axes = [*range(1, rank - 1), 0, rank - 1] if batch_is_inside else list(range(rank))
    return axes[:-2] + axes[-2:][::-1] if transposed else axes


def fused_matmul(node: Node) -> Shapes:
    operands = []
    for shape, side in zip(node.shapes(), "AB", strict=True):
        axes = matmul_axes(len(shape), node.get(f"trans{side}"), node.get(f"transBatch{side}"))
        operands.append(Known(shape=tuple(shape[axis] for axis in axes)))
    return _as_standard(arithmetic.matmul, node, operands)


def matmul_n_bits(node: Node) -> Shapes:
    *leading, inner = node.shape()
    node.same(inner, node.get("K"))
    return [(*leading, node.get("N"))]


def gather_blocks(node: Node) -> Shapes:
    data = list(node.shape())
    if node.input(0).element == TensorProto.UINT8:
        data[-1] *= 8 // node.get("bits", 4)
    axis = node.axis(node.get("gather_axis", 0), len(data))
    return [(*data[:axis], *node.shape(1), *data[axis + 1 :])]


def lstm(node: Node) -> Shapes:
    length, batch, _ = node.input(0).shape or (UNKNOWN,) * 3
    state = (2 if node.get("direction") == "bidirectional" else 1, batch, node.get("hidden_size"))
    return [(length, *state), state]


def group_query_attention(node: Node) -> Shapes:
    """The cache grows to the total length, unless it is that long already."""
    batch, length, width = node.shape()
    heads, groups = node.get("num_heads"), node.get("kv_num_heads")
    size = width // (heads if node.has(1) else heads + 2 * groups)
    result = (batch, length, heads * size)
    if node.get("kv_cache_bit_width", 0) not in (0, 8):
        return [result, None]
    (total,) = node.input(6).values or (UNKNOWN,)
    caches = []
    for index in (3, 4):
        past = _cache_length(node, index, (batch, groups, size))
        if node.get("sliding_window_cache"):
            node.equalities.append((past, node.get("local_window_size")))  # the usual capacity
            caches.append((batch, groups, past, size))
            continue
        if not node.has(16):  # what a growing cache expects, which is no proof
            node.equalities.append((total, past + length))
        caches.append((batch, groups, maximum(past, total), size))
    return [result, *caches, (batch, heads, length, total)]


def multi_head_attention(node: Node) -> Shapes:
    heads, (batch, length, *widths) = node.get("num_heads"), node.shape()
    if not node.has(2) or node.has(8):  # packed inputs, or a cache of fixed size
        return [(batch, length, heads * widths[-1] if widths[1:] else UNKNOWN), None]
    key, value = node.shape(1), node.shape(2)
    batch, key_size = node.same(batch, key[0]), widths[0] // heads
    value_size = value[-1] // heads if len(value) == 3 else value[-1]
    if len(key) == 4:
        node.same(key[-1], key_size)
    node.same(key[-2], value[-2])
    total = key[-2] + _cache_length(node, 6, (batch, heads, key_size))
    value_total = value[-2] + _cache_length(node, 7, (batch, heads, value_size))
    caches = [(batch, heads, total, key_size), (batch, heads, value_total, value_size)]
    return [(batch, length, heads * value_size), *caches, (batch, heads, length, total)]


def attention(node: Node) -> Shapes:
    (batch, length, inner), (rows, columns) = node.shape(), node.shape(1)
    node.same(inner, rows)
    heads, width = node.get("num_heads"), (node.get("qkv_hidden_sizes") or [columns // 3])[-1]
    index = 8 if node.op_type == "QAttention" else 4
    past = _size(node, index, 3, UNKNOWN) if node.has(index) else 0
    total = past if node.get("past_present_share_buffer") else past + length
    return [(batch, length, width), (2, batch, heads, total, width // heads)]


def _cache_length(node: Node, index: int, expected: Shape) -> Size:
    """`expected` has the batch, the number of heads and their size."""
    if (shape := node.input(index).shape) is None:
        return UNKNOWN if node.has(index) else 0
    batch, heads, length, size = shape
    for pair in zip((batch, heads, size), expected, strict=True):
        node.same(*pair)
    return length


def _size(node: Node, index: int, axis: int, otherwise: Size) -> Size:
    shape = node.input(index).shape
    return otherwise if shape is None else shape[axis]

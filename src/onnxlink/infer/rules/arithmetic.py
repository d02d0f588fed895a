"""Elementwise operators, reductions, normalizations and products."""

from __future__ import annotations

from collections.abc import Collection

from onnxlink.graph.einsum import einsum_letters
from onnxlink.infer.known import Shape
from onnxlink.infer.node import Misfit, Node, Shapes
from onnxlink.infer.sizes import Size


def same_shape(node: Node) -> Shapes:
    return [node.shape()]


def broadcast(node: Node) -> Shapes:
    if node.version < 7:  # the second operand was stretched to the first
        return [node.shape()]
    return [node.broadcast(*node.shapes())]


def reduction(node: Node) -> Shapes:
    shape, axes = node.shape(), node.integers(1, "axes")
    if not axes and node.get("noop_with_empty_axes"):
        return [shape]
    return [_reduced(node, shape, axes or range(len(shape)))]


def arg_extreme(node: Node) -> Shapes:
    return [_reduced(node, node.shape(), [node.get("axis", 0)])]


def _reduced(node: Node, shape: Shape, axes: Collection[int]) -> list[Size]:
    reduced = {node.axis(axis, len(shape)) for axis in axes}
    if node.get("keepdims", 1):
        return [1 if axis in reduced else size for axis, size in enumerate(shape)]
    return [size for axis, size in enumerate(shape) if axis not in reduced]


def batch_normalization(node: Node) -> Shapes:
    return [node.shape(), node.input(3).shape]


def layer_normalization(node: Node) -> Shapes:
    shape = node.shape()
    axis = node.axis(node.get("axis", -1), len(shape))
    return [shape, shape[:axis] + (1,) * (len(shape) - axis)]


def matmul(node: Node) -> Shapes:
    left, right = node.shape(), node.shape(3 if node.op_type == "QLinearMatMul" else 1)
    if not left or not right:
        raise Misfit("it takes no scalar")
    node.same(left[-1], right[-2] if len(right) > 1 else right[0])
    columns = right[-1:] if len(right) > 1 else ()
    return [node.broadcast(left[:-2], right[:-2]) + left[-2:-1] + columns]


def gemm(node: Node) -> Shapes:
    rows, inner = node.shape(0)[:: -1 if node.get("transA") else 1]
    other, columns = node.shape(1)[:: -1 if node.get("transB") else 1]
    node.same(inner, other)
    return [(rows, columns)]


def einsum(node: Node) -> Shapes:
    """An axis of size 1 broadcasts, under a letter as well as under the dots."""
    shapes = node.shapes()
    terms, result = einsum_letters(node.get("equation"), list(map(len, shapes)))
    sizes: dict[str, Shape] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, size in zip(term, shape, strict=True):
            sizes[letter] = node.broadcast(sizes.get(letter, ()), [size])
    return [[size for letter in result for size in sizes.get(letter, ())]]


def attention(node: Node) -> Shapes:
    query, key, value = (node.shape(at) for at in range(3))
    if len(query) == 3:
        heads, groups = node.get("q_num_heads"), node.get("kv_num_heads")
        batch, length, _ = query
        new, key_size, value_size = key[1], key[2] // groups, value[2] // groups
        result: Shape = (batch, length, heads * value_size)
    else:
        batch, heads, length, _ = query
        groups, new, key_size, value_size = *key[1:], value[3]
        result = (batch, heads, length, value_size)
    total = new + node.shape(4)[2] if node.has(4) else new
    caches = [(batch, groups, total, size) for size in (key_size, value_size)]
    return [result, *caches, (batch, heads, length, total)]

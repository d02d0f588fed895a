"""Attention."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np
from onnx import helper

from onnxlink.opsets.bodies.activations import largest_float
from onnxlink.opsets.bodies.common import DType, as_vector, cast, fixed_size, positions, size_of
from onnxlink.opsets.bodies.heads import by_head, joined_heads, last_size, shared_heads
from onnxlink.rewrite.builder import Rewrite, require

QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS = range(7)


def attention(node: Rewrite) -> None:
    op, dtype = node.before, node.known_dtype(QUERY)
    query, key, value = (_by_head(node, index) for index in (QUERY, KEY, VALUE))
    if node.input(PAST_KEY):
        key = op("Concat", node.input(PAST_KEY), key, axis=2)
    if node.input(PAST_VALUE):
        value = op("Concat", node.input(PAST_VALUE), value, axis=2)
    keys, values = _for_each_query_head(node, query, key, value)

    product = capped = _product(node, query, keys, dtype)
    if (softcap := node.get("softcap", 0.0)) > 0:
        cap = node.literal(softcap, dtype)
        capped = op("Mul", op("Tanh", op("Div", product, cap)), cap)
    bias = _bias(node, dtype)
    scores = op("Add", capped, bias) if bias else capped
    weights = _weights(node, scores, bias, dtype)

    value_type = dtype if node.dtype(VALUE) is None else node.known_dtype(VALUE)
    y = op("MatMul", weights, cast(node, values, value_type, dtype))
    if _is_packed(node, QUERY):
        y = joined_heads(node, y, VALUE, node.get("q_num_heads"), node.get("kv_num_heads"))
    shown = (product, capped, scores, weights)[node.get("qk_matmul_output_mode", 0)]
    node.replace_by(y, key, value, shown)


def _is_packed(node: Rewrite, index: int) -> bool:
    """True if an input has all its heads in the last axis, which takes the head counts."""
    shape = node.shape(index) or node.shape(QUERY)
    return bool(node.get("q_num_heads")) if shape is None else len(shape) == 3


def _head_count(node: Rewrite, index: int) -> int | None:
    if not _is_packed(node, index):
        return fixed_size(node, index, 1)
    name = "q_num_heads" if index == QUERY else "kv_num_heads"
    require(node.get(name), f"its inputs have three axes, and it has no {name}")
    return int(node.get(name))


def _by_head(node: Rewrite, index: int) -> str:
    """An input with the axes batch, head, sequence and feature."""
    if not _is_packed(node, index) or (heads := _head_count(node, index)) is None:
        return node.input(index)
    return by_head(node, node.input(index), index, heads)


def _for_each_query_head(node: Rewrite, query: str, key: str, value: str) -> tuple[str, str]:
    """Neighbouring query heads may share one head of keys and values."""
    op, wanted, given = node.before, _head_count(node, QUERY), _head_count(node, KEY)
    if wanted and given:
        if wanted == given:
            return key, value
        shared = shared_heads(node, wanted, given)
    else:
        count = size_of(node, query, 1)
        shared = op("Div", positions(node, count), op("Div", count, size_of(node, key, 1)))
    return op("Gather", key, shared, axis=1), op("Gather", value, shared, axis=1)


def _product(node: Rewrite, query: str, keys: str, dtype: DType) -> str:
    """Each side takes the root of the scale, which keeps a 16-bit product in range."""
    op, scale = node.before, node.get("scale")
    heads = node.get("q_num_heads") if _is_packed(node, QUERY) else 1
    if not scale and (width := fixed_size(node, QUERY, -1)):
        scale = 1 / math.sqrt(width // heads)
    if scale:
        root = node.literal(math.sqrt(abs(scale)), dtype)
        signed_root = node.literal(math.copysign(math.sqrt(abs(scale)), scale), dtype)
    else:
        double = np.dtype(np.float64)
        size = cast(node, last_size(node, QUERY, parts=heads), np.dtype(np.int64), double)
        root = signed_root = cast(node, op("Pow", size, node.literal(-0.25, double)), double, dtype)
    transposed = op("Transpose", keys, perm=[0, 1, 3, 2])
    return op("MatMul", op("Mul", query, signed_root), op("Mul", transposed, root))


def _weights(node: Rewrite, scores: str, bias: str, dtype: DType) -> str:
    op, precision = node.before, node.get("softmax_precision")
    wide = helper.tensor_dtype_to_np_dtype(precision) if precision else dtype
    weights = cast(node, op("Softmax", cast(node, scores, dtype, wide), axis=3), wide, dtype)
    may_hide_all = node.input(MASK) or node.input(KEY_COUNTS) or _window(node)[0] >= 0
    if not may_hide_all:
        return weights
    # A query that sees no key gives zeros, where Softmax gives NaN.
    best = op("ReduceMax", bias, node.literal([-1]))
    sees_none = op("Less", best, node.literal(-largest_float(dtype), dtype))
    return op("Where", sees_none, node.literal(0, dtype), weights)


def _bias(node: Rewrite, dtype: DType) -> str:
    """What is added to the scores, or "" for nothing."""
    op, terms = node.before, []
    zero, hidden = node.literal(0, dtype), node.literal(-np.inf, dtype)
    if node.input(MASK):
        mask, mask_type = node.input(MASK), node.known_dtype(MASK)
        is_boolean = mask_type.kind == "b"
        mask = op("Where", mask, zero, hidden) if is_boolean else cast(node, mask, mask_type, dtype)
        may_be_short = node.source >= 24 and not mask_covers_the_keys(node)
        terms.append(padded_mask(node, mask, hidden) if may_be_short else mask)
    if conditions := _hidden_keys(node):
        terms.append(op("Where", reduce(lambda a, b: op("Or", a, b), conditions), hidden, zero))
    return op("Add", *terms) if len(terms) == 2 else "".join(terms)


def _window(node: Rewrite) -> tuple[int, int]:
    """How far back and ahead a query sees, with -1 for no limit."""
    ahead = 0 if node.get("is_causal", 0) else node.get("right_window_size", -1)
    return node.get("left_window_size", -1), ahead


def _hidden_keys(node: Rewrite) -> list[str]:
    """Conditions on the positions of a query and a key, each of which hides the key."""
    op, conditions = node.before, []
    columns, query_count = positions(node, key_count(node)), size_of(node, node.input(QUERY), -2)
    rows = op("Unsqueeze", positions(node, query_count), node.literal([1]))
    if node.input(KEY_COUNTS):
        counts = op("Unsqueeze", node.input(KEY_COUNTS), node.literal([1, 2, 3]))
        conditions.append(op("Not", op("Less", columns, counts)))
    if node.input(PAST_KEY):
        rows = op("Add", rows, size_of(node, node.input(PAST_KEY), 2))
    elif node.input(KEY_COUNTS):
        rows = op("Add", rows, op("Sub", counts, query_count))
    distance, (back, ahead) = op("Sub", columns, rows), _window(node)
    if back >= 0:
        conditions.append(op("Less", distance, node.literal(-back)))
    if ahead >= 0:
        conditions.append(op("Greater", distance, node.literal(ahead)))
    return conditions


def key_count(node: Rewrite) -> str:
    """The number of keys, past ones included, as a scalar."""
    count = size_of(node, node.input(KEY), -2)
    if node.input(PAST_KEY):
        count = node.before("Add", count, size_of(node, node.input(PAST_KEY), 2))
    return count


def mask_covers_the_keys(node: Rewrite) -> bool:
    """True if the mask is known to have one column for each key."""
    mask, key = node.shape(MASK), node.shape(KEY)
    past = node.shape(PAST_KEY) if node.input(PAST_KEY) else (0, 0)
    return bool(mask and key and past and mask[-1] == past[-2] + key[-2])


def padded_mask(node: Rewrite, mask: str, hidden: str) -> str:
    """From opset 24 on, the keys past the end of a mask are hidden."""
    op = node.before
    missing = op("Sub", as_vector(node, key_count(node)), op("Shape", mask, start=-1))
    filler = op("Expand", hidden, op("Concat", op("Shape", mask, end=-1), missing, axis=0))
    return op("Concat", mask, filler, axis=-1)

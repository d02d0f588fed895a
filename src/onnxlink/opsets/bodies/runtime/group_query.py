"""GroupQueryAttention, and the RotaryEmbedding that goes with it."""

from __future__ import annotations

import numpy as np

from onnxlink.opsets.bodies.common import (
    INT64,
    TO_THE_END,
    DType,
    as_type,
    cast,
    known_size,
    positions,
    reshape,
    scalar,
    size_of,
    sliced,
    unsqueeze,
    working_type,
)
from onnxlink.opsets.bodies.heads import by_head, joined_heads, scaled_product, shared_heads
from onnxlink.rewrite.builder import Rewrite, require

QUERY, KEY, VALUE, PAST_KEY, PAST_VALUE, LAST, TOTAL, COS, SIN, POSITIONS, BIAS, SINK = range(12)


def attention(node: Rewrite) -> None:
    """Each row of the batch has a length of its own, and its new keys go behind its last one."""
    op, dtype = node.before, node.known_dtype(QUERY)
    heads, groups, wide = node.get("num_heads"), node.get("kv_num_heads"), working_type(dtype)
    parts = heads if node.input(KEY) else heads + 2 * groups
    query, key, value = _by_head(node, heads, groups)
    query = cast(node, query, dtype, wide)
    last = reshape(node, as_type(node, LAST, INT64), [-1, 1, 1])
    count = size_of(node, node.input(QUERY), 1)
    places = op("Add", _first_place(node, last, count), positions(node, count))  # [batch, 1, count]
    if node.get("do_rotary"):
        angles = _angles(node, _rotary_positions(node, places, count), COS, wide)
        query = _rotated(node, query, angles)
        key = cast(node, _rotated(node, cast(node, key, dtype, wide), angles), wide, dtype)

    start = _first_place(node, last, _new_keys(node))
    if node.get("sliding_window_cache"):
        # From here on, places count from the oldest token that the cache holds.
        evicted, caches = _evicted(node, start), _slid(node, start, last, key, value)
        start, last, places = (op("Sub", each, evicted) for each in (start, last, places))
        columns = positions(node, op("Add", _old_keys(node), _new_keys(node)))
        seen = _cached(node, columns, start, key, value)
    else:
        columns = positions(node, op("Max", _old_keys(node), _total(node)))
        seen = caches = _cached(node, columns, start, key, value)
    shared = shared_heads(node, heads, groups)
    keys, values = (
        cast(node, each if heads == groups else op("Gather", each, shared, axis=1), dtype, wide)
        for each in seen
    )
    scores = scaled_product(node, query, keys, wide, parts)
    if (softcap := node.get("softcap", 0.0)) > 0:
        cap = node.literal(softcap, wide)
        scores = op("Mul", op("Tanh", op("Div", scores, cap)), cap)
    if node.input(BIAS):
        scores = op("Add", scores, _bias(node, columns, wide))
    weights = _weights(node, scores, _hidden(node, columns, places, last), wide)
    y = joined_heads(node, op("MatMul", weights, values), QUERY, heads, parts)
    node.replace_by(cast(node, y, wide, dtype), *caches)


def _by_head(node: Rewrite, heads: int, groups: int) -> list[str]:
    if node.input(KEY):
        counts = {QUERY: heads, KEY: groups, VALUE: groups}
        return [by_head(node, node.input(at), at, count) for at, count in counts.items()]
    packed = by_head(node, node.input(QUERY), QUERY, heads + 2 * groups)
    ends = [0, heads, heads + groups, heads + 2 * groups]
    return [sliced(node, packed, ends[at], ends[at + 1], 1) for at in range(3)]


def _first_place(node: Rewrite, last: str, count: str) -> str:
    """Where the new tokens start. A row that is shorter than them is a padded first prompt."""
    op = node.before
    return op("Max", op("Sub", last, op("Sub", count, node.literal(1))), node.literal(0))


def _rotary_positions(node: Rewrite, places: str, count: str) -> str:
    op = node.before
    if not (given := node.input(POSITIONS)):
        return op("Squeeze", places, node.literal([1]))
    # In a first prompt, all rows count on from the very first position.
    counted = op("Add", sliced(node, reshape(node, given, [-1]), 0, 1, 0), positions(node, count))
    return op("Where", op("Equal", _total(node), count), counted, given)


def _total(node: Rewrite) -> str:
    return cast(node, scalar(node, TOTAL), np.dtype(np.int32), INT64)


def _old_keys(node: Rewrite) -> str:
    return size_of(node, node.input(PAST_KEY), 2) if node.input(PAST_KEY) else node.literal(0)


def _new_keys(node: Rewrite) -> str:
    return size_of(node, node.input(KEY) or node.input(QUERY), 1)


def _evicted(node: Rewrite, length: str) -> str:
    """How many of so many tokens have left a sliding cache. When full, it keeps one window."""
    op, window = node.before, node.get("local_window_size")
    step = op("Sub", _old_keys(node), node.literal(window - 1))
    beyond = op("Max", op("Sub", length, node.literal(window)), node.literal(0))
    return op("Mul", op("Div", beyond, step), step)


def _slid(node: Rewrite, start: str, last: str, key: str, value: str) -> list[str]:
    """A sliding cache after the step: the newest tokens, and then zeros."""
    require(not node.input(BIAS), "its body does not handle a bias with sliding_window_cache")
    op, before = node.before, _evicted(node, start)
    after = _evicted(node, op("Add", last, node.literal(1)))
    kept = op("Add", positions(node, _old_keys(node)), after)
    kept = op("Where", op("Greater", kept, last), op("Add", start, _new_keys(node)), kept)
    return _cached(node, op("Sub", kept, before), op("Sub", start, before), key, value)


def _cached(node: Rewrite, columns: str, start: str, key: str, value: str) -> list[str]:
    """The keys and the values at these places: a row's old ones, its new ones, and then zeros.

    One Gather of whole vectors serves a cache that grows and one of fixed size alike.
    """
    op, one, old, new = node.before, node.literal(1), _old_keys(node), _new_keys(node)
    behind = op("Add", op("Min", op("Sub", columns, start), new), old)
    within = op("Where", op("Less", columns, start), columns, behind)
    groups = node.get("kv_num_heads")
    lanes = positions(node, op("Mul", size_of(node, node.input(QUERY), 0), node.literal(groups)))
    offsets = op("Mul", reshape(node, lanes, [-1, groups, 1]), op("Add", old, op("Add", new, one)))
    index, caches = op("Add", offsets, within), []
    for past, fresh in ((node.input(PAST_KEY), key), (node.input(PAST_VALUE), value)):
        vectors = op("Pad", fresh, node.literal([0, 0, 0, 0, 0, 0, 1, 0]))
        vectors = op("Concat", past, vectors, axis=2) if past else vectors
        caches.append(op("Gather", op("Flatten", vectors, axis=3), index))
    return caches


def _bias(node: Rewrite, columns: str, dtype: DType) -> str:
    """A cache of fixed size has more columns than the bias. Those are hidden, so any will do."""
    op = node.before
    final = op("Sub", size_of(node, node.input(BIAS), 3), node.literal(1))
    return op("Gather", as_type(node, BIAS, dtype), op("Min", columns, final), axis=3)


def _hidden(node: Rewrite, columns: str, places: str, last: str) -> str:
    """Which keys a query does not see."""
    op = node.before
    newest = op("Min", places, last) if node.get("causal", 1) else last
    hidden = op("Greater", columns, unsqueeze(node, newest, 3))
    if (window := node.get("local_window_size", -1)) < 0:
        return hidden
    oldest = op("Sub", places if _may_see_nothing(node) else newest, node.literal(window - 1))
    return op("Or", hidden, op("Less", columns, unsqueeze(node, oldest, 3)))


def _weights(node: Rewrite, scores: str, hidden: str, dtype: DType) -> str:
    op, zero = node.before, node.literal(0, dtype)
    scores = op("Where", hidden, node.literal(-np.inf, dtype), scores)
    if node.input(SINK) or node.get("smooth_softmax") == 1:
        # A further key with no value takes its share of the attention.
        sink = unsqueeze(node, as_type(node, SINK, dtype), 1, 2) if node.input(SINK) else zero
        sizes = op("Concat", op("Shape", scores, end=3), node.literal([1]), axis=0)
        scores = op("Concat", op("Expand", sink, sizes), scores, axis=3)
        return sliced(node, op("Softmax", scores, axis=3), 1, TO_THE_END, 3)
    weights = op("Softmax", scores, axis=3)
    return op("Where", hidden, zero, weights) if _may_see_nothing(node) else weights


def _may_see_nothing(node: Rewrite) -> bool:
    """The plain float kernel moves the window on through a row's padding. The others stop it."""
    has_more = node.get("softcap") or node.input(SINK) or node.get("smooth_softmax") == 1
    is_plain = node.dtype(QUERY) == np.float32 and not has_more
    return is_plain and node.get("local_window_size", -1) >= 0


def rotary_embedding(node: Rewrite) -> None:
    op, x, dtype, shape = node.before, node.input(0), node.known_dtype(0), node.known_shape(0)
    ids, width, wide = node.input(1), 2 * known_size(node, 2, 1), working_type(dtype)
    if len(node.known_shape(1)) < 2:  # the first position, for all rows
        sizes = op("Gather", op("Shape", x), node.literal([0, len(shape) - 2]))
        ids = op("Expand", op("Add", scalar(node, 1), positions(node, size_of(node, x, -2))), sizes)
    rotated = node.get("rotary_embedding_dim", 0)
    require(rotated in (0, width), "its caches do not fit its rotary_embedding_dim")
    settings = {"interleaved": node.get("interleaved", 0), "rotary_embedding_dim": rotated}
    if len(shape) == 3:
        settings["num_heads"] = node.get("num_heads") or known_size(node, 0, 2) // width
    y = op("RotaryEmbedding", as_type(node, 0, wide), *_angles(node, ids, 2, wide), **settings)
    node.replace_by(cast(node, y, wide, dtype))


def _angles(node: Rewrite, ids: str, index: int, dtype: DType) -> list[str]:
    """The cosines and sines at these positions, from the input `index` and the one after it."""
    return [
        cast(node, node.before("Gather", node.input(at), ids), node.known_dtype(at), dtype)
        for at in (index, index + 1)
    ]


def _rotated(node: Rewrite, x: str, angles: list[str]) -> str:
    width, interleaved = 2 * known_size(node, COS, 1), node.get("rotary_interleaved", 0)
    return node.before(
        "RotaryEmbedding", x, *angles, interleaved=interleaved, rotary_embedding_dim=width
    )

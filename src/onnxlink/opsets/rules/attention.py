"""Attention 24: a mask with too few columns was broadcast, and is now padded."""

from __future__ import annotations

import numpy as np

from onnxlink.opsets.bodies.attention import (
    MASK,
    QUERY,
    key_count,
    mask_covers_the_keys,
    padded_mask,
)
from onnxlink.opsets.bodies.common import as_vector, fixed_size, size_of
from onnxlink.rewrite.builder import Rewrite, require


def up_24(node: Rewrite) -> None:
    if not node.input(MASK) or mask_covers_the_keys(node):
        return
    if node.shape(MASK) == () or fixed_size(node, MASK, -1) in (None, 1):
        columns = as_vector(node, key_count(node))
        node.set_input(MASK, node.before("Expand", node.input(MASK), columns))


def down_24(node: Rewrite) -> None:
    if not node.input(MASK) or mask_covers_the_keys(node):
        return
    dtype = node.known_dtype(MASK)
    require(dtype.kind not in "iu", "its mask may be short, and has no infinity to pad with")
    hidden = node.literal(False if dtype.kind == "b" else -np.inf, dtype)
    node.set_input(MASK, padded_mask(node, node.input(MASK), hidden))


def down_25(node: Rewrite) -> None:
    """onnxruntime's older kernel refuses a short mask, and one row for all the queries."""
    if not node.input(MASK):
        return
    mask, query = node.shape(MASK) or (), node.shape(QUERY) or ()
    down_24(node)
    if len(mask) < 2 or len(query) < 2 or mask[-2] != query[-2]:
        rows = as_vector(node, size_of(node, node.input(QUERY), -2))
        sizes = node.before("Concat", rows, node.literal([1]), axis=0)
        node.set_input(MASK, node.before("Expand", node.input(MASK), sizes))

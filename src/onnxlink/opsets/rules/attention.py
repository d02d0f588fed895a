"""Attention 24: a mask with too few columns was broadcast, and is now padded."""

from __future__ import annotations

import numpy as np

from onnxlink.opsets.bodies.attention import MASK, key_count, mask_covers_the_keys, padded_mask
from onnxlink.opsets.bodies.common import as_vector, fixed_size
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

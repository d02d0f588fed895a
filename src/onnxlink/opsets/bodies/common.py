"""What several bodies need. All of it is written for `BODY_OPSET`."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import helper

from onnxlink.rewrite.builder import Rewrite

BODY_OPSET = 18
TO_THE_END = 2**63 - 1

DType = np.dtype[Any]


def working_type(dtype: DType) -> DType:
    """The type to compute in: float for the 16-bit floats, and double for integers."""
    return np.dtype(np.float64 if dtype == np.float64 or dtype.kind in "iu" else np.float32)


def cast(node: Rewrite, name: str, source: DType, target: DType) -> str:
    if source == target:
        return name
    return node.before("Cast", name, to=helper.np_dtype_to_tensor_dtype(target))


def widened(node: Rewrite) -> tuple[str, DType]:
    """The first input in its working type, and that type."""
    dtype = node.known_dtype(0)
    wide = working_type(dtype)
    return cast(node, node.input(0), dtype, wide), wide


def narrowed(node: Rewrite, name: str) -> str:
    """A value of the working type, in the type of the first input."""
    dtype = node.known_dtype(0)
    return cast(node, name, working_type(dtype), dtype)


def fixed_size(node: Rewrite, index: int, axis: int) -> int | None:
    shape = node.shape(index)
    size = None if shape is None else shape[axis]
    return size if isinstance(size, int) else None


def size_of(node: Rewrite, name: str, axis: int) -> str:
    """The size along one axis, as a scalar."""
    return node.before("Gather", node.before("Shape", name), node.literal(axis))


def as_vector(node: Rewrite, scalar: str) -> str:
    return node.before("Unsqueeze", scalar, node.literal([0]))


def positions(node: Rewrite, count: str) -> str:
    """The integers from 0 up to a scalar."""
    return node.before("Range", node.literal(0), count, node.literal(1))

"""What several bodies need. All of it is written for `BODY_OPSET`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from onnxlink._errors import Inexact
from onnxlink.rewrite.builder import Rewrite, Rule

BODY_OPSET = 18
TO_THE_END = 2**63 - 1

DType = np.dtype[Any]
INT64 = np.dtype(np.int64)


class Body(NamedTuple):
    """One way to write an operator in others."""

    write: Rule
    opset: int = BODY_OPSET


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


def sliced(node: Rewrite, x: str, start: int | str, end: int | str, axis: int) -> str:
    """A bound is a number, or the name of a vector of one."""
    bounds = (each if isinstance(each, str) else node.literal([each]) for each in (start, end))
    return node.before("Slice", x, *bounds, node.literal([axis]))


def scalar(node: Rewrite, index: int) -> str:
    """An input of one element, without axes. onnxruntime also takes a vector for such."""
    name = node.input(index)
    return name if not name or node.shape(index) == () else reshape(node, name, [])


def reshape(node: Rewrite, x: str, target: Sequence[int]) -> str:
    return node.before("Reshape", x, node.literal(target))


def unsqueeze(node: Rewrite, x: str, *axes: int) -> str:
    return node.before("Unsqueeze", x, node.literal(axes)) if axes else x


def transpose(node: Rewrite, x: str, order: Sequence[int]) -> str:
    return x if list(order) == sorted(order) else node.before("Transpose", x, perm=list(order))


def plus(node: Rewrite, x: str, index: int) -> str:
    """`x` plus an optional input."""
    return node.before("Add", x, node.input(index)) if node.input(index) else x


def times(node: Rewrite, x: str, factor: float, dtype: DType) -> str:
    return x if factor == 1 else node.before("Mul", x, node.literal(factor, dtype))


def as_type(node: Rewrite, index: int, dtype: DType) -> str:
    """An input in another type."""
    return cast(node, node.input(index), node.known_dtype(index), dtype)


def known_size(node: Rewrite, index: int, axis: int) -> int:
    if (size := fixed_size(node, index, axis)) is None:
        raise Inexact(f"the size of {node.input(index)!r} on axis {axis} is not fixed")
    return size


def attributes(node: Rewrite, names: str) -> dict[str, Any]:
    """Those of these attributes that the node has."""
    return {name: value for name in names.split() if (value := node.get(name)) is not None}

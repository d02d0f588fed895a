"""The normalizations. Each takes the mean away before it squares, so nothing cancels."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from onnxlink.opsets.bodies.common import DType, cast, working_type
from onnxlink.rewrite.builder import Rewrite, require

_DEFAULT_EPSILON = float(np.float32(1e-5))


def layer_normalization(node: Rewrite) -> None:
    """In the order that exporters write, which runtimes fuse."""
    op, (x, dtype) = node.before, stashed(node)
    x, axes = trailing_axes(node, x)
    mean = op("ReduceMean", x, axes)
    centred = op("Sub", x, mean)
    deviation = root_mean_square(node, centred, axes, dtype)
    y = op("Mul", _restored(node, op("Div", centred, deviation), dtype, 0), node.input(1))
    if node.input(2):
        y = op("Add", y, node.input(2))
    if any(node.node.output[1:]):
        require(not _is_flattened(node), f"the rank of {node.input(0)!r} is not known")
    stash = helper.tensor_dtype_to_np_dtype(node.get("stash_type", TensorProto.FLOAT))
    inverse = op("Reciprocal", deviation)
    node.replace_by(y, cast(node, mean, dtype, stash), cast(node, inverse, dtype, stash))


def rms_normalization(node: Rewrite) -> None:
    op, (x, dtype) = node.before, stashed(node)
    x, axes = trailing_axes(node, x)
    normalized = op("Div", x, root_mean_square(node, x, axes, dtype))
    result_like = 0 if node.dtype(1) is None else 1  # the result has the type of the scale
    node.replace_by(op("Mul", _restored(node, normalized, dtype, result_like), node.input(1)))


def group_normalization(node: Rewrite) -> None:
    op, (x, dtype) = node.before, stashed(node)
    groups, axes = node.get("num_groups"), node.literal([2])
    # The size of a group is worked out, since a -1 would fail on an empty tensor.
    per_sample = op("Shape", op("Flatten", x), start=1)
    per_group = op("Div", per_sample, node.literal([groups]))
    sizes = op("Concat", op("Shape", x, end=1), node.literal([groups]), per_group, axis=0)
    grouped = op("Reshape", x, sizes, allowzero=1)
    centred = op("Sub", grouped, op("ReduceMean", grouped, axes))
    y = op("Div", centred, root_mean_square(node, centred, axes, dtype))
    y = cast(node, y, dtype, node.known_dtype(0))
    if node.source < 21:  # one scale and bias for each group, not each channel
        y = op("Reshape", _scaled(node, y, node.literal([-1, 1])), op("Shape", x), allowzero=1)
    else:
        y = _scaled(node, op("Reshape", y, op("Shape", x), allowzero=1), channel_column(node))
    node.replace_by(y)


def channel_column(node: Rewrite) -> str:
    """The shape in which a vector broadcasts along axis 1 of the input."""
    if (shape := node.shape(0)) is not None:
        return node.literal([-1] + [1] * (len(shape) - 2))
    op = node.before
    ones = op("Expand", node.literal(1), op("Shape", op("Shape", node.input(0), start=2)))
    return op("Concat", node.literal([-1]), ones, axis=0)


def _scaled(node: Rewrite, x: str, column: str) -> str:
    scale, bias = (node.before("Reshape", node.input(index), column) for index in (1, 2))
    return node.before("Add", node.before("Mul", x, scale), bias)


def mean_variance_normalization(node: Rewrite) -> None:
    op, (x, dtype) = node.before, stashed(node)
    listed = node.get("axes", [0, 2, 3])
    require(listed or node.source >= 29, "runtimes do not agree on what empty axes mean")
    axes = [node.literal(listed)] if listed else []
    roughly_centred = op("Sub", x, op("ReduceMean", x, *axes))
    # The epsilon is too small to hide the rounding of the mean, which would turn flat data to ones.
    centred = op("Sub", roughly_centred, op("ReduceMean", roughly_centred, *axes))
    deviation = op("Sqrt", op("ReduceMean", op("Mul", centred, centred), *axes))
    epsilon = node.literal(node.get("epsilon", np.float32(1e-9)), dtype)
    y = op("Div", centred, op("Add", deviation, epsilon))
    node.replace_by(cast(node, y, dtype, node.known_dtype(0)))


def stashed(node: Rewrite) -> tuple[str, DType]:
    """The input in the type to compute in. As in onnxruntime, a double is never narrowed."""
    dtype = node.known_dtype(0)
    is_double = node.get("stash_type") == TensorProto.DOUBLE
    wide = np.dtype(np.float64) if is_double else working_type(dtype)
    return cast(node, node.input(0), dtype, wide), wide


def root_mean_square(node: Rewrite, x: str, axes: str, dtype: DType) -> str:
    op = node.before
    mean_square = op("ReduceMean", op("Pow", x, node.literal(2, dtype)), axes)
    epsilon = node.literal(node.get("epsilon", _DEFAULT_EPSILON), dtype)
    return op("Sqrt", op("Add", mean_square, epsilon))


def _is_flattened(node: Rewrite) -> bool:
    """True if the axes from `axis` on cannot be listed, and are made into one."""
    return node.get("axis", -1) >= 0 and node.shape(0) is None


def trailing_axes(node: Rewrite, x: str) -> tuple[str, str]:
    """What to reduce, and over which axes."""
    axis = node.get("axis", -1)
    if _is_flattened(node):
        return node.before("Flatten", x, axis=axis), node.literal([1])
    from_back = axis if axis < 0 else axis - len(node.known_shape(0))
    return x, node.literal(range(from_back, 0))


def _restored(node: Rewrite, y: str, dtype: DType, like: int) -> str:
    """`y` in the shape of the first input, and the type of the input `like`."""
    if _is_flattened(node):
        y = node.before("Reshape", y, node.before("Shape", node.input(0)), allowzero=1)
    return cast(node, y, dtype, node.known_dtype(like))

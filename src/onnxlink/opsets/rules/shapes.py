"""Operators that move values about: Reshape, Shape, Split, Slice, Squeeze, Pad, and Constant."""

from __future__ import annotations

import math

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from onnxlink._errors import Inexact
from onnxlink.graph.constants import MOST_MADE_DENSE, Array, constant_value
from onnxlink.infer.sizes import UNKNOWN
from onnxlink.opsets.bodies.common import TO_THE_END, positions
from onnxlink.opsets.rules.common import inputs_to_attributes, spread_over_axes, zeros_unless
from onnxlink.rewrite.builder import Rewrite, exact_float, require


def reshape_down_14(node: Rewrite) -> None:
    """Without `allowzero`, a zero in the shape copies the input's size."""
    if not node.pop("allowzero", 0):
        return
    sizes = node.constant(1)
    if sizes is not None and sizes.all():
        return
    shape = node.shape(0)
    if shape is not None and all(isinstance(size, int) and size > 0 for size in shape):
        return  # there are elements, so no size is zero
    # Give the input a zero wherever the shape has one, so that copying it is right.
    # Not by a Cast to bool: shape inference takes any Cast to keep the values.
    zeros_and_ones = node.before("Abs", node.before("Sign", node.input(1)))
    flat = node.before("Reshape", node.input(0), node.literal([-1]))
    node.set_input(0, node.before("Expand", flat, zeros_and_ones))


def shape_down_15(node: Rewrite) -> None:
    start, end = node.pop("start", 0), node.pop("end", TO_THE_END)
    if (start, end) != (0, TO_THE_END):
        node.after("Slice", node.literal([start]), node.literal([end]))


def split_up_18(node: Rewrite) -> None:
    """`num_outputs` would take a size that does not divide, and the older operator does not."""
    if node.input(1):
        return
    count, axis, shape = len(node.node.output), node.get("axis", 0), node.shape(0)
    size = UNKNOWN if shape is None else shape[axis]
    if size is not UNKNOWN and size // count * count == size:
        node.keep_inputs(1)
        node.set(num_outputs=count)
        return
    totals = node.before(
        "Gather", node.before("Shape", node.input(0)), node.literal([axis] * count)
    )
    node.set_input(1, node.before("Div", totals, node.literal(count)))


def split_down_18(node: Rewrite) -> None:
    """`num_outputs` allows a shorter last chunk; the older operator does not."""
    count = node.pop("num_outputs")
    if count is None or count == 1:
        return
    axis, shape = node.get("axis", 0), node.shape(0)
    size = None if shape is None else shape[axis]
    if isinstance(size, int):
        if size % count:
            ends = np.minimum(np.arange(count + 1) * -(-size // count), size)
            node.set_input(1, node.literal(np.diff(ends)))
        return
    total = node.before("Gather", node.before("Shape", node.input(0)), node.literal([axis]))
    rounded_up = node.before("Add", total, node.literal([count - 1]))
    chunk = node.before("Div", rounded_up, node.literal([count]))
    if node.target < 13:  # where sizes cannot be computed at run time, but slices can
        data, axes = node.input(0), node.literal([axis])
        bounds = [node.before("Mul", chunk, node.literal([index])) for index in range(count)]
        # A Slice would clamp a last chunk that starts past the end.
        is_past = node.before("Cast", node.before("Less", total, bounds[-1]), to=TensorProto.INT64)
        bounds.append(node.before("Add", total, zeros_unless(node, is_past)))
        for index in reversed(range(1, count)):
            node.take_last_output("Slice", data, bounds[index], bounds[index + 1], axes)
        node.become("Slice", data, bounds[0], bounds[1], axes)
        return
    full_chunks = node.before("Mul", chunk, node.literal([1] * (count - 1) + [1 - count]))
    remainder = node.before("Mul", total, node.literal([0] * (count - 1) + [1]))
    node.set_input(1, node.before("Add", full_chunks, remainder))


def split_down_13(node: Rewrite) -> None:
    inputs_to_attributes("split")(node)
    if node.get("split") == []:
        node.drop("split")


def slice_down_11(node: Rewrite) -> None:
    if node.input(3):
        axes = node.known(3, "axes")
        if (axes < 0).any():
            node.set_input(3, node.literal([node.from_front(a) for a in axes.tolist()], axes.dtype))


def slice_down_10(node: Rewrite) -> None:
    if node.input(4):
        require((node.known(4, "steps") == 1).all(), "the older operator has no steps")
    inputs_to_attributes("starts", "ends", "axes")(node)


def squeeze_down_13(node: Rewrite) -> None:
    inputs_to_attributes("axes")(node)
    require(node.get("axes") != [], "runtimes do not agree on what empty axes mean")


def pad_up_11(node: Rewrite) -> None:
    node.set_input(1, node.literal(node.pop("pads")))
    value = node.pop("value", 0.0)
    if node.get("mode", "constant") == "constant" and (value or np.signbit(value)):
        node.set_input(2, node.literal_like(value, 0))


def pad_down_11(node: Rewrite) -> None:
    if node.input(2) and node.get("mode", "constant") == "constant":
        node.set(value=exact_float(node.known(2, "constant_value"), "constant_value"))
    inputs_to_attributes("pads")(node)


def pad_down_18(node: Rewrite) -> None:
    if node.input(3):
        axes = node.known(3, "axes").tolist()
        no_pads = [0] * 2 * len(node.known_shape(0))
        node.set_input(1, spread_over_axes(node, 1, axes, no_pads, rows=2))
    node.keep_inputs(3)


def constant_down(node: Rewrite) -> None:
    """Opsets 11 and 12 added other ways to write the `value` tensor."""
    names = {attribute.name for attribute in node.node.attribute}
    if names == {"value"} or (names == {"sparse_value"} and node.version >= 11):
        return
    value = _constant_value(node)
    del node.node.attribute[:]
    node.set(value=numpy_helper.from_array(value))


def constant_down_9(node: Rewrite) -> None:
    """A Constant held only floating-point numbers. An initializer holds anything."""
    if node.get("value").data_type in (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE):
        return
    value = _constant_value(node)
    if value.dtype.kind not in "biuOc":
        raise Inexact("its element type does not exist there")
    node.become_stored(value)


def _constant_value(node: Rewrite) -> Array:
    tensor = constant_value(node.node, node.facts.resolved)
    if isinstance(tensor, SparseTensorProto) and math.prod(tensor.dims) > MOST_MADE_DENSE:
        raise Inexact(f"it is sparse, and would have over {MOST_MADE_DENSE:,} elements if dense")
    if tensor is None or (value := node.facts.array_of(tensor)) is None:
        raise Inexact("its value cannot be read")
    return value


def trilu_down_14(node: Rewrite) -> None:
    """It has no schema body, but every causal mask has one: compare column and row numbers."""
    zero, sizes = node.literal(0), node.before("Shape", node.input(0))
    rows, columns = (
        positions(node, node.before("Gather", sizes, node.literal(a))) for a in (-2, -1)
    )
    # The row is not added to k, which may be as large as an integer can be.
    diagonals = node.before("Sub", columns, node.before("Unsqueeze", rows, node.literal([1])))
    beyond = "Less" if node.get("upper", 1) else "Greater"
    is_out = node.before(beyond, diagonals, node.input(1) or zero)
    dtype = node.known_dtype(0)
    require(dtype.kind in "biuf", f"its type {dtype} has no zero")
    if dtype.kind == "b":  # runtimes lack a Where for booleans
        node.become("And", node.before("Not", is_out), node.input(0))
    else:
        node.become("Where", is_out, node.literal(0, dtype), node.input(0))


def depth_to_space_down_11(node: Rewrite) -> None:
    """Mode CRD is mode DCR with the channels in another order."""
    if node.pop("mode", "DCR") == "DCR":
        return
    channels, block = node.known_shape(0)[1], node.get("blocksize") ** 2
    if not isinstance(channels, int):
        raise Inexact("the older operator has no mode CRD, and the channel count is not known")
    require(node.dtype(0) != np.dtype(object), "onnxruntime's Gather would blank its strings")
    order = np.arange(channels).reshape(-1, block).T.ravel()
    node.set_input(0, node.before("Gather", node.input(0), node.literal(order), axis=1))


def one_hot_11(node: Rewrite) -> None:
    """A negative index set nothing, and now counts from the end. Runtimes do the latter in both."""
    indices = node.constant(0)
    require(indices is None or (indices >= 0).all(), "negative indices changed their meaning")


def one_hot_down_11(node: Rewrite) -> None:
    one_hot_11(node)
    if (axis := node.get("axis", -1)) < -1:
        node.set(axis=node.from_front(axis, extra=1))
